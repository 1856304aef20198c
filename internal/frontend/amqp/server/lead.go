package server

import (
	"errors"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
)

// A put that is alone is written, synced and confirmed by the goroutine that read it, which
// wakes no other thread. Its connection is not read meanwhile, so if the disk stalls a new
// goroutine takes that over, after one to two times reliefDelay.
const reliefDelay = 20 * time.Millisecond

// maxLeadBytes leaves out the messages of which the next may be arriving unseen.
const maxLeadBytes = 16 << 10

// errRelieved ends the reading of one goroutine, and not that of the connection.
var errRelieved = errors.New("another goroutine reads the connection")

// isAlone reports whether no other put is under way, and no frame follows p's. It leaves out
// publications, whose selectors would keep the log from others.
func (p *put) isAlone() bool {
	c := p.link.conn
	return p.tx == nil && p.link.producer != nil && !p.link.producer.Publishes() &&
		p.msg.Persistence != message.NonPersistent && len(p.msg.Content) <= maxLeadBytes &&
		c.server.putsUnderWay.Load() == 0 && !c.reader.Ready() && c.unwritten() == 0 && c.waitingBytes == 0
}

// lead submits a put that was alone. It follows the turn, so that nothing can block while the log is borrowed.
func (c *conn) lead(p *put) (relieved bool) {
	borrowed := c.engine.BorrowLog()
	err := p.submit(engine.NoWait)
	if borrowed {
		if err == nil {
			c.server.relief.watch(c)
			c.engine.WriteLog()
			relieved = c.server.relief.end()
		}
		c.engine.ReturnLog()
	}
	if err != nil {
		c.beginTurn()
		p.submitted(err)
		c.endTurn()
	}
	return relieved
}

// relief watches the one reader that is writing the log.
type relief struct {
	mu      sync.Mutex
	leader  *conn
	overdue bool // it was writing at the last look already
	lazyTimer
}

func (r *relief) watch(c *conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leader, r.overdue = c, false
	r.start(r)
}

func (r *relief) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader != nil && r.overdue {
		go r.leader.readToEnd()
		r.leader = nil
	}
	if r.overdue, r.running = true, false; r.leader != nil {
		r.start(r)
	}
}

// end reports whether the leader has been relieved.
func (r *relief) end() (relieved bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	relieved, r.leader = r.leader == nil, nil
	return relieved
}
