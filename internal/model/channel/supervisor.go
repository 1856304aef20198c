package channel

import (
	"context"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/object"
)

// Supervisor runs the channels of a queue manager that serves. It checks no rights.
type Supervisor interface {
	// Start lifts STOPPED and, if the channel has a CONNAME, has it call. Both last through a restart.
	Start(context.Context, *object.Def) (wasRunning bool, _ error)
	// Stop waits a little for the instances to end, and counts those that it has asked to, and those that have yet to.
	Stop(context.Context, *object.Def, Stop) (asked, left int, _ error)
	// Ping calls the partner, and exchanges that many bytes with it.
	Ping(_ context.Context, _ *object.Def, size int) (time.Duration, error)
	// Retry has a channel that is retrying do so now.
	Retry(*object.Def)
	// Initiate starts channels for the trigger messages of that queue, until the queue manager stops.
	Initiate(queue string) error
	// Status has at least one item. It does no I/O.
	Status(*object.Def) []Status
}

// Stop says how a channel is to stop.
type Stop struct {
	// Force does not wait for the batches under way.
	Force bool `json:"force,omitempty"`
	// Inactive lets it be called, or started on demand, without a START.
	Inactive bool `json:"inactive,omitempty"`
	// Address and Partner, if set, choose among the instances. They imply Inactive.
	Address string `json:"conname,omitempty"`
	Partner string `json:"qmname,omitempty"`
}

// Chooses reports whether it is for some of the instances only.
func (s Stop) Chooses() bool { return s.Address != "" || s.Partner != "" }

// IsAt reports whether an instance's address is the one that an operator has given, with or without its port.
func IsAt(address, given string) bool {
	at, _ := parseAddress(address, 0)
	wanted, ok := parseAddress(given, at.Port)
	return address == given || ok && at == wanted
}

// Reportable is an error that has its own entry for the error log.
type Reportable interface {
	error
	Entry() errlog.Entry
}

// Protocol is what DISPLAY CONN and the log say of the session of a channel, or of an initiator.
const Protocol = "channel"
