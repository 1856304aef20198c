// Package api tests the public API from outside, embedded and over AMQP.
package api

import (
	"errors"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/testhook"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// longWait is a wait that only a failing test reaches the end of.
var longWait = keelq.Wait(testkit.Timeout)

// fixture is a QueueManager under test, and the engine behind it.
type fixture struct {
	*keelq.QueueManager
	t      *testing.T
	engine *engine.Manager
}

func embedded(t *testing.T, qm *keelq.QueueManager) fixture {
	return fixture{qm, t, testhook.Engine(qm)}
}

// bothWays runs a test against Open and against Dial.
func bothWays(t *testing.T, script string, test func(*testing.T, fixture)) {
	t.Run("Open", func(t *testing.T) { test(t, embedded(t, apitest.Open(t, t.TempDir(), script))) })
	t.Run("Dial", func(t *testing.T) {
		qm := apitest.Open(t, t.TempDir(), script)
		test(t, fixture{apitest.Dial(t, apitest.Serve(t, qm), nil), t, testhook.Engine(qm)})
	})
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
		testkit.Check(f.t, f.Put(f.t.Context(), queue, text(body)))
	}
}

func (f fixture) begin() *keelq.Tx {
	f.t.Helper()
	tx, err := f.Begin(f.t.Context())
	testkit.Check(f.t, err)
	f.t.Cleanup(tx.Rollback)
	return tx
}

func (f fixture) subscribe(topic string, o *keelq.SubscribeOptions) *keelq.Subscription {
	f.t.Helper()
	s, err := f.Subscribe(f.t.Context(), topic, o)
	testkit.Check(f.t, err)
	f.t.Cleanup(s.Close)
	return s
}

// body returns a check of a get's results.
func (f fixture) body(want string) func(*keelq.Message, error) *keelq.Message {
	return func(m *keelq.Message, err error) *keelq.Message {
		f.t.Helper()
		if testkit.Check(f.t, err); string(m.Body) != want {
			f.t.Fatalf("got message %q, want %q", m.Body, want)
		}
		return m
	}
}

func (f fixture) holds(queue string, want ...string) {
	f.t.Helper()
	var got []string
	for m, err := range f.Browse(f.t.Context(), queue) {
		testkit.Check(f.t, err)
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
	testkit.Eventually(f.t, "a get waits on "+queue, func() bool { return f.status(queue).Getters > 0 })
}
