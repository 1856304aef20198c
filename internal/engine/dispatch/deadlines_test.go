package dispatch

import (
	"fmt"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

func TestASweepTakesOnlyTheQueuesThatAreDue(t *testing.T) {
	st, alarms := state.New(), 0
	cat, d := catalog.New("QM1", st), New(Hooks{DeadlineMoved: func() { alarms++ }})
	for id := range object.ID(100) {
		def := &object.Def{ID: id + 1, Kind: object.QLocal, Name: fmt.Sprint("Q", id+1)}
		st.Apply(&record.Entry{Type: record.Define, Def: def}, 0)
		d.Defined(cat.Defined(def))
	}
	for _, set := range [][2]int64{{1, 50}, {2, 70}, {3, 60}, {4, 90}, {5, 55}, {6, 65}, {2, 40}, {3, 0}, {6, 80}} {
		q := d.Queue(object.ID(set[0]))
		q.Deadline = set[1]
		q.WatchDeadline()
	}
	gone := d.Queue(5)
	d.Deleted(gone)
	gone.WatchDeadline()
	if len(d.deadlines) != 5 || alarms != 2 || d.NextDeadline() != 40 {
		t.Errorf("%d queues are watched after %d alarms, the first for %d", len(d.deadlines), alarms, d.NextDeadline())
	}
	if due := d.TakeDue(70); !slices.Equal(due, []*Queue{d.Queue(2), d.Queue(1)}) || d.NextDeadline() != 80 {
		t.Errorf("%v are due, and the next at %d", due, d.NextDeadline())
	}
}
