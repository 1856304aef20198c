//go:build !linux

package cli

import (
	"io/fs"
	"os"
)

// pipeHandover knows how to ask only Linux what is still in a pipe. Elsewhere all
// that was written counts as read.
func pipeHandover(*os.File, fs.FileMode) handover { return nil }
