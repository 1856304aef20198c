package engine_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// Each entry has a message for every queue, and they are read back queue by queue.
func TestReadingAMessageBackCostsItsSizeAndNotItsEntrys(t *testing.T) {
	const queues, entries = 100, 4
	name := func(q int) string { return fmt.Sprint("Q", q) }
	body := func(q, e int) string { return fmt.Sprintf("%1000d", q*entries+e) }
	readAll := func(r *rig) {
		for q := range queues {
			r.Holds(name(q), body(q, 0), body(q, 1), body(q, 2), body(q, 3))
		}
	}
	loseFiles := func(r *rig) {
		for _, f := range testkit.Files(r.Disk, "/data/queues") {
			r.truncate(f, 0)
			r.remove(f)
		}
		r.Checkpoint()
		synctest.Wait()
	}
	syncpoint := func(r *rig) { r.churn(2 << 20); synctest.Wait(); r.Checkpoint() }
	for what, c := range map[string]struct {
		log          func(*engine.Config)
		before, work func(*rig)
	}{
		"consumers":          {automatic, func(*rig) {}, readAll},
		"a checkpoint":       {automatic, func(*rig) {}, (*rig).Checkpoint},
		"rebuild from puts":  {automatic, (*rig).Checkpoint, loseFiles},
		"rebuild from image": {func(c *engine.Config) { c.MaxLogFileSize = 2 << 20 }, syncpoint, loseFiles},
	} {
		t.Run(what, func(t *testing.T) {
			bubble(t, func(r *rig) {
				for q := range queues {
					r.Define(object.QLocal, name(q))
				}
				for e := range entries {
					tx := r.Session.Begin()
					for q := range queues {
						r.Must(putIn(tx, name(q), enginetest.Text(body(q, e))))
					}
					r.Must(enginetest.Commit(tx))
				}
				r.Crash() // a replay leaves all contents in the log
				c.before(r)
				var read atomic.Int64
				r.Disk.SetHook(func(op simdisk.Op) error {
					if op.Kind == simdisk.OpRead && strings.HasPrefix(op.Path, "/log") {
						read.Add(op.Length)
					}
					return nil
				})
				c.work(r)
				if times := read.Load() / (queues * entries * 1000); times > 10 {
					r.Errorf("the messages' bytes were read %d times over", times)
				}
				readAll(r)
			}, c.log, func(c *engine.Config) { c.LogFilePages = 256 })
		})
	}
}
