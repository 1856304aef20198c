package state

import (
	"testing"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

func doubting(channel, queue object.ID) *record.Position {
	return &record.Position{End: record.End{Channel: channel}, Queue: queue, Doubts: []record.Span{{Key: record.Key{Lane: 4, Seq: 1}, Count: 2}}}
}

func TestAPositionReplacesTheLastAndGoesWithItsChannel(t *testing.T) {
	const channel, queue = 1, 9
	s := New()
	apply := func(e record.Entry) { s.Apply(&e, 0); s.check() }
	apply(record.Entry{Type: record.Define, Def: &object.Def{ID: channel, Kind: object.Channel}})
	first, released := doubting(channel, queue), doubting(channel, queue)
	released.Released = true
	apply(record.Entry{Type: record.Commit, Position: first})
	cut := s.Freeze(nil)
	s.Abandon()
	if apply(record.Entry{Type: record.Commit, Position: released}); s.Positions.Guarding(queue) != nil || s.Positions.Room != record.MaxPositionSize {
		t.Errorf("after a reset: %+v", s.Positions)
	}
	if s = Restore(cut); s.Positions.Guarding(queue) != first {
		t.Errorf("after a restore: %+v", s.Positions)
	}
	apply(record.Entry{Type: record.Delete, Object: channel})
	apply(record.Entry{Type: record.Commit, Position: first}) // a reset may be logged behind the deletion
	if s.Positions.At(first.End) != nil || s.Positions.Guarding(queue) != nil || s.Positions.Room != 0 {
		t.Errorf("after a deletion: %+v", s.Positions)
	}
}
