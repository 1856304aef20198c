package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"
)

// These lie below the ports that the kernel hands out by itself.
const firstPort, ports = 12_000, 20_000

var given sync.Map

// FreeAddress is for a test that must know an address on loopback before it is bound. It
// never returns the same twice. Until the test ends it holds the UDP port of that number,
// which keeps the tests of other packages off it.
func FreeAddress(t testing.TB) string {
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

// Listen listens on a free port of loopback until the test ends.
func Listen(t testing.TB) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// SelfSigned returns a certificate that is its own authority, for a server on loopback or for a client.
func SelfSigned(name string) tls.Certificate {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	der := Must(x509.CreateCertificate(cryptorand.Reader, template, template, key.Public(), key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: Must(x509.ParseCertificate(der))}
}
