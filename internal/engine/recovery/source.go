package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/commit"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// source is where the messages of a damaged queue come from.
type source interface {
	// locate prepares to load the jobs' runs, and load returns the live messages of one.
	// They are called without the lock.
	locate(ctx context.Context, jobs []*rebuildJob) error
	load(ctx context.Context, job *rebuildJob, run *media.Run) ([]record.ImageItem, error)
	// worthRetrying is for a queue with that image, or nil, whose rebuild has failed.
	worthRetrying(*media.Image) bool

	// adviseOnDamage says what leaving such a queue damaged costs, and what to do.
	adviseOnDamage(*media.Image) (cost, action string)
	// adviseOnFailure gives the error log's id, what to do, and the cause as it is best put.
	adviseOnFailure(cause error) (id, action string, _ error)
	// whyNoImage explains why the log does not keep the object.
	whyNoImage(*object.Def) error
}

// logSource finds them in the queue's image, and in the log since.
type logSource struct {
	*Parts
	strategy strategy
}

func (s logSource) locate(ctx context.Context, jobs []*rebuildJob) error {
	var targets []*media.Target
	for _, job := range jobs {
		if len(job.Runs) > 0 && job.Image == nil {
			return errNoImage
		} else if len(job.Runs) > 0 {
			targets = append(targets, &job.Target)
		}
	}
	return media.Locate(ctx, s.Log, targets)
}

func (s logSource) load(ctx context.Context, _ *rebuildJob, run *media.Run) ([]record.ImageItem, error) {
	items, err := run.Load(s.Log)
	return items, errors.Join(err, context.Cause(ctx))
}

func (logSource) worthRetrying(image *media.Image) bool { return image != nil }

func (s logSource) adviseOnDamage(image *media.Image) (cost, action string) {
	switch {
	case image == nil:
		why, _ := s.strategy.noImage()
		return "", why + " " + salvageAdvice
	case !s.strategy.rebuildsUnasked():
		return fmt.Sprintf(" Until it is recovered or deleted it holds the log from extent %s, and the log's disk fills.", wal.ExtentName(image.From().Extent())),
			"Rebuild it with `keelq recover` (rcrmqobj)."
	}
	return "", "It is being rebuilt from the log; try again shortly."
}

func (s logSource) adviseOnFailure(cause error) (id, action string, _ error) {
	switch {
	case errors.Is(cause, errNoImage):
		_, cause = s.strategy.noImage()
		return "KLQ0010E", salvageAdvice, cause
	case errors.Is(cause, media.ErrIncomplete):
		return "KLQ0010E", salvageAdvice, cause
	case errors.Is(cause, wal.ErrDamaged):
		return "AMQ6767E", "Bring that extent and all later ones back from the archive, then run `keelq recover`.", cause
	}
	return "KLQ0010E", "Put the fault right, then run `keelq recover`.", cause
}

func (s logSource) whyNoImage(d *object.Def) error { return s.strategy.whyNot(d) }

// groupSource takes them from the member's own log, if that has an image of the queue. Failing
// that, it asks the other members for each run's range of sequences.
type groupSource struct {
	*Parts
	own logSource
}

func (s groupSource) locate(ctx context.Context, jobs []*rebuildJob) error {
	imaged := slices.DeleteFunc(slices.Clone(jobs), func(job *rebuildJob) bool { return job.Image == nil })
	err := s.own.locate(ctx, imaged)
	for _, job := range imaged {
		s.noteLogOutcome(ctx, job, err)
	}
	return nil
}

func (s groupSource) noteLogOutcome(ctx context.Context, job *rebuildJob, err error) {
	// An image leaves out what has been got while it was taken. After a start those gets may be still to come.
	ahead := errors.Is(err, media.ErrIncomplete) && job.Index < s.Commits.LastAtStart()
	if job.located = err == nil; err != nil && !ahead && ctx.Err() == nil {
		s.Errors.Rarely("own log "+job.def.Name, errlog.Entry{
			ID: "KLQ0610W", Text: fmt.Sprintf("%v %s cannot be rebuilt from this member's log: %v", job.def.Kind, job.def.Name, err),
			Explanation: "It is repaired from the other members instead.", Action: "Check the log's disk, then run `keelq image` on this member.",
		})
	}
}

func (s groupSource) load(ctx context.Context, job *rebuildJob, run *media.Run) ([]record.ImageItem, error) {
	if job.located {
		items, err := s.own.load(ctx, job, run)
		if s.noteLogOutcome(ctx, job, err); err == nil {
			return items, nil
		}
	}
	return s.fetch(ctx, job, run)
}

// fetch requires every message of the range that is still live here, once this member has come
// as far as the other.
func (s groupSource) fetch(ctx context.Context, job *rebuildJob, run *media.Run) ([]record.ImageItem, error) {
	w := commit.Wanted{Queue: job.Queue, Lane: run.Lane(), First: run.Ref.First, Last: run.Ref.Last, Index: job.Index}
	items, index, err := s.Config.Replicator.Fetch(ctx, w)
	if err != nil {
		return nil, err
	}
	s.Monitor.Lock()
	defer s.Monitor.Unlock()
	l := job.queue.Lane(w.Lane)
	for seq, ok := l.NextLive(w.First); ok && seq <= w.Last; seq, ok = l.NextLive(seq + 1) {
		if _, found := slices.BinarySearchFunc(items, seq, func(item record.ImageItem, seq uint64) int { return cmp.Compare(item.Seq, seq) }); found {
			continue
		}
		if err := s.awaitIndex(ctx, index); err != nil {
			return nil, fmt.Errorf("this member is behind the one that it asked: %w", err)
		} else if job.queue.Has(record.Key{Lane: w.Lane, Seq: seq}) {
			return nil, fmt.Errorf("the member that was asked lacks message %d of lane %d", seq, w.Lane)
		}
	}
	return items, nil
}

func (groupSource) worthRetrying(*media.Image) bool { return true }

func (s groupSource) adviseOnDamage(image *media.Image) (cost, action string) {
	switch {
	case image != nil:
		return s.own.adviseOnDamage(image)
	case s.Config.NoAutoRecover:
		return "", "Repair it from the other members with `keelq recover` (rcrmqobj)."
	}
	return "", "It is being repaired from the other members; try again shortly."
}

func (groupSource) adviseOnFailure(cause error) (id, action string, _ error) {
	return "KLQ0010E", "Start a member that has the queue whole; the repair is tried again. Failing that: " + salvageAdvice, cause
}

func (s groupSource) whyNoImage(d *object.Def) error { return s.own.whyNoImage(d) }

// catchUpTime is how long one member waits to come level with another, for a repair.
const catchUpTime = 2 * time.Second

func (p *Parts) awaitIndex(ctx context.Context, index uint64) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	for p.State.Index < index {
		if p.Monitor.Wait(ctx, nil) != nil || p.Monitor.Stopped() != nil {
			return fmt.Errorf("it has applied entry %d, and needs %d first", p.State.Index, index)
		}
	}
	return nil
}
