package vfs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelq/keelq/internal/base/blocking"
)

// quickSync is the longest that is worth keeping the processor for. Giving it up wakes another thread.
const quickSync = 400 * time.Microsecond

func (f osFile) Sync() error {
	began, wasQuick := time.Now(), f.syncsQuickly.Load()
	defer func() { f.syncsQuickly.Store(time.Since(began) < quickSync) }()
	return f.control("sync", func(fd uintptr) error {
		return uninterrupted(func() error {
			if wasQuick {
				return unix.Fdatasync(int(fd))
			}
			return blocking.Call(unix.SYS_FDATASYNC, fd, 0)
		})
	})
}

func (f osFile) WriteBack() error {
	err := f.control("write back", func(fd uintptr) error {
		return uninterrupted(func() error {
			return unix.SyncFileRange(int(fd), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
		})
	})
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EPERM) {
		return f.Sync() // some sandboxes lack the call, or forbid it
	}
	return err
}

func (f osFile) Allocate(size int64) error {
	if size == 0 {
		return nil // fallocate refuses an empty range
	}
	err := f.control("allocate", func(fd uintptr) error {
		return uninterrupted(func() error { return unix.Fallocate(int(fd), 0, 0, size) })
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return f.extendWithZeros(size)
	}
	return err
}

func (f osFile) DropCache() error {
	return f.control("drop cache", func(fd uintptr) error {
		return unix.Fadvise(int(fd), 0, 0, unix.FADV_DONTNEED)
	})
}

func blockSize(s *unix.Statfs_t) int64 { return int64(s.Frsize) } //nolint:unconvert // 32 bits on some processors
