package monitor

import (
	"iter"
	"runtime"
)

// Pace is how many items Paced yields in one hold of the lock.
const Pace = 64

// Paced yields all items, and releases the lock between batches of them. It does so before
// it takes the next item, so a walk of a map meets none that has been deleted meanwhile.
func Paced[T any](m *Monitor, items iter.Seq[T]) iter.Seq[T] {
	return func(yield func(T) bool) {
		n := 0
		for item := range items {
			if !yield(item) {
				return
			}
			if n++; n%Pace == 0 {
				m.Unlocked(runtime.Gosched) // or this would win the lock back from those that it woke
			}
		}
	}
}
