package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	probeFileSize = 16 << 20
	// SmallWrite shows a disk's syncs a second, and LargeWrite its synced bandwidth.
	SmallWrite = vfs.PageSize
	LargeWrite = 1 << 20
)

// DiskResult is the rate of writes that are each synced. Its JSON is public.
type DiskResult struct {
	WriteBytes int `json:"writeBytes"`
	Rate
}

// Disk writes and syncs, in turn, over a file that has been filled before, as the
// log does. The folder must be the caller's own.
func Disk(ctx context.Context, fsys vfs.FS, dir string, writeBytes int, d time.Duration) (_ DiskResult, err error) {
	name := filepath.Join(dir, "sync-probe")
	f, err := fsys.Create(name)
	if err != nil {
		return DiskResult{}, err
	}
	defer func() { err = errors.Join(err, f.Close(), fsys.Remove(name)) }()

	// The page cache takes its page size from these writes, and syncs a page whole.
	zeros := make([]byte, writeBytes)
	for at := int64(0); at < probeFileSize; at += int64(writeBytes) {
		if _, err := f.WriteAt(zeros, at); err != nil {
			return DiskResult{}, err
		}
	}
	if err := f.Sync(); err != nil {
		return DiskResult{}, err
	}

	block := make([]byte, writeBytes)
	rand.Read(block)
	var times latencies
	start := time.Now()
	for at := 0; ctx.Err() == nil; at += writeBytes {
		began := time.Now()
		if _, err := f.WriteAt(block, int64(at%probeFileSize)); err != nil {
			return DiskResult{}, err
		}
		if err := f.Sync(); err != nil {
			return DiskResult{}, err
		}
		if times.add(time.Since(began)); time.Since(start) >= d {
			break
		}
	}
	return DiskResult{writeBytes, times.rate(time.Since(start))}, context.Cause(ctx)
}
