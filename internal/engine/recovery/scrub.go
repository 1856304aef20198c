package recovery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
)

// scrub reads every queue file slowly, so that damage to messages that nobody is
// getting is found while the log can still rebuild them.
type scrub struct {
	at     time.Time
	queues []object.ID // left in this pass
	next   record.Key  // in the first of them
}

const (
	firstScrub    = time.Minute
	scrubInterval = time.Hour
	scrubRate     = 8 << 20 // bytes a second
	// scrubRest is the shortest rest, since the media worker looks at all images after each.
	scrubRest = 250 * time.Millisecond
)

// step reads runs until it has earned a rest.
func (s *scrub) step(d *damage) {
	if len(s.queues) == 0 {
		for q := range d.images.all() {
			s.queues = append(s.queues, q.Def.ID)
		}
	}
	var rest time.Duration
	for id := range monitor.Paced(d.Monitor, slices.Values(s.queues)) {
		for q := d.Catalog.Queue(id); s.nextRun(q) != nil; {
			ref := s.nextRun(q).Ref
			_ = d.verifyRun(ref) // the next pass tries again
			s.next.Seq = ref.Last + 1
			if rest += time.Millisecond + time.Duration(ref.Length)*time.Second/scrubRate; rest >= scrubRest {
				s.at = time.Now().Add(rest)
				return
			}
		}
		s.queues, s.next = s.queues[1:], record.Key{}
	}
	s.at = time.Now().Add(scrubInterval)
}

// nextRun returns nil at the end of the queue, which may itself be nil.
func (s *scrub) nextRun(q *catalog.Queue) *state.Run {
	for ; q != nil && q.Damage() == nil && s.next.Lane < record.LaneLimit; s.next = (record.Key{Lane: s.next.Lane + 1}) {
		if l := q.Lane(s.next.Lane); l != nil && l.RunFrom(s.next.Seq) != nil {
			return l.RunFrom(s.next.Seq)
		}
	}
	return nil
}

// verifyRun reads a run from the disk, without the lock, and quarantines its queue if it is bad.
// An error means that it could not be told.
func (d *damage) verifyRun(ref segment.Ref) (err error) {
	for range maxReadErrors {
		if q := d.Catalog.Queue(object.ID(ref.Queue)); q == nil || q.Damage() != nil {
			return nil
		}
		if d.Monitor.Unlocked(func() { err = d.Segments.Verify(&ref) }); err != nil {
			d.found(map[object.ID]error{object.ID(ref.Queue): err})
		}
		if errors.Is(err, segment.ErrDamaged) || errors.Is(err, segment.ErrForgotten) {
			return nil
		} else if !errors.Is(err, syscall.EIO) {
			break
		}
	}
	return err
}

func (d *damage) verifyRuns(ctx context.Context, refs []segment.Ref) error {
	for _, ref := range refs {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		_ = d.verifyRun(ref) // whoever reads it meets that again
	}
	return nil
}

func (d *damage) verifyFiles(ctx context.Context, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	paths = slices.Sorted(slices.Values(paths))
	return d.verifyRuns(ctx, slices.DeleteFunc(d.allRuns(), func(ref segment.Ref) bool {
		_, wanted := slices.BinarySearch(paths, d.Segments.Path(ref.File))
		return !wanted
	}))
}

func (d *damage) verifyQueue(ctx context.Context, q *catalog.Queue) (damaged bool, err error) {
	if q == nil {
		return false, nil
	}
	for _, ref := range runsOf(q) {
		if err := cmp.Or(context.Cause(ctx), d.Monitor.Stopped()); err != nil {
			return false, err
		} else if err := d.verifyRun(ref); q.Damage() != nil {
			break
		} else if err != nil {
			return false, reason.ResourceProblem.Errorf("a file of %v could not be read: %w; put that right, and try again", q, err)
		}
	}
	return q.Damage() != nil, nil
}
