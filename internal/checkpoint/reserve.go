package checkpoint

import (
	"errors"
	"io/fs"

	"github.com/keelq/keelq/internal/segment"
	"github.com/keelq/keelq/internal/vfs"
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
	loan int64 // of its room, that compaction may use
}

// Lend lets the next Write compact into that much of the reserve, if the disk has no room.
func (s *Store) Lend(room int64) { s.reserve.loan = room }

// Reserve makes at least that much room in the reserve.
func (s *Store) Reserve(room int64) (err error) {
	size := s.reserve.next() + room
	f, err := s.fs.Open(s.abs(reserveName))
	if errors.Is(err, fs.ErrNotExist) {
		f, err = s.fs.Create(s.abs(reserveName))
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	have, err := f.Size()
	if err != nil {
		return err
	}
	// The old length stands if the disk is too full to add to it.
	s.reserve.size = have
	if have < size {
		if err := f.Allocate(size); err != nil {
			return errors.Join(err, f.Truncate(have))
		}
		s.reserve.size = size
	}
	return nil
}

// ReserveRoom is how much a checkpoint could write with no free disk at all.
func (s *Store) ReserveRoom() int64 { return s.reserve.size - s.reserve.next() }

// next is on a page of its own, since a torn write may destroy a whole page.
func (r *reserve) next() int64 {
	return (r.used + vfs.PageSize - 1) / vfs.PageSize * vfs.PageSize
}
