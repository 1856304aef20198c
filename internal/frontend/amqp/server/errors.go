package server

import (
	"cmp"
	"errors"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
)

type symbol = codec.Symbol

func pair(key symbol, value any) codec.Pair { return codec.Pair{Key: key, Value: value} }

// reasonKey is where an error's info has the reason code, as an int.
const reasonKey symbol = "reason"

var conditions = map[reason.Code]symbol{
	reason.UnknownObject:     frame.NotFound,
	reason.UnknownAliasBase:  frame.NotFound,
	reason.UnknownRemoteQMgr: frame.NotFound,
	reason.UnknownXmitQ:      frame.NotFound,
	reason.UnknownDefXmitQ:   frame.NotFound,
	reason.UnknownChannel:    frame.NotFound,
	reason.NoSubscription:    frame.NotFound,
	reason.QueueDeleted:      frame.NotFound, // JMS reports only this as an invalid destination

	reason.QueueFull:           frame.ResourceLimitExceeded,
	reason.QueueSpace:          frame.ResourceLimitExceeded,
	reason.ResourceProblem:     frame.ResourceLimitExceeded,
	reason.HandleNotAvailable:  frame.ResourceLimitExceeded,
	reason.ChannelNotAvailable: frame.ResourceLimitExceeded,
	reason.SyncpointLimit:      frame.ResourceLimitExceeded,

	reason.MessageTooBigForQ:    frame.MessageSizeExceeded,
	reason.DataLengthError:      frame.MessageSizeExceeded,
	reason.MessageTooBigForQMgr: frame.MessageSizeExceeded,

	reason.PutInhibited:         frame.NotAllowed,
	reason.GetInhibited:         frame.NotAllowed,
	reason.AliasBaseTypeError:   frame.NotAllowed,
	reason.NotValidForType:      frame.NotAllowed,
	reason.RemoteQueueNameError: frame.NotAllowed,
	reason.XmitQTypeError:       frame.NotAllowed,
	reason.XmitQUsageError:      frame.NotAllowed,
	reason.DefXmitQTypeError:    frame.NotAllowed,
	reason.DefXmitQUsageError:   frame.NotAllowed,
	reason.ObjectTypeError:      frame.NotAllowed,

	reason.ObjectNameError:  frame.InvalidField,
	reason.TopicStringError: frame.InvalidField,
	reason.SelectorSyntax:   frame.InvalidField,
	reason.MessageIDError:   frame.InvalidField,
	reason.OptionsError:     frame.InvalidField,
	reason.PriorityError:    frame.InvalidField,
	reason.ExpiryError:      frame.InvalidField,

	reason.ObjectInUse:       frame.ResourceLocked,
	reason.SubscriptionInUse: frame.ResourceLocked,

	reason.ConnectionBroken: frame.ConnectionForced,
	reason.QMgrNotAvailable: frame.ConnectionForced,
	reason.Quiescing:        frame.ConnectionForced,
	reason.Stopping:         frame.ConnectionForced,

	reason.MessageError:         frame.DecodeError,
	reason.PropertyTypeError:    frame.DecodeError,
	reason.NotAuthorized:        frame.UnauthorizedAccess,
	reason.NotSupported:         frame.NotImplemented,
	reason.BackedOut:            frame.TransactionRollback,
	reason.SyncpointUnavailable: frame.TransactionUnknownID,
}

// amqpError returns err as clients get it; nil for nil.
func amqpError(err error) *frame.Error {
	if err == nil {
		return nil
	}
	if e, ok := err.(*frame.Error); ok { //nolint:errorlint // a wrapper's text and code come first
		return e
	}
	code := reason.Of(err)
	e := &frame.Error{Condition: cmp.Or(conditions[code], frame.InternalError), Description: err.Error()}
	if code != 0 {
		e.Info = codec.Map{pair(reasonKey, int32(code))}
	}
	return e
}

// refusal is an error whose condition does not follow from its reason code.
func refusal(condition symbol, code reason.Code, format string, args ...any) *frame.Error {
	e := amqpError(code.Errorf(format, args...))
	e.Condition = condition
	return e
}

// inDoubt errors are never given as an outcome, which would say that nothing happened.
func inDoubt(err error) bool { return errors.Is(err, reason.OutcomeUnknown) }

// errorRoom is what a frame needs besides its error's description.
const errorRoom = 256

// sendable is amqpError, cut to fit the client's frames.
func (c *conn) sendable(err error) *frame.Error {
	e := amqpError(err)
	if e == nil {
		return nil
	}
	text := e.Description[:min(len(e.Description), int(c.frameSize)-errorRoom)]
	return &frame.Error{Condition: e.Condition, Description: strings.ToValidUTF8(text, "?"), Info: e.Info}
}
