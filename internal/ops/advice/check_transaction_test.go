package advice

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/wal"
)

// The clock stands still during the work, so LOGUTIL never moves. With few secondaries, LOGINUSE
// passes 100 only just before the rollback.
func TestATransactionIsNamedBeforeAndAfterItsRollback(t *testing.T) {
	for name, tune := range map[string]func(*engine.Config){
		"circular":       nil,
		"linear":         linear(wal.Automatic),
		"many primaries": func(c *engine.Config) { c.LogPrimaryFiles, c.LogSecondaryFiles = 8, 1 },
	} {
		t.Run(name, func(t *testing.T) {
			trial(t, tune, func(r *rig) {
				r.churn(100_000)
				tx := r.openLargeTransaction()
				r.Must(tx.Put(t.Context(), r.producer("BATCH"), body(40_000)))
				r.healthy()
				var course []Severity
				for tx.Err() == nil && len(course) < 200 {
					severity := OK
					for _, f := range r.diagnose().Findings {
						if f.Check == "log-use" && strings.Contains(f.Summary, `"billing"`) {
							severity = f.Severity
						}
					}
					course = append(course, severity)
					r.churn(32_000)
				}
				warned, critical := slices.Index(course, Warning), slices.Index(course, Critical)
				if warned < 0 || warned > len(course)*6/10 || critical < 0 || critical > len(course)*9/10 {
					t.Errorf("the doctor's answers up to the rollback: %v", course)
				}
				if !r.warned("KLQ0650W") {
					t.Error("the error log gave no warning")
				}
				r.finds("log-size", Warning, "rolled back", "0000000000000001", `"billing"`, `"ann"`)
				if problems := status.Of(r.Manager).Report().Problems; len(problems) != 1 || !strings.Contains(problems[0], `"billing"`) {
					t.Errorf("the status has the problems %q", problems)
				}
				time.Sleep(2 * stats.RecentPeriod)
				r.healthy()
				if last := r.diagnose().LastLogRollback; last == nil || last.Application != "billing" || last.RolledBack.IsZero() {
					t.Errorf("later, the doctor remembers %+v", last)
				}
			})
		})
	}
}
