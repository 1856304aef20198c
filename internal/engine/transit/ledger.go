// Package transit keeps the positions of channels: which messages a sender has numbered, and which a
// receiver has committed. docs/internals/channels.md says why each then arrives exactly once.
package transit

import (
	"cmp"
	"context"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/commit"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// Parts are what a Ledger works with.
type Parts struct {
	Monitor  *monitor.Monitor
	State    *state.State     // read only
	Catalog  *catalog.Catalog // likewise
	Budget   *space.Budget
	Pipeline *commit.Pipeline
}

// Ledger logs positions, and lets one connection at a time have each.
type Ledger struct {
	parts Parts
	// ahead has the positions that have been appended, and not yet applied.
	ahead   map[record.End]*record.Position
	holders map[record.End]Holder
}

// Holder is the connection that has an end.
type Holder interface {
	// Evict ends it at once, so that it logs nothing more.
	Evict(why error)
}

func New(parts Parts) *Ledger {
	return &Ledger{parts: parts, ahead: map[record.End]*record.Position{}, holders: map[record.End]Holder{}}
}

// Latest is a copy of the end's position once all that has been appended has taken effect.
func (l *Ledger) Latest(end record.End) record.Position {
	return *cmp.Or(l.ahead[end], l.parts.State.Positions.At(end), &record.Position{End: end})
}

// Hold takes the end from whoever has it. That connection may be dead without knowing it yet.
func (l *Ledger) Hold(end record.End, h Holder) {
	if old := l.holders[end]; old != nil {
		old.Evict(reason.ConnectionBroken.Errorf("the partner has connected again, and the new connection takes the place of this one"))
	}
	l.holders[end] = h
}

// MayReplace keeps a stranger from evicting the connection of a sender that is running.
func (l *Ledger) MayReplace(sender *object.Def, partner string) error {
	end := record.End{Channel: sender.ID}
	if to := l.Latest(end).To; l.holders[end] != nil && to != "" && to != partner {
		return reason.ObjectInUse.Errorf("channel %s is sending to queue manager %s; define another for %s", sender.Name, to, partner)
	}
	return nil
}

// Release does nothing for a holder that has been evicted.
func (l *Ledger) Release(end record.End, h Holder) {
	if l.holders[end] == h {
		delete(l.holders, end)
	}
}

// Log waits for room, and appends the commit that build then makes, with a Position for the end and up to
// that many removals. build may add puts whose room is reserved, and must not release the lock.
//
// A position counts on all before it. So it never waits as an entry, which could fail alone: once
// appended, it fails only if all that follow do.
func (l *Ledger) Log(ctx context.Context, end record.End, removals int, build func(p *record.Position) (*commit.Entry, error)) error {
	var r space.Request
	return l.parts.Pipeline.Await(ctx, &r, time.Now(), func() error {
		if err := l.admit(end, removals, r.Now); err != nil {
			return err
		}
		p := new(l.Latest(end))
		e, err := build(p)
		if err != nil {
			return err
		}
		e.Position, l.ahead[end] = p, p
		e.Settled = func(error) {
			if l.ahead[end] == p {
				delete(l.ahead, end)
			}
		}
		l.parts.Pipeline.Append(e)
		return nil
	})
}

// LogAndWait is Log that returns once the commit is durable. It takes the place of Done.
func (l *Ledger) LogAndWait(ctx context.Context, end record.End, removals int, build func(p *record.Position) (*commit.Entry, error)) error {
	outcome := make(chan error, 1)
	err := l.Log(ctx, end, removals, func(p *record.Position) (*commit.Entry, error) {
		e, err := build(p)
		if err == nil {
			e.Done = func(err error) { outcome <- err }
		}
		return e, err
	})
	if err == nil {
		l.parts.Monitor.Unlocked(func() { err = <-outcome })
	}
	return err
}

// admit gives a position the room that a get has, since a full disk drains through it.
func (l *Ledger) admit(end record.End, removals int, now time.Time) error {
	if err := l.parts.Pipeline.Refusal(); err != nil {
		return err
	}
	budget := l.parts.Budget
	if l.ahead[end] == nil && l.parts.State.Positions.At(end) == nil {
		// Any of those that are being written may be new too.
		if err := budget.Manifest.AdmitGrowth(int64(len(l.ahead)+1)*record.MaxPositionSize, now); err != nil {
			return err
		} else if err := budget.Log.PositionsFit(record.MaxPositionSize); err != nil {
			return err
		}
	}
	return budget.Log.Ask(budget.Log.NeededBy(record.HeadSize+record.MaxPositionSize+removals*record.NonPutSize, space.Subject{}), now)
}

// MayTake refuses to take messages from a queue while a channel other than that one has some of them
// in doubt. They may have arrived already.
func (l *Ledger) MayTake(q *catalog.Queue, channel object.ID) error {
	p := l.parts.State.Positions.Guarding(q.Def.ID)
	for _, next := range l.ahead {
		if next.Queue == q.Def.ID && next.Guards() {
			p = next
		}
	}
	if p == nil || p.Channel == channel {
		return nil
	}
	return l.inDoubt(p)
}

// MayDelete refuses a channel that is running or in doubt, and a queue that MayTake would refuse.
func (l *Ledger) MayDelete(def *object.Def) error {
	if q := l.parts.Catalog.Queue(def.ID); q != nil {
		return l.MayTake(q, 0)
	}
	for end := range l.holders {
		if end.Channel == def.ID {
			return reason.ObjectInUse.Errorf("channel %s is running; end it first with STOP CHANNEL('%[1]s')", def.Name)
		}
	}
	if p := l.Latest(record.End{Channel: def.ID}); p.Guards() {
		return l.inDoubt(&p)
	}
	return nil
}

func (l *Ledger) inDoubt(p *record.Position) error {
	return reason.ObjectInUse.Errorf("channel %s does not know yet whether %d messages of its transmission queue have arrived at %s; start it, and it will find out; or if %[3]s is gone for good, release them with RESET CHANNEL('%[1]s')",
		l.parts.Catalog.DefOf(p.Channel).Name, p.InDoubt(), p.To)
}

// Senders counts those that a receiver has heard from.
func (l *Ledger) Senders(channel object.ID) (n int) {
	for _, p := range l.parts.State.Positions.Of(channel) {
		if p.From != "" {
			n++
		}
	}
	return n
}
