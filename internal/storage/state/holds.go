package state

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// Holds say when the messages of a queue with a BODELAY last failed. How long each is held
// back follows from that, its backout count and the definition as it is now.
type Holds struct {
	Failures map[record.Key]Failure // of live messages, due or not
	// Skew is how far the queue's hold clock was last found ahead of the wall clock, and
	// Reached the latest that it is known to have read.
	Skew, Reached int64
}

// Failure is a message's latest.
type Failure struct {
	At    int64  // by the hold clock
	Group uint32 // the hash of its message group's id
	Count uint32 // its backout count, which a manifest has elsewhere
}

// Holdable counts the queues that have a BODELAY, and their persistent messages.
type Holdable struct{ Queues, Messages int64 }

// HoldsBack reports whether a definition has a BODELAY that counts. A channel must send in order.
func HoldsBack(d *object.Def) bool { return d.Int("BODELAY") > 0 && d.Attrs["USAGE"] != "XMITQ" }

func (s *State) setHolding(q *Queue, holding bool) {
	if holding && q.Holds == nil {
		q.Holds = &Holds{}
		s.Holdable = Holdable{s.Holdable.Queues + 1, s.Holdable.Messages + q.Stored.Messages}
	} else if !holding && q.Holds != nil {
		q.Holds = nil
		s.Holdable = Holdable{s.Holdable.Queues - 1, s.Holdable.Messages - q.Stored.Messages}
	}
}

func applyHold(q *Queue, op *record.Op) {
	h, key, l := q.Holds, op.Key, q.lanes[op.Lane]
	if h == nil {
		return
	}
	if h.Reached = max(h.Reached, op.HoldTime()); op.Kind == record.HoldClock {
		h.Skew = op.Skew()
		return
	}
	if key.Seq == record.Newest && l != nil {
		key.Seq = l.next - 1
	}
	if !q.Has(key) {
		return
	}
	if h.Failures == nil {
		h.Failures = map[record.Key]Failure{}
	}
	h.Failures[key] = Failure{op.HoldTime(), op.Message.GroupHash, q.backouts[key]}
}

// clone gives nil if there is nothing to keep.
func (h *Holds) clone() *Holds {
	if h == nil || h.Reached == 0 {
		return nil
	}
	return &Holds{maps.Clone(h.Failures), h.Skew, h.Reached}
}

// Persistent returns a copy without the failures of volatile lanes. h may be nil.
func (h *Holds) Persistent() *Holds {
	if h = h.clone(); h != nil {
		maps.DeleteFunc(h.Failures, func(key record.Key, _ Failure) bool { return key.Lane.IsVolatile() })
	}
	return h
}

// Append appends the stored form. A sequence counts from the one before it in its lane.
//
//	| skew | reached | failures: lane 1, sequence, time, group 4 |
func (h *Holds) Append(b []byte) []byte {
	b = wire.AppendUvarints(binary.AppendVarint(binary.AppendVarint(b, h.Skew), h.Reached), uint64(len(h.Failures)))
	var last [record.LaneLimit]uint64
	for _, key := range slices.SortedFunc(maps.Keys(h.Failures), record.Key.Compare) {
		f := h.Failures[key]
		b = binary.AppendVarint(binary.AppendUvarint(append(b, byte(key.Lane)), key.Seq-last[key.Lane]), f.At)
		b, last[key.Lane] = binary.LittleEndian.AppendUint32(b, f.Group), key.Seq
	}
	return b
}

// ReadHolds reads what Append wrote.
func ReadHolds(r *wire.Reader) *Holds {
	h := &Holds{Skew: r.Varint(), Reached: r.Varint()}
	n := r.Count(7)
	h.Failures = make(map[record.Key]Failure, n)
	var last [record.LaneLimit]uint64
	for range n {
		lane := record.Lane(r.Byte())
		if !lane.Valid() {
			r.Fail()
			break
		}
		last[lane] += r.Uvarint()
		h.Failures[record.Key{Lane: lane, Seq: last[lane]}] = Failure{At: r.Varint(), Group: r.Uint32()}
	}
	return h
}

// restoreHolds leaves out the messages that a copy of the state has lost.
func restoreHolds(q *Queue, h *Holds) {
	if h == nil || q.Holds == nil {
		return
	}
	q.Holds = &Holds{make(map[record.Key]Failure, len(h.Failures)), h.Skew, h.Reached}
	for key, f := range h.Failures {
		if f.Count = q.backouts[key]; f.Count > 0 {
			q.Holds.Failures[key] = f
		}
	}
}
