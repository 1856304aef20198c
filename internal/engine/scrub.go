package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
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
)

func (m *Manager) scrubStep() {
	s := &m.media.scrub
	if len(s.queues) == 0 {
		s.queues = slices.Collect(maps.Keys(m.queues))
	}
	for ; len(s.queues) > 0; s.queues, s.next = s.queues[1:], (record.Key{}) {
		q := m.queues[s.queues[0]]
		for ; q != nil && q.damage == nil && s.next.Lane < record.LaneLimit; s.next = (record.Key{Lane: s.next.Lane + 1}) {
			l := q.Lane(s.next.Lane)
			if l == nil || l.RunFrom(s.next.Seq) == nil {
				continue
			}
			run := l.RunFrom(s.next.Seq)
			_ = m.verifyRun(run.Ref) // the next pass tries again
			s.next.Seq = run.Ref.Last + 1
			s.at = time.Now().Add(time.Millisecond + time.Duration(run.Ref.Length)*time.Second/scrubRate)
			return
		}
	}
	s.at = time.Now().Add(scrubInterval)
}

// verifyRun reads a run from the disk, without the mutex, and quarantines its queue if it is bad.
// An error means that it could not be told.
func (m *Manager) verifyRun(ref segment.Ref) (err error) {
	for range maxReadErrors {
		if q := m.queues[object.ID(ref.Queue)]; q == nil || q.damage != nil {
			return nil
		}
		if m.unlocked(func() { err = m.segments.Verify(&ref) }); err != nil {
			m.quarantineAll(map[object.ID]error{object.ID(ref.Queue): err})
		}
		if errors.Is(err, segment.ErrDamaged) || errors.Is(err, segment.ErrForgotten) {
			return nil
		} else if !errors.Is(err, syscall.EIO) {
			break
		}
	}
	return err
}

func (m *Manager) verifyRuns(ctx context.Context, refs []segment.Ref) error {
	for _, ref := range refs {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		_ = m.verifyRun(ref) // whoever reads it meets that again
	}
	return nil
}

// VerifyFiles reads the queue files at these paths now, and quarantines the queues that
// are damaged there.
func (m *Manager) VerifyFiles(ctx context.Context, paths []string) error {
	m.mu.Lock()
	defer m.unlock()
	return m.verifyFiles(ctx, paths)
}

func (m *Manager) verifyFiles(ctx context.Context, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	paths = slices.Sorted(slices.Values(paths))
	return m.verifyRuns(ctx, slices.DeleteFunc(slices.Collect(m.runs()), func(ref segment.Ref) bool {
		_, wanted := slices.BinarySearch(paths, m.segments.Path(ref.File))
		return !wanted
	}))
}

// VerifyQueue reads all of a queue's files now, and reports whether it is damaged.
func (m *Manager) VerifyQueue(ctx context.Context, id object.ID) (damaged bool, err error) {
	m.mu.Lock()
	defer m.unlock()
	return m.verifyQueue(ctx, m.queues[id])
}

func (m *Manager) verifyQueue(ctx context.Context, q *queue) (damaged bool, err error) {
	if q == nil {
		return false, nil
	}
	for _, ref := range slices.Collect(q.runs()) {
		if err := cmp.Or(context.Cause(ctx), m.stopped); err != nil {
			return false, err
		} else if err := m.verifyRun(ref); q.damage != nil {
			break
		} else if err != nil {
			return false, reason.ResourceProblem.Errorf("a file of %v could not be read: %w; put that right, and try again", q, err)
		}
	}
	return q.damage != nil, nil
}
