package checkpoint

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

// steppedFile notes the most that was ever sent to the disk at once.
type steppedFile struct {
	vfs.File
	unsent, largest int
	fault           error
}

func (f *steppedFile) WriteAt(b []byte, offset int64) (int, error) {
	f.unsent += len(b)
	f.largest = max(f.largest, f.unsent)
	return f.File.WriteAt(b, offset)
}

func (f *steppedFile) WriteBack() error {
	f.unsent = 0
	return f.fault
}

func TestTheDiskIsGivenOneStepAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content := bytes.Repeat([]byte("steps"), fullStep/2)
		for gentle, step := range map[bool]int{true: gentleStep, false: fullStep} {
			disk := simdisk.New(1)
			file := &steppedFile{File: testkit.Must(disk.Create("/f"))}
			paced := &pacedFile{File: file, gentle: func() bool { return gentle }}
			testkit.Must(paced.WriteAt(content, 0))
			if file.largest != step || !bytes.Equal(testkit.Must(vfs.ReadFile(disk, "/f")), content) {
				t.Errorf("the largest step was %d bytes and should be %d, or else the file differs", file.largest, step)
			}
			file.fault = simdisk.ErrIO
			if _, err := paced.WriteAt(content, 0); !errors.Is(err, simdisk.ErrIO) {
				t.Errorf("a step that failed gave %v", err)
			}
		}
	})
}
