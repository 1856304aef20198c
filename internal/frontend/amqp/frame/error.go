package frame

import (
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/model/codec"
)

// The standard's error conditions that keelq gives or looks for.
const (
	InternalError         codec.Symbol = "amqp:internal-error"
	NotFound              codec.Symbol = "amqp:not-found"
	UnauthorizedAccess    codec.Symbol = "amqp:unauthorized-access"
	DecodeError           codec.Symbol = "amqp:decode-error"
	ResourceLimitExceeded codec.Symbol = "amqp:resource-limit-exceeded"
	NotAllowed            codec.Symbol = "amqp:not-allowed"
	InvalidField          codec.Symbol = "amqp:invalid-field"
	NotImplemented        codec.Symbol = "amqp:not-implemented"
	ResourceLocked        codec.Symbol = "amqp:resource-locked"
	PreconditionFailed    codec.Symbol = "amqp:precondition-failed"
	ResourceDeleted       codec.Symbol = "amqp:resource-deleted"
	IllegalState          codec.Symbol = "amqp:illegal-state"
	FrameSizeTooSmall     codec.Symbol = "amqp:frame-size-too-small"

	ConnectionForced      codec.Symbol = "amqp:connection:forced"
	FramingError          codec.Symbol = "amqp:connection:framing-error"
	HandleInUse           codec.Symbol = "amqp:session:handle-in-use"
	UnattachedHandle      codec.Symbol = "amqp:session:unattached-handle"
	TransferLimitExceeded codec.Symbol = "amqp:link:transfer-limit-exceeded"
	MessageSizeExceeded   codec.Symbol = "amqp:link:message-size-exceeded"
	LinkStolen            codec.Symbol = "amqp:link:stolen"
	TransactionUnknownID  codec.Symbol = "amqp:transaction:unknown-id"
	TransactionRollback   codec.Symbol = "amqp:transaction:rollback"
	TransactionTimeout    codec.Symbol = "amqp:transaction:timeout"
)

// Error is AMQP's error type, and a Go error.
type Error struct {
	Condition   codec.Symbol
	Description string
	Info        codec.Map
}

// Errorf makes an Error.
func Errorf(condition codec.Symbol, format string, args ...any) *Error {
	return &Error{Condition: condition, Description: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string {
	if e.Description == "" {
		return string(e.Condition)
	}
	return string(e.Condition) + ": " + e.Description
}

var errorType = composite("error", "condition description info")

func decodeError(d *codec.Decoder) *Error {
	if !present(d, codec.DescError) {
		return nil
	}
	outer := d.EnterList()
	e := &Error{Condition: d.Mandatory().Symbol(), Description: d.Str(), Info: d.Map()}
	d.LeaveComposite(outer, errorType)
	return e
}

func (w *fieldWriter) error(b []byte, index int, e *Error) []byte {
	if e == nil {
		return b
	}
	b, inner := beginFields(w.Field(b, index), codec.DescError)
	b = codec.AppendSymbol(inner.Field(b, 0), e.Condition)
	// A description may quote bad input, which must not break the peer's decoder.
	b = inner.string(b, 1, strings.ToValidUTF8(e.Description, "\uFFFD"))
	return inner.End(inner.pairs(b, 2, e.Info))
}
