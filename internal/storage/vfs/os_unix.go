//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func openFile(name string, flag int) (*os.File, error) { return os.OpenFile(name, flag, fileMode) }

func rename(from, to string) error { return os.Rename(from, to) }

func syncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	err = dir.Sync()
	if errors.Is(err, unix.EINVAL) {
		err = nil // this filesystem has no such operation for folders
	}
	return errors.Join(err, dir.Close())
}

func lock(fd uintptr) error {
	err := uninterrupted(func() error { return unix.Flock(int(fd), unix.LOCK_EX|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

func space(dir string) (Space, error) {
	var s unix.Statfs_t
	if err := uninterrupted(func() error { return unix.Statfs(dir, &s) }); err != nil {
		return Space{}, err
	}
	used, free := int64(s.Blocks)-int64(s.Bfree), int64(s.Bavail)
	return Space{Free: free * blockSize(&s), Total: (used + free) * blockSize(&s)}, nil
}

func mountOf(path string) (string, error) {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		var own, above unix.Stat_t
		if err := errors.Join(unix.Stat(path, &own), unix.Stat(parent, &above)); err != nil {
			return "", &fs.PathError{Op: "locate", Path: path, Err: err}
		} else if own.Dev != above.Dev {
			break
		}
	}
	return path, nil
}

func isNoSpace(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
