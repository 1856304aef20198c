package bridge

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var (
	seeds     = flag.Uint64("seeds", 4, "how many seeds TestBreaks tries")
	firstSeed = flag.Uint64("from", 1, "the first of those")
)

// farBroker is another keelq, with the queue FAR, behind its AMQP server.
type farBroker struct {
	*rig
	server *server.Server
}

func newBroker(t testing.TB, tune ...func(*engine.Config)) *farBroker {
	b := &farBroker{rig: newRig(t, "OLD", tune...)}
	b.Define(object.QLocal, "FAR")
	b.server = server.New(b.Manager, server.Options{})
	t.Cleanup(func() { _ = b.server.Close() })
	return b
}

func (b *farBroker) crash() {
	b.PowerCut()
	_ = b.server.Close()
	b.Start()
	b.server = server.New(b.Manager, server.Options{})
}

// line is one end of a connection, which calls cut once it has carried so many bytes.
type line struct {
	net.Conn
	left atomic.Int64
	cut  func()
}

func (*line) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (l *line) Read(b []byte) (int, error) {
	n, err := l.Conn.Read(b)
	return l.carry(n), err
}

func (l *line) Write(b []byte) (int, error) {
	n, err := l.Conn.Write(b)
	l.carry(n)
	return n, err
}

func (l *line) carry(n int) int {
	if left := l.left.Add(-int64(n)); l.cut != nil && left < 0 {
		l.cut()
		return max(0, n+int(left))
	}
	return n
}

func (r *rig) socketTo(b *farBroker) *line {
	ours, theirs := net.Pipe()
	b.server.Take(&line{Conn: theirs})
	return &line{Conn: ours}
}

// TestBreaks cuts the connection, or the power at either end, at a random byte, until all has crossed.
func TestBreaks(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { inBubble(t, func(r *rig) { breaks(r, seed) }) })
	}
}

func breaks(r *rig, seed uint64) {
	const count = 300
	random, far := rand.New(rand.NewPCG(seed, 0)), newBroker(r.TB)
	outward, once := seed&1 == 0, seed&2 == 0
	kind, from, source, to, target := receiver, far.rig, "FAR", r, "Q"
	if outward {
		kind, from, source, to, target = sender, r, "Q", far.rig, "FAR"
	}
	if once {
		to.Define(object.QLocal, target, "DUPWINDOW=86400")
	}
	from.Define(object.QLocal, source, "BOTHRESH=1")
	from.Fill(source, count, numbered)
	for from.Queue(source).Depth > 0 {
		socket, due := r.socketTo(far), make(chan struct{}, 1)
		ending, disks := random.IntN(4), [...]*rig{r, far.rig}
		socket.left.Store(random.Int64N(8000))
		var cut atomic.Bool
		socket.cut = func() {
			if cut.Swap(true) {
				return
			} else if ending < len(disks) {
				disks[ending].Disk = disks[ending].Disk.PowerCut()
			}
			_ = socket.Close()
			chans.Signal(due)
		}
		c := r.start(socket, kind, fmt.Sprint("INFLIGHT=", 1+random.IntN(100)))
		if !chans.Wait(due, time.Minute) {
			socket.cut()
		}
		switch _ = c.wait(); ending {
		case 0:
			r.Crash()
		case 1:
			far.crash()
		}
		synctest.Wait()
	}
	var got []string
	for _, msg := range to.browse(target) {
		if body := enginetest.Body(msg); once || !slices.Contains(got, body) {
			got = append(got, body)
		}
	}
	r.Same(got, numbers(count)...)
	r.holds(deadLetters)
	far.holds(deadLetters)
}

// awkwardMessages are encoded in ways that no decoder and encoder would keep.
func awkwardMessages() (contents [][]byte) {
	section := func(d codec.Descriptor, value string) []byte { return append(codec.AppendDescriptor(nil, d), value...) }
	ids := []string{"\xb1\x00\x00\x00\x02id", "\x80\x00\x00\x00\x00\x00\x00\x00\x07", "\xa0\x03\x00\xff\x00", "\x980123456789abcdef", "\x40"}
	bodies := [][]byte{
		append(section(codec.DescData, "\xb0\x00\x00\x00\x01a"), section(codec.DescData, "\xa0\x00")...),
		append(section(codec.DescSequence, "\xc0\x03\x02\x41\x43"), section(codec.DescSequence, "\x45")...),
		section(codec.DescValue, "\xc1\x0b\x04\xa3\x01z\x74\x00\x00\x00\x01\x40\x40"),
		append(section(codec.DescValue, "\x40"), section(codec.DescFooter, "\xc1\x05\x02\xa3\x01f\x41")...),
		append(section(codec.DescData, "\xb0\x00\x03\x00\x00"), make([]byte, 3<<16)...),
	}
	for i, id := range ids {
		list := "\x06" + id + "\x40\x40\x40\x40" + id
		contents = append(contents, slices.Concat(
			section(codec.DescMessageAnnotations, "\xc1\x12\x04"+ownAnnotations),
			section(codec.DescProperties, "\xc0"+string([]byte{byte(len(list))})+list),
			section(codec.DescApplicationProperties, "\xc1\x0e\x04\xa1\x01z\x71\x00\x00\x00\x01\xa1\x01a\x56\x01"),
			bodies[i]))
	}
	return contents
}

