package server

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/testkit"
)

func (p *peer) hungUp() {
	p.Helper()
	if f, err := p.reader.Next(); !errors.Is(err, io.EOF) {
		p.Fatalf("got %v, %v; want the end of the stream", f, err)
	}
}

// refusedOpen checks for an open that announces failure, and returns the close's error.
func (r *rig) refusedOpen(open *frame.Open) (*peer, *frame.Error) {
	r.Helper()
	p := r.socket()
	if reply := p.open(open); reply.Properties.Get("amqp:connection-establishment-failed") != true {
		r.Fatalf("got %+v, want a refusal", reply)
	}
	return p, next[*frame.Close](p).Error
}

func TestBadFrameClosesOnlyItsConnection(t *testing.T) {
	r := newRig(t)
	bystander := r.sender(r.session(), "Q")
	var nested any
	for range codec.MaxDepth - 1 {
		nested = []any{nested}
	}
	for name, c := range map[string]struct {
		bytes     []byte
		condition symbol
	}{
		"oversized":       {[]byte{0x7f, 0xff, 0xff, 0xff, 2, 0, 0, 0}, frame.FramingError},
		"undersized":      {[]byte{0, 0, 0, 4, 2, 0, 0, 0}, frame.FramingError},
		"garbage":         {[]byte{0, 0, 0, 11, 2, 0, 0, 0, 1, 2, 3}, frame.DecodeError},
		"nested":          {(&frame.Flow{Properties: codec.Map{pair("k", nested)}}).Append(nil, 0), frame.DecodeError},
		"second open":     {(&frame.Open{}).Append(nil, 0), frame.IllegalState},
		"second begin":    {(&frame.Begin{}).Append(nil, 0), frame.IllegalState},
		"unknown channel": {(&frame.Flow{}).Append(nil, 7), frame.IllegalState},
		"channel-max":     {(&frame.Begin{}).Append(nil, 5000), frame.FramingError},
		"handle-max":      {(&frame.Attach{Handle: 1 << 20}).Append(nil, 0), frame.FramingError},
	} {
		t.Log(name)
		p := r.peer()
		p.writeBytes(c.bytes)
		p.is(next[*frame.Close](p).Error, c.condition, 0)
		p.hungUp()
		r.Must(r.send(bystander, name))
	}
	if e := <-r.reports; e.ID != "KLQ0202W" || len(r.reports) > 0 {
		t.Errorf("got %+v and %d more, want one entry", e, len(r.reports))
	}
}

func TestUnknownHandleEndsOnlyItsSession(t *testing.T) {
	p := newRig(t).peer()
	p.write(&frame.Detach{Handle: 3}, p.transfer(3, text("ignored"), nil))
	p.is(next[*frame.End](p).Error, frame.UnattachedHandle, 0)
	p.write(&frame.End{})
	p.begin().put(p.producer("Q"), "a")
}

// go-amqp may renew a receiver's credit just after it has sent the detach.
func TestAFlowAfterItsLinksDetachIsIgnored(t *testing.T) {
	p := newRig(t).peer()
	to, early, late := p.producer("Q"), p.consumer("Q", 0), p.consumer("Q", 0)
	p.write(&frame.Detach{Handle: early, Closed: true}, p.linkFlow(early, 1, false))
	if reply := next[*frame.Detach](p); reply.Handle != early || reply.Error != nil {
		t.Fatalf("got %+v", reply)
	}
	p.leave(late, true)
	p.credit(late, 1)
	p.put(to, "a")
	p.quiet()

	p.credit(late+1, 1) // which was never attached
	p.is(next[*frame.End](p).Error, frame.UnattachedHandle, 0)
}

func TestATransferAfterItsLinksDetachEndsTheSession(t *testing.T) {
	p := newRig(t).peer()
	to := p.producer("Q")
	p.leave(to, true)
	p.write(p.transfer(to, text("a"), nil))
	p.is(next[*frame.End](p).Error, frame.UnattachedHandle, 0)
}

