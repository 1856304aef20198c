package control

import (
	"context"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/history"
)

// StepOp is a call that reports its steps, so that a caller knows what was done before an error.
type StepOp[P, R any] struct{ op Op[P, R] }

// Undo and Replay are the methods of admin.Admin.
var (
	Undo = StepOp[history.UndoRequest, history.Undone]{defineOpen("undo", func(c *call, m *engine.Manager, r history.UndoRequest) (history.Undone, error) {
		return c.admin(m).History().Undo(c.ctx, r, c.step)
	})}
	Replay = StepOp[history.ReplayRequest, history.Replayed]{define("replay", func(c *call, r history.ReplayRequest) (history.Replayed, error) {
		client, err := c.messaging()
		if err != nil {
			return history.Replayed{}, err
		}
		return c.admin(client.Manager).History().Replay(c.ctx, client.Session, r, c.step)
	})}
)

// step ignores a failure, as progress does.
func (c *call) step(s history.Step) { _ = c.send(kindValue, s) }

// Follow is that of an Op.
func (s StepOp[P, R]) Follow(ctx context.Context, c *Client, params P, report func(history.Step)) (R, error) {
	return s.op.exchange(ctx, c, params, decodeTo(report))
}
