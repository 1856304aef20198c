package capacity

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/testkit"
)

// delayingRelay returns an address that leads to target, with that delay each way and no limit on the rate.
func delayingRelay(tb testing.TB, target string, delay time.Duration) string {
	listener := testkit.Listen(tb)
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			called, err := net.Dial("tcp", target)
			if err != nil {
				_ = caller.Close()
				continue
			}
			go copyLate(called, caller, delay)
			go copyLate(caller, called, delay)
		}
	}()
	return listener.Addr().String()
}

// packet is what one read has given.
type packet struct {
	buffer [64 << 10]byte
	size   int
	due    time.Time
}

var packets = sync.Pool{New: func() any { return new(packet) }}

// copyLate closes to once from has ended.
func copyLate(to, from net.Conn, delay time.Duration) {
	underWay := make(chan *packet, 1<<12)
	go func() {
		defer close(underWay)
		for err := error(nil); err == nil; {
			p := packets.Get().(*packet)
			p.size, err = from.Read(p.buffer[:])
			p.due = time.Now().Add(delay)
			underWay <- p
		}
	}()
	for p := range underWay {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.buffer[:p.size]) // the other direction finds out
		packets.Put(p)
	}
	_ = to.Close()
}
