package record

import "github.com/keelq/keelq/internal/model/object"

// A Backout op has two more uses, under sequences that no message has. A reader
// that does not know of them finds no such message, and does nothing.
const (
	// Newest stands for the message that was last put to the lane.
	Newest uint64 = 0
	// seenBit makes the rest of the sequence the lane's seen mark.
	seenBit uint64 = 1 << 63
)

// SeenKey is the key under which a lane's seen mark is stored: the messages below
// that sequence may have been delivered.
func SeenKey(lane Lane, below uint64) Key { return Key{Seq: below | seenBit, Lane: lane} }

// SeenBelow undoes SeenKey. It reports false for the key of a message.
func (k Key) SeenBelow() (below uint64, ok bool) { return k.Seq &^ seenBit, k.Seq&seenBit != 0 }

// SeenOp sets a lane's seen mark, up or down.
func SeenOp(queue object.ID, lane Lane, below uint64) Op {
	return Op{Kind: Backout, Queue: queue, Key: SeenKey(lane, below)}
}

// AppendBackouts gives the message of the last op, a Put, that backout count. A count of
// 0 is stored only for a message that may have been seen, and says just that.
func AppendBackouts(ops []Op, count uint32, seen bool) []Op {
	if count == 0 && !seen {
		return ops
	}
	put := &ops[len(ops)-1]
	return append(ops, Op{Kind: Backout, Queue: put.Queue, Key: Key{Seq: Newest, Lane: put.Lane}, Count: count})
}
