package client

import (
	"slices"
	"time"

	"github.com/keelq/keelq/internal/frontend/backend"
)

// linger is how long an unused link is kept at least; at most, it is twice that. It
// is short because an open link blocks CLEAR and DELETE of its queue.
const linger = 250 * time.Millisecond

// linkCache saves calls the round trip of an attach. The server's MAXHANDS bounds it.
type linkCache struct {
	senders   map[backend.Destination]*link // shared by all calls
	receivers map[receiverKey][]*link       // those that no call has
	sweeper   *time.Timer                   // nil unless a sweep is due
}

// receiverKey is all that an attach fixes about a receiver that may be kept.
type receiverKey struct {
	queue, selector string
	affinity        int
}

// cached is a link's place in the cache.
type cached struct {
	to     backend.Destination // of a sender
	key    receiverKey
	recent bool // used since the last sweep
}

// keep takes a link that has just lost its last user.
func (c *conn) keep(l *link) {
	l.recent = true
	if l.key != (receiverKey{}) {
		c.receivers[l.key] = append(c.receivers[l.key], l)
	}
	if c.sweeper == nil && c.err == nil {
		c.sweeper = time.AfterFunc(linger, c.sweep)
	}
}

// reuse returns a kept receiver with one user, or nil.
func (c *conn) reuse(key receiverKey) *link {
	kept := c.receivers[key]
	if len(kept) == 0 {
		return nil
	}
	l := kept[len(kept)-1]
	l.use()
	return l
}

// use starts one use of the link.
func (l *link) use() {
	l.conn.dropReceiver(l)
	l.users++
}

func (c *conn) dropReceiver(l *link) {
	if l.users > 0 {
		return
	}
	kept := slices.DeleteFunc(c.receivers[l.key], func(other *link) bool { return other == l })
	if c.receivers[l.key] = kept; len(kept) == 0 {
		delete(c.receivers, l.key)
	}
}

// retire gives the link no new users.
func (l *link) retire() {
	c := l.conn
	if c.senders[l.to] == l {
		delete(c.senders, l.to)
	}
	c.dropReceiver(l)
	l.retired = true
	l.detachIfDone()
}

func (c *conn) retireUnused() {
	for _, l := range c.links {
		if l.users == 0 {
			l.retire()
		}
	}
}

// sweep takes the mutex.
func (c *conn) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	again := false
	for _, l := range c.links {
		switch {
		case l.users > 0 || l.retired:
		case l.recent:
			l.recent, again = false, true
		default:
			l.retire()
		}
	}
	if again && c.err == nil {
		c.sweeper.Reset(linger)
	} else {
		c.sweeper = nil
	}
}
