package dispatch

import (
	"fmt"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// MessageHandle names one stored message, whatever its id, for as long as it keeps
// its place. The zero value names none.
type MessageHandle struct {
	key record.Key
	// check keeps a handle from naming a message of another queue, or one that got the
	// same key after a restore or, if it is not persistent, a restart.
	check uint32
}

const handleFormat = "%d-%d-%08x"

func (h MessageHandle) String() string {
	if h.key.Seq == 0 {
		return ""
	}
	return fmt.Sprintf(handleFormat, h.key.Lane, h.key.Seq, h.check)
}

// ParseMessageHandle reverses String.
func ParseMessageHandle(text string) (h MessageHandle, err error) {
	_, _ = fmt.Sscanf(text, handleFormat, &h.key.Lane, &h.key.Seq, &h.check) // the comparison covers it
	if h.String() != text || !h.key.Lane.Valid() {
		return MessageHandle{}, reason.OptionsError.Errorf("%.60q is not a message's handle; give one as a browse shows it, such as keelq browse --handles", text)
	}
	return h, nil
}

// Handle returns the handle of a delivery, given its message.
func (c *Consumer) Handle(d *Delivery, msg *message.Message) MessageHandle {
	return MessageHandle{d.key, handleCheck(c.queueID, msg)}
}

// HandleOf returns the handle of the message at key.
func HandleOf(q *Queue, key record.Key, msg *message.Message) MessageHandle {
	return MessageHandle{key, handleCheck(q.Def.ID, msg)}
}

func handleCheck(queue object.ID, msg *message.Message) uint32 {
	return uint32(queue)*0x9E3779B1 ^ uint32(msg.PutTime) ^ msg.IDHash
}

// narrow returns the sequences of a lane among which to look, from a cursor on.
func (h MessageHandle) narrow(lane record.Lane, cursor uint64) (first, last uint64) {
	switch {
	case h.key.Seq == 0:
		return cursor, 1<<64 - 1
	case h.key.Lane != lane:
		return cursor, 0
	}
	return max(cursor, h.key.Seq), h.key.Seq
}

// admits reports whether the handle, if there is one, may name that message.
func (h MessageHandle) admits(lane record.Lane, seq uint64) bool {
	return h.key.Seq == 0 || h.key == record.Key{Lane: lane, Seq: seq}
}
