package state

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

func describeCut(cut *Cut) string {
	var b strings.Builder
	for _, oc := range cut.ByID() {
		fmt.Fprintln(&b, oc.Def.Name, oc.Def.Attrs, oc.Backouts, oc.IDs.Len())
		for _, lc := range oc.Lanes {
			fmt.Fprintln(&b, lc.ID, lc.Next, lc.Live, lc.Runs)
			for seq, slot := range lc.Survivors {
				fmt.Fprintln(&b, seq, slot.Pos, slot.Size)
			}
		}
	}
	return b.String()
}

func TestACutIsExactWhateverIsAppliedWhileItIsFilledOrWritten(t *testing.T) {
	for name, e := range map[string]struct {
		entryType         record.Type
		queue, clock, ops string
	}{
		"put":             {record.Commit, "", "0", "put A 4 z\nput A 5 z"},
		"get":             {record.Commit, "", "0", "get A 4/2"},
		"drain, then put": {record.Commit, "", "0", "get A 4/1\nget A 4/2\nput A 4 longer"},
		"backout":         {record.Commit, "", "0", "backout A 4/1 3"},
		"ids age":         {record.Commit, "", "99000", ""},
		"alter":           {record.Define, "A", "0", ""},
		"define":          {record.Define, "B", "0", ""},
		"clear":           {record.Clear, "A", "0", ""},
		"delete":          {record.Delete, "A", "0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			start := func() *script {
				s := &script{state: New(), follower: NewFollower(), stored: map[storedKey]string{}}
				s.apply(s.parseEntry(record.Define, map[string]string{"q": "A", "tx": "0", "clock": "0", "window": "10"}, ""))
				s.apply(s.parseEntry(record.Commit, map[string]string{"tx": "0", "clock": "1"}, "put A 4 x id\nput A 4 y"))
				return s
			}
			want := describeCut(start().state.Freeze(nil))
			for _, end := range []func(*script){(*script).install, func(s *script) { s.state.Abandon() }} {
				s := start()
				s.frozen = s.state.BeginCut(nil)
				s.apply(s.parseEntry(e.entryType, map[string]string{"q": e.queue, "tx": "0", "clock": e.clock, "window": "0"}, e.ops))
				s.state.FillCut(s.state.Objects())
				if got := describeCut(s.frozen); got != want {
					t.Errorf("got\n%swant\n%s", got, want)
				}
				end(s)
				s.state.check()
			}
		})
	}
}

func TestAWalkOfTheObjectsGoesOnPastDeletions(t *testing.T) {
	s := New()
	define := func(id object.ID) {
		s.Apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: id, Kind: object.QLocal, Name: fmt.Sprint(id)}}, 0)
	}
	for id := range object.ID(6) {
		define(id + 1)
	}
	var met []object.ID
	for range 2 {
		for o := range s.Objects() {
			if met = append(met, o.Def.ID); o.Def.ID == 2 {
				for _, id := range []object.ID{2, 3, 1, 6} {
					s.Apply(&record.Entry{Type: record.Delete, Object: id}, 0)
				}
				define(7)
			}
		}
	}
	if got := fmt.Sprint(met); got != "[1 2 4 5 7 4 5 7]" {
		t.Error(got)
	}
}

func TestACutCopiesNoSlot(t *testing.T) {
	s := soundState()
	_, slots := s.Object(1).Queue.Lane(4).Tail()
	if frozen := s.Freeze(nil).Objects[0].Lanes[0].Tail; &frozen[0] != &slots[0] {
		t.Error("the tail was copied")
	}
}

func TestContentThatLeftDuringACutIsFreedAtItsEnd(t *testing.T) {
	const size = 1 << 10
	for name, end := range map[string]func(*State, *Cut){
		"abandoned": func(s *State, _ *Cut) { s.Abandon() },
		"left in memory": func(s *State, cut *Cut) {
			cut.LeaveVolatileInMemory()
			s.Install(&cut.Objects[0])
		},
	} {
		s := New()
		s.Apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: 1, Kind: object.QLocal, Name: "Q"}}, 0)
		apply := func(kind record.OpKind, seq uint64, content []byte) {
			key := record.Key{Lane: record.Volatile, Seq: seq}
			s.Apply(&record.Entry{Type: record.Commit, Ops: []record.Op{{Kind: kind, Queue: 1, Key: key, Size: size, Message: message.Message{Content: content}}}}, 0)
		}
		for range 3 { // which leaves the array room for a fourth
			apply(record.Put, 0, make([]byte, size))
		}
		cut := s.Freeze(func(*object.Def) bool { return true })
		content := weak.Make(&cut.Objects[0].Lanes[0].Tail[0].Content[0])
		apply(record.Put, 0, make([]byte, size))
		for seq := range uint64(3) {
			apply(record.Remove, seq+1, nil)
		}
		end(s, cut)
		if runtime.GC(); content.Value() != nil {
			t.Errorf("%s: the lane keeps content that nothing counts", name)
		}
		s.check()
	}
}
