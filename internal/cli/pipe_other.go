//go:build !linux

package cli

import "os"

// awaitPipe counts all that was written as read, since only Linux tells a writer
// what is still in a pipe.
func awaitPipe(*os.File) (unread int, err error) { return 0, nil }
