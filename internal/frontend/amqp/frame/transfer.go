package frame

import (
	"slices"

	"github.com/keelq/keelq/internal/model/codec"
)

// Transfer carries a message, or a part of one.
type Transfer struct {
	Handle             uint32
	DeliveryID         Optional[uint32]
	DeliveryTag        []byte // nil is absent
	MessageFormat      uint32 // sent whenever DeliveryID is, as clients require
	Settled            bool
	More               bool
	ReceiverSettleMode Optional[ReceiverSettleMode]
	State              State
	Resume             bool
	Aborted            bool
	Batchable          bool
	Payload            []byte
}

var transferType = composite("transfer", `handle delivery-id delivery-tag message-format settled more
	rcv-settle-mode state resume aborted batchable`)

// Append implements Body.
func (t *Transfer) Append(b []byte, channel uint16) []byte {
	return setSize(append(t.appendFields(b, channel, t.More), t.Payload...), len(b))
}

// AppendPart appends one frame of at most maxSize bytes, with as much of head and
// then body as fits, and returns what is left of them. It ignores t.Payload, and
// sets more in the frame if anything is left. The same t serves for every frame
// of a delivery, and must itself fit maxSize with room to spare.
func (t *Transfer) AppendPart(b []byte, channel uint16, maxSize uint32, head, body []byte) (_, headLeft, bodyLeft []byte) {
	start := len(b)
	b = t.appendFields(b, channel, t.More)
	room := len(head) + len(body)
	if uint64(len(b)-start+room) > uint64(maxSize) {
		b = t.appendFields(b[:start], channel, true)
		// Progress is made even if the peer's limit is absurd.
		room = min(room, max(1, int(maxSize)-(len(b)-start)))
	}
	fromHead := min(room, len(head))
	b = append(append(b, head[:fromHead]...), body[:room-fromHead]...)
	return setSize(b, start), head[fromHead:], body[room-fromHead:]
}

func (t *Transfer) appendFields(b []byte, channel uint16, more bool) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescTransfer)
	b = codec.AppendUint(w.Field(b, 0), t.Handle)
	b = w.optional(b, 1, t.DeliveryID)
	b = w.binary(b, 2, t.DeliveryTag)
	b = w.optional(b, 3, Optional[uint32]{t.MessageFormat, t.DeliveryID.Set || t.MessageFormat != 0})
	b = w.flag(b, 4, t.Settled)
	b = w.flag(b, 5, more)
	if t.ReceiverSettleMode.Set {
		b = codec.AppendUbyte(w.Field(b, 6), uint8(t.ReceiverSettleMode.Value))
	}
	b = w.state(b, 7, &t.State)
	b = w.flag(b, 8, t.Resume)
	b = w.flag(b, 9, t.Aborted)
	return w.End(w.flag(b, 10, t.Batchable))
}

func (t *Transfer) decode(d *codec.Decoder) {
	*t = Transfer{}
	t.Handle = d.Mandatory().Uint()
	t.DeliveryID = optionalUint(d)
	t.DeliveryTag = d.Binary()
	t.MessageFormat = d.Uint()
	t.Settled = d.Bool()
	if d.More() { // most transfers end here
		t.More = d.Bool()
		if !d.Null() {
			t.ReceiverSettleMode = Some(choice(d, ReceiverSecond))
		}
		t.State.decode(d)
		t.Resume = d.Bool()
		t.Aborted = d.Bool()
		t.Batchable = d.Bool()
	}
}

// Disposition gives the state of the deliveries from First to Last.
type Disposition struct {
	Role      Role
	First     uint32
	Last      uint32 // always set: it equals First for one delivery
	Settled   bool
	State     State
	Batchable bool
}

var dispositionType = composite("disposition", "role first last settled state batchable")

// Append implements Body.
func (p *Disposition) Append(b []byte, channel uint16) []byte {
	b, w := beginFrame(b, TypeAMQP, channel, codec.DescDisposition)
	b = codec.AppendBool(w.Field(b, 0), bool(p.Role))
	b = codec.AppendUint(w.Field(b, 1), p.First)
	b = w.optional(b, 2, Optional[uint32]{p.Last, p.Last != p.First})
	b = codec.AppendBool(w.Field(b, 3), p.Settled) // as long as a null, and clearer
	b = w.state(b, 4, &p.State)
	return w.endFrame(w.flag(b, 5, p.Batchable))
}

func (p *Disposition) decode(d *codec.Decoder) {
	*p = Disposition{}
	p.Role = Role(d.Mandatory().Bool())
	p.First = d.Mandatory().Uint()
	p.Last = optionalUint(d).Or(p.First)
	p.Settled = d.Bool()
	p.State.decode(d)
	p.Batchable = d.Bool()
}

// EachIn visits, in order, the entries of m for the deliveries that p is about. Its cost
// follows the size of m, however wide the range.
func EachIn[T any](m map[uint32]T, p *Disposition, visit func(id uint32, entry T)) {
	first, span := p.First, p.Last-p.First
	if uint64(span) < uint64(len(m)) {
		for i := range span + 1 {
			if d, ok := m[first+i]; ok {
				visit(first+i, d)
			}
		}
		return
	}
	var offsets []uint32
	for id := range m {
		if id-first <= span {
			offsets = append(offsets, id-first)
		}
	}
	slices.Sort(offsets)
	for _, i := range offsets {
		if d, ok := m[first+i]; ok {
			visit(first+i, d)
		}
	}
}
