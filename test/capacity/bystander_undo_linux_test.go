package capacity

import (
	"time"

	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

// undoScenes are those that read the log to put messages again.
var undoScenes = []scene{{"UndoAndReplay", 20_000, undoAndReplay}}

func undoAndReplay(s *stage, n int) {
	s.Stop()
	s.Config.LogRetention = wal.Automatic
	s.Start()
	s.bystander = s.producer("BYSTANDER")
	a, since := admin.New(s.Manager), time.Now()
	s.Fill("Q", n, smallMessage)
	s.Checkpoint()
	s.measure("clear", func() { s.Must(s.Clear(s.Context(), "Q")) })
	s.measure("undo", func() {
		testkit.Must(a.History().Undo(s.Context(), history.UndoRequest{Queue: "Q"}, func(history.Step) {}))
	})
	s.measure("replay", func() {
		testkit.Must(a.History().Replay(s.Context(), s.Session, history.ReplayRequest{Queue: "Q", Since: since, To: "OTHER"}, func(history.Step) {}))
	})
	if depths := [...]int64{s.Queue("Q").Depth, s.Queue("OTHER").Depth}; depths != [...]int64{int64(n), int64(n)} {
		s.Errorf("the queues hold %v messages, want %d each", depths, n)
	}
}
