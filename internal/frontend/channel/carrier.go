// Package channel runs a queue manager's channels: it dials, admits callers, retries, and
// starts channels on demand. What is said over a connection is a Carrier's business.
package channel

import (
	"context"
	"net"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/channel/transfer"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// Kind makes the Carrier for one call. There is a Kind for each CHLTYPE that dials.
type Kind func(Call) Carrier

// Call is one try of a channel at one address of its CONNAME.
type Call struct {
	Manager  *engine.Manager
	Def      *object.Def
	Settings channel.Settings
	// Client is whose rights apply at this end.
	Client  engine.Client
	Address channel.Address
	// Quiesce is closed to ask for an orderly end.
	Quiesce <-chan struct{}
	// Running is for the Carrier to call, once, when the partner has accepted the channel.
	// A call that fails before that goes on to the next address.
	Running func()
}

// Carrier moves a channel's messages over a connection that has been dialled, and has TLS if
// Settings.TLS.On. It does the login. The connection is closed for it when ctx ends, and after it returns.
type Carrier interface {
	// Run returns nil after Quiesce, and ErrIdle after DISCINT. Any other error has the channel
	// retry, and is reported: in its own words, if it is a Reportable.
	Run(ctx context.Context, conn net.Conn) error
	// Ping is PING CHANNEL, with size bytes of data. It moves no message.
	Ping(ctx context.Context, conn net.Conn, size int) error
	// Progress may be called at any time, from any goroutine.
	Progress() channel.Progress
}

// ErrIdle ends a call that has had nothing to send for DISCINT.
var ErrIdle = transfer.ErrIdle

// Reportable is an error that has its own entry for the error log.
type Reportable = channel.Reportable
