package frame

import "github.com/keelq/keelq/internal/model/codec"

// DuplicatesProperty, on a sending link, asks to hear which puts a duplicate window
// took for resends. AMQP's accepted has no fields, so such a put, or a commit with
// some, is confirmed with WithDuplicates.
const DuplicatesProperty = "keelq:duplicates"

const duplicatesAnnotation = "x-opt-keelq-duplicates"

// WithDuplicates is the outcome of work that has happened, of which n puts stored nothing.
func WithDuplicates(n int) State {
	return State{Kind: Modified, Annotations: codec.Map{{Key: codec.Symbol(duplicatesAnnotation), Value: int64(n)}}}
}

// Duplicates reverses WithDuplicates, and is 0 for any other state.
func (s *State) Duplicates() int {
	n, _ := s.Annotations.Get(duplicatesAnnotation).(int64)
	return int(n)
}
