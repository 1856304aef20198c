package transfer

import (
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const name = "A.TO.B"

// pair is queue manager A, whose remote queue TO.B leads through a channel to IN on B.
type pair struct {
	*testing.T
	a, b      *enginetest.Rig
	senderLog wal.Retention
}

func newPair(t *testing.T) *pair {
	p := &pair{T: t}
	p.newSender()
	p.newReceiver("B")
	return p
}

func site(t *testing.T, qmgr string, log wal.Retention) *enginetest.Rig {
	return enginetest.New(t, func(c *engine.Config) { c.Name, c.FS, c.LogRetention = qmgr, simdisk.New(1), log })
}

func (p *pair) newSender() {
	p.a = site(p.T, "A", p.senderLog)
	p.a.Define(object.QLocal, "B", "USAGE=XMITQ", "MAXDEPTH=999999")
	p.a.Define(object.QRemote, "TO.B", "RNAME=IN", "RQMNAME=B")
	p.a.Define(object.Channel, name, "CHLTYPE=SDR", "XMITQ=B", "CONNAME=b(1)")
}

func (p *pair) newReceiver(qmgr string) {
	p.b = site(p.T, qmgr, wal.Circular)
	p.b.Define(object.QLocal, "IN", "MAXDEPTH=999999")
	p.b.Define(object.Channel, name, "CHLTYPE=RCVR")
}

func test(t *testing.T, run func(p *pair)) {
	synctest.Test(t, func(t *testing.T) { run(newPair(t)) })
}

// wireway is one direction of a network, with a buffer of any size.
type wireway struct {
	mu      sync.Mutex
	delay   time.Duration
	pace    time.Duration // the least between two packets
	lossy   bool
	garbles bool
}

func (w *wireway) set(change func(*wireway)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(w)
}

func (w *wireway) lose() { w.set(func(w *wireway) { w.lossy = true }) }

func (w *wireway) carry(to, from net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1<<12)
	go func() {
		defer to.Close()
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
			time.Sleep(w.pace)
		}
	}()
	defer close(packets)
	for b := make([]byte, bufferSize); ; {
		n, err := from.Read(b)
		if err != nil {
			return
		}
		w.set(func(w *wireway) {
			if w.garbles {
				b[n/2] ^= 1
			}
			if !w.lossy {
				packets <- packet{append([]byte(nil), b[:n]...), time.Now().Add(w.delay)}
			}
		})
	}
}

// call is one connection from A to B.
type call struct {
	out, back          wireway
	sender, receiver   End
	stopA, stopB       chan struct{}
	senderEnd, recvEnd chan error
	cut                context.CancelFunc
}

func endOf(r *enginetest.Rig, quiesce chan struct{}) End {
	return End{Manager: r.Manager, Def: r.Object(object.Channel, name), Client: engine.Client{Trusted: true}, Quiesce: quiesce, Progress: &Progress{}}
}

func answer(ctx context.Context, conn net.Conn, end End) error {
	var header frame.ProtocolHeader
	if _, err := io.ReadFull(conn, header[:]); err != nil || header != frame.HeaderChannel {
		return fmt.Errorf("the header is %q: %w", header, err)
	}
	return Answer(ctx, conn, end.Manager, func(Greeting) (context.Context, End, error) { return ctx, end, nil })
}

// connect returns once nothing more happens without time passing.
func (p *pair) connect(tune ...func(*call)) *call {
	c := &call{stopA: make(chan struct{}), stopB: make(chan struct{}), senderEnd: make(chan error, 1), recvEnd: make(chan error, 1)}
	c.sender, c.receiver = endOf(p.a, c.stopA), endOf(p.b, c.stopB)
	for _, change := range tune {
		change(c)
	}
	var ctx context.Context
	ctx, c.cut = context.WithCancel(context.Background())
	p.Cleanup(func() { c.cut(); time.Sleep(time.Minute) })
	a, nearA := net.Pipe()
	b, nearB := net.Pipe()
	go c.out.carry(nearB, nearA)
	go c.back.carry(nearA, nearB)
	go func() { c.senderEnd <- Call(ctx, a, c.sender) }()
	go func() { c.recvEnd <- answer(ctx, b, c.receiver) }()
	settle()
	return c
}

// settle allows for the short waits of the log.
func settle() {
	time.Sleep(100 * time.Millisecond)
	synctest.Wait()
}

func (c *call) ends() (sender, receiver error) { return <-c.senderEnd, <-c.recvEnd }

func (c *call) breaks() {
	c.cut()
	_, _ = c.ends()
}

func (p *pair) stop(c *call) {
	p.Helper()
	close(c.stopA)
	if sender, receiver := c.ends(); sender != nil || receiver != nil {
		p.Fatalf("the sender ended with %v, and the receiver with %v", sender, receiver)
	}
}

// deliver runs the channel until it has nothing to do.
func (p *pair) deliver() {
	p.Helper()
	p.stop(p.connect())
}

func (p *pair) saved() engine.ChannelPosition {
	return p.a.Channels().Positions(p.a.Object(object.Channel, name).ID)[0]
}

// doubt leaves messages in doubt, of which B has only the first.
func (p *pair) doubt(arrived, lost []string) {
	p.Helper()
	c := p.connect()
	c.back.lose()
	p.a.Put("TO.B", arrived...)
	settle()
	c.out.lose()
	p.a.Put("TO.B", lost...)
	settle()
	c.breaks()
	if got := p.saved().InDoubt; got != uint64(len(arrived)+len(lost)) {
		p.Fatalf("%d messages are in doubt", got)
	}
}

func numbers(from, to int) (bodies []string) {
	for i := from; i <= to; i++ {
		bodies = append(bodies, strconv.Itoa(i))
	}
	return bodies
}
