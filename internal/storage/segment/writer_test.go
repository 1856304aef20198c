package segment

import (
	"errors"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
)

type fullFile struct{ vfs.File }

func (fullFile) WriteAt([]byte, int64) (int, error) { return 0, vfs.ErrNoSpace }

// The buffer fills at the last record of a page, in the index, or not before the end.
// The offsets mean nothing after that, and no invariant check may take them for a bug.
func TestAFailedWriteIsOnlyAnError(t *testing.T) {
	for size := writeBufferSize/pageEntries - 20; size <= writeBufferSize/pageEntries; size++ {
		w := NewWriter(fullFile{}, 1, 0)
		w.Begin(1, 0)
		for seq := range uint64(pageEntries) {
			_ = w.Add(seq+1, 0, 0, &message.Message{Content: make([]byte, size)}) // the error lasts
		}
		if _, err := w.End(); !errors.Is(errors.Join(err, w.Flush()), vfs.ErrNoSpace) {
			t.Errorf("messages of %d bytes: %v", size, err)
		}
	}
}
