package server

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestMain(m *testing.M) {
	// The fuzzing engine leaves a signal handler behind.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

// hangTimeout ends a test that would otherwise hang.
const hangTimeout = 20 * time.Second

// rig is a server on loopback, over a queue manager on a simulated disk.
type rig struct {
	*enginetest.Rig
	ctx     context.Context
	options Options
	server  *Server
	address string
	reports chan errlog.Entry
}

func newRig(t testing.TB, tune ...func(*rig)) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), hangTimeout)
	t.Cleanup(cancel)
	r := &rig{Rig: enginetest.Prepare(t), ctx: ctx, reports: make(chan errlog.Entry, 16)}
	r.Config.LogBufferPages = 16
	r.options = Options{Version: "test", Report: func(e errlog.Entry) { r.reports <- e }}
	for _, f := range tune {
		f(r)
	}
	r.start()
	t.Cleanup(r.stop)
	return r
}

func largeLog(r *rig) { r.Config.LogFilePages, r.Config.LogBufferPages = 2048, 0 }

func (r *rig) start() {
	r.Helper()
	r.Must(r.Open())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.Must(err)
	server := New(r.Manager, r.options)
	r.server, r.address = server, listener.Addr().String()
	go func() {
		if err := server.Serve(listener); err != nil {
			r.Error(err)
		}
	}()
}

func (r *rig) stop() {
	r.Must(r.server.Close())
	if in, out := r.server.inbound.inUse(), r.server.outbound.inUse(); in != 0 || out != 0 {
		r.Errorf("the budgets still hold %d and %d bytes", in, out)
	}
	if left := r.Connections(); len(left) > 0 || len(r.server.containers) > 0 {
		r.Errorf("connections are left: %v, %v", left, r.server.containers)
	}
	_ = r.Close(context.Background()) // fails after a power cut
}

func (b *budget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

func (r *rig) powerCut() {
	r.Helper()
	r.Disk = r.Disk.PowerCut()
	r.stop()
	r.start()
}

// fill puts messages through the queue manager itself.
func (r *rig) fill(queue string, bodies ...string) {
	r.Helper()
	s, err := r.Connect(engine.Client{})
	r.Must(err)
	defer s.Close()
	p, err := s.OpenProducer(r.ctx, queue)
	r.Must(err)
	done := make(chan error, len(bodies))
	for _, body := range bodies {
		r.Must(p.Put(r.ctx, enginetest.Text(body), func(err error) { done <- err }))
	}
	for range bodies {
		r.Must(<-done)
	}
}

// holds checks a queue's available messages. Each has a "!" for each backout.
func (r *rig) holds(queue string, want ...string) {
	r.Helper()
	s, err := r.Connect(engine.Client{})
	r.Must(err)
	defer s.Close()
	// Backout counts show once they are durable, and this is logged after them.
	r.Define(object.QLocal, "BARRIER")
	c, err := s.OpenConsumer(r.ctx, queue, engine.ConsumerOptions{Browse: true})
	r.Must(err)
	var got []string
	for {
		d, msg, err := c.Next()
		r.Must(err)
		if d == nil {
			break
		}
		got = append(got, shown(msg, d.Backouts))
	}
	if !slices.Equal(got, want) {
		r.Fatalf("%s holds %q, want %q", queue, got, want)
	}
}

func shown(msg message.Message, backouts uint32) string {
	return enginetest.Body(msg) + strings.Repeat("!", int(backouts))
}

func (r *rig) dial(options *amqp.ConnOptions) (*amqp.Conn, *amqp.Session) {
	r.Helper()
	c, err := amqp.Dial(r.ctx, "amqp://"+r.address, options)
	r.Must(err)
	r.Cleanup(func() { _ = c.Close() })
	s, err := c.NewSession(r.ctx, nil)
	r.Must(err)
	return c, s
}

func (r *rig) session() *amqp.Session {
	r.Helper()
	_, s := r.dial(nil)
	return s
}

func (r *rig) sender(s *amqp.Session, address string) *amqp.Sender {
	r.Helper()
	sender, err := s.NewSender(r.ctx, address, nil)
	r.Must(err)
	return sender
}

func (r *rig) receiver(s *amqp.Session, address string, options *amqp.ReceiverOptions) *amqp.Receiver {
	r.Helper()
	receiver, err := s.NewReceiver(r.ctx, address, options)
	r.Must(err)
	return receiver
}

func (r *rig) send(s *amqp.Sender, body string) error {
	return s.Send(r.ctx, amqp.NewMessage([]byte(body)), nil)
}

func (r *rig) receive(from *amqp.Receiver, want string) *amqp.Message {
	r.Helper()
	msg, err := from.Receive(r.ctx, nil)
	r.Must(err)
	if got := string(msg.GetData()) + strings.Repeat("!", int(msg.Header.DeliveryCount)); got != want {
		r.Fatalf("received %.80q, want %.80q", got, want)
	}
	return msg
}

// refused checks an error as go-amqp reports it.
func (r *rig) refused(err error, condition symbol, code reason.Code) {
	r.Helper()
	e, _ := errors.AsType[*amqp.Error](err)
	if link, ok := errors.AsType[*amqp.LinkError](err); ok {
		e = link.RemoteErr
	} else if conn, ok := errors.AsType[*amqp.ConnError](err); ok {
		e = conn.RemoteErr
	}
	if e == nil || symbol(e.Condition) != condition || e.Info["reason"] != int32(code) {
		r.Fatalf("got %v, want %s with reason %v", err, condition, code)
	}
}
