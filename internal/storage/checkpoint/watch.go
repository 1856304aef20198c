package checkpoint

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/storage/segment"
)

// filesPerLook bounds the cost of a look, however many queue files there are.
const filesPerLook = 4096

// Watch finds the files of a Store that someone has deleted or cut short. It is for the
// goroutine that uses the Store, and reads no message.
type Watch struct {
	store   *Store
	pending []segment.FileID // of this pass
	// hadReserve tells a reserve that has been made anew, and empty, from one that never had room.
	hadReserve bool
}

// Watch returns a new watch on s.
func (s *Store) Watch() *Watch { return &Watch{store: s} }

// ShortFiles looks at the next queue files in turn, and returns what is wrong with them. It
// looks at all if asked to, and if one is at fault, since files are seldom deleted alone.
func (w *Watch) ShortFiles(all bool) map[segment.FileID]*segment.DamageError {
	s := w.store
	if all || len(w.pending) == 0 {
		w.pending = slices.Collect(maps.Keys(s.files))
	}
	n := len(w.pending)
	if !all {
		n = min(n, filesPerLook)
	}
	faults := map[segment.FileID]*segment.DamageError{}
	for _, id := range w.pending[:n] {
		if f, ok := s.files[id]; ok {
			if fault := s.checkLength(s.abs(f.Path), f.Size); fault != nil {
				faults[id] = fault
			}
		}
	}
	if w.pending = w.pending[n:]; len(faults) > 0 && n < len(s.files) {
		return w.ShortFiles(true)
	}
	return faults
}

// checkLength leaves other errors to whoever reads the file.
func (s *Store) checkLength(path string, length int64) *segment.DamageError {
	if info, err := s.fs.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size < length {
		return shortFile(path, info.Size, err == nil)
	}
	return nil
}

// LostReserve returns the reserve's path if it has lost space since the last look.
func (w *Watch) LostReserve() (path string) {
	s := w.store
	length := s.reserve.size
	if w.hadReserve {
		length = max(length, 1)
	}
	if w.hadReserve = s.reserve.size > 0; length > 0 && s.checkLength(s.abs(reserveName), length) != nil {
		return s.abs(reserveName)
	}
	return ""
}

// LostManifests returns the paths of the copies that are not the one last published, which
// must have succeeded. The next Publish begins with such a copy.
func (w *Watch) LostManifests() (paths []string) {
	c := &w.store.copies
	for i := range 2 {
		if c.isLost(i) {
			paths, c.first, c.named = append(paths, c.path(i)), i, false
		}
	}
	return paths
}

func (c *copies) isLost(i int) bool {
	f, err := c.fs.OpenRead(c.path(i))
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	header := make([]byte, headerSize)
	if _, err := f.ReadAt(header, 0); err != nil {
		return errors.Is(err, io.EOF)
	}
	size, err := f.Size()
	return binary.LittleEndian.Uint64(header[16:]) != c.generation || err == nil && binary.LittleEndian.Uint64(header[24:]) > uint64(size-headerSize)
}
