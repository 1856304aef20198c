package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/ops/status"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// rig adds the helpers that only the engine's tests need.
type rig struct{ *enginetest.Rig }

func newRig(t testing.TB, tune ...func(*engine.Config)) *rig {
	smallBuffer := func(c *engine.Config) { c.LogBufferPages = 16 }
	return &rig{enginetest.New(t, append([]func(*engine.Config){smallBuffer}, tune...)...)}
}

func volatile(m *message.Message) { m.Persistence = message.NonPersistent }

func putIn(tx *engine.Tx, queue string, m *message.Message) error {
	return enginetest.PutIn(tx.Session(), tx, queue, m)
}

// take locks the next message, and checks its body.
func (r *rig) take(s *engine.Session, queue, want string) *engine.Delivery {
	r.Helper()
	d, m, err := enginetest.Next(s, queue, engine.ConsumerOptions{})
	r.Must(err)
	if got := enginetest.Body(m); got != want {
		r.Fatalf("got %.40q from %s, want %.40q", got, queue, want)
	}
	return d
}

func (r *rig) consume(c *engine.Consumer) (bodies []string, deliveries []*engine.Delivery) {
	r.Helper()
	bodies, deliveries, err := enginetest.Consume(c)
	r.Must(err)
	return bodies, deliveries
}

// churn passes about that many bytes through a queue of its own.
func (r *rig) churn(bytes int) {
	r.Helper()
	body := strings.Repeat("c", 8<<10)
	for range bytes / len(body) {
		r.Put("CHURN", body)
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "CHURN", body)))
	}
}

// The limits and intervals that the tests must exceed or wait out.
const (
	archiveRetry           = 5 * time.Second
	firstScrub             = time.Minute
	firstTrialTimeout      = 3 * time.Second
	seenIdle               = 5 * time.Second
	watchInterval          = 10 * time.Second
	maxBuffered            = 16 << 20
	maxUncommittedVolatile = 128 << 20
	maxReadErrors          = 3
	minStride, maxStride   = 16, 4096
)

func (r *rig) statistics() stats.Report { return status.Of(r.Manager).Statistics() }
