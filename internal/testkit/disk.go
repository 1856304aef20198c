package testkit

import (
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// Files lists the files below dir, which need not exist.
func Files(fsys vfs.FS, dir string) (paths []string) {
	entries, _ := fsys.List(dir)
	for _, e := range entries {
		if path := filepath.Join(dir, e.Name); e.IsDir {
			paths = append(paths, Files(fsys, path)...)
		} else {
			paths = append(paths, path)
		}
	}
	return paths
}

// FlipBit damages a byte of a file, durably.
func FlipBit(t testing.TB, fsys vfs.FS, path string, offset int64) {
	t.Helper()
	f, err := fsys.Open(path)
	Check(t, err)
	b := []byte{0}
	_, err = f.ReadAt(b, offset)
	Check(t, err)
	b[0] ^= 0x10
	_, err = f.WriteAt(b, offset)
	Check(t, errors.Join(err, f.Sync(), f.Close()))
}

// Intercept has fault decide on each operation of that kind below dir, or anywhere if
// dir is empty. Like the functions that follow, it replaces the disk's hook.
func Intercept(disk *simdisk.Disk, kind simdisk.OpKind, dir string, fault func() error) {
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == kind && strings.HasPrefix(op.Path, dir) {
			return fault()
		}
		return nil
	})
}

// SlowSyncs makes each sync below dir take that long.
func SlowSyncs(disk *simdisk.Disk, dir string, d time.Duration) {
	Intercept(disk, simdisk.OpSync, dir, func() error { time.Sleep(d); return nil })
}

// StallSyncs holds each sync below dir until resume, or the test's end. It closes
// stalled when it holds the first.
func StallSyncs(t testing.TB, disk *simdisk.Disk, dir string) (stalled <-chan struct{}, resume func()) {
	reached, resumed := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	Intercept(disk, simdisk.OpSync, dir, func() error { reach(); <-resumed; return nil })
	resume = sync.OnceFunc(func() { close(resumed) })
	t.Cleanup(resume)
	return reached, resume
}

// CutPowerAt cuts the power at the nth change to the disk from now.
func CutPowerAt(disk *simdisk.Disk, n int) (reached func() bool) {
	var changes atomic.Int64
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind != simdisk.OpRead && changes.Add(1) == int64(n) {
			disk.PowerCut()
		}
		return nil
	})
	return func() bool { return changes.Load() >= int64(n) }
}
