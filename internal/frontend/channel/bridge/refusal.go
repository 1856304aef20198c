package bridge

import (
	"cmp"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
)

// blame is what a refusal is about, which decides what becomes of the message.
type blame uint8

const (
	// theMoment passes, as a full queue does. The message is tried for as long as it takes.
	theMoment blame = iota
	// theMessage is tried MRRTY times more, and then dead-lettered.
	theMessage
	// theAddress is like theMessage if the message gave the address. If the channel gave it, the channel ends.
	theAddress
)

// refusal is why the broker has not taken a message.
type refusal struct {
	blame blame
	err   error // has a reason code
}

// conditions has those that say more than that the message was refused.
var conditions = map[codec.Symbol]struct {
	blame blame
	code  reason.Code
}{
	frame.ResourceLimitExceeded: {theMoment, reason.QueueFull},
	frame.ResourceLocked:        {theMoment, reason.ObjectInUse},
	frame.ConnectionForced:      {theMoment, reason.ConnectionBroken},
	frame.LinkStolen:            {theMoment, reason.ConnectionBroken},
	"amqp:link:detach-forced":   {theMoment, reason.ConnectionBroken},
	"com.microsoft:server-busy": {theMoment, reason.ResourceProblem},
	"com.microsoft:timeout":     {theMoment, reason.ResourceProblem},

	frame.NotFound:           {theAddress, reason.UnknownObject},
	frame.ResourceDeleted:    {theAddress, reason.QueueDeleted},
	frame.UnauthorizedAccess: {theAddress, reason.NotAuthorized},

	frame.MessageSizeExceeded: {theMessage, reason.MessageTooBigForQ},
	frame.DecodeError:         {theMessage, reason.MessageError},
}

// codeOf prefers the reason code that another keelq gives.
func codeOf(e *frame.Error, otherwise reason.Code) reason.Code {
	if e == nil {
		return otherwise
	}
	if code, ok := e.Info.Get("reason").(int32); ok && reason.Code(code).Name() != "" {
		return reason.Code(code)
	}
	return cmp.Or(conditions[e.Condition].code, otherwise)
}

// refusedWith reads the broker's error, which may be nil. did is what the broker did.
func refusedWith(e *frame.Error, otherwise blame, did string) *refusal {
	r := &refusal{otherwise, codeOf(e, reason.RejectedByConsumer).Errorf("the broker %s: %s", did, wordsOf(e))}
	if e != nil {
		if known, ok := conditions[e.Condition]; ok {
			r.blame = known.blame
		}
	}
	return r
}

// refusalIn reads any outcome but accepted.
func refusalIn(outcome *frame.State, product string) *refusal {
	switch {
	case outcome.Kind == frame.Rejected && outcome.Error == nil && product == "RabbitMQ":
		return &refusal{theMoment, reason.QueueFull.Errorf("the broker rejected the message without a reason, as RabbitMQ does when a queue is full")}
	case outcome.Kind == frame.Rejected:
		return refusedWith(outcome.Error, theMessage, "rejected the message")
	case outcome.UndeliverableHere:
		return &refusal{theMessage, reason.RejectedByConsumer.Errorf("the broker answered that the message is undeliverable there")}
	}
	return &refusal{theMoment, reason.ResourceProblem.Errorf("the broker answered %v, so it has no room for the message or nowhere to route it", outcome.Kind)}
}
