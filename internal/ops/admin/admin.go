// Package admin is the one typed way to administer a running queue manager. MQSC,
// the CLI and REST all go through it, so they check and report alike. Requests
// and results can be sent as JSON.
package admin

import (
	"context"
	"errors"
	"strconv"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
)

// Admin administers one queue manager. It looks after the objects and their definitions, and
// leads to a part for each other job. All are safe for concurrent use.
type Admin struct{ *caller }

// caller is what every part has: the queue manager, as one client may see and change it.
type caller struct {
	m *engine.Manager
	// client is nil for the queue manager's own work; see As.
	client *engine.Client
	ages   *status.Ages
}

// New returns the administrator of m.
func New(m *engine.Manager) *Admin { return &Admin{&caller{m: m, ages: status.NewAges(m)}} }

// Name is the queue manager's name.
func (a *caller) Name() string { return a.m.Name() }

// Ping reports why the queue manager is not serving the client, if it is not.
func (a *caller) Ping() error {
	if err := a.m.Err(); err != nil {
		return err
	}
	if chans.Closed(a.m.Done()) {
		return reason.QMgrNotAvailable.Errorf("queue manager %s has stopped; start it and try again", a.Name())
	}
	return a.Allow(OpConnect)
}

// Clear removes every message from a local queue that is not open.
func (a *Admin) Clear(ctx context.Context, queue string) error {
	return a.audited(auth.OnQueue(auth.Clear, queue), describe("CLEAR", object.QLocal, queue, nil), func() error {
		if a.standIn(object.QLocal, queue) != nil {
			return nil
		}
		return a.m.Clear(a.acting(ctx), queue)
	})
}

// StopConnRequest asks for a connection to be ended.
type StopConnRequest struct {
	ID          string `json:"id"`                    // in hex, as Connections gives it
	IgnoreState bool   `json:"ignoreState,omitempty"` // succeed if it has gone
}

// StopConn ends a connection and rolls back its transactions.
func (a *Admin) StopConn(r StopConnRequest) error {
	id, err := strconv.ParseUint(r.ID, 16, 64)
	if err != nil {
		return reason.OptionsError.Errorf("%.40q is not a connection's id; give the hex digits that DISPLAY CONN(*) shows", r.ID)
	}
	if err := a.Ping(); err != nil {
		return err
	}
	err = a.audited(auth.OnQMgr(auth.Control), "STOP CONN("+hexID(id)+")", func() error { return a.m.StopConnection(id) })
	if r.IgnoreState && errors.Is(err, reason.UnknownObject) {
		return nil
	}
	return err
}
