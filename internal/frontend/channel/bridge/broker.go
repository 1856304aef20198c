package bridge

import (
	"context"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	model "github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/codec"
)

const (
	// sessionWindow leaves flow control to link credit. Every flow renews it.
	sessionWindow = math.MaxInt32
	// answerTimeout bounds the wait for the answer to an open, a begin or an attach.
	answerTimeout = 30 * time.Second
	// closeTimeout bounds each wait for the broker when a channel ends.
	closeTimeout = 2 * time.Second
	// minHeartbeat keeps a broker's absurd idle timeout from making the channel spin.
	minHeartbeat = 10 * time.Millisecond
)

var errNoAnswer = fmt.Errorf("it did not answer within %v", answerTimeout)

// broker is the connection to the other broker, and its one session.
type broker struct {
	*wire
	parser    frame.Parser
	frameSize uint32
	product   string // as the broker calls itself
	// broken says that there is nobody left to say goodbye to.
	broken bool

	nextIncoming, nextOutgoing uint32 // transfer ids, which count frames
	window                     uint32 // the frames that the broker will take
	handleMax                  uint32
}

// connect logs in, and opens a connection and its session.
func (c *carrier) connect(ctx context.Context, socket net.Conn, desired ...codec.Symbol) (_ *broker, err error) {
	s := &c.Settings
	if err := c.LogIn(socket); err != nil {
		return nil, err
	}
	b := &broker{wire: newWire(socket, silence(s.Heartbeat))}
	defer func() {
		if err != nil {
			b.close()
		}
	}()
	b.out = frame.HeaderAMQP.Append(b.out)
	b.write(&frame.Open{
		ContainerID: c.Manager.Name() + "." + s.Name, Hostname: s.HostAt(c.Address), MaxFrameSize: maxFrameSize, DesiredCapabilities: desired,
		IdleTimeout: uint32(min(s.Heartbeat.Milliseconds(), math.MaxInt32)),
		Properties:  codec.Map{{Key: codec.Symbol("product"), Value: "keelq-bridge"}},
	})
	open, err := expect[*frame.Open](ctx, b)
	if err != nil {
		return nil, err
	}
	b.frameSize = min(max(open.MaxFrameSize, frame.MinMaxSize), maxFrameSize)
	b.product, _ = open.Properties.Get("product").(string)
	if open.IdleTimeout > 0 {
		b.heartbeat <- max(time.Duration(open.IdleTimeout)*time.Millisecond/2, minHeartbeat)
	}
	c.update(func(p *model.Progress) { p.Partner = fmt.Sprintf("%.48s", open.ContainerID) })
	return b, b.begin(ctx)
}

// silence is how long a partner that has been asked for such heartbeats may send nothing.
func silence(heartbeat time.Duration) time.Duration { return heartbeat + min(heartbeat, time.Minute) }

func (b *broker) begin(ctx context.Context) error {
	b.write(&frame.Begin{IncomingWindow: sessionWindow, OutgoingWindow: sessionWindow})
	begin, err := expect[*frame.Begin](ctx, b)
	if err == nil {
		b.nextIncoming, b.nextOutgoing = begin.NextOutgoingID, 0
		b.window, b.handleMax = begin.IncomingWindow, begin.HandleMax.Or(math.MaxUint32)
	}
	return err
}

// expect sends what has been written, and waits for its answer.
func expect[T frame.Body](ctx context.Context, b *broker) (none T, _ error) {
	if err := b.transmit(); err != nil {
		return none, err
	}
	for timeout := time.After(answerTimeout); ; {
		select {
		case f, ok := <-b.frames:
			body, err := b.decode(f, ok)
			switch got := body.(type) {
			case nil:
				return none, err
			case T:
				return got, nil
			case *frame.Flow:
			case *frame.End:
				return none, endedBy(got)
			default:
				return none, outOfPlace(body)
			}
		case <-timeout:
			return none, b.lost(errNoAnswer)
		case <-ctx.Done():
			return none, context.Cause(ctx)
		}
	}
}

// decode takes what was received from b.frames, and attends to what concerns the connection
// or the session's windows. It returns either a body or an error.
func (b *broker) decode(f frame.Frame, ok bool) (frame.Body, error) {
	if !ok {
		return nil, b.lost(b.readErr)
	}
	body, err := b.parser.Parse(f)
	switch got := body.(type) {
	case nil:
		return nil, breach("%v", err)
	case *frame.Close:
		b.broken = true
		return nil, reason.ConnectionBroken.Errorf("the broker closed the connection: %s", wordsOf(got.Error))
	case *frame.Transfer:
		b.nextIncoming++
	case *frame.Flow:
		unseen := b.nextOutgoing - got.NextIncomingID.Or(0)
		if b.window = got.IncomingWindow - min(unseen, got.IncomingWindow); got.Echo && !got.Handle.Set {
			b.flow(frame.Flow{})
		}
	}
	return body, nil
}

// each decodes a frame and those that have come behind it, so that they are answered together.
func (b *broker) each(f frame.Frame, ok bool, handle func(frame.Body) error) error {
	for left := len(b.frames); ; left-- {
		body, err := b.decode(f, ok)
		if err == nil {
			err = handle(body)
		}
		// A handler may have read on by itself.
		if err != nil || left == 0 || len(b.frames) == 0 {
			return err
		}
		f, ok = <-b.frames
	}
}

// flow adds the session's part to f, and writes it.
func (b *broker) flow(f frame.Flow) {
	f.NextIncomingID, f.IncomingWindow = frame.Some(b.nextIncoming), sessionWindow
	f.NextOutgoingID, f.OutgoingWindow = b.nextOutgoing, sessionWindow
	b.write(&f)
}

// transmit sends what has been written.
func (b *broker) transmit() error {
	if err := b.flush(); err != nil {
		return b.lost(err)
	}
	return nil
}

func (b *broker) lost(cause error) error {
	b.broken = true
	return reason.ConnectionBroken.Errorf("the connection to the broker was lost: %v", cause)
}

// close waits for the broker's own close, which says that it has read all that came before.
// It detaches no link, since closing one would delete a durable subscription.
func (b *broker) close() {
	defer b.wire.close()
	b.write(&frame.Close{})
	_ = b.transmit()
	for timeout := time.After(closeTimeout); !b.broken; {
		select {
		case f, ok := <-b.frames:
			_, _ = b.decode(f, ok)
		case <-timeout:
			return
		}
	}
}

// maxWords bounds what is kept of a broker's text.
const maxWords = 500

// wordsOf is a broker's error, fit for the error log and for a dead letter.
func wordsOf(e *frame.Error) string {
	if e == nil {
		return "it gave no reason"
	}
	return fmt.Sprintf("%.*q", maxWords, e.Error())
}

func endedBy(end *frame.End) error {
	return codeOf(end.Error, reason.ConnectionBroken).Errorf("the broker ended the session: %s", wordsOf(end.Error))
}

func breach(format string, args ...any) error {
	return reason.ConnectionBroken.Errorf("the broker does not keep to AMQP 1.0: %s", fmt.Sprintf(format, args...))
}

func outOfPlace(body frame.Body) error { return breach("it sent a %T out of place", body) }
