package capacity

import (
	"encoding/json"
	"sync"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/testkit"
)

func (g group) term(tb testing.TB) uint64 {
	var status struct{ Group roster.Status }
	testkit.Check(tb, json.Unmarshal([]byte(g.awaitSync(tb).Run(tb, nil, "status", "--json")), &status))
	return status.Group.Term
}

// BenchmarkLargePutsInAGroup makes three puts of 100 MiB at once, and then gets them.
// None of that may cause a takeover. Run it beside other load too.
func BenchmarkLargePutsInAGroup(b *testing.B) {
	const rounds = 4
	g := startGroup(b, testkit.Build(b, "cmd/keelq"), "--log-primary-files", "24")
	g.mqsc(b, "ALTER QMGR MAXMSGL(104857600)\nDEFINE QLOCAL(LARGE) MAXMSGL(104857600)")
	clients := []*keelq.QueueManager{g.dial(b), g.dial(b), g.dial(b)}
	m := &keelq.Message{Body: make([]byte, 100<<20)}
	var takeovers float64
	var took []time.Duration
	for range rounds {
		term, began := g.term(b), time.Now()
		var putting sync.WaitGroup
		for _, qm := range clients {
			putting.Go(func() {
				err := qm.Put(b.Context(), "LARGE", m)
				// On slow cores, one may wait too long for the memory that the others have.
				for tries := 1; reason.Of(err) == reason.ResourceProblem && tries < 10; tries++ {
					err = qm.Put(b.Context(), "LARGE", m)
				}
				if err != nil {
					b.Error(err)
				}
			})
		}
		putting.Wait()
		took = append(took, time.Since(began))
		for _, qm := range clients {
			if _, err := qm.Get(b.Context(), "LARGE"); err != nil {
				b.Error(err)
			}
		}
		if g.term(b) != term {
			takeovers++
		}
	}
	b.ReportMetric(milliseconds(percentile(took, 50)), "ms-for-three")
	if takeovers > 0 {
		b.Errorf("%v of %d rounds had a takeover", takeovers, rounds)
	}
}
