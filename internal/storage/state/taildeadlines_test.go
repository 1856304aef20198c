package state

import (
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

func TestASweepConsidersOnlyTheNeighboursOfWhatIsDue(t *testing.T) {
	s := New()
	q := s.define(&object.Def{ID: 1, Kind: object.QLocal, Name: "Q"}).Queue
	soon := map[uint64]int64{300: 10, 301: 20, 9000: 10}
	for seq := uint64(1); seq <= 10_000; seq++ {
		op := record.Op{Kind: record.Put}
		op.Message.Expiry = Earlier(soon[seq], 1000)
		s.put(q, &op, Source{})
	}
	l := q.Lane(0)
	sweep := func(now, next int64, want ...uint64) {
		t.Helper()
		var due []uint64
		considered := 0
		for seq, slot := range l.NearlyDue(now) {
			if considered++; slot.Expiry <= now && q.Lock(record.Key{Seq: seq}) {
				due = append(due, seq)
			}
		}
		if !slices.Equal(due, want) || considered > len(want)*tailBlock || l.TailDeadline() != next {
			t.Errorf("at %d, %v of %d were due, and the next is at %d", now, due, considered, l.TailDeadline())
		}
	}
	sweep(9, 10)
	sweep(10, 20, 300, 9000)
	q.Unlock(record.Key{Seq: 9000}, 10)
	for range l.NearlyDue(20) {
		break
	}
	sweep(20, 1000, 301, 9000)
}
