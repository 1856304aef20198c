package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Recovery says what a media recovery left on the queue.
type Recovery struct {
	Messages int64
	// LostNonPersistent were in damaged files, and never in the log.
	LostNonPersistent int64
}

var errNoImage = errors.New("the log holds no media image of it")

// beyondRecovery tells what only an operator can put right from a fault that may pass.
func beyondRecovery(err error) bool {
	return errors.Is(err, errNoImage) || errors.Is(err, media.ErrIncomplete) || errors.Is(err, wal.ErrDamaged) || errors.Is(err, wal.ErrReleased)
}

// Recover rebuilds an object while everything else goes on. Of a damaged queue it
// rebuilds the files that are bad, which takes no log if they have been put back;
// of a whole one, all of them.
func (m *Manager) Recover(ctx context.Context, id object.ID) (result Recovery, err error) {
	m.mu.Lock()
	defer m.unlock()
	q := m.queues[id]
	damaged := q != nil && q.damage != nil
	if q != nil && !damaged && !m.recoverable(q.def) {
		// It cannot be rebuilt on suspicion, so find out.
		if damaged, err = m.verifyQueue(ctx, q); err != nil {
			return result, err
		}
	}
	err = m.withMediaTurn(ctx, func() error {
		switch o := m.state.Object(id); {
		case o == nil:
			return reason.UnknownObject.Errorf("the object has been deleted")
		case damaged && q.damage == nil: // it has been recovered while this waited
			result.Messages = q.Depth
			return m.checkpointNow(ctx)
		case !m.recoverable(o.Def) && (q == nil || q.damage == nil):
			return m.notRecoverable(o.Def)
		}
		if q != nil {
			if q.damage == nil {
				// Its recent messages then come from the log too.
				if err := m.checkpointNow(ctx); err != nil {
					return err
				}
			}
			if q.damage == nil && q.image == nil && q.atCut != nil {
				if err := m.takeImage(&imageWriter{m: m, ctx: ctx, piece: m.logSpace.piece}, q, q.atCut); err != nil {
					return err
				}
			}
			jobs, err := m.rebuild(ctx, []*queue{q})
			if err != nil {
				return m.recoveryFailed(q, err)
			}
			result = Recovery{Messages: q.Depth, LostNonPersistent: jobs[0].lost}
		}
		return m.checkpointNow(ctx)
	})
	return result, err
}

// nextRecovery returns damaged queues that one reading of the log can rebuild, and when.
func (m *Manager) nextRecovery(now time.Time) (batch []*queue, at time.Time) {
	if m.cfg.NoAutoRecover && !m.cfg.syncpoint() {
		return nil, at
	}
	for q := range m.damaged {
		switch {
		case q.image == nil && q.recoveryFailures > 0 && !m.cfg.replicated():
		case q.recoverAt.After(now):
			if at.IsZero() || q.recoverAt.Before(at) {
				at = q.recoverAt
			}
		case len(batch) == 0 || q.sharesPoint(batch[0]):
			batch = append(batch, q)
		}
	}
	if len(batch) > 0 {
		at = now
	}
	return batch, at
}

// sharesPoint is false after a failure, so that one queue cannot fail the rest again.
func (q *queue) sharesPoint(other *queue) bool {
	return q.image != nil && other.image != nil && q.image.Point == other.image.Point && q.recoveryFailures+other.recoveryFailures == 0
}

func (m *Manager) recoverAutomatically(batch []*queue) {
	_, err := m.rebuild(m.serving, batch)
	for _, q := range batch {
		if err == nil || m.stopped != nil {
			break
		}
		if len(batch) == 1 {
			_ = m.recoveryFailed(q, err) // it is in the error log
			q.recoverAt = time.Now().Add(min(retryDelay<<min(q.recoveryFailures, 6), time.Minute))
		}
		q.recoveryFailures++
	}
	m.scheduleCheckpoint(0)
	m.broadcast()
}

func (m *Manager) recoveryFailed(q *queue, cause error) error {
	if q.recoveryErr = cause; m.stopped != nil {
		return m.stopped
	}
	id, action := "KLQ0010E", "Put the fault right, then run `keelq recover`."
	switch {
	case m.cfg.replicated():
		action = "Start a member that has the queue whole; the repair is tried again. Failing that: " + salvageAdvice
	case errors.Is(cause, errNoImage) && !m.cfg.linear() && !m.cfg.syncpoint():
		cause, action = errors.New("a circular log keeps no media images"), salvageAdvice
	case errors.Is(cause, errNoImage) || errors.Is(cause, media.ErrIncomplete):
		action = salvageAdvice
	case errors.Is(cause, wal.ErrDamaged):
		id, action = "AMQ6767E", "Bring that extent and all later ones back from the archive, then run `keelq recover`."
	}
	m.reportRarely("recovery of "+q.String(), errlog.Entry{
		ID: id, Text: fmt.Sprintf("Media recovery of %v failed: %v", q, cause),
		Explanation: "The queue is as it was before.", Action: action,
	})
	code := reason.ObjectDamaged
	if q.damage == nil {
		code = reason.ResourceProblem
	}
	return code.Errorf("%v cannot be rebuilt: %w. %s", q, cause, action)
}

// rebuildJob is one queue's part in a recovery.
type rebuildJob struct {
	queue *queue
	def   *object.Def
	all   bool // rebuild even the runs that verify
	media.Target
	runs     []*media.Run // all of them, when it began
	rebuilt  []segment.Ref
	volatile []segment.Ref // damaged
	verified []segment.FileID
	lost     int64
}

