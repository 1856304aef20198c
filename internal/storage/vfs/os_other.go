//go:build !linux

package vfs

// Sync is F_FULLFSYNC on macOS and FlushFileBuffers on Windows.
func (f osFile) Sync() error { return classify(f.file.Sync()) }

func (f osFile) Allocate(size int64) error { return f.extendWithZeros(size) }

// DropCache is only a request, and these systems have no call that makes it.
func (f osFile) DropCache() error { return nil }
