package transfer

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/wire"
)

// ErrIdle ends both ends of a channel whose sender has had nothing to send for DISCINT.
var ErrIdle = errors.New("the disconnect interval has passed")

// IBM MQ's ids.
const (
	idWriteFailed  = "AMQ9206E"
	idReadFailed   = "AMQ9208E"
	idClosed       = "AMQ9209E"
	idTimedOut     = "AMQ9259E"
	idNegotiation  = "AMQ9503E"
	idGarbled      = "AMQ9504E"
	idCannotOpen   = "AMQ9509E"
	idCannotGet    = "AMQ9510E"
	idCannotPut    = "AMQ9511E"
	idNotHere      = "AMQ9519E"
	idNotThere     = "AMQ9520E"
	idMismatch     = "AMQ9526E"
	idStopped      = "AMQ9528W"
	idDeadLettered = "AMQ9544W"
	idIdle         = "AMQ9545I"
	idWrongType    = "AMQ9547E"
	idPartnerEnded = "AMQ9558E"
	idOther        = "AMQ9999E"
)

// MismatchID is that of a Fault which lasts until RESET CHANNEL.
const MismatchID = idMismatch

// Fault is why a channel has ended, other than by its own choice.
type Fault struct {
	// ID is that of its entry in the error log.
	ID           string
	Text, Action string
	// Remote means that the partner has said so.
	Remote bool
	// Channel is empty until the caller has named one.
	Channel string

	lost bool // the connection is, so the partner cannot be told
}

func (f *Fault) Error() string {
	if f.Action == "" {
		return f.what()
	}
	return f.what() + ". " + f.Action
}

func (f *Fault) what() string {
	if f.Remote {
		return "the partner says: " + f.Text
	}
	return f.Text
}

// Entry is the fault's entry for the error log.
func (f *Fault) Entry() errlog.Entry {
	subject := "A caller's channel"
	if f.Channel != "" {
		subject = "Channel " + f.Channel
	}
	return errlog.Entry{ID: f.ID, Text: subject + " has ended: " + f.what(), Explanation: "The messages that have not arrived stay on their transmission queue.", Action: f.Action}
}

func refusal(id, action, format string, args ...any) *Fault {
	return &Fault{ID: id, Text: fmt.Sprintf(format, args...), Action: action}
}

func lost(id, format string, args ...any) *Fault {
	return &Fault{ID: id, Text: fmt.Sprintf(format, args...), Action: "If this goes on, check the network, and the partner's error log.", lost: true}
}

func garbled(format string, args ...any) *Fault {
	return refusal(idGarbled, "Check the network between the two, and anything that stands in it.", "the partner has sent "+format, args...)
}

// faultOf gives err that id, unless it has an entry of its own.
func faultOf(id string, err error) *Fault {
	var own interface{ Entry() errlog.Entry }
	if f, ok := errors.AsType[*Fault](err); ok {
		return f
	} else if errors.As(err, &own) {
		return &Fault{ID: own.Entry().ID, Text: err.Error()}
	}
	return &Fault{ID: id, Text: err.Error()}
}

// failed is faultOf for an error of the queue manager, which may be nil. Its stop is no fault of a queue.
func failed(id string, err error) error {
	switch reason.Of(err) {
	case 0:
		return err
	case reason.Stopping, reason.Quiescing, reason.QMgrNotAvailable, reason.ConnectionBroken:
		id = idPartnerEnded
	}
	return faultOf(id, err)
}

// closing is the last frame of a connection, and the error with which it is read.
//
//	| id | text | action | settled 1 |
type closing struct {
	// Fault has no ID for an orderly end.
	Fault
	// settled is a receiver's word that it has committed nothing beyond what it has confirmed, and will not.
	settled bool
}

func (c *closing) append(b []byte) []byte {
	for _, text := range [...]string{c.ID, c.Text, c.Action} {
		b = wire.AppendBytes(b, text[:min(len(text), errlog.MaxField)])
	}
	return wire.AppendBool(b, c.settled)
}

func readClosing(payload []byte) error {
	r := wire.NewReader(payload)
	c := &closing{Fault{ID: r.Text(), Text: errlog.Printable(r.Text()), Action: errlog.Printable(r.Text()), Remote: true}, r.Bool()}
	if r.Err() != nil || len(c.ID) > len(idOther) {
		return garbled("a close that cannot be read")
	}
	if c.ID == idNotHere {
		c.ID = idNotThere
	}
	return c
}

// outcome is how this end ends after the partner has closed. A sender still has work to do.
func (c *closing) outcome(sends bool) error {
	switch {
	case c.ID == idIdle:
		return ErrIdle
	case c.ID == "" && !sends:
		return nil
	}
	c.ID, c.Text = cmp.Or(c.ID, idStopped), cmp.Or(c.Text, "its end of the channel has been stopped, or its queue manager is stopping")
	return &c.Fault
}
