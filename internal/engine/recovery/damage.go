package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/segment"
)

const salvageAdvice = "Put the file back and run `keelq recover`; or save what is left with `keelq queue export --intact`, then clear or delete the queue."

// damage takes the faults that anyone meets in queue files, and stops the queues that are
// damaged from being used. All others go on.
type damage struct {
	*Parts
	images *images
	source source
	files  *fileWatch
	media  monitor.Alarm

	faults          map[object.ID]*fault
	diagnostics     []string // not written yet
	diagnosticFiles int
}

// fault is what has gone wrong with one queue since it was last whole.
type fault struct {
	readErrors    int
	lastReadError time.Time

	rebuildFailures int
	rebuildErr      error
	rebuildAt       time.Time // of the next attempt
}

func (d *damage) faultOf(q *catalog.Queue) *fault {
	f := cmp.Or(d.faults[q.Def.ID], &fault{})
	if d.Catalog.Queue(q.Def.ID) != nil {
		d.faults[q.Def.ID] = f
	}
	return f
}

// runsOf yields the runs of some queues.
func runsOf(queues iter.Seq[*catalog.Queue]) iter.Seq[segment.Ref] {
	return func(yield func(segment.Ref) bool) {
		for q := range queues {
			for l := range q.Lanes() {
				for _, run := range l.Runs() {
					if !yield(run.Ref) {
						return
					}
				}
			}
		}
	}
}

func refsOf(q *catalog.Queue) []segment.Ref {
	return slices.Collect(runsOf(slices.Values([]*catalog.Queue{q})))
}

// found takes what has been found in queue files by anyone but a reader of the queue. It may
// release the lock.
func (d *damage) found(faults map[object.ID]error) {
	for id, fault := range faults {
		q := d.Catalog.Queue(id)
		if q == nil || q.Damage() != nil {
			continue
		}
		place, placed := errors.AsType[*segment.DamageError](fault)
		var stray bool
		if placed {
			d.Monitor.Unlocked(func() { stray = d.Segments.IsStray(place.Path) })
		}
		// The finder may have read a file that the queue has left since.
		uses := slices.ContainsFunc(refsOf(q), func(ref segment.Ref) bool { return !placed || d.Segments.Path(ref.File) == place.Path })
		if stray && d.files.lostQueueFile == nil {
			d.files.alarm.Ring()
		} else if uses && !stray {
			_ = d.readFailed(q, fault) // anything but damage is left for the next reader
		}
	}
}

// readFailed tells damage, which lasts, from a fault that may pass.
func (d *damage) readFailed(q *catalog.Queue, err error) error {
	switch {
	case d.Monitor.Stopped() != nil:
		return d.Monitor.Stopped()
	case errors.Is(err, segment.ErrForgotten):
		return monitor.ErrLookAgain // its file is being reopened
	case errors.Is(err, segment.ErrDamaged) || errors.Is(err, syscall.EIO) && d.faultOf(q).keepsFailing():
		d.quarantine(q, err)
		return q.Usable()
	case d.stopIfLogDamaged(err):
		return d.Monitor.Failure()
	}
	return reason.ResourceProblem.Errorf("a message of %v could not be read: %w; check the disk and try again", q, err)
}

// maxReadErrors I/O errors on a queue's files, each within two scrubs of the last, count as damage.
const maxReadErrors = 3

func (f *fault) keepsFailing() bool {
	if time.Since(f.lastReadError) > 2*scrubInterval {
		f.readErrors = 0
	}
	f.readErrors, f.lastReadError = f.readErrors+1, time.Now()
	return f.readErrors >= maxReadErrors
}

func (d *damage) quarantine(q *catalog.Queue, fault error) {
	if q.Damage() != nil || d.Catalog.Queue(q.Def.ID) == nil {
		return
	}
	cost, action := d.source.adviseOnDamage(d.images.of(q.Def.ID))
	d.Catalog.SetDamage(q, reason.ObjectDamaged.Errorf("%v is damaged: %w. %s", q, fault, action))
	d.Errors.Report(errlog.Entry{
		ID: "AMQ7472E", Text: fmt.Sprintf("Object %s of type %v is damaged: %v", q.Def.Name, q.Def.Kind, fault),
		Explanation: "It answers reason 2101, and serves no damaged message. All other queues go on working." + cost, Action: action,
	})
	if len(d.diagnostics) < maxDiagnostics {
		d.diagnostics = append(d.diagnostics, d.diagnose(q, fault))
	}
	d.media.Ring()
	d.files.alarm.Ring()
	d.Changed(q.Def.ID)
}

// mend follows a rebuild, a clear or a delete.
func (d *damage) mend(q *catalog.Queue) {
	if q.Damage() != nil {
		d.Catalog.SetDamage(q, nil)
		d.media.Ring()
	}
	delete(d.faults, q.Def.ID)
	d.Changed(q.Def.ID)
}

// untouchable lists the queues whose runs a checkpoint must not rewrite.
func (d *damage) untouchable() map[object.ID]bool {
	ids := map[object.ID]bool{}
	for id, q := range d.images.queues {
		if q.Damage() != nil || q.rebuilding {
			ids[id] = true
		}
	}
	return ids
}
