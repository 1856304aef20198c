package frame

import "github.com/keelq/keelq/internal/model/codec"

// What keelq adds to AMQP: two filters of a source, and three properties of a link.
const (
	MessageIDFilter     = "keelq:message-id-filter:string"
	CorrelationIDFilter = "keelq:correlation-id-filter:string"

	// AffinityProperty names receiving links that share their message groups.
	AffinityProperty = "keelq:affinity"
	// PutTimeProperty asks for each message's put time, and for an error in place of
	// a wait while gets are disabled: what the embedded API gives.
	PutTimeProperty = "keelq:put-time"
	// DuplicatesProperty, on a sending link, asks to hear which puts a duplicate window
	// took for resends. AMQP's accepted has no fields, so such a put, or a commit with
	// some, is confirmed with WithDuplicates.
	DuplicatesProperty = "keelq:duplicates"
)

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

// NamesChannel is a property of open. If it is true, the hostname must be a client channel's name.
const NamesChannel = "keelq:names-channel"
