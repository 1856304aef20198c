package record

import (
	"encoding/binary"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
)

// These ops serve a queue that has a BODELAY, and do nothing on any other. Their times are by the
// queue's hold clock, which starts as the wall clock and follows none of its jumps.
//
//	hold        | 22 | queue | lane 1 | sequence | time | group 4 |
//	hold clock  | 23 | queue | lane 1 | wall clock | time |
const (
	// Hold follows a message's Backout, and says when it failed.
	Hold OpKind = 22
	// HoldClock says what the queue's hold clock read at a time of the wall clock.
	HoldClock OpKind = 23
)

// HoldOp takes the hash of the message's group id, so that a restart need not read the message.
// The sequence may be Newest.
func HoldOp(at Place, failedAt int64, group uint32) Op {
	op := Op{Kind: Hold, Queue: at.Queue, Key: at.Key}
	op.Message.PutTime, op.Message.GroupHash = failedAt, group
	return op
}

// HoldClockOp takes Unix milliseconds.
func HoldClockOp(queue object.ID, reading, wall int64) Op {
	op := Op{Kind: HoldClock, Queue: queue, Key: Key{Seq: uint64(wall)}}
	op.Message.PutTime = reading
	return op
}

// HoldTime is the time of a Hold or a HoldClock. It borrows a field, so that no other op is larger for it.
func (op *Op) HoldTime() int64 { return op.Message.PutTime }

// Skew is how far a HoldClock's reading is ahead of the wall clock.
func (op *Op) Skew() int64 { return op.HoldTime() - int64(op.Seq) }

func (op *Op) appendHold(b []byte) []byte {
	if b = binary.AppendVarint(b, op.HoldTime()); op.Kind == Hold {
		b = binary.LittleEndian.AppendUint32(b, op.Message.GroupHash)
	}
	return b
}

func (op *Op) readHold(r *wire.Reader) {
	if op.Message.PutTime = r.Varint(); op.Kind == Hold {
		op.Message.GroupHash = r.Uint32()
	}
}
