// Package linktest helps tests that must know members' addresses before any is bound.
package linktest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
)

// These lie below the ports that the kernel hands out by itself.
const firstPort, ports = 12_000, 20_000

var given sync.Map

// Address returns a free one on loopback, and never the same twice. Until the test ends it
// holds the UDP port of that number, which keeps the tests of other packages off it.
func Address(t testing.TB) string {
	t.Helper()
	var err error
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(ports))
		if _, twice := given.LoadOrStore(address, true); twice {
			continue
		}
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", address); err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		var l net.Listener
		if l, err = net.Listen("tcp", address); err == nil && l.Close() == nil {
			return address
		}
	}
	t.Fatalf("no port is free: %v", err)
	return ""
}
