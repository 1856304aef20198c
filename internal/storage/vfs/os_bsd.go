//go:build unix && !linux

package vfs

import "golang.org/x/sys/unix"

func blockSize(s *unix.Statfs_t) int64 { return int64(s.Bsize) }

// WriteBack is a plain fsync, which on macOS leaves the bytes in the disk's cache.
func (f osFile) WriteBack() error {
	return f.control("write back", func(fd uintptr) error {
		return uninterrupted(func() error { return unix.Fsync(int(fd)) })
	})
}
