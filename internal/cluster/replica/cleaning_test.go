package replica

import (
	"regexp"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

// A cleaning script deletes all before the newest extent that the error log names, and that outlives the recovery log.
func TestALogThatReplacesALostOneIsNumberedAfterIt(t *testing.T) {
	scenario(t, func(r *rig) {
		r.tune = func(_ string, cfg *Config) { cfg.QMgr.LogRetention = wal.Manual }
		r.start(r.names...)
		r.level()
		r.churn(4)
		lost := r.replicas()[0]
		testkit.Check(t, r.stop(lost))
		var named []string
		for _, e := range r.reports[lost] {
			if e.ID == errlog.RestartExtentID {
				named = append(named, regexp.MustCompile(`S\d+\.LOG`).FindString(e.Text))
			}
		}
		testkit.Check(t, vfs.RemoveAll(r.disks[lost], logDir))
		r.start(lost)
		r.level()
		m, _ := r.member(lost).Manager()
		if first := wal.ExtentName(m.Status().Log.Oldest); first <= slices.Max(named) {
			t.Errorf("the new log begins with %s, and the error log has named %s", first, slices.Max(named))
		}
	})
}
