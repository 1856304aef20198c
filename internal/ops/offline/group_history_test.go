package offline

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	ask "github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
)

func withoutArchive(string) home.Settings {
	return home.Settings{LogFilePages: 64, LogType: home.Linear}
}

func (g *group) handOverTo(h *host) {
	g.Helper()
	settle()
	g.Must(g.active.member.HandOver(g.Context(), h.Name))
	if g.connect(); g.active != h {
		g.Fatalf("%s is active", g.active.Name)
	}
}

func (g *group) undo(queue string) error {
	_, err := admin.New(g.Manager).History().Undo(g.Context(), ask.UndoRequest{Queue: queue}, func(ask.Step) {})
	return err
}

func (h *host) trace(id string) string {
	h.g.Helper()
	trace, err := admin.New(h.manager()).History().Trace(h.g.Context(), ask.Query{MessageID: id}, nil)
	h.g.Must(err)
	var story []string
	for _, e := range trace.Events {
		story = append(story, e.Event+" "+e.Queue)
	}
	return fmt.Sprintf("%s; whole: %v, gaps: %v", strings.Join(story, ", "), trace.Reach.Whole, trace.Reach.Gaps)
}

// The member misses the puts, and then gets a snapshot, before the clear or after it.
func TestUndoAndTraceOnAMemberThatNeededASnapshot(t *testing.T) {
	for name, settings := range map[string]func(string) home.Settings{
		"shared": sharing, "apart": apart,
		"no archive": withoutArchive,
	} {
		for _, missed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, misses the clear: %v", name, missed), func(t *testing.T) {
				withGroupOf(t, settings, nil, func(g *group) {
					g.put("PAYMENTS", 2, 100)
					g.put("A", 1, 100)
					g.supersede(g.strand("never committed"))
					away := g.replica()
					away.stop()
					sendWithID(t, g.Session, "traced")
					want := append(g.want["PAYMENTS"], "traced")
					if missed {
						g.Must(g.Clear(g.Context(), "PAYMENTS"))
					}
					g.moveOn()
					if g.bringBack(away); !missed {
						g.Must(g.Clear(g.Context(), "PAYMENTS"))
					}
					g.handOverTo(away)
					away.crash()
					away.start()
					if g.connect(); g.active != away {
						g.handOverTo(away)
					}
					time.Sleep(archiveDelay)

					if missed && away.archive() == "" {
						testkit.WantError(t, g.undo("PAYMENTS"), "try on another")
						g.handOverTo(g.replica())
					}
					g.Must(g.undo("PAYMENTS"))
					if got := testkit.Must(browse(g.Session, "PAYMENTS")); fmt.Sprint(got) != fmt.Sprint(want) {
						t.Errorf("got %v", got)
					}
					settle()
					story := "put PAYMENTS, clear PAYMENTS, put PAYMENTS; whole: true, gaps: []"
					if away.archive() == "" && missed {
						story = "put PAYMENTS; whole: false, gaps: []"
					} else if away.archive() == "" {
						story = "clear PAYMENTS, put PAYMENTS; whole: false, gaps: []"
					}
					if got := away.trace("traced"); got != story {
						t.Errorf("the trace is %s", got)
					}
				})
			})
		}
	}
}

// Its log then has only the entry of its takeover, which has no time.
func TestAReplayIsRefusedOnAMemberThatHasJustHadASnapshot(t *testing.T) {
	withGroupOf(t, withoutArchive, nil, func(g *group) {
		request, away := ask.ReplayRequest{Queue: "A", Since: time.Now(), To: "A"}, g.replica()
		g.put("A", 1, 100)
		g.leaveBehind(away)
		time.Sleep(time.Minute)
		g.Checkpoint()
		g.bringBack(away)
		g.handOverTo(away)
		_, err := admin.New(g.Manager).History().Replay(g.Context(), g.Session, request, func(ask.Step) {})
		testkit.WantError(g.TB, err, "no longer covers")
	})
}

// forgetGets has a member take an image that counts on gets after its checkpoint's cut, and start again
// alone. It reports whether the member has forgotten that they are committed, which any later write records.
func (g *group) forgetGets(h *host) bool {
	h.isolate(false)
	settle()
	g.put("A", 2, 100)
	time.Sleep(time.Second / 3)
	stalled, resume := testkit.StallSyncs(g.TB, h.disk, h.load().Config().DataDir)
	done := make(chan error)
	go func() { done <- h.manager().Recovery().Checkpoint(g.Context()) }()
	<-stalled
	g.get("A", 2)
	last := g.Status().LogIndex
	for h.member.Status().Index < last {
		time.Sleep(time.Millisecond)
	}
	resume()
	g.Must(<-done)
	h.isolate(true)
	h.crash()
	h.start()
	settle()
	return h.member.Status().Index < last
}

func TestAnImageThatIsAheadOfARestartedMemberIsNoFault(t *testing.T) {
	withGroupOf(t, withoutArchive, nil, func(g *group) {
		h := g.replica()
		for tries := 0; !g.forgetGets(h); tries++ {
			if tries == 30 {
				g.Fatal("the member never forgot")
			}
		}
		id := g.Object(object.QLocal, "A").ID
		_, err := h.manager().Recovery().Recover(g.Context(), id)
		if settle(); h.said("KLQ0610W") {
			t.Errorf("it blames its log: %v", err)
		}
		h.isolate(false)
		settle()
		if rebuilt, err := h.manager().Recovery().Recover(g.Context(), id); err != nil || rebuilt.Messages != 0 {
			t.Errorf("got %+v, %v", rebuilt, err)
		}
	})
}
