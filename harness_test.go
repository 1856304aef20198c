package keelq_test

import (
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/model/object"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patient is a wait that only a failing test reaches the end of.
var patient = keelq.Wait(20 * time.Second)

// fixture is a QueueManager under test, and the engine behind it.
type fixture struct {
	*keelq.QueueManager
	t      *testing.T
	engine *engine.Manager
}

func open(t testing.TB, dir, script string) *keelq.QueueManager {
	t.Helper()
	qm, err := keelq.Open(t.Context(), dir, &keelq.Options{LogFilePages: 256, MQSC: script})
	check(t, err)
	t.Cleanup(func() { check(t, qm.Close()) })
	return qm
}

// bothWays runs a test against Open and against Dial.
func bothWays(t *testing.T, script string, test func(*testing.T, fixture)) {
	t.Run("Open", func(t *testing.T) {
		qm := open(t, t.TempDir(), script)
		test(t, fixture{qm, t, qm.Engine()})
	})
	t.Run("Dial", func(t *testing.T) {
		engine := open(t, t.TempDir(), script).Engine()
		listener := listen(t)
		serve(t, engine, listener, server.Options{})
		test(t, fixture{dial(t, "amqp://"+listener.Addr().String(), nil), t, engine})
	})
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func serve(t testing.TB, engine *engine.Manager, listener net.Listener, o server.Options) (stop func()) {
	s, served := server.New(engine, o), make(chan error, 1)
	go func() { served <- s.Serve(listener) }()
	stop = sync.OnceFunc(func() { check(t, errors.Join(s.Close(), <-served)) })
	t.Cleanup(stop)
	return stop
}

func dial(t testing.TB, url string, o *keelq.DialOptions) *keelq.QueueManager {
	t.Helper()
	qm, err := keelq.Dial(t.Context(), url, o)
	check(t, err)
	t.Cleanup(func() { check(t, qm.Close()) })
	return qm
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

func wantReason(t *testing.T, err error, code int) {
	t.Helper()
	if keelq.ReasonCode(err) != code {
		t.Fatalf("got error %v, want reason %d", err, code)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func text(body string) *keelq.Message { return &keelq.Message{Body: []byte(body)} }

func (f fixture) put(queue string, bodies ...string) {
	f.t.Helper()
	for _, body := range bodies {
		check(f.t, f.Put(f.t.Context(), queue, text(body)))
	}
}

func (f fixture) begin() *keelq.Tx {
	f.t.Helper()
	tx, err := f.Begin(f.t.Context())
	check(f.t, err)
	f.t.Cleanup(tx.Rollback)
	return tx
}

func (f fixture) subscribe(topic string, o *keelq.SubscribeOptions) *keelq.Subscription {
	f.t.Helper()
	s, err := f.Subscribe(f.t.Context(), topic, o)
	check(f.t, err)
	f.t.Cleanup(s.Close)
	return s
}

// body returns a check of a get's results.
func (f fixture) body(want string) func(*keelq.Message, error) *keelq.Message {
	return func(m *keelq.Message, err error) *keelq.Message {
		f.t.Helper()
		if check(f.t, err); string(m.Body) != want {
			f.t.Fatalf("got message %q, want %q", m.Body, want)
		}
		return m
	}
}

func (f fixture) holds(queue string, want ...string) {
	f.t.Helper()
	var got []string
	for m, err := range f.Browse(f.t.Context(), queue) {
		check(f.t, err)
		got = append(got, string(m.Body))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("%s holds %q, want %q", queue, got, want)
	}
}

func (f fixture) status(queue string) (status engine.QueueStatus) {
	if def := f.engine.Object(object.QLocal, queue); def != nil {
		status, _ = f.engine.QueueStatus(def.ID)
	}
	return status
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// inBackground starts a get, and returns what waits for its results.
func inBackground(get func() (*keelq.Message, error)) func() (*keelq.Message, error) {
	var (
		m    *keelq.Message
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		m, err = get()
	}()
	return func() (*keelq.Message, error) {
		<-done
		return m, err
	}
}

func (f fixture) awaitGetter(queue string) {
	f.t.Helper()
	eventually(f.t, "a get waits on "+queue, func() bool { return f.status(queue).Getters > 0 })
}