// rebuild replaces each bad run by one with the same live messages, so the queue's
// order, counts and locks are not touched, and commits can still land on it.
func (m *Manager) rebuild(ctx context.Context, queues []*queue) (jobs []*rebuildJob, err error) {
	for _, q := range queues {
		q.rebuilding = true // checkpoints leave its runs alone from now on
		defer func() { q.rebuilding = false }()
	}
	err = m.onKeeper(ctx, func() error {
		m.files.putBackStrays()
		for _, q := range queues {
			job := &rebuildJob{queue: q, def: q.def, all: q.damage == nil, Target: media.Target{Queue: q.def.ID, Image: q.image, Index: m.state.Index}}
			for l := range q.Lanes() {
				if !l.ID.IsVolatile() {
					job.Next[l.ID] = l.Next()
				}
				members := l.Members()
				for _, run := range l.Runs() {
					job.runs = append(job.runs, &media.Run{Run: *run, Members: members})
				}
			}
			jobs = append(jobs, job)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	files := m.store.Rebuild(len(jobs))
	if m.unlocked(func() { err = m.writeRebuilt(ctx, jobs, files) }); err == nil {
		err = m.onKeeper(ctx, func() error {
			m.unlocked(func() {
				files.Adopt()
				for _, job := range jobs {
					for _, id := range job.verified {
						m.store.Reopen(id) // it may have been put back
					}
				}
			})
			for _, job := range jobs {
				m.installRebuilt(job)
			}
			return nil
		})
	}
	if err != nil {
		m.unlocked(files.Discard)
	}
	return jobs, err
}

// writeRebuilt needs no mutex.
func (m *Manager) writeRebuilt(ctx context.Context, jobs []*rebuildJob, files *checkpoint.Rebuild) error {
	if m.cfg.replicated() {
		return m.fetchRuns(ctx, jobs, files)
	}
	var targets []*media.Target
	for _, job := range jobs {
		if err := m.chooseRuns(ctx, job); err != nil {
			return err
		}
		if len(job.Runs) > 0 && job.Image == nil {
			return errNoImage
		} else if len(job.Runs) > 0 {
			targets = append(targets, &job.Target)
		}
	}
	if err := media.Locate(ctx, m.log, targets); err != nil {
		return err
	}
	for _, job := range jobs {
		for _, run := range job.Runs {
			items, err := run.Load(m.log)
			if err = errors.Join(err, context.Cause(ctx)); err != nil {
				return err
			}
			ref, err := files.Add(job.def, items)
			if err != nil {
				return err
			}
			job.rebuilt = append(job.rebuilt, ref)
		}
	}
	return files.Finish()
}

// chooseRuns needs no mutex.
func (m *Manager) chooseRuns(ctx context.Context, job *rebuildJob) error {
	for _, run := range job.runs {
		volatile := run.Lane().IsVolatile()
		if job.all && !volatile {
			job.Runs = append(job.Runs, run)
			continue
		}
		switch err := errors.Join(m.segments.Verify(&run.Ref), context.Cause(ctx)); {
		case err == nil:
			job.verified = append(job.verified, run.Ref.File)
		case errors.Is(err, segment.ErrForgotten):
		case !errors.Is(err, segment.ErrDamaged) && !errors.Is(err, syscall.EIO):
			return err
		case volatile:
			job.volatile = append(job.volatile, run.Ref)
		default:
			job.Runs = append(job.Runs, run)
		}
	}
	return nil
}

func (m *Manager) installRebuilt(job *rebuildJob) {
	q := job.queue
	for i, run := range job.Runs {
		q.Lane(run.Lane()).Replace(run.Ref, job.rebuilt[i])
	}
	for l := range q.Lanes() {
		for _, run := range slices.Clone(l.Runs()) {
			q.Deadline = state.Earlier(q.Deadline, run.Deadline)
			if slices.Contains(job.volatile, run.Ref) {
				job.lost += m.state.Forget(q.Queue, l, run)
			}
		}
	}
	m.state.Vacated++
	m.watchDeadline(q)
	m.mend(q)
	entry := errlog.Entry{ID: "KLQ0009I", Text: fmt.Sprintf("Media recovery of %v is complete, and it has %d messages.", q, q.Depth)}
	if job.lost > 0 {
		entry.ID, entry.Explanation = "KLQ0009W", fmt.Sprintf("%d non-persistent messages were in the damaged files, and are lost.", job.lost)
	}
	m.report(entry)
}

// awaitRecoveries lets a start end with its queues whole. On a linear log it waits
// only briefly, since the other queues could be serving.
func (m *Manager) awaitRecoveries(ctx context.Context) {
	if !m.cfg.syncpoint() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
	}
	m.mu.Lock()
	defer m.unlock()
	if m.recoveryIsDue() {
		m.cfg.Progress(Progress{Phase: PhaseRebuild})
		m.unlocked(func() { m.AwaitRecoveries(ctx) })
	}
}

func (m *Manager) recoveryIsDue() bool {
	batch, _ := m.nextRecovery(time.Now())
	return len(batch) > 0 && m.stopped == nil
}

// AwaitRecoveries waits for the automatic ones that are due, and returns the names of the
// queues that are still damaged.
func (m *Manager) AwaitRecoveries(ctx context.Context) (damaged []string) {
	m.mu.Lock()
	defer m.unlock()
	for m.recoveryIsDue() && m.wait(ctx, nil) == nil { //nolint:revive // the wait is all that there is to do
	}
	return m.damagedNames()
}
