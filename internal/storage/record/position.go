package record

import (
	"encoding/binary"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
)

// Mark names a message by the number that a channel's sender gave it. The zero Mark is that of
// an end which has never started.
type Mark struct {
	// Start counts the channel's starts. Token is random, so that copies of a queue manager
	// which go different ways do so under different marks.
	Start, Token uint64
	Number       uint64
}

// SameStart reports whether both numbers are of one count.
func (m Mark) SameStart(other Mark) bool { return m.Start == other.Start && m.Token == other.Token }

// End identifies a Position. From is a sender's name at a receiver, which has a position for
// each, and is otherwise empty.
type End struct {
	Channel object.ID
	From    string
}

// Position is how far one end of a channel has come. A Commit that has one replaces the end's
// last. It is never changed once it has been logged.
type Position struct {
	End
	// Arrived is the last message that the receiver has committed, as far as this end knows.
	Arrived Mark
	// Reset, unless it is 0, is the number that an operator has chosen for the next start.
	Reset uint64

	// The rest is a sender's.

	To    string
	Queue object.ID
	// Doubts are the messages that it may have sent, and are numbered on from Base. That differs
	// from Arrived only until the receiver has committed something of this start.
	Base   Mark
	Doubts []Span
	// Released says that there has been a reset since it last numbered a message.
	Released bool
}

// Span is Count messages of a lane, from Key on. Its Seq is 0 if they were not persistent, and are gone.
type Span struct {
	Key
	Count uint64
}

// MaxSpans bounds a position's Doubts, so that its room in the manifest can be claimed once.
const MaxSpans = 128

const (
	positionHead = 2 + 11*binary.MaxVarintLen64
	spanSize     = 1 + binary.MaxVarintLen64 + binary.MaxVarintLen16
)

// MaxPositionSize bounds the stored form of any position.
const MaxPositionSize = positionHead + 2*object.MaxNameBytes + MaxSpans*spanSize

// Room bounds the stored form of the end's later positions too. p may be nil.
func (p *Position) Room() int64 {
	switch {
	case p == nil:
		return 0
	case p.From != "":
		return int64(p.bound())
	}
	return MaxPositionSize
}

func (p *Position) bound() int {
	if p == nil {
		return 0
	}
	return positionHead + len(p.From) + len(p.To) + len(p.Doubts)*spanSize
}

// InDoubt counts the messages of Doubts.
func (p *Position) InDoubt() (n uint64) {
	for _, s := range p.Doubts {
		n += s.Count
	}
	return n
}

// Guards reports whether nobody else may take messages from its Queue.
func (p *Position) Guards() bool { return len(p.Doubts) > 0 && !p.Released }

// WithDoubt returns spans with one more message. It may change their last.
func WithDoubt(spans []Span, key Key) []Span {
	if n := len(spans) - 1; n >= 0 && spans[n].Lane == key.Lane && spans[n].Seq+spans[n].Count == key.Seq {
		spans[n].Count++
		return spans
	}
	return append(spans, Span{key, 1})
}

// CutDoubts divides spans after n messages, and shares nothing with them.
func CutDoubts(spans []Span, n uint64) (first, rest []Span) {
	for _, s := range spans {
		part := min(n, s.Count)
		if n -= part; part > 0 {
			first = append(first, Span{s.Key, part})
		}
		if s.Count -= part; s.Count > 0 {
			if s.Seq != 0 {
				s.Seq += part
			}
			rest = append(rest, s)
		}
	}
	return first, rest
}

// WithoutVolatile is p for whoever will not have the queue's non-persistent messages. Others
// will get their keys.
func (p *Position) WithoutVolatile() *Position {
	if !slices.ContainsFunc(p.Doubts, func(s Span) bool { return s.Lane.IsVolatile() }) {
		return p
	}
	kept := *p
	kept.Doubts = slices.Clone(p.Doubts)
	for i := range kept.Doubts {
		if s := &kept.Doubts[i]; s.Lane.IsVolatile() {
			s.Seq = 0
		}
	}
	return &kept
}

// Append appends the mark's stored form.
func (m Mark) Append(b []byte) []byte { return wire.AppendUvarints(b, m.Start, m.Token, m.Number) }

// ReadMark reads what Append wrote.
func ReadMark(r *wire.Reader) Mark { return Mark{r.Uvarint(), r.Uvarint(), r.Uvarint()} }

// Append appends the position's stored form.
//
//	| channel | from | arrived | reset | to | queue | base | released 1 | spans: lane 1, sequence, count |
func (p *Position) Append(b []byte) []byte {
	b = p.Arrived.Append(wire.AppendBytes(binary.AppendUvarint(b, uint64(p.Channel)), p.From))
	b = wire.AppendBytes(binary.AppendUvarint(b, p.Reset), p.To)
	b = wire.AppendBool(p.Base.Append(binary.AppendUvarint(b, uint64(p.Queue))), p.Released)
	b = binary.AppendUvarint(b, uint64(len(p.Doubts)))
	for _, s := range p.Doubts {
		b = wire.AppendUvarints(append(b, byte(s.Lane)), s.Seq, s.Count)
	}
	return b
}

// ReadPosition reads what Append wrote.
func ReadPosition(r *wire.Reader) *Position {
	p := &Position{
		End: End{object.ID(r.Uvarint()), r.Text()}, Arrived: ReadMark(r), Reset: r.Uvarint(),
		To: r.Text(), Queue: object.ID(r.Uvarint()), Base: ReadMark(r), Released: r.Bool(),
	}
	for range r.Count(3) {
		s := Span{Key{Lane: Lane(r.Byte()), Seq: r.Uvarint()}, r.Uvarint()}
		if p.Doubts = append(p.Doubts, s); !s.Lane.Valid() || s.Count == 0 {
			r.Fail()
		}
	}
	return p
}

func (e *Entry) appendPosition(b []byte) []byte {
	if e.Position == nil {
		return b
	}
	return e.Position.WithoutVolatile().Append(append(b, opPosition))
}
