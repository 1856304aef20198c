package transit

import (
	"context"

	"github.com/keelq/keelq/internal/engine/commit"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// Commands are an operator's. They take the lock.
type Commands struct{ Ledger *Ledger }

// Rules are those of SET CHLAUTH. They are read without the lock.
func (c Commands) Rules() *chlauth.Index { return &c.Ledger.parts.Catalog.Rules }

// Saved is the durable status of a channel with one partner.
type Saved struct {
	// Partner is empty for a channel that has only been reset. Queue is a sender's.
	Partner, Queue string
	// Arrived is the last message that is known to have, and Numbered the last that a sender may have sent.
	Arrived, Numbered record.Mark
	// InDoubt counts the messages after Arrived, up to Numbered.
	InDoubt uint64
	// Reset is the number that RESET CHANNEL has given for the next start, or 0.
	Reset uint64
}

// Positions has an item for each of the channel's partners, by name.
func (c Commands) Positions(channel object.ID) (all []Saved) {
	parts := &c.Ledger.parts
	parts.Monitor.Lock()
	defer parts.Monitor.Unlock()
	var reset uint64 // a receiver's is for whichever partner needs it
	positions := parts.State.Positions.Of(channel)
	for _, p := range positions {
		s := Saved{Partner: p.From + p.To, Arrived: p.Arrived, Numbered: p.Arrived, InDoubt: p.InDoubt()}
		if p.From == "" {
			reset, s.Numbered = p.Reset, p.Base
			s.Numbered.Number += s.InDoubt
		}
		if q := parts.Catalog.DefOf(p.Queue); q != nil {
			s.Queue = q.Name
		}
		if s.Reset = reset; s.Partner != "" || reset != 0 && len(positions) == 1 {
			all = append(all, s)
		}
	}
	return all
}

// Reset has the channel's next start go on from that number, which is at least 1, even if its ends disagree.
// A receiver does so only for a sender whose next number it is. Until then others may take the messages that a
// sender has in doubt. It returns how many those are.
func (c Commands) Reset(ctx context.Context, name string, next uint64) (inDoubt uint64, err error) {
	parts := &c.Ledger.parts
	parts.Monitor.Lock()
	defer parts.Monitor.Unlock()
	def, err := parts.Catalog.Find(object.Channel, name)
	if err != nil {
		return 0, err
	}
	err = c.Ledger.LogAndWait(ctx, record.End{Channel: def.ID}, 0, func(p *record.Position) (*commit.Entry, error) {
		p.Reset, p.Released, inDoubt = next, true, p.InDoubt()
		return Bare(nil), nil
	})
	return inDoubt, err
}

// Bare is a commit that is to have nothing but a position.
func Bare(who *record.Who) *commit.Entry {
	return &commit.Entry{Entry: record.Entry{Type: record.Commit}, Who: who}
}
