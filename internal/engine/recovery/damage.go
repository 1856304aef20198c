package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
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

// runsOf lists the runs of some queues.
func runsOf(queues ...*catalog.Queue) (refs []segment.Ref) {
	for _, q := range queues {
		for l := range q.Lanes() {
			for _, run := range l.Runs() {
				refs = append(refs, run.Ref)
			}
		}
	}
	return refs
}

// allRuns releases the lock between batches of queues.
func (p *Parts) allRuns() (refs []segment.Ref) {
	for q := range monitor.Paced(p.Monitor, p.Catalog.Queues()) {
		refs = append(refs, runsOf(q)...)
	}
	return refs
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
		uses := slices.ContainsFunc(runsOf(q), func(ref segment.Ref) bool { return !placed || d.Segments.Path(ref.File) == place.Path })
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

// isDamage is for a reader that will not try again, and so takes an I/O error for damage too.
func isDamage(err error) bool {
	return errors.Is(err, segment.ErrDamaged) || errors.Is(err, syscall.EIO)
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
	for q := range d.Catalog.Damaged() {
		ids[q.Def.ID] = true
	}
	for _, q := range d.images.rebuilding {
		ids[q.Def.ID] = true
	}
	return ids
}

// maxDiagnostics bounds those that wait to be written, and maxDiagnosticFiles the files of one
// process; later ones overwrite the first.
const maxDiagnostics, maxDiagnosticFiles = 1024, 100

// diagnose quotes users' text, so that it cannot forge a line.
func (d *damage) diagnose(q *catalog.Queue, fault error) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Probe: AMQ7472\nTime: %s\nObject: %v %q, id %d\nFault: %q\nDepth: %d\nLog index: %d\nLog position: %v\n",
		time.Now().UTC().Format(time.RFC3339Nano), q.Def.Kind, q.Def.Name, q.Def.ID, fault, q.Depth, d.State.Index, d.end())
	if image := d.images.of(q.Def.ID); image != nil {
		fmt.Fprintf(&b, "Media recovery from: %v\n", image.From())
	}
	for l := range q.Lanes() {
		fmt.Fprintf(&b, "Lane %d: %d runs, next sequence %d\n", l.ID, len(l.Runs()), l.Next())
	}
	return b.String()
}

// writeDiagnostics puts what is waiting in a first-failure data capture (FFDC) file.
func (d *damage) writeDiagnostics() bool {
	if len(d.diagnostics) == 0 {
		return false
	}
	text := fmt.Sprintf("keelq first-failure data capture, format 1\nQueue manager: %q\nProcess: %d, %s %s/%s\nData: %q\nLog: %q\n\n%s",
		d.Config.Name, os.Getpid(), runtime.Version(), runtime.GOOS, runtime.GOARCH, d.Config.DataDir, d.Config.LogDir, strings.Join(d.diagnostics, "\n"))
	dir := filepath.Join(d.Config.DataDir, "errors")
	path := filepath.Join(dir, fmt.Sprintf("AMQ%d.%d.FDC", os.Getpid(), d.diagnosticFiles%maxDiagnosticFiles))
	d.diagnostics, d.diagnosticFiles = nil, d.diagnosticFiles+1
	d.Monitor.Unlocked(func() {
		if vfs.MkdirAll(d.Config.FS, dir) == nil {
			_ = vfs.WriteFileAtomic(d.Config.FS, path, []byte(text)) // the error log has the main facts
		}
	})
	return true
}
