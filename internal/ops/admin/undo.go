package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// Undo brings back what a clear or a deletion removed. It takes the rights to clear the queue and
// to put to it, and for one that is missing, those to define it. The result holds after an error too.
func (a History) Undo(ctx context.Context, r history.UndoRequest, progress func(history.Step)) (history.Undone, error) {
	if err := cmp.Or(a.Ping(), a.require(auth.OnQueue(auth.Clear, r.Queue), auth.OnQueue(auth.Put, r.Queue))); err != nil {
		return history.Undone{}, err
	}
	mayDefine := func(def *object.Def) error {
		return cmp.Or(a.require(objectNeed(auth.Create, def)), a.mayBecome(nil, def))
	}
	u, err := history.Undo(a.acting(ctx), a.m, r, mayDefine, progress)
	if !r.DryRun && u.Defined {
		a.Record(fmt.Sprintf("%s, to undo the %v", describe("DEFINE", object.QLocal, r.Queue, nil), u.Purge))
	}
	if !r.DryRun && u.Restored+u.Expired > 0 {
		a.Record(fmt.Sprintf("%s: %d of the %d messages that were left of the %v are back, and %d had expired", describe("UNDO", object.QLocal, r.Queue, nil), u.Restored, u.Left, u.Purge, u.Expired))
	}
	return u, err
}

// Replay puts past messages again, through a session of the client's. It takes the rights to browse
// the one queue and to put to the other. The result holds after an error too.
func (a History) Replay(ctx context.Context, s *engine.Session, r history.ReplayRequest, progress func(history.Step)) (history.Replayed, error) {
	if err := cmp.Or(a.Ping(), a.require(auth.OnQueue(auth.Browse, r.Queue))); err != nil {
		return history.Replayed{}, err
	}
	command, begun := describe("REPLAY", object.QLocal, r.Queue, nil), false
	result, err := history.Replay(ctx, messaging.Client{Manager: a.m, Session: s}, r, func(step history.Step) {
		if step.Name == history.StepPut && !begun { // before the first put, so that no crash loses the id
			a.Record(fmt.Sprintf("%s %v begins, with the id %s", command, &r, step.Replay))
			begun = true
		}
		progress(step)
	})
	if begun {
		a.Record(fmt.Sprintf("%s with the id %s has put %d of its %d messages", command, result.ID, result.Earlier+result.Replayed, result.Chosen))
	}
	return result, err
}
