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
	return writeBack(f.Sync, func(flags int) error {
		return f.control("write back", func(fd uintptr) error {
			return uninterrupted(func() error { return unix.SyncFileRange(int(fd), 0, 0, flags) })
		})
	})
}

func writeBack(sync func() error, syncFileRange func(flags int) error) error {
	err := syncFileRange(unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE)
	// A failed write can give the same errors, and no sync would repeat them. A call
	// without flags does nothing, and so tells the two apart.
	if isForbidden(err) && isForbidden(syncFileRange(0)) {
		return sync()
	}
	return err
}

// isForbidden matches the answers of sandboxes that lack a call, or forbid it.
func isForbidden(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EPERM)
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
