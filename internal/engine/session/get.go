package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
)

// Receive is Await with no end to the wait.
func (c *Consumer) Receive(ctx context.Context) (*dispatch.Delivery, message.Message, error) {
	return c.Await(ctx, nil)
}

// Await is Poll that waits for a message to arrive, and gives a nil Delivery once
// waitEnd is closed. One that is there already is waited for as long as ctx lasts.
func (c *Consumer) Await(ctx context.Context, waitEnd <-chan struct{}) (*dispatch.Delivery, message.Message, error) {
	for {
		d, msg, err := c.Poll(ctx)
		if d != nil || err != nil {
			return d, msg, err
		}
		select {
		case <-c.ready:
			continue
		case <-waitEnd:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		c.Pause()
		return nil, message.Message{}, err
	}
}

// Next is Poll with no deadline.
func (c *Consumer) Next() (*dispatch.Delivery, message.Message, error) {
	return c.Poll(context.Background())
}

// Poll returns the first message that the consumer wants, by priority and then
// in commit order, and locks it in its place. It does not wait for a message to
// arrive: a nil Delivery means that there is none now, in memory or on disk, or none
// until the client has settled what it holds. It may read the disk, and until ctx ends
// it waits for the log, for a group's lease, or for a message that is slowed. Notify follows
// a nil Delivery, the end of ctx and a reason.GetInhibited.
//
// A consumer that has been notified must call Poll, Pause or Close, since the
// others that wait have not been told.
func (c *Consumer) Poll(ctx context.Context) (*dispatch.Delivery, message.Message, error) {
	c.session.lock()
	defer c.session.unlock()
	return c.poll(ctx)
}

func (c *Consumer) poll(ctx context.Context) (*dispatch.Delivery, message.Message, error) {
	for {
		if err := c.usable(); err != nil {
			if errors.Is(err, reason.GetInhibited) {
				c.getter.Arm(true)
			} else if errors.Is(err, reason.NotAuthorized) {
				c.getter.Pause()
			}
			return nil, message.Message{}, c.counted(err)
		}
		switch d, msg, err := c.look(); {
		case errors.Is(err, monitor.ErrLookAgain):
		case errors.Is(err, errPausing) && ctx.Err() == nil && c.ready != nil:
			c.getter.StandBy() // which spares it the broadcast of every commit
			c.session.hub.Monitor.Sleep(c.ready, ctx.Done(), time.Time{})
		case errors.Is(err, space.ErrNotYet) && ctx.Err() == nil:
			c.getter.Pause() // the broadcast tells it
			_ = c.session.hub.Monitor.Wait(ctx, nil)
		case errors.Is(err, space.ErrNotYet):
			c.getter.StandBy()
			return nil, msg, context.Cause(ctx)
		case errors.Is(err, errSettleFirst):
			c.getter.StandBy()
			return nil, msg, nil
		case d == nil && err == nil:
			c.getter.Arm(false)
			return nil, msg, nil
		default:
			c.getter.Served()
			return d, msg, c.counted(err)
		}
	}
}

// counted returns the outcome of a get. The end of the consumer itself is no failure of one.
func (c *Consumer) counted(err error) error {
	if g := &c.getter; err != nil && c.session.err == nil && !g.Closed() {
		c.session.hub.Mover.Statistics.GetFailed(g.Queue, g.Options.Browse)
	}
	return err
}

// look is one search. It gives monitor.ErrLookAgain if it has released the lock for that.
func (c *Consumer) look() (*dispatch.Delivery, message.Message, error) {
	h := c.session.hub
	if !h.Leased() {
		return nil, message.Message{}, space.ErrNotYet
	}
	in, now := &c.session.instance, time.Now().UnixMilli()
	if in.stopping && c.session.client.Brief {
		return nil, message.Message{}, in.stopped()
	} else if in.stopping {
		return nil, message.Message{}, errSettleFirst
	}
	found, ok, err := c.getter.Find(now)
	switch {
	case ok:
		d, msg, err := c.take(found)
		if d != nil {
			in.count(0, len(msg.Content), now)
		}
		return d, msg, err
	case errors.Is(err, dispatch.ErrYield):
		h.Monitor.Yield()
		err = monitor.ErrLookAgain
	case errors.Is(err, dispatch.ErrPageWanted):
		err = cmp.Or(c.readPage(c.getter.WantedPage()), monitor.ErrLookAgain)
	}
	return nil, message.Message{}, err
}

func (c *Consumer) readPage(r dispatch.PageRequest) error {
	entries, err := c.session.hub.Mover.Reader.Page(c.getter.Queue.Queue, r.Run, r.From, r.Want)
	if err == nil {
		c.getter.GivePage(r, entries)
	}
	return err
}

// stays is what becomes of a message that is too large for the channel.
const stays = "stays on its queue"

// take delivers what has been found, unless it proves unwanted or is gone.
func (c *Consumer) take(found dispatch.Found) (d *dispatch.Delivery, msg message.Message, err error) {
	h, g, q, key := c.session.hub, &c.getter, c.getter.Queue, found.Key
	// One who may turn the message down reads it unlocked, so as not to hide it from others.
	overdue := key.Lane.IsWaiting() && !g.Options.Delayed
	readFirst := g.Options.Browse || g.Filters() || overdue
	if readFirst {
		if msg, err = h.Mover.Reader.Message(q.Queue, key); err != nil {
			return nil, msg, err
		}
		wanted, backouts := !overdue || !dispatch.HasExpired(&msg, time.Now().UnixMilli()), q.Backouts(key)
		msg.Redelivered = q.MayHaveBeenSeen(key)
		if wanted && g.Filters() {
			h.Monitor.Unlocked(func() { wanted = g.Matches(&msg, backouts) })
		}
		switch {
		case !wanted:
			g.Pass(key)
			return nil, msg, monitor.ErrLookAgain
		case c.usable() != nil || !g.IsAt(key):
			return nil, msg, monitor.ErrLookAgain
		case c.session.instance.carries(&msg, stays) != nil:
			return nil, message.Message{}, c.session.instance.carries(&msg, stays)
		case g.Options.Browse:
			h.Mover.Statistics.Browsed(q, key, &msg)
			return g.Browse(key, backouts), msg, nil
		}
	}
	if err := c.mayTake(found); err != nil {
		return nil, message.Message{}, err
	}
	if d = g.Take(found); !readFirst {
		msg, err = h.Mover.Reader.Message(q.Queue, key)
	}
	if err = cmp.Or(c.usable(), err, c.session.instance.carries(&msg, stays)); err != nil {
		d.Unlock()
		return nil, message.Message{}, err
	}
	g.Deliver(d, &msg)
	h.Mover.Statistics.Taken(d, &msg)
	h.Txs.GiveReceipt(&c.session.receipts, q.Def.ID, key, &msg)
	return d, msg, nil
}

// errSettleFirst is for a suspect, since those are delivered one at a time, and for a channel that is stopping.
var errSettleFirst = errors.New("the client must first settle what it holds")

var errPausing = fmt.Errorf("the message keeps failing, and is slowed: %w", space.ErrNotYet)

// mayTake gives space.ErrNotYet while the log has something to write first, or the message is slowed.
func (c *Consumer) mayTake(found dispatch.Found) error {
	switch g, obstacle := &c.getter, c.getter.Obstacle(found); {
	case obstacle == dispatch.Taken:
		return monitor.ErrLookAgain
	case obstacle == dispatch.OnTrial:
		return errSettleFirst
	case obstacle == dispatch.Pausing:
		return errPausing
	case obstacle == dispatch.Counting || g.Shows() && !c.session.hub.Mover.MarkSeen(g.Queue, found.Key):
		return space.ErrNotYet
	}
	return nil
}
