package vfs

import "io"

// Prelocked is fsys for a caller whose locks are already held for it, so that they outlast it.
func Prelocked(fsys FS) FS { return prelocked{fsys} }

type prelocked struct{ FS }

func (prelocked) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// NotPrelocked undoes Prelocked, for a lock that is not among those held.
func NotPrelocked(fsys FS) FS {
	if p, ok := fsys.(prelocked); ok {
		return p.FS
	}
	return fsys
}