func TestOtherProtocolGetsOurHeader(t *testing.T) {
	r := newRig(t)
	p := r.socket()
	p.writeBytes([]byte("AMQP\x00\x00\x09\x01"))
	p.header(frame.HeaderAMQP)
	p.hungUp()
	if e := <-r.reports; !strings.Contains(e.Text, "this port speaks AMQP 1.0") {
		t.Errorf("got %+v", e)
	}
}

func TestHandshakeOutOfForm(t *testing.T) {
	r := newRig(t)
	p := r.socket()
	p.writeBytes((&frame.Open{}).Append(frame.HeaderAMQP.Append(nil), 1))
	p.header(frame.HeaderAMQP)
	next[*frame.Open](p)
	p.is(next[*frame.Close](p).Error, frame.FramingError, 0)

	p = r.socket()
	p.writeBytes(frame.AppendHeartbeat(frame.HeaderSASL.Append(nil)))
	p.header(frame.HeaderSASL)
	next[*frame.SASLMechanisms](p)
	p.hungUp()
}

func TestLoginCutShortByAStopMayBeRepeated(t *testing.T) {
	r := newRig(t)
	p := r.socket()
	p.writeBytes((&frame.SASLInit{Mechanism: "PLAIN"}).Append(frame.HeaderSASL.Append(nil), 0))
	p.header(frame.HeaderSASL)
	next[*frame.SASLMechanisms](p)
	next[*frame.SASLChallenge](p)
	r.server.stop(reason.Stopping)
	if code := next[*frame.SASLOutcome](p).Code; code != frame.SASLSysTemp {
		t.Errorf("got code %d, want sys-temp", code)
	}
}

func TestSASL(t *testing.T) {
	r := newRig(t)
	start := func(choice *frame.SASLInit) *peer {
		p := r.socket()
		p.writeBytes(choice.Append(frame.HeaderSASL.Append(nil), 0))
		p.header(frame.HeaderSASL)
		next[*frame.SASLMechanisms](p)
		return p
	}
	for _, choice := range []*frame.SASLInit{{Mechanism: "CRAM-MD5"}, {Mechanism: "PLAIN", InitialResponse: []byte("no separators")}} {
		p := start(choice)
		if code := next[*frame.SASLOutcome](p).Code; code != frame.SASLAuth {
			t.Errorf("%+v gave code %d", choice, code)
		}
		p.hungUp()
	}
	p := start(&frame.SASLInit{Mechanism: "PLAIN"})
	next[*frame.SASLChallenge](p)
	p.write(&frame.SASLResponse{Response: []byte("\x00ada\x00secret")})
	next[*frame.SASLOutcome](p)
	p.open(&frame.Open{ContainerID: "peer"})
	if user := r.Connections()[0].User; user != "ada" {
		t.Errorf("user %q", user)
	}
}

// distant is an in-memory connection that claims to come from another machine.
type distant struct{ net.Conn }

func (distant) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestOnlyLoopbackIsServedWithoutUsers(t *testing.T) {
	r := newRig(t)
	ours, theirs := net.Pipe()
	defer ours.Close()
	r.server.start(distant{theirs}, "")
	p := &peer{rig: r, socket: ours, reader: frame.NewReader(ours, maxFrameSize)}
	p.writeBytes(frame.HeaderAMQP.Append(nil))
	p.header(frame.HeaderSASL)
	p.hungUp()
}

func TestSoleConnectionForContainer(t *testing.T) {
	r := newRig(t)
	sole := &frame.Open{ContainerID: "id", DesiredCapabilities: []symbol{capSoleConnection}}
	first := r.peerWith(sole)
	for _, open := range []*frame.Open{sole, {ContainerID: "id"}} {
		p, err := r.refusedOpen(open)
		p.is(err, frame.InvalidField, 0)
		if len(err.Info) != 1 || err.Info.Get("invalid-field") != symbol("container-id") {
			t.Fatalf("info: %v", err.Info)
		}
	}
	first.close()
	r.peerWith(sole)
}

