//go:build !windows

package control

import (
	"errors"
	"syscall"
)

// isRefused reports whether nobody listens. A copy of a home may have a plain file
// in the socket's place.
func isRefused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOTSOCK)
}
