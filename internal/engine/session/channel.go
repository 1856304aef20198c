package session

import (
	"cmp"
	"context"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// Channel is a session as one end of a channel. Once open, it holds that end's position until the session ends.
type Channel struct {
	session *Session
	def     *object.Def
	end     record.End
}

// AsChannel is for a session that does nothing else.
func (s *Session) AsChannel(def *object.Def) *Channel { return &Channel{session: s, def: def} }

// Evict implements transit.Holder.
func (c *Channel) Evict(why error) { c.session.end(why, dispatch.Stolen) }

// id is 0 for nil.
func (c *Channel) id() object.ID {
	if c == nil {
		return 0
	}
	return c.def.ID
}

// hold takes the turn of definitions, so that the channel is not being deleted.
func (c *Channel) hold(ctx context.Context, from string, check func() error) error {
	s, h := c.session, c.session.hub
	return h.Editor.Exclusively(ctx, func() error {
		if h.Catalog.DefOf(c.def.ID) == nil {
			return reason.UnknownObject.Errorf("channel %s has been deleted from %s", c.def.Name, h.Catalog.Name)
		} else if err := cmp.Or(s.err, check()); err != nil {
			return err
		}
		s.channel, c.end = c, record.End{Channel: c.def.ID, From: from}
		h.Ledger.Hold(c.end, c)
		return nil
	})
}