func TestCountLimits(t *testing.T) {
	r := newRig(t, func(r *rig) { r.options.MaxConnections, r.options.MaxLinks, r.options.MaxUnsettled = 1, 1, 2 })
	r.fill("Q", "a", "b", "c")
	p := r.peer()
	_, err := r.refusedOpen(&frame.Open{})
	p.is(err, frame.ResourceLimitExceeded, reason.ResourceProblem)

	p.consumer("Q", 9)
	p.gets("a", "b")
	p.quiet()
	p.write(settling(0, 0, accepted))
	p.gets("c")
	p.refusedLink(&frame.Attach{Target: &frame.Target{Address: "Q"}}, frame.ResourceLimitExceeded, reason.HandleNotAvailable)
}

func TestSendingWithoutCreditDetaches(t *testing.T) {
	r := newRig(t)
	p := r.peer()
	to := p.producer("Q")
	_, resume := testkit.StallSyncs(r.TB, r.Disk, "")
	for range linkCredit + 1 {
		transfer := p.transfer(to, text("a"), nil)
		transfer.Settled = true
		p.write(transfer)
	}
	p.quiet()
	resume()
	p.is(next[*frame.Detach](p).Error, frame.TransferLimitExceeded, 0)
}

func TestOverlongDeliveryIsDiscardedAsItComes(t *testing.T) {
	r := newRig(t)
	w := &worker{peer: r.peer()}
	w.attachCoordinator()
	first := w.transfer(w.coordinator, make([]byte, 100<<10), nil)
	first.More = true
	w.write(first, first, first)
	w.quiet()
	if used := r.server.inbound.inUse(); used != 0 {
		t.Fatalf("%d bytes are held", used)
	}
	w.write(&frame.Transfer{Handle: w.coordinator})
	w.is(w.outcome(0, frame.Rejected).Error, frame.MessageSizeExceeded, reason.MessageTooBigForQMgr)
	w.declare()
}

func TestTimeouts(t *testing.T) {
	t.Run("handshake", func(t *testing.T) {
		newRig(t, func(r *rig) { r.options.HandshakeTimeout = time.Millisecond }).socket().hungUp()
	})
	shortIdleTimeout := func(r *rig) { r.options.IdleTimeout = 300 * time.Millisecond }
	t.Run("silence", func(t *testing.T) {
		p := newRig(t, shortIdleTimeout).peer()
		p.is(next[*frame.Close](p).Error, frame.ResourceLimitExceeded, reason.ConnectionBroken)
	})
	t.Run("half a message", func(t *testing.T) {
		r := newRig(t, shortIdleTimeout)
		p := r.peer()
		part := p.transfer(p.producer("Q"), text("a"), nil)
		part.More = true
		p.write(part)
		testkit.Eventually(r.TB, "the connection is closed", func() bool {
			_, _ = p.socket.Write(frame.AppendHeartbeat(nil))
			return len(r.Connections()) == 0
		})
		if err := next[*frame.Close](p).Error; !strings.Contains(err.Description, "half transferred") {
			t.Fatal(err)
		}
	})
}

func TestClientThatStopsReadingHoldsUpNobody(t *testing.T) {
	const count = 400
	body := strings.Repeat("x", 50<<10)
	r := newRig(t, largeLog)
	r.fill("Q", slices.Repeat([]string{body}, count)...)
	stuck := r.peer()
	r.Must(stuck.socket.(*net.TCPConn).SetReadBuffer(64 << 10))
	stuck.consumer("Q", count)
	testkit.Eventually(r.TB, "it has been sent some", func() bool { return r.Queue("Q").Available < count })

	// The rest is more than sockets hold, so it is there for others.
	p := r.peer()
	p.consumer("Q", count/2)
	p.gets(slices.Repeat([]string{body}, count/2)...)
	p.put(p.producer("OTHER"), "a")

	// Its own frames are still read, and it gets more once it reads again.
	stuck.write(settling(0, 0, accepted))
	testkit.Eventually(r.TB, "its acceptance has counted", func() bool { return r.Queue("Q").Depth == count-1 })
	stuck.gets(slices.Repeat([]string{body}, count/2)...)
}
