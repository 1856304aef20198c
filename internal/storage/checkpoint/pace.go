package checkpoint

import (
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// A log write that shares the disk waits behind all that a checkpoint has given it. So a
// checkpoint gives it one step at a time. A gentle step is small, and a rest follows it,
// in which commits have the disk and the processor to themselves.
const (
	fullStep   = 2 << 20
	gentleStep = 128 << 10
	stepRest   = time.Millisecond

	// Files are freed gentleCut at a time, since freeing can mean discarding.
	gentleCut = 1 << 20
	cutRest   = 500 * time.Microsecond
	// maxGentleFree bounds that, since the next checkpoint has to wait for it.
	maxGentleFree = 128 << 20
)

// pacedFile sends what is written to the disk in steps.
type pacedFile struct {
	vfs.File
	gentle func() bool // nil for never
	unsent int
}

func (f *pacedFile) WriteAt(b []byte, offset int64) (written int, err error) {
	for written < len(b) && err == nil {
		gentle := f.unsent+len(b)-written > gentleStep && f.gentle != nil && f.gentle()
		step := fullStep // the page cache takes large writes for a fifth less work
		if gentle {
			step = gentleStep
		}
		if f.unsent >= step {
			err = f.endStep(gentle)
		}
		if err == nil {
			var n int
			n, err = f.File.WriteAt(b[written:min(len(b), written+step-f.unsent)], offset+int64(written))
			written, f.unsent = written+n, f.unsent+n
		}
	}
	return written, err
}

func (f *pacedFile) endStep(gentle bool) error {
	f.unsent = 0
	err := f.WriteBack()
	if gentle {
		time.Sleep(stepRest)
	}
	return err
}

// remove removes a file that no manifest names, and reports whether it has gone.
func (s *Store) remove(f File) bool {
	if s.gentleLeft -= f.Size; s.gentleLeft >= 0 && f.Size > gentleCut {
		if open, err := s.fs.Open(s.abs(f.Path)); err == nil {
			for size := f.Size - gentleCut; size > 0 && open.Truncate(size) == nil; size -= gentleCut {
				time.Sleep(cutRest)
			}
			_ = open.Close() // the removal below deals with whatever is left
		}
	}
	return s.discard(f.Path)
}
