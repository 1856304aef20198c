package state

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

func defineWindow(s *State, seconds, ids int) {
	attrs := map[string]string{"DUPWINDOW": strconv.Itoa(seconds), "DUPIDS": strconv.Itoa(ids)}
	s.Apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: 1, Kind: object.QLocal, Attrs: attrs}}, 0)
}

// putOnce reports whether the message was stored, and gets it.
func putOnce(s *State, id int, lane record.Lane, clock int64) bool {
	op := record.Op{Kind: record.Put, Queue: 1, Key: record.Key{Lane: lane}, Once: new(record.FingerprintOf(strconv.Itoa(id), 0))}
	s.Apply(&record.Entry{Type: record.Commit, Clock: clock, Ops: []record.Op{op}}, 0)
	q := s.Object(1).Queue
	stored := q.Depth == 1
	op = record.Op{Kind: record.Remove, Queue: 1, Key: record.Key{Lane: lane, Seq: q.Lane(lane).Next() - 1}}
	s.Apply(&record.Entry{Type: record.Commit, Ops: []record.Op{op}}, 0)
	return stored
}

func storedIDs(s *State) []byte { return s.Object(1).Queue.window.freeze().Append(nil) }

// The active member also has non-persistent puts, and the replica keeps restarting.
func TestAWindowIsAListOfRecentIDsOnEveryMember(t *testing.T) {
	type put struct {
		id   int
		time int64
	}
	for seed := range uint64(6) {
		rng := rand.New(rand.NewPCG(seed, 0))
		active, replica := New(), New()
		var list []put
		var span int64
		var limit int
		clock := int64(1e12)
		for step := range 6000 {
			if step%2000 == 0 {
				span, limit = 1000<<rng.IntN(5), 1+rng.IntN(3<<(2*seed))
				defineWindow(active, int(span/1000), limit)
				defineWindow(replica, int(span/1000), limit)
				list = list[max(0, len(list)-limit):]
			}
			clock += rng.Int64N(6) - 1
			putOnce(active, rng.IntN(3000), record.Volatile, clock+50)
			id := rng.IntN(3000)
			isNew := !slices.ContainsFunc(list, func(p put) bool { return p.id == id && p.time > clock-span })
			if isNew {
				list = slices.DeleteFunc(list, func(p put) bool { return p.time <= clock-span })
				list = append(list[max(0, len(list)-limit+1):], put{id, clock})
				list[len(list)-1].time = max(clock, list[max(0, len(list)-2)].time)
			}
			if a, r := putOnce(active, id, 0, clock), putOnce(replica, id, 0, clock); a != isNew || r != isNew || active.IDs != int64(len(list)) {
				t.Fatalf("seed %d, step %d: stored %v and %v, want %v; %d ids, want %d", seed, step, a, r, isNew, active.IDs, len(list))
			}
			if step%500 == 499 {
				cut, r := replica.Freeze(nil), wire.NewReader(storedIDs(replica))
				cut.Objects[0].IDs = ReadFrozenIDs(&r)
				if replica = Restore(cut); r.End() != nil || !slices.Equal(storedIDs(replica), storedIDs(active)) || replica.Clock != active.Clock {
					t.Fatalf("seed %d, step %d: the windows differ", seed, step)
				}
			}
		}
	}
}

func TestACutKeepsItsIDsWhileTheWindowMovesOn(t *testing.T) {
	s := New()
	defineWindow(s, 60, 1500)
	for id := range 2000 {
		putOnce(s, id, 0, 1e12)
	}
	cut, before := s.Freeze(nil), storedIDs(s)
	s.Abandon()
	for id := range 2000 {
		putOnce(s, -id, 0, 1e12)
	}
	if !slices.Equal(cut.Objects[0].IDs.Append(nil), before) {
		t.Error("the cut has changed")
	}
}

// BenchmarkFullWindow turns a window over three times before it measures.
func BenchmarkFullWindow(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, ids := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(ids), func(b *testing.B) {
			s, before, id := New(), heap(), 0
			defineWindow(s, 600, ids)
			for ; id < 4*ids; id++ {
				putOnce(s, id, 0, 1e12)
			}
			for ; b.Loop(); id++ {
				putOnce(s, id, 0, 1e12)
			}
			b.ReportMetric((heap()-before)/float64(ids), "B/id")
			began := time.Now()
			s.Freeze(nil)
			b.ReportMetric(float64(time.Since(began).Microseconds()), "µs/cut")
		})
	}
}
