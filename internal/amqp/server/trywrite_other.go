//go:build !unix

package server

import "net"

func tryWriter(net.Conn) func([]byte) int { return nil }
