package control

import (
	"errors"

	"golang.org/x/sys/windows"
)

// isRefused reports whether nobody listens. Windows calls a missing folder a dead network.
func isRefused(err error) bool {
	return errors.Is(err, windows.WSAECONNREFUSED) || errors.Is(err, windows.WSAENETDOWN)
}
