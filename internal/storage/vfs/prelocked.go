package vfs

import "io"

// Prelocked is fsys for a caller whose locks are already held for it, so that they outlast it.
func Prelocked(fsys FS) FS { return prelocked{fsys} }

type prelocked struct{ FS }

func (prelocked) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }
