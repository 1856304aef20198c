package frame

import "github.com/keelq/keelq/internal/model/codec"

// StateKind says which delivery state a State is.
type StateKind uint8

// The delivery states. All but NoState and Received are outcomes.
const (
	NoState  StateKind = 0
	Received           = StateKind(codec.DescReceived)
	Accepted           = StateKind(codec.DescAccepted)
	Rejected           = StateKind(codec.DescRejected)
	Released           = StateKind(codec.DescReleased)
	Modified           = StateKind(codec.DescModified)
	Declared           = StateKind(codec.DescDeclared)
)

// The names of the outcomes, for Source.Outcomes.
const (
	OutcomeAccepted codec.Symbol = "amqp:accepted:list"
	OutcomeRejected codec.Symbol = "amqp:rejected:list"
	OutcomeReleased codec.Symbol = "amqp:released:list"
	OutcomeModified codec.Symbol = "amqp:modified:list"
)

func (k StateKind) String() string {
	if k == NoState {
		return "no state"
	}
	return codec.Descriptor(k).String()
}

// State is any delivery state; the zero value is none. It is one struct, not an
// interface, so that it needs no allocation.
type State struct {
	Kind StateKind
	// Transactional wraps Kind, which may be NoState, in a transactional-state.
	Transactional bool

	DeliveryFailed    bool      // Modified
	UndeliverableHere bool      // Modified
	SectionNumber     uint32    // Received
	SectionOffset     uint64    // Received
	TxnID             []byte    // Declared, or Transactional
	Error             *Error    // Rejected
	Annotations       codec.Map // Modified
}

var (
	receivedType      = composite("received", "section-number section-offset")
	rejectedType      = composite("rejected", "error")
	modifiedType      = composite("modified", "delivery-failed undeliverable-here message-annotations")
	declaredType      = composite("declared", "txn-id")
	fieldlessType     = composite("outcome", "")
	transactionalType = composite("transactional-state", "txn-id outcome")
)

func (w *fieldWriter) state(b []byte, index int, s *State) []byte {
	if !s.Transactional {
		return w.plainState(b, index, s)
	}
	b, inner := beginFields(w.Field(b, index), codec.DescTransactionalState)
	b = codec.AppendBinary(inner.Field(b, 0), s.TxnID)
	return inner.End(inner.plainState(b, 1, s))
}

func (w *fieldWriter) plainState(b []byte, index int, s *State) []byte {
	if s.Kind == NoState {
		return b
	}
	b, inner := beginFields(w.Field(b, index), codec.Descriptor(s.Kind))
	switch s.Kind {
	case Received:
		b = codec.AppendUint(inner.Field(b, 0), s.SectionNumber)
		b = codec.AppendUlong(inner.Field(b, 1), s.SectionOffset)
	case Rejected:
		b = inner.error(b, 0, s.Error)
	case Modified:
		b = inner.flag(b, 0, s.DeliveryFailed)
		b = inner.flag(b, 1, s.UndeliverableHere)
		b = inner.pairs(b, 2, s.Annotations)
	case Declared:
		b = codec.AppendBinary(inner.Field(b, 0), s.TxnID)
	}
	return inner.End(b)
}

// decode fills in s, which must be zero.
func (s *State) decode(d *codec.Decoder) {
	if d.Null() {
		return
	}
	descriptor := d.Descriptor()
	if descriptor != codec.DescTransactionalState {
		s.decodePlain(d, descriptor)
		return
	}
	outer := d.EnterList()
	s.Transactional = true
	s.TxnID = d.Mandatory().Binary()
	if !d.Null() {
		if inner := d.Descriptor(); inner == codec.DescDeclared {
			unexpected(d, inner, "the outcome of a message")
		} else {
			s.decodePlain(d, inner)
		}
	}
	d.LeaveComposite(outer, transactionalType)
}

func (s *State) decodePlain(d *codec.Decoder, descriptor codec.Descriptor) {
	if (descriptor < codec.DescReceived || descriptor > codec.DescModified) && descriptor != codec.DescDeclared {
		unexpected(d, descriptor, "a delivery state")
		return
	}
	outer, names := d.EnterList(), fieldlessType
	switch s.Kind = StateKind(descriptor); s.Kind {
	case Received:
		names = receivedType
		s.SectionNumber = d.Mandatory().Uint()
		s.SectionOffset = d.Mandatory().Ulong()
	case Rejected:
		names = rejectedType
		s.Error = decodeError(d)
	case Modified:
		names = modifiedType
		s.DeliveryFailed = d.Bool()
		s.UndeliverableHere = d.Bool()
		s.Annotations = d.Map()
	case Declared:
		names = declaredType
		s.TxnID = d.Mandatory().Binary()
	}
	d.LeaveComposite(outer, names)
}
