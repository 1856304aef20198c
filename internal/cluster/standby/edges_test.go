package standby_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/cluster/stream"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func (h *host) awaitSuperseded() {
	h.world.Helper()
	h.await("it is superseded", func(s *site.Status) bool { return s.Role == site.Superseded })
}

// loseSource stops a source, and promotes its standby. Both have one message.
func (w *world) loseSource(meanwhile func(far *host)) (near, far *host) {
	near, far = w.pair()
	near.serving().Put("Q", "common")
	far.awaitLevel(near)
	near.stop()
	far.stop()
	meanwhile(far)
	testkit.Must(far.start().promote(true))
	return near, far
}

func TestARejoinKeepsWhatThePromotedSiteHasLostSince(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.loseSource(func(*host) {})
		near.start().awaitSuperseded()
		near.stop()
		far.stop()
		w.add("anew").start().serving()
		near.config.Follow = []string{"anew"}

		// The export before this has saved nothing, so even discard is not enough.
		testkit.WantError(w, near.start().Rejoin(ctx, true), "standby export")
		testkit.WantError(w, near.Rejoin(ctx, false), "1 message may be only here")
		testkit.Check(w, near.Rejoin(ctx, true))
	})
}

func TestARejoinKeepsAQueueThatWasDamagedAtThePromotion(t *testing.T) {
	inWorld(t, func(w *world) {
		near, _ := w.loseSource(func(far *host) {
			for _, path := range testkit.Files(far.disk, "/data/queues") {
				testkit.Check(w, far.disk.Remove(path))
			}
		})
		near.start().awaitSuperseded()
		testkit.WantError(w, near.Rejoin(ctx, false), "1 message may be only here")
	})
}

func TestAnOldSourceWithASlowStartHearsBeforeItServes(t *testing.T) {
	for opening := 3 * time.Second; opening < 4500*time.Millisecond; opening += 300 * time.Millisecond {
		inWorld(t, func(w *world) {
			near, _ := w.loseSource(func(far *host) {
				far.config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
					time.Sleep(400 * time.Millisecond) // the round trips of a handshake
					return w.dial(ctx, address)
				}
			})
			opened := time.Now().Add(opening)
			testkit.Intercept(near.disk, simdisk.OpRead, "/log", func() error { time.Sleep(time.Until(opened)); return nil })
			bounded, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			if _, err := near.start().AwaitActive(bounded); err == nil {
				w.Errorf("it has served, after a start of %v", opening)
			}
		})
	}
}

// peer is a standby that the test plays. It greets a source with that one's own words, changed.
func (w *world) peer(source string, change func(greeting map[string]any)) *stream.Stream {
	greet := func(own map[string]any) (s *stream.Stream, other map[string]any) {
		s = stream.New(w.Context(), testkit.Must(w.dial(ctx, source)), time.Hour)
		testkit.Check(w, s.WriteJSON(own))
		testkit.Check(w, s.ReadJSON(&other))
		return s, other
	}
	s, greeting := greet(nil)
	s.Close()
	greeting["Name"], greeting["Offers"], greeting["Has"], greeting["History"] = "peer", 0, 0, nil
	change(greeting)
	s, _ = greet(greeting)
	return s
}

func TestAStandbyThatStopsReadingDoesNotProlongASwitch(t *testing.T) {
	inWorld(t, func(w *world) {
		near, _ := w.pair()
		source, index := near.serving(), near.Status().Index
		peer := w.peer("near", func(map[string]any) {})
		testkit.Check(w, peer.WriteJSON(map[string]any{"Index": index}))
		source.Put("Q", "one")
		testkit.Check(w, peer.WriteJSON(map[string]any{"Index": index, "Heir": 9}))
		for range 15 {
			time.Sleep(time.Second)
			_ = peer.WriteJSON(map[string]any{"Index": index}) // until the source hangs up
		}
		if _, serves := near.Manager(); !serves {
			w.Fatal("the source has not gone back to serving")
		}
	})
}

func TestAMalformedGreetingDoesNotDisturbTheSource(t *testing.T) {
	inWorld(t, func(w *world) {
		near, _ := w.pair()
		source := near.serving()
		w.peer("near", func(greeting map[string]any) { greeting["Offers"] = 9 })
		time.Sleep(time.Second)
		source.Put("Q", "one")
	})
}

func TestAStandbyWithNoCopyLags(t *testing.T) {
	inWorld(t, func(w *world) {
		near, far := w.add("near").start(), w.add("far", "near")
		near.serving().Put("Q", "one")
		testkit.StallSyncs(w, far.disk, "/data/incoming")
		far.start()
		time.Sleep(time.Minute)
		if l := near.Status().Standbys[0]; l.LagSeconds < 50 {
			w.Fatalf("the source says %+v", l)
		}
	})
}

func TestASiteThatRejoinsPassesOnNothingThatItGivesUp(t *testing.T) {
	inWorld(t, func(w *world) {
		near, _ := w.loseSource(func(*host) {})
		near.start().awaitSuperseded()
		stalled, resume := testkit.StallSyncs(w, near.disk, "/data/incoming")
		rejoined := make(chan error)
		go func() { rejoined <- near.Rejoin(ctx, true) }()
		<-stalled
		third := w.add("third", "near").start()
		if time.Sleep(3 * time.Second); third.Status().Snapshots > 0 {
			w.Error("a standby has copied the queues that are being replaced")
		}
		resume()
		testkit.Check(w, <-rejoined)
	})
}
