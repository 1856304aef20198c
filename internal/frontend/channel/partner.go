package channel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/client"
	"github.com/keelq/keelq/internal/frontend/channel/transfer"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// toQMgr is the Carrier whose partner is a keelq queue manager.
type toQMgr struct{ end transfer.End }

func (s *Supervisor) carrierFor(def *object.Def, call Call) Carrier {
	if kind := s.options.Kinds[def.Text("CHLTYPE")]; kind != nil {
		return kind(call)
	}
	return toQMgr{transfer.End{Manager: s.m, Def: def, Client: call.Client, Quiesce: call.Quiesce, Progress: &transfer.Progress{}, Running: call.Running}}
}

func (c toQMgr) Run(ctx context.Context, conn net.Conn) error { return transfer.Call(ctx, conn, c.end) }
func (c toQMgr) Progress() channel.Progress                   { return c.end.Progress.Snapshot() }

func (c toQMgr) Ping(ctx context.Context, conn net.Conn, size int) error {
	return transfer.Ping(ctx, conn, c.end, size)
}

// LogIn is for the Carrier of a Kind.
func (c *Call) LogIn(conn net.Conn) error { return logIn(conn, c.Address, &c.Settings) }

// logIn comes before the Carrier for a queue manager, so that the search for one that answers includes it.
func logIn(conn net.Conn, address channel.Address, settings *channel.Settings) error {
	var user *url.Userinfo
	if settings.UserID != "" {
		user = url.UserPassword(settings.UserID, string(settings.Password))
	}
	switch err := client.LogIn(conn, settings.HostAt(address), user, settings.TLS.On, connectTime); {
	case errors.Is(err, client.ErrOnlyTLS):
		return &fault{id: "AMQ9639E", text: fmt.Sprintf("%v takes only TLS", address), action: "Give the channel SSLCIPH(ANY_TLS12_OR_HIGHER)."}
	case !errors.Is(err, reason.NotAuthorized):
		return err
	case user == nil:
		return &fault{id: "AMQ5540E", text: fmt.Sprintf("%v wants a login", address), action: "Give the channel the USERID and PASSWORD of a user there.", cause: err}
	default:
		return &fault{
			id: "AMQ5534E", text: fmt.Sprintf("the login of user %s at %v has failed", settings.UserID, address), cause: err,
			action: "Correct the channel's USERID and PASSWORD. The partner's error log says more.",
		}
	}
}
