package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// rebuilder replaces each bad run by one with the same live messages, so the queue's order,
// counts and locks are not touched, and commits can still land on it.
type rebuilder struct {
	*Parts
	strategy    strategy
	images      *images
	damage      *damage
	checkpoints *checkpointer
	files       *fileWatch
}

var errNoImage = errors.New("the log holds no media image of it")

// beyondRecovery tells what only an operator can put right from a fault that may pass.
func beyondRecovery(err error) bool {
	return errors.Is(err, errNoImage) || errors.Is(err, media.ErrIncomplete) || errors.Is(err, wal.ErrDamaged) || errors.Is(err, wal.ErrReleased)
}

// next returns damaged queues that one reading of the log can rebuild, and when.
func (r *rebuilder) next(now time.Time) (batch []*queue, at time.Time) {
	if !r.strategy.rebuildsUnasked() {
		return nil, at
	}
	for damaged := range r.Catalog.Damaged() {
		switch q, f := r.images.queues[damaged.Def.ID], r.damage.faultOf(damaged); {
		case f.rebuildFailures > 0 && !r.damage.source.worthRetrying(q.image):
		case f.rebuildAt.After(now):
			at = earliest(at, f.rebuildAt)
		case len(batch) == 0 || r.sharePoint(q, batch[0]):
			batch = append(batch, q)
		}
	}
	if len(batch) > 0 {
		at = now
	}
	return batch, at
}

// sharePoint is false after a failure, so that one queue cannot fail the rest again.
func (r *rebuilder) sharePoint(a, b *queue) bool {
	return a.image != nil && b.image != nil && a.image.Point == b.image.Point &&
		r.damage.faultOf(a.Queue).rebuildFailures+r.damage.faultOf(b.Queue).rebuildFailures == 0
}

func (r *rebuilder) isDue() bool {
	batch, _ := r.next(time.Now())
	return len(batch) > 0 && r.Monitor.Stopped() == nil
}

// await returns once no rebuild is due, or ctx has ended.
func (r *rebuilder) await(ctx context.Context) {
	for r.isDue() {
		if r.Monitor.Wait(ctx, nil) != nil {
			return
		}
	}
}

func (r *rebuilder) awaitAtStart(ctx context.Context) {
	if r.isDue() {
		r.Config.Progress(config.Progress{Phase: config.PhaseRebuild})
		r.await(ctx)
	}
}

func (r *rebuilder) rebuildUnasked(batch []*queue) {
	if _, err := r.rebuild(r.Monitor.Serving(), batch); err != nil && r.Monitor.Stopped() == nil {
		for _, q := range batch {
			f := r.damage.faultOf(q.Queue)
			if len(batch) == 1 {
				_ = r.failed(q.Queue, err) // it is in the error log
				f.rebuildAt = time.Now().Add(min(space.RetryDelay<<min(f.rebuildFailures, 6), time.Minute))
			}
			f.rebuildFailures++
		}
	}
	r.checkpoints.schedule(0)
	r.Monitor.Broadcast()
}

func (r *rebuilder) failed(q *catalog.Queue, cause error) error {
	if r.damage.faultOf(q).rebuildErr = cause; r.Monitor.Stopped() != nil {
		return r.Monitor.Stopped()
	}
	id, action, cause := r.damage.source.adviseOnFailure(cause)
	r.Errors.Rarely("recovery of "+q.String(), errlog.Entry{
		ID: id, Text: fmt.Sprintf("Media recovery of %v failed: %v", q, cause),
		Explanation: "The queue is as it was before.", Action: action,
	})
	code := reason.ObjectDamaged
	if q.Damage() == nil {
		code = reason.ResourceProblem
	}
	return code.Errorf("%v cannot be rebuilt: %w. %s", q, cause, action)
}

// rebuildJob is one queue's part in a rebuild.
type rebuildJob struct {
	queue *catalog.Queue
	def   *object.Def
	all   bool // rebuild even the runs that verify
	media.Target
	runs     []*media.Run // all of them, when it began
	rebuilt  []segment.Ref
	volatile []segment.Ref // damaged
	verified []segment.FileID
	lost     int64
	// located says that the log of a member has shown where the messages of Runs are.
	located bool
}

