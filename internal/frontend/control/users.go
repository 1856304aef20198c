package control

import (
	"context"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/admin"
)

// Owner is the Admin of whoever can open the socket or the queue manager's files.
func Owner(m *engine.Manager) *admin.Admin {
	return admin.New(m).As(engine.Client{Protocol: "local", User: ownerName(), Trusted: true})
}

// AdminOp is a call that can also be made on a queue manager that this process has opened.
type AdminOp[P, R any] struct {
	Op[P, R]
	Run func(*admin.Admin, context.Context, P) (R, error)
}

func defineAdmin[P, R any](name string, run func(*admin.Admin, context.Context, P) (R, error)) AdminOp[P, R] {
	return AdminOp[P, R]{define(name, func(c *call, params P) (result R, err error) {
		m, err := c.host.Manager()
		if err != nil {
			return result, err
		}
		return run(Owner(m), c.ctx, params)
	}), run}
}

// The calls of the user commands.
var (
	AddUser    = defineAdmin("user add", (*admin.Admin).AddUser)
	RemoveUser = defineAdmin("user remove", (*admin.Admin).RemoveUser)
	ListUsers  = defineAdmin("user list", func(a *admin.Admin, _ context.Context, _ None) ([]admin.User, error) {
		return a.Users()
	})
	SetPassword = defineAdmin("user passwd", func(a *admin.Admin, ctx context.Context, r admin.PasswordRequest) (None, error) {
		return None{}, a.SetPassword(ctx, r)
	})
)
