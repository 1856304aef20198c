//go:build !unix

package server

import (
	"io"
	"net"
)

var sendNow func(fd uintptr, b []byte) int

func quickReader(socket net.Conn) io.Reader { return socket }