const ownAnnotations = "\x53\x09\x41\xa3\x03x-a\x81\x00\x00\x00\x00\x00\x00\x00\x01"

func TestMessagesCrossByteForByte(t *testing.T) {
	inBubble(t, func(r *rig) {
		far := newBroker(r.TB)
		r.Define(object.QLocal, "BACK", "MSGDLVSQ=FIFO")
		var sent []message.Message
		for i, content := range awkwardMessages() {
			msg := testkit.Must(message.FromAMQP(content, 0))
			msg.Priority, msg.Persistence = uint8(8-2*i), message.Persistent
			if i > 2 {
				msg.Persistence, msg.Expiry = message.NonPersistent, time.Now().UnixMilli()+5000
			}
			r.Must(enginetest.Put(r.Session, "Q", &msg))
			sent = append(sent, msg)
		}
		r.start(r.socketTo(far), sender)
		synctest.Wait()
		time.Sleep(time.Second)
		r.startNamed("BACK", r.socketTo(far), receiver, "DEST=BACK")
		r.depth("BACK", int64(len(sent)))
		for i, got := range r.browse("BACK") {
			want := sent[i]
			_, bare, _ := bytes.Cut(want.Content, []byte(ownAnnotations))
			if !bytes.HasSuffix(got.Content, bare) || !bytes.Contains(got.Content, []byte(ownAnnotations)) {
				t.Errorf("message %d is %.200q, want %.200q", i, got.Content, want.Content)
			}
			if got.Priority != want.Priority || got.Persistence != want.Persistence || got.Expiry != want.Expiry {
				t.Errorf("message %d has %+v, want %+v", i, got.Meta, want.Meta)
			}
		}
	})
}

func TestALoopEndsOnTheDeadLetterQueue(t *testing.T) {
	for _, window := range []string{"DUPWINDOW=0", "DUPWINDOW=600"} {
		for _, kinds := range [][2][]string{{sender, nil}, {sender, sender}, {receiver, receiver}} {
			inBubble(t, func(r *rig) {
				far, near := newBroker(r.TB), &farBroker{r, server.New(r.Manager, server.Options{})}
				defer near.server.Close()
				r.Define(object.QLocal, "Q", window)
				far.Define(object.QLocal, "FAR", window)
				r.Must(enginetest.Put(r.Session, "Q", numbered(7)))
				if r.start(r.socketTo(far), kinds[0]); kinds[1] == nil {
					r.startNamed("BACK", r.socketTo(far), receiver)
				} else {
					far.start(r.socketTo(near), kinds[1], "XMITQ=FAR", "DEST=FAR", "ADDRESS=Q")
				}
				time.Sleep(time.Second)
				letters := append(r.browse(deadLetters), far.browse(deadLetters)...)
				if len(letters) != 1 {
					t.Fatalf("with %s and %v there are %d letters", window, kinds, len(letters))
				}
				l, _ := letters[0].DeadLetter()
				if count := letters[0].Annotation(crossingsAnnotation); l.Reason != reason.TooManyHops || !count.Null() {
					t.Errorf("the letter says %+v", l)
				}
				r.depth("Q", 0)
				far.depth("FAR", 0)
			})
		}
	}
}

func TestATopicsMessagesWaitForTheChannel(t *testing.T) {
	inBubble(t, func(r *rig) {
		far := newBroker(r.TB)
		topic := []string{"ADDRESS=news", "ADDRTYPE=TOPIC"}
		c := r.start(r.socketTo(far), receiver, topic...)
		synctest.Wait()
		r.Must(c.stop())
		far.Put("topic://news", "a")
		r.start(r.socketTo(far), receiver, topic...)
		r.holds("Q", "a")
	})
}

// delayed copies from one socket to another, each byte that much later.
func delayed(to, from net.Conn, delay time.Duration) {
	type packet struct {
		due  time.Time
		data []byte
	}
	packets := make(chan packet, 1<<14)
	go func() {
		defer to.Close()
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
	}()
	defer close(packets)
	for b := make([]byte, 64<<10); ; {
		n, err := from.Read(b)
		if err != nil {
			return
		}
		packets <- packet{time.Now().Add(delay), bytes.Clone(b[:n])}
	}
}

// On the simulated clock only the network takes time.
func TestHundredsOfMessagesShareARoundTrip(t *testing.T) {
	const count, roundTrip, trips = 4000, 50 * time.Millisecond, 40
	inBubble(t, func(r *rig) {
		far := newBroker(r.TB)
		r.Fill("Q", count, numbered)
		for _, kind := range [][]string{sender, receiver} {
			near, middle := net.Pipe()
			socket := r.socketTo(far)
			go delayed(socket, middle, roundTrip/2)
			go delayed(middle, socket, roundTrip/2)
			c := r.start(near, kind)
			time.Sleep(trips * roundTrip)
			if moved := c.Progress().Messages; moved != count {
				t.Errorf("%s moved %d messages in %d round trips", kind[0], moved, trips)
			}
			r.Must(c.stop())
		}
		r.holds("Q", numbers(count)...)
		time.Sleep(roundTrip) // for what is still on its way
	})
}
