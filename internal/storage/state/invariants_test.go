package state

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// soundState has two runs of two messages, a tail of two, a window, an open transaction and a channel in doubt.
func soundState() *State {
	s := &script{state: New(), follower: NewFollower(), stored: map[storedKey]string{}}
	apply := func(entryType record.Type, tx, ops string) {
		s.apply(s.parseEntry(entryType, map[string]string{"q": "A", "tx": tx, "clock": "0", "window": "10"}, ops))
	}
	apply(record.Define, "0", "")
	for range 2 {
		apply(record.Commit, "0", "put A 4 x\nput A 4 y")
		s.frozen = s.state.Freeze(nil)
		s.install()
	}
	apply(record.Commit, "0", "put A 4 x id\nput A 4 y")
	apply(record.Piece, "1", "put A 4 z")
	s.state.Apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: 2, Kind: object.Channel}}, 0)
	s.state.Apply(&record.Entry{Type: record.Commit, Position: doubting(2, 1)}, 0)
	return s.state
}

func TestEachCheckFires(t *testing.T) {
	soundState().check()
	for want, corrupt := range map[string]func(*State, *Queue, *Lane){
		"Stored is":                     func(s *State, _ *Queue, _ *Lane) { s.Stored.Bytes++ },
		"Persistent is":                 func(s *State, _ *Queue, _ *Lane) { s.Persistent.Slots++ },
		"Volatile is":                   func(s *State, _ *Queue, _ *Lane) { s.Volatile.Resident++ },
		"IDs is":                        func(s *State, _ *Queue, _ *Lane) { s.IDs++ },
		"differ on its window":          func(s *State, _ *Queue, _ *Lane) { clear(s.windows) },
		"is open, and the last id is 0": func(s *State, _ *Queue, _ *Lane) { s.LastTx = 0 },
		"the order of its pieces":       func(s *State, _ *Queue, _ *Lane) { s.open[1].pieces[0]++ },
		"counts 7 messages":             func(_ *State, q *Queue, _ *Lane) { q.Depth++ },
		"not in its index":              func(_ *State, q *Queue, _ *Lane) { clear(q.window.durable.times) },
		"has a backout count":           func(_ *State, q *Queue, _ *Lane) { q.backouts = map[record.Key]uint32{{Lane: 4, Seq: 9}: 1} },
		"as available":                  func(_ *State, _ *Queue, l *Lane) { l.live.chunks[0].free &^= bit(1) },
		"lock state":                    func(_ *State, _ *Queue, l *Lane) { l.live.chunks[0].free |= bit(9) },
		"does not lie between":          func(_ *State, _ *Queue, l *Lane) { l.runs[1].Ref.First-- },
		"the live set has 1":            func(_ *State, _ *Queue, l *Lane) { l.live.remove(1) },
		"its runs and tail have 4":      func(_ *State, _ *Queue, l *Lane) { l.runs = l.runs[1:] },
		"the tail keeps sequence 5":     func(_ *State, _ *Queue, l *Lane) { l.live.remove(5) },
		"is gone, and has a position":   func(s *State, _ *Queue, _ *Lane) { delete(s.objects, 2) },
		"does not guard":                func(s *State, _ *Queue, _ *Lane) { clear(s.Positions.guards) },
		"by an old position":            func(s *State, _ *Queue, _ *Lane) { s.Positions.guards[7] = doubting(2, 7) },
		"the positions count":           func(s *State, _ *Queue, _ *Lane) { s.Positions.Room++ },
		"is nowhere":                    func(_ *State, _ *Queue, l *Lane) { l.tail[0].Pos = 0 },
	} {
		t.Run(want, func(t *testing.T) {
			s := soundState()
			q := s.Object(1).Queue
			corrupt(s, q, q.Lane(4))
			defer func() {
				if got, _ := recover().(invariant.Violation); !strings.Contains(string(got), want) {
					t.Errorf("got %q", got)
				}
			}()
			s.check()
		})
	}
}

func TestACommitAllocatesNothing(t *testing.T) {
	s := New()
	s.Apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: 1, Kind: object.QLocal}}, 0)
	e := &record.Entry{Type: record.Commit, Ops: []record.Op{{Kind: record.Put, Queue: 1}, {Kind: record.Remove, Queue: 1}}}
	allocations := testing.AllocsPerRun(1000, func() {
		e.Ops[1].Seq++
		s.Apply(e, 1)
	})
	// The checks box their arguments.
	if allocations > 0 && !invariant.Enabled || s.Put.Messages != 1001 || s.Stored.Messages != 0 {
		t.Errorf("%v allocations for each of %d puts, of which %d are left", allocations, s.Put.Messages, s.Stored.Messages)
	}
}
