package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
)

// A message has the same key on every member, although their files differ. So a
// member repairs a bad run by asking another for that range of sequences.

// Wanted is a range of a lane, as it was after entry Index or any later one.
type Wanted struct {
	Queue       object.ID
	Lane        record.Lane
	First, Last uint64
	Index       uint64
}

// catchUpTime is how long one member waits to come level with another, for a repair.
const catchUpTime = 2 * time.Second

func (m *Manager) awaitIndex(ctx context.Context, index uint64) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	for m.state.Index < index {
		if m.wait(ctx, nil) != nil || m.stopped != nil {
			return fmt.Errorf("it has applied entry %d, and needs %d first", m.state.Index, index)
		}
	}
	return nil
}

// ReadLive passes on the messages in the range. Any that it leaves out had been
// removed by the entry whose index it returns.
func (m *Manager) ReadLive(ctx context.Context, w Wanted, fn func(*record.ImageItem) error) (index uint64, err error) {
	m.mu.Lock()
	defer m.unlock()
	if err := m.awaitIndex(ctx, w.Index); err != nil {
		return 0, err
	}
	q := m.queues[w.Queue]
	if q == nil || w.Lane > record.Waiting || q.Lane(w.Lane) == nil {
		return m.state.Index, nil
	}
	l := q.Lane(w.Lane)
	for seq, ok := l.NextLive(w.First); ok && seq <= w.Last; seq, ok = l.NextLive(seq + 1) {
		item := record.ImageItem{Queue: w.Queue, Key: record.Key{Lane: w.Lane, Seq: seq}}
		if item.Message, err = m.read(q, item.Key); err == nil {
			m.unlocked(func() { err = fn(&item) })
		} else if errors.Is(err, errLookAgain) {
			err = nil
		}
		if err = cmp.Or(err, context.Cause(ctx), m.stopped); err != nil {
			return 0, err
		}
	}
	return m.state.Index, nil
}

// fetchRuns is writeRebuilt for a member. It needs no mutex.
func (m *Manager) fetchRuns(ctx context.Context, jobs []*rebuildJob, files *checkpoint.Rebuild) error {
	for _, job := range jobs {
		if err := m.chooseRuns(ctx, job); err != nil {
			return err
		}
		for _, run := range job.Runs {
			w := Wanted{Queue: job.Queue, Lane: run.Lane(), First: run.Ref.First, Last: run.Ref.Last, Index: job.Index}
			items, index, err := m.cfg.Replicator.Fetch(ctx, w)
			if err == nil {
				err = m.checkFetched(ctx, job.queue, w, items, index)
			}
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

// checkFetched requires every message of the range that is still live here, once
// this member has come as far as the other. It is called without the mutex.
func (m *Manager) checkFetched(ctx context.Context, q *queue, w Wanted, items []record.ImageItem, index uint64) error {
	m.mu.Lock()
	defer m.unlock()
	l := q.Lane(w.Lane)
	for seq, ok := l.NextLive(w.First); ok && seq <= w.Last; seq, ok = l.NextLive(seq + 1) {
		if _, found := slices.BinarySearchFunc(items, seq, func(item record.ImageItem, seq uint64) int { return cmp.Compare(item.Seq, seq) }); found {
			continue
		}
		if err := m.awaitIndex(ctx, index); err != nil {
			return fmt.Errorf("this member is behind the one that it asked: %w", err)
		} else if q.Has(record.Key{Lane: w.Lane, Seq: seq}) {
			return fmt.Errorf("the member that was asked lacks message %d of lane %d", seq, w.Lane)
		}
	}
	return nil
}

// Suspect takes the fault that someone has met in reading a queue's files by name.
func (m *Manager) Suspect(id object.ID, fault error) {
	m.mu.Lock()
	defer m.unlock()
	m.quarantineAll(map[object.ID]error{id: fault})
}
