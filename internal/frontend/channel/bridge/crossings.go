package bridge

import (
	"math"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
)

// crossingsAnnotation counts the bridges that a message has crossed. The other broker knows no
// transmission header, but passes annotations on, so this is what stops a loop.
const crossingsAnnotation = "x-opt-keelq-bridged"

// crossed returns msg with one more crossing counted, and without any transmission header: that
// means nothing to the other broker, and is not the other broker's to give.
//
// Its Receipt lets a duplicate window tell a message that has come round again from a second
// delivery of the same crossing. Otherwise a loop would end with the message dropped as a resend.
func (c *carrier) crossed(msg *message.Message) (message.Message, error) {
	var crossings int64
	if count := msg.Annotation(crossingsAnnotation); count.Peek().IsInteger() {
		crossings = min(max(count.Long(), 0), math.MaxInt32)
	}
	if crossings >= c.maxHops {
		return message.Message{}, reason.TooManyHops.Errorf("it has crossed %d bridges, which is the limit; see that no channel brings back what another sends, or raise the limit with ALTER QMGR MAXHOPS(n)", crossings)
	}
	next := new(msg.WithoutTransmission()).Annotated(map[string]any{crossingsAnnotation: int32(crossings + 1)})
	next.Receipt = message.FirstReceipt + message.Receipt(crossings)
	return next, nil
}

// withoutCrossings lets a dead letter start afresh when it is sent back.
func withoutCrossings(msg *message.Message) message.Message {
	return msg.Annotated(map[string]any{crossingsAnnotation: nil})
}
