package control

import (
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func TestAKilledGetMovesOnlyWhatKillsIt(t *testing.T) {
	r := newRig(t, simdisk.New(1))
	r.fill("BAD", 0)
	testkit.Must(0, r.m.Define(t.Context(), object.QLocal, "Q", func(*object.Def) (map[string]string, error) {
		return map[string]string{"BOTHRESH": "2", "BOQNAME": "BAD"}, nil
	}))
	r.fill("Q", 100)
	var got []int
	for deaths, died := 0, true; died; deaths++ {
		c := r.dial()
		_, err := c.Get(t.Context(), GetParams{Source: messaging.Source{Queue: "Q"}}, func(batch []Delivery, _ int64) (int, error) {
			var numbers []int
			for _, d := range batch {
				if numbers = append(numbers, testkit.Must(strconv.Atoi(string(testkit.Must(d.Fields()).Body)))); d.Redelivered != (deaths > 0) {
					t.Errorf("after %d deaths: %+v", deaths, d.Meta)
				}
			}
			if slices.Contains(numbers, 7) {
				c.Close()
				return 0, errors.New("killed")
			}
			got = append(got, numbers...)
			return len(batch), nil
		})
		r.await("Q", func(s engine.QueueStatus) bool { return s.Available == s.Depth })
		if died = err != nil; deaths > 3 {
			t.Fatal(err)
		}
	}
	if moved := r.numbers("BAD"); len(got) != 99 || !slices.IsSorted(got) || !slices.Equal(moved, []int{7}) {
		t.Errorf("got %v, and %v moved", got, moved)
	}
}
