package bridge

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/channel"
	model "github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const deadLetters = "SYSTEM.DEAD.LETTER.QUEUE"

// rig is a queue manager that has the queue Q, in a bubble of synctest.
type rig struct {
	*enginetest.Rig
	// client is whose rights its channels have.
	client engine.Client
}

func newRig(t testing.TB, name string, tune ...func(*engine.Config)) *rig {
	named := func(c *engine.Config) { c.Name, c.AutoCreateQueues = name, false }
	r := &rig{enginetest.New(t, append([]func(*engine.Config){named}, tune...)...), engine.Client{Application: "B", Trusted: true}}
	r.Define(object.QLocal, "Q")
	r.Define(object.QLocal, deadLetters)
	return r
}

func inBubble(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, "QM1")) })
}

// call is a channel on one connection.
type call struct {
	channel.Carrier
	quiesce chan struct{}
	running atomic.Bool
	done    chan struct{}
	err     error
}

// sender and receiver are the attributes of channels between Q and the broker's FAR.
var (
	sender   = []string{"CHLTYPE=AMQPSDR", "XMITQ=Q", "ADDRESS=FAR", "DISCINT=0"}
	receiver = []string{"CHLTYPE=AMQPRCVR", "DEST=Q", "ADDRESS=FAR"}
)

func (r *rig) start(socket net.Conn, kind []string, attributes ...string) *call {
	return r.startNamed("B", socket, kind, attributes...)
}

func (r *rig) startNamed(name string, socket net.Conn, kind []string, attributes ...string) *call {
	def := &object.Def{Kind: object.Channel, Name: name, Attrs: map[string]string{}}
	for _, a := range append(kind[:len(kind):len(kind)], attributes...) {
		key, value, _ := strings.Cut(a, "=")
		def.Attrs[key] = value
	}
	c := &call{quiesce: make(chan struct{}), done: make(chan struct{})}
	c.Carrier = newCarrier(channel.Call{
		Manager: r.Manager, Def: def, Settings: model.ReadSettings(def), Client: r.client, Address: model.Address{Host: "broker.test"},
		Quiesce: c.quiesce, Running: func() { c.running.Store(true) },
	})
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(c.done)
		defer socket.Close()
		c.err = c.Run(ctx, socket)
	}()
	r.Cleanup(func() {
		cancel()
		_ = socket.Close()
		<-c.done
	})
	return c
}

func (c *call) wait() error {
	<-c.done
	return c.err
}

func (c *call) stop() error {
	close(c.quiesce)
	return c.wait()
}

func (r *rig) shows(c *call, state model.State, trouble string) {
	r.Helper()
	synctest.Wait()
	if p := c.Progress(); p.State != state || !strings.Contains(p.Trouble, trouble) || trouble == "" && p.Trouble != "" {
		r.Fatalf("the channel is %s with %q, want %s with %q", p.State, p.Trouble, state, trouble)
	}
}

func (r *rig) logged(id string, n int) {
	r.Helper()
	synctest.Wait()
	if got := r.ErrorLog.Find(id); len(got) != n {
		r.Fatalf("the error log has %v, want %d of %s", got, n, id)
	}
}

// browse also checks that no message has a backout counted.
func (r *rig) browse(queue string) (messages []message.Message) {
	r.Helper()
	synctest.Wait()
	c, err := r.Session.OpenConsumer(context.Background(), queue, engine.ConsumerOptions{Browse: true, Delayed: true})
	r.Must(err)
	defer c.Close()
	for {
		d, msg, err := c.Next()
		if r.Must(err); d == nil {
			return messages
		} else if d.Backouts > 0 {
			r.Fatalf("%q on %s has %d backouts", enginetest.Body(msg), queue, d.Backouts)
		}
		messages = append(messages, msg)
	}
}

func (r *rig) holds(queue string, want ...string) {
	r.Helper()
	var got []string
	for _, msg := range r.browse(queue) {
		got = append(got, enginetest.Body(msg))
	}
	r.Same(got, want...)
}

func (r *rig) depth(queue string, want int64) {
	r.Helper()
	synctest.Wait()
	if got := r.Queue(queue).Depth; got != want {
		r.Fatalf("%s has %d messages, want %d", queue, got, want)
	}
}

// letter returns the facts of the only dead letter, and removes it.
func (r *rig) letter(body string) message.DeadLetter {
	r.Helper()
	r.holds(deadLetters, body)
	l, _ := r.browse(deadLetters)[0].DeadLetter()
	r.Drain(deadLetters)
	return l
}

func numbered(i int) *message.Message {
	return enginetest.Build(message.Fields{ID: fmt.Sprint("id", i), Body: fmt.Append(nil, i)})
}

func numbers(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(i))
	}
	return bodies
}

func bodyOf(payload []byte) string {
	return enginetest.Body(testkit.Must(message.FromAMQP(payload, 0)))
}
