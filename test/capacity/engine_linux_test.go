package capacity

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

const (
	payloadSize = 1 << 10
	million     = 1_000_000
	mib         = 1 << 20
)

var payload = slices.Repeat([]byte("keelq..."), payloadSize/8)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// inProcess is a queue manager in this process, for the trials that a client's own
// cost would flatter.
type inProcess struct {
	testing.TB
	*engine.Manager
	dir     string
	session *engine.Session
}

func openInProcess(tb testing.TB, dir string, tune ...func(*engine.Config)) *inProcess {
	tb.Helper()
	config := engine.Config{Name: "QM1", DataDir: filepath.Join(dir, "data"), LogDir: filepath.Join(dir, "log", "active"), AutoCreateQueues: true}
	for _, f := range tune {
		f(&config)
	}
	m, err := engine.Open(tb.Context(), config)
	check(tb, err)
	tb.Cleanup(func() { _ = m.Close(engine.NoWait) })
	session, err := m.Connect(engine.Client{Application: "capacity"})
	check(tb, err)
	return &inProcess{tb, m, dir, session}
}

func (e *inProcess) define(queue string, attributes map[string]string) {
	e.Helper()
	check(e.TB, e.Define(e.Context(), object.QLocal, queue, func(*object.Def) (map[string]string, error) { return attributes, nil }))
}

func (e *inProcess) status(queue string) engine.QueueStatus {
	s, _ := e.QueueStatus(e.Object(object.QLocal, queue).ID)
	return s
}

func (e *inProcess) queueFiles() (files int, bytes int64) {
	return diskUse(filepath.Join(e.dir, "data", "queues"))
}

// diskUse passes over files that vanish while it looks.
func diskUse(dir string) (files int, bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				files, bytes = files+1, bytes+info.Size()
			}
		}
		return nil
	})
	return files, bytes
}

func newMessage(body []byte, correlationID string) *message.Message {
	m, err := message.Build(&message.Fields{ID: message.NewID(), CorrelationID: correlationID, Body: body})
	if err != nil {
		panic(err)
	}
	return &m
}

// await turns a call with a callback into one that waits.
func await(start func(done func(error)) error) error {
	result := make(chan error, 1)
	if err := start(func(err error) { result <- err }); err != nil {
		return err
	}
	return <-result
}

func put(p *engine.Producer, m *message.Message) error {
	return await(func(done func(error)) error { return p.Put(context.Background(), m, done) })
}

func (e *inProcess) ack(deliveries ...*engine.Delivery) error {
	return await(func(done func(error)) error { e.session.Ack(deliveries, done); return nil })
}

func (e *inProcess) producer(queue string) *engine.Producer {
	e.Helper()
	p, err := e.session.OpenProducer(e.Context(), queue)
	check(e.TB, err)
	return p
}

func (e *inProcess) consumer(queue string, o engine.ConsumerOptions) *engine.Consumer {
	e.Helper()
	c, err := e.session.OpenConsumer(e.Context(), queue, o)
	check(e.TB, err)
	return c
}

// fill puts n messages, and waits only for the last.
func (e *inProcess) fill(queue string, n int, build func(i int) *message.Message) {
	e.Helper()
	p := e.producer(queue)
	defer p.Close()
	for i := range n - 1 {
		if err := p.Put(context.Background(), build(i), nil); err != nil {
			e.Fatal(err)
		}
	}
	check(e.TB, put(p, build(n-1)))
}

// lock takes up to n messages, and leaves them unsettled.
func (e *inProcess) lock(queue string, n int) (deliveries []*engine.Delivery) {
	e.Helper()
	c := e.consumer(queue, engine.ConsumerOptions{})
	defer c.Close()
	for range n {
		d, _, err := c.Next()
		if err != nil {
			e.Fatal(err)
		} else if d == nil {
			break
		}
		deliveries = append(deliveries, d)
	}
	return deliveries
}

// waitFor returns how long it took until done.
func waitFor(tb testing.TB, what string, done func() bool) time.Duration {
	tb.Helper()
	const hangTimeout = 3 * time.Minute
	began := time.Now()
	for !done() {
		if time.Since(began) > hangTimeout {
			tb.Fatalf("waited %v for %s", hangTimeout, what)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(began)
}

func percentile(samples []time.Duration, p float64) time.Duration {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[int(float64(len(sorted)-1)*p/100)]
}

func ratio[T ~int | ~int64](a, b T) float64 { return float64(a) / float64(b) }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
