package deadletter

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// maxCommits is how many actions may wait for the disk together, and so share its writes.
const maxCommits = 256

// commit is an action that waits for the disk.
type commit struct {
	event   Event
	outcome chan error
}

// settle waits until no more than that many are under way, and reports those that have ended.
func (h *handler) settle(most int) (first error) {
	for len(h.commits) > 0 && (len(h.commits) > most || len(h.commits[0].outcome) > 0) {
		c := h.commits[0]
		h.commits = h.commits[1:]
		if err := <-c.outcome; err == nil {
			h.tell(c.event)
		} else if first == nil {
			first = err
		}
	}
	return first
}

// attempt locks a letter, and tries rules on it until one succeeds, or the letter must wait or stay.
func (h *handler) attempt(ctx context.Context, s *standing) error {
	from, err := h.Session.OpenConsumer(ctx, h.queue, engine.ConsumerOptions{Handle: s.handle, Existing: true, Unseen: true, Apart: true, Affinity: h})
	if err != nil {
		return err
	}
	defer from.Close()
	d, m, err := from.Poll(ctx)
	if d == nil { // if it is still there, a later scan finds it
		delete(h.known, s.handle)
		h.scan.missed++
		return err
	}
	l, _ := readLetter(&m, h.Manager.Name())
	i := s.next(h.table, l)
	if i < 0 || h.table.Rules[i].Action == Ignore {
		i = h.choose(s, l)
	}
	for ; i >= 0; i = h.choose(s, l) {
		r := &h.table.Rules[i]
		err = h.act(ctx, r, d, l)
		switch {
		case err == nil:
			if s.count(i); r.Action != Discard {
				h.memory.remember(l, s.course)
			}
			delete(h.known, s.handle)
			return h.settle(maxCommits)
		case lacksRoom(err):
			// That says nothing of the letter or its destination, and must not bring it nearer to a DISCARD.
			if h.table.Wait == Forever {
				h.postpone(s)
				err = nil
			}
		case messaging.IsTheDestinations(err):
			s.count(i)
			s.failure, err = err, nil
			continue
		case errors.Is(err, errStays):
			h.leave(s, l, r)
			err = nil
		}
		break
	}
	h.Session.Return([]*engine.Delivery{d}, engine.Released)
	return err
}

// lacksRoom is true if the log or a disk is full, and not if only one queue is.
func lacksRoom(err error) bool {
	code := reason.Of(err)
	return code == reason.ResourceProblem || code == reason.QueueSpace && !errors.Is(err, engine.ErrQueueFull)
}

// errStays means that a rule forwards the letter, as it is, to where it is.
var errStays = errors.New("it is there already")

// act begins the commit of a rule's action. After an error the delivery is still the caller's.
func (h *handler) act(ctx context.Context, r *Rule, d *engine.Delivery, l *letter) (err error) {
	var tx *engine.Tx
	e := eventOf(Discarded, l, r)
	if r.Action == Discard {
		tx = h.Session.Begin()
	} else {
		to := r.target(l)
		if e.Outcome, e.To = Forwarded, h.place(to); r.Action == Retry {
			e.Outcome = Retried
		}
		tx = h.Session.BeginMove()
		err = h.put(ctx, tx, r, l, to)
	}
	if err == nil {
		err = tx.Ack(d, false)
	}
	if err != nil {
		tx.Rollback()
		return err
	}
	outcome := make(chan error, 1)
	tx.Commit(func(err error) { outcome <- err })
	h.commits = append(h.commits, commit{e, outcome})
	return nil
}

func (h *handler) place(o engine.Origin) string {
	if o.QMgr == "" || o.QMgr == h.Manager.Name() {
		return o.Name
	}
	return fmt.Sprintf("queue://%s/%s", o.QMgr, o.Name)
}

func (h *handler) put(ctx context.Context, tx *engine.Tx, r *Rule, l *letter, to engine.Origin) error {
	if to.Name == "" {
		return reason.ObjectNameError.Errorf("the letter names no queue for the rule of line %d; add a rule that forwards it to one", r.Line)
	}
	if r.asUser {
		if err := h.mayPutAs(l.user(), to); err != nil {
			return err
		}
	}
	p, err := h.Session.OpenOrigin(to)
	if err != nil {
		return err
	}
	defer p.Close()
	p.BypassWindow()
	p.MustKeep()
	m, keepsFacts := l.msg, r.Action == Forward && !r.dropHeader
	queue := p.Queue()
	switch home := queue != nil && queue.Kind == object.QLocal && queue.Name == h.result.Queue; {
	case home && keepsFacts:
		return errStays
	case home:
		return reason.OptionsError.Errorf("the letter is on %s already; send it to another queue", queue.Name)
	case queue != nil && engine.IsTemporary(queue) && m.Persistence == message.Persistent:
		return reason.ObjectTypeError.Errorf("%s is a temporary queue, where a persistent message would be lost; send it to a local queue", queue.Name)
	case !keepsFacts:
		m = new(m.Revived())
	}
	if err = tx.Put(engine.NoWait, p, m); !errors.Is(err, engine.ErrWouldWait) {
		return err
	}
	// The table says how long to wait for a full queue. Its FULLWAIT would hold up all other letters.
	if queue != nil {
		if s, ok := h.Manager.QueueStatus(queue.ID); ok && s.Depth >= s.MaxDepth {
			return reason.QueueFull.Errorf("%s is full at %d messages; get some, or raise its MAXDEPTH", queue.Name, s.MaxDepth)
		}
	}
	return tx.Put(ctx, p, m)
}

// mayPutAs comes on top of the handler's own rights, since a sender may claim to be anyone.
func (h *handler) mayPutAs(user string, to engine.Origin) error {
	s, err := h.Manager.Connect(engine.Client{Application: "runmqdlq PUTAUT(CTX)", Protocol: "local", User: user})
	if err != nil {
		return err
	}
	defer s.Close()
	_, err = s.OpenOrigin(to)
	return err
}