func (r *rebuilder) rebuild(ctx context.Context, queues []*queue) (jobs []*rebuildJob, err error) {
	for _, q := range queues {
		q.rebuilding = true // checkpoints leave its runs alone from now on
	}
	r.images.rebuilding = queues
	defer func() {
		for _, q := range queues {
			q.rebuilding = false
		}
		r.images.rebuilding = nil
	}()
	err = r.checkpoints.between(ctx, func() error {
		r.files.putBackStrays()
		for _, q := range queues {
			jobs = append(jobs, r.newJob(q))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	files := r.Store.Rebuild(len(jobs))
	if r.Monitor.Unlocked(func() { err = r.write(ctx, jobs, files) }); err == nil {
		err = r.checkpoints.between(ctx, func() error {
			r.Monitor.Unlocked(func() {
				files.Adopt()
				for _, job := range jobs {
					for _, id := range job.verified {
						r.Store.Reopen(id) // it may have been put back
					}
				}
			})
			for job := range monitor.Paced(r.Monitor, slices.Values(jobs)) {
				r.install(job)
			}
			return nil
		})
	}
	if err != nil {
		r.Monitor.Unlocked(files.Discard)
	}
	return jobs, err
}

func (r *rebuilder) newJob(q *queue) *rebuildJob {
	job := &rebuildJob{queue: q.Queue, def: q.Def, all: q.Damage() == nil, Target: media.Target{Queue: q.Def.ID, Image: q.image, Index: r.State.Index, Term: r.State.Term}}
	for l := range q.Lanes() {
		if !l.ID.IsVolatile() {
			job.Next[l.ID] = l.Next()
		}
		members := l.Members()
		for _, run := range l.Runs() {
			job.runs = append(job.runs, &media.Run{Run: *run, Members: members})
		}
	}
	return job
}

// write needs no lock.
func (r *rebuilder) write(ctx context.Context, jobs []*rebuildJob, files *checkpoint.Rebuild) error {
	for _, job := range jobs {
		if err := r.chooseRuns(ctx, job); err != nil {
			return err
		}
	}
	if err := r.damage.source.locate(ctx, jobs); err != nil {
		return err
	}
	for _, job := range jobs {
		for _, run := range job.Runs {
			items, err := r.damage.source.load(ctx, job, run)
			var ref segment.Ref // of a run that has gone meanwhile
			if err == nil && len(items) > 0 {
				ref, err = files.Add(job.def, items)
			}
			if err != nil {
				return err
			}
			job.rebuilt = append(job.rebuilt, ref)
		}
	}
	return files.Finish()
}

// chooseRuns needs no lock.
func (r *rebuilder) chooseRuns(ctx context.Context, job *rebuildJob) error {
	for _, run := range job.runs {
		volatile := run.Lane().IsVolatile()
		if job.all && !volatile {
			job.Runs = append(job.Runs, run)
			continue
		}
		switch err := errors.Join(r.Segments.Verify(&run.Ref), context.Cause(ctx)); {
		case err == nil:
			job.verified = append(job.verified, run.Ref.File)
		case errors.Is(err, segment.ErrForgotten):
		case !isDamage(err):
			return err
		case volatile:
			job.volatile = append(job.volatile, run.Ref)
		default:
			job.Runs = append(job.Runs, run)
		}
	}
	return nil
}

func (r *rebuilder) install(job *rebuildJob) {
	q := job.queue
	for i, run := range job.Runs {
		q.Lane(run.Lane()).Replace(run.Ref, job.rebuilt[i])
	}
	for l := range q.Lanes() {
		for _, run := range slices.Clone(l.Runs()) {
			q.Deadline = state.Earlier(q.Deadline, run.Deadline)
			if slices.Contains(job.volatile, run.Ref) {
				job.lost += r.State.Forget(q.Queue, l, run)
			}
		}
	}
	r.State.Vacated++
	r.Moved(q.Def.ID)
	r.damage.mend(q)
	entry := errlog.Entry{ID: "KLQ0009I", Text: fmt.Sprintf("Media recovery of %v is complete, and it has %d messages.", q, q.Depth)}
	if job.lost > 0 {
		entry.ID, entry.Explanation = "KLQ0009W", fmt.Sprintf("%d non-persistent messages were in the damaged files, and are lost.", job.lost)
	}
	r.Errors.Report(entry)
}
