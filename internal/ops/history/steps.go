package history

import (
	"context"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	past "github.com/keelq/keelq/internal/storage/history"
)

// Step is how far an undo or a replay has come. Total is 0 if it is not known.
type Step struct {
	Name  string `json:"name"`
	Done  int64  `json:"done"`
	Total int64  `json:"total,omitempty"`
	// Replay is a replay's id, in StepPut.
	Replay string `json:"replay,omitempty"`
}

// Only StepPut changes anything. It is reported before that, and after each commit.
const (
	StepIndex = "Reading the log"
	StepCheck = "Finding messages"
	StepPut   = "Putting messages"
)

// checkStride is the number of messages between two reports of StepCheck.
const checkStride = 4096

func readInSteps(ctx context.Context, m *engine.Manager, progress func(Step), fn func(*past.Log) error) error {
	return Of(m).Read(ctx, func(done, total int) { progress(Step{Name: StepIndex, Done: int64(done), Total: int64(total)}) }, fn)
}

// needLinear refuses what the other types of log cannot do.
func needLinear(m *engine.Manager, what string) error {
	if cfg := m.Status().Config; cfg.LogType() != home.Linear {
		return reason.NotSupported.Errorf("queue manager %s cannot %s, since its log is a %s log, which keeps no history; only a linear log does, and `keelq log migrate --log-type linear` changes to one",
			m.Name(), what, strings.ToLower(cfg.LogType()))
	}
	return nil
}

// whyShort says how far back the history goes, and how to make it go further.
func whyShort(log *past.Log) string {
	text := "the log and its archive go back only to " + PointOf(log.First).String()
	if log.First.Index == 0 {
		text = "the log is new, and has no entry yet"
	}
	if log.Foreign {
		return text + "; the rest of the archive is another queue manager's, or from before a migration or a standby's copy, and cannot be used, so check LogArchivePath"
	}
	return text + "; if you have earlier extents, put them in the archive (LogArchivePath)"
}
