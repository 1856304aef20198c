package capacity

import (
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

const (
	payloadSize = 1 << 10
	million     = 1_000_000
	mib         = 1 << 20
)

var payload = slices.Repeat([]byte("keelq..."), payloadSize/8)

// inProcess is a queue manager in this process, for the trials that a client's own
// cost would flatter.
type inProcess struct {
	*enginetest.Rig
	dir string
}

func openInProcess(tb testing.TB, dir string, tune ...func(*engine.Config)) *inProcess {
	tb.Helper()
	r := enginetest.New(tb, append([]func(*engine.Config){enginetest.InFolder(dir)}, tune...)...)
	tb.Cleanup(func() {
		if r.Manager != nil {
			_ = r.Close(engine.NoWait)
		}
	})
	return &inProcess{r, dir}
}

func (e *inProcess) queueFiles() (files int, bytes int64) {
	return diskUse(filepath.Join(e.Config.DataDir, "queues"))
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
	return enginetest.Build(message.Fields{ID: message.NewID(), CorrelationID: correlationID, Body: body})
}

func (e *inProcess) producer(queue string) *engine.Producer {
	e.Helper()
	p, err := e.Session.OpenProducer(e.Context(), queue)
	e.Must(err)
	return p
}

func (e *inProcess) consumer(queue string, o engine.ConsumerOptions) *engine.Consumer {
	e.Helper()
	c, err := e.Session.OpenConsumer(e.Context(), queue, o)
	e.Must(err)
	return c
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
