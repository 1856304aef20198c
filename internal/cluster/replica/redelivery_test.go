package replica

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/testkit"
)

func (r *rig) consumer(m *engine.Manager, queue string) *engine.Consumer {
	r.Helper()
	c, err := r.connect(m).OpenConsumer(ctx, queue, engine.ConsumerOptions{})
	testkit.Check(r, err)
	return c
}

func TestWhatWasOutAtATakeoverIsRedelivered(t *testing.T) {
	for name, end := range map[string]func(*rig, string){"crash": func(r *rig, name string) { r.crash(name) }, "stop": func(r *rig, name string) { testkit.Check(r, r.stop(name)) }} {
		inGroup(t, func(r *rig) {
			r.put("Q", "seen")
			for _, want := range [][]bool{{false}, {true}, {true, false, false}} {
				active, m := r.active()
				c := r.consumer(m, "Q")
				for i, redelivered := range want {
					d, msg, err := c.Next()
					if testkit.Check(r, err); msg.Redelivered != redelivered || d.Backouts != 0 {
						r.Fatalf("%s: message %d of %v has %+v and %d backouts", name, i, want, msg.Meta, d.Backouts)
					}
					if i == 0 && len(want) == 3 {
						r.put("Q", "new", "newer")
					}
				}
				end(r, active)
				r.active()
				r.start(active)
				r.level()
			}
		})
	}
}

func TestAGetKeepsItsDeadlineWithoutALease(t *testing.T) {
	inGroup(t, func(r *rig) {
		first, m := r.active()
		c := r.consumer(m, "Q")
		r.isolate(first, true)
		for m.InTouch() {
			time.Sleep(time.Millisecond)
		}
		began := time.Now()
		deadline, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		if _, _, err := c.Receive(deadline); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 10*time.Millisecond {
			r.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}
