package server

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func TestMain(m *testing.M) {
	// The fuzzing engine leaves a signal handler behind.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

// patience ends a test that would otherwise hang.
const patience = 20 * time.Second

// rig is a server on loopback, over a queue manager on a simulated disk.
type rig struct {
	testing.TB
	ctx     context.Context
	disk    *simdisk.Disk
	config  engine.Config
	options Options
	manager *engine.Manager
	server  *Server
	address string
	reports chan errlog.Entry
}

func newRig(t testing.TB, tune ...func(*rig)) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	r := &rig{TB: t, ctx: ctx, disk: simdisk.New(1), reports: make(chan errlog.Entry, 16)}
	r.config = engine.Config{Name: "QM1", DataDir: "/data", LogDir: "/log/active", LogFilePages: 64, LogBufferPages: 16, AutoCreateQueues: true}
	r.options = Options{Version: "test", Report: func(e errlog.Entry) { r.reports <- e }}
	for _, f := range tune {
		f(r)
	}
	r.start()
	t.Cleanup(r.stop)
	return r
}

func largeLog(r *rig) { r.config.LogFilePages, r.config.LogBufferPages = 2048, 0 }

func (r *rig) start() {
	r.Helper()
	if r.disk != nil {
		r.config.FS = r.disk
	}
	var err error
	r.manager, err = engine.Open(r.ctx, r.config)
	r.must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	server := New(r.manager, r.options)
	r.server, r.address = server, listener.Addr().String()
	go func() {
		if err := server.Serve(listener); err != nil {
			r.Error(err)
		}
	}()
}

func (r *rig) stop() {
	r.must(r.server.Close())
	if in, out := r.server.inbound.inUse(), r.server.outbound.inUse(); in != 0 || out != 0 {
		r.Errorf("the budgets still hold %d and %d bytes", in, out)
	}
	if left := r.manager.Connections(); len(left) > 0 || len(r.server.containers) > 0 {
		r.Errorf("connections are left: %v, %v", left, r.server.containers)
	}
	_ = r.manager.Close(context.Background()) // fails after a power cut
}

func (b *budget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

func (r *rig) powerCut() {
	r.Helper()
	r.disk = r.disk.PowerCut()
	r.stop()
	r.start()
}

// stall holds every sync until resume. stalled is closed when the first is held.
func (r *rig) stall() (stalled <-chan struct{}, resume func()) {
	reached, gate := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	r.disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync {
			reach()
			<-gate
		}
		return nil
	})
	resume = sync.OnceFunc(func() { close(gate) })
	r.Cleanup(resume)
	return reached, resume
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) eventually(what string, condition func() bool) {
	r.Helper()
	for !condition() {
		select {
		case <-time.After(time.Millisecond):
		case <-r.ctx.Done():
			r.Fatalf("waited in vain until %s", what)
		}
	}
}

// define takes attributes as "KEY=VALUE", and keeps those that the object has.
func (r *rig) define(kind object.Kind, name string, attributes ...string) {
	r.Helper()
	r.must(r.manager.Define(r.ctx, kind, name, func(old *object.Def) (map[string]string, error) {
		attrs := map[string]string{}
		if old != nil {
			maps.Copy(attrs, old.Attrs)
		}
		for _, a := range attributes {
			key, value, _ := strings.Cut(a, "=")
			attrs[key] = value
		}
		return attrs, nil
	}))
}

func (r *rig) status(queue string) engine.QueueStatus {
	s, _ := r.manager.QueueStatus(r.manager.Object(object.QLocal, queue).ID)
	return s
}

// fill puts messages through the queue manager itself.
func (r *rig) fill(queue string, bodies ...string) {
	r.Helper()
	s, err := r.manager.Connect(engine.Client{})
	r.must(err)
	defer s.Close()
	p, err := s.OpenProducer(r.ctx, queue)
	r.must(err)
	done := make(chan error, len(bodies))
	for _, body := range bodies {
		msg, err := message.Build(&message.Fields{Body: []byte(body)})
		r.must(err)
		r.must(p.Put(r.ctx, &msg, func(err error) { done <- err }))
	}
	for range bodies {
		r.must(<-done)
	}
}

// holds checks a queue's available messages. Each has a "!" for each backout.
func (r *rig) holds(queue string, want ...string) {
	r.Helper()
	s, err := r.manager.Connect(engine.Client{})
	r.must(err)
	defer s.Close()
	// Backout counts show once they are durable, and this is logged after them.
	r.define(object.QLocal, "BARRIER")
	c, err := s.OpenConsumer(r.ctx, queue, engine.ConsumerOptions{Browse: true})
	r.must(err)
	var got []string
	for {
		d, msg, err := c.Next()
		r.must(err)
		if d == nil {
			break
		}
		got = append(got, r.shown(&msg, d.Backouts))
	}
	if !slices.Equal(got, want) {
		r.Fatalf("%s holds %q, want %q", queue, got, want)
	}
}

func (r *rig) shown(msg *message.Message, backouts uint32) string {
	r.Helper()
	fields, err := msg.Fields()
	r.must(err)
	return string(fields.Body) + strings.Repeat("!", int(backouts))
}

func (r *rig) dial(options *amqp.ConnOptions) (*amqp.Conn, *amqp.Session) {
	r.Helper()
	c, err := amqp.Dial(r.ctx, "amqp://"+r.address, options)
	r.must(err)
	r.Cleanup(func() { _ = c.Close() })
	s, err := c.NewSession(r.ctx, nil)
	r.must(err)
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
	r.must(err)
	return sender
}

func (r *rig) receiver(s *amqp.Session, address string, options *amqp.ReceiverOptions) *amqp.Receiver {
	r.Helper()
	receiver, err := s.NewReceiver(r.ctx, address, options)
	r.must(err)
	return receiver
}

func (r *rig) send(s *amqp.Sender, body string) error {
	return s.Send(r.ctx, amqp.NewMessage([]byte(body)), nil)
}

func (r *rig) receive(from *amqp.Receiver, want string) *amqp.Message {
	r.Helper()
	msg, err := from.Receive(r.ctx, nil)
	r.must(err)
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
