package control

import (
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestNoCommandSilentlySkipsAHeldMessage(t *testing.T) {
	r := newRig(t, simdisk.New(1))
	qm := enginetest.Attach(t, r.m)
	qm.Define(object.QLocal, "Q", "BODELAY=3600000")
	s := qm.NewSession("worker")
	for _, id := range []string{"a1", "b1", "a2", "b2", "c1"} {
		qm.Must(enginetest.Put(s, "Q", enginetest.Build(message.Fields{ID: id, GroupID: id[:1]})))
	}
	// The worker stays open, and keeps group b.
	worker := testkit.Must(s.OpenConsumer(t.Context(), "Q", engine.ConsumerOptions{}))
	for _, outcome := range []engine.Outcome{engine.Failed, engine.Released} {
		d, _, err := worker.Next()
		qm.Must(err)
		s.Return([]*engine.Delivery{d}, outcome)
	}
	for _, c := range []struct {
		name                    string
		params                  GetParams
		taken, held, passedOver int64
	}{
		{"browse", GetParams{Browse: true}, 5, 1, 0},
		{"get of others", GetParams{Source: messaging.Source{Selector: "JMSXGroupID = 'z'"}}, 0, 0, 0},
		{"get of its group", GetParams{Source: messaging.Source{Selector: "JMSXGroupID = 'a'"}}, 0, 0, 2},
		{"get of all", GetParams{}, 1, 0, 1},
		{"export that consumes", GetParams{Source: messaging.Source{Whole: true}}, 2, 0, 2},
	} {
		var held int64
		c.params.Queue = "Q"
		got, err := r.dial().Get(t.Context(), c.params, func(batch []Delivery, _ int64) (int, error) {
			for i := range batch {
				held += min(batch[i].HeldUntil, 1)
			}
			return len(batch), nil
		})
		if err != nil || got.Taken != c.taken || held != c.held || got.PassedOver != c.passedOver {
			t.Errorf("%s: got %+v with %d held, %v", c.name, got, held, err)
		}
	}
}
