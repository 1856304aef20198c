package checkpoint

import (
	"errors"
	"io/fs"

	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const reserveName = "reserve" + fileSuffix

// MessageOverhead bounds what a message takes in a queue file beyond its content.
const MessageOverhead = 128

// reserve is a file whose space is claimed in advance. Draining a full disk
// needs log, freeing log needs a checkpoint, and a checkpoint needs disk: so a
// checkpoint that finds none appends its runs here, and a later one moves them
// out. Space that is merely freed for the purpose could be taken by another process.
type reserve struct {
	id   segment.FileID // 0 while it holds nothing
	used int64
	size int64
	// durable is set once size will outlast a power cut.
	durable bool
}

// Reserve makes at least that much room in the reserve.
func (s *Store) Reserve(room int64) (err error) {
	r := &s.reserve
	f, err := s.fs.Open(s.abs(reserveName))
	if errors.Is(err, fs.ErrNotExist) {
		r.size, r.durable = 0, false
		f, err = s.fs.Create(s.abs(reserveName))
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	size, err := f.Size()
	if err != nil {
		return err
	}
	var refused error
	if want := r.next() + room; size < want {
		if refused = f.Allocate(want); refused == nil {
			size, r.durable = want, false
		} else if err := f.Truncate(size); err != nil {
			return errors.Join(refused, err)
		}
	}
	if !r.durable {
		if err := errors.Join(f.Sync(), s.fs.SyncDir(s.dir)); err != nil {
			return err
		}
	}
	r.size, r.durable = size, true
	return refused
}

// TrimReserve gives the disk back all but that much of the reserve's room.
func (s *Store) TrimReserve(room int64) error {
	r := &s.reserve
	keep := r.next() + max(room, 0)
	if r.size <= keep {
		return nil // its runs may even have outgrown it
	}
	f, err := s.fs.Open(s.abs(reserveName))
	if err != nil {
		return err
	}
	r.size = keep
	return errors.Join(f.Truncate(keep), f.Close())
}

// inUse returns the file as a manifest of the cut names it. The reserve ends with its
// last run that has a message.
func (s *Store) inUse(f File, cut *state.Cut) File {
	if f.ID != s.reserve.id {
		return f
	}
	f.Size = 0
	for run := range cut.Runs {
		if run.Ref.File == f.ID {
			f.Size = max(f.Size, run.Ref.Offset+run.Ref.Length)
		}
	}
	return f
}

// rewindReserve reuses what lies past that. So messages can pass through the end of the
// reserve for ever, while others stay at its start.
func (s *Store) rewindReserve(cut *state.Cut) {
	r := &s.reserve
	if r.id == 0 || s.pins.has(r.id) {
		return
	}
	if f := s.inUse(s.files[r.id], cut); f.Size < r.used {
		s.Reopen(r.id) // the cache knows runs by their offsets
		s.track(f)
	}
}

// ReserveRoom is how much a checkpoint could write with no free disk at all.
func (s *Store) ReserveRoom() int64 { return s.reserve.size - s.reserve.next() }

// next is on a page of its own, since a torn write may destroy a whole page.
func (r *reserve) next() int64 {
	return (r.used + vfs.PageSize - 1) / vfs.PageSize * vfs.PageSize
}
