package control

import (
	"context"
	"strings"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/offline"
)

// Owner is the Admin of whoever can open the socket or the queue manager's files.
func Owner(m *engine.Manager) *admin.Admin {
	return admin.New(m).As(engine.Client{Application: "keelq", Protocol: "local", User: ownerName(), Trusted: true})
}

// AdminOp is a call that can also be made on a queue manager that this process has opened.
type AdminOp[P, R any] struct {
	Op[P, R]
	Run func(*admin.Admin, context.Context, P) (R, error)
}

func defineAdmin[Part, P, R any](name string, part func(*admin.Admin) Part, method func(Part, context.Context, P) (R, error)) AdminOp[P, R] {
	run := func(a *admin.Admin, ctx context.Context, params P) (R, error) { return method(part(a), ctx, params) }
	return AdminOp[P, R]{defineOpen(name, func(c *call, m *engine.Manager, params P) (R, error) { return run(c.admin(m), c.ctx, params) }), run}
}

// These are methods of the parts of admin.Admin.
var (
	RecordImages = defineAdmin("image", (*admin.Admin).Log, admin.Log.RecordImages).Op
	Recover      = defineAdmin("recover", (*admin.Admin).Log, admin.Log.Recover).Op

	AddUser    = defineAdmin("user add", (*admin.Admin).Security, admin.Security.AddUser)
	RemoveUser = defineAdmin("user remove", (*admin.Admin).Security, admin.Security.RemoveUser)
	ListUsers  = defineAdmin("user list", (*admin.Admin).Security, func(s admin.Security, _ context.Context, _ None) ([]admin.User, error) {
		return s.Users()
	})
	SetPassword = defineAdmin("user passwd", (*admin.Admin).Security, admin.Security.SetPassword)
)

// MQSC runs one command. It opens no session, so it still works during a quiesce.
var MQSC = defineOpen("mqsc", func(c *call, m *engine.Manager, command mqsc.Command) (mqsc.Result, error) {
	return mqsc.NewExecutor(c.admin(m))(c.ctx, command)
})

// DumpConfig gives the definitions as an MQSC script.
var DumpConfig = defineOpen("config dump", func(c *call, m *engine.Manager, options mqsc.DumpOptions) (string, error) {
	var script strings.Builder
	err := mqsc.Dump(c.admin(m), &script, options)
	return script.String(), err
})

// BackUp has the queue manager's process write a backup to a folder, given by its absolute path.
var BackUp = defineOpen("backup", func(c *call, m *engine.Manager, dir string) (*offline.Backup, error) {
	return offline.BackUp(c.ctx, c.host.Settings(), m, dir, func(p offline.Progress) { c.progress(Progress(p)) })
})
