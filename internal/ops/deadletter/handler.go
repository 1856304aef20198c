package deadletter

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/messaging"
)

const (
	// tick is how often a handler looks whether its queue manager is ending.
	tick = time.Second
	// leastInterval keeps RETRYINT(0) from spinning.
	leastInterval = 100 * time.Millisecond
	// scanShare is the inverse of the share of its time that a handler may spend on going through its queue again.
	scanShare = 20
)

// handler browses its queue once, and locks a letter only to act on it. So it keeps nothing
// from others, and a letter costs one look for each attempt.
type handler struct {
	messaging.Client
	table    *Table
	queue    string
	report   func(Event)
	result   Result
	interval time.Duration

	browser *messaging.Reader
	// known has the messages that are left on the queue or wait for an attempt.
	known map[engine.MessageHandle]*standing
	// waiting is in the order of the times, since all wait for the same interval.
	waiting []*standing
	memory  memory
	commits []commit // under way, in order
	scan    scan
	logged  map[int]bool // the lines of the rules that the error log has been told of, and 0 for a failure
}

// standing is what a handler knows of a message on its queue.
type standing struct {
	course
	handle engine.MessageHandle
	due    time.Time // of its next attempt; zero if there is none
	seenIn int       // the number of the last scan that met it
}

// scan is one browse of the queue, which goes on to show what arrives.
type scan struct {
	number    int
	began     time.Time
	next      time.Time // the earliest for another; zero until this one has reached the end
	first     int64     // how many of the messages that were there when the handler began may be yet to come
	otherGets uint64    // by others, when it began
	missed    int64     // letters that could not be locked
}

// Run applies a table to the letters of a queue, which is the dead-letter queue if its name is
// empty. It ends as the table's WAIT says, or with ctx or the queue manager. Each action is a
// transaction, and is reported once that is durable. The result holds after an error too.
func Run(ctx context.Context, c messaging.Client, t *Table, queue string, report func(Event)) (Result, error) {
	h := &handler{
		Client: c, table: t, report: report, interval: max(t.RetryInterval, leastInterval),
		queue: cmp.Or(queue, t.InputQueue, c.Manager.Object(object.QMgr, "").Text("DEADQ"), object.DeadLetterQueue),
		known: map[engine.MessageHandle]*standing{}, logged: map[int]bool{}, memory: memory{seed: maphash.MakeSeed()},
	}
	if err := h.beginScan(ctx); err != nil {
		return h.result, err
	}
	h.result.Queue, h.scan.first = h.browser.Name(), h.browser.Status().Depth
	err := h.run(ctx)
	err = cmp.Or(h.settle(0), err)
	h.browser.Close()
	return h.result, err
}

func (h *handler) run(ctx context.Context) error {
	var looked, idleSince time.Time
	for {
		now := time.Now()
		if now.Sub(looked) >= tick {
			if looked = now; h.Manager.Status().Quiescing {
				return reason.Quiescing.Errorf("queue manager %s is ending; run the handler again once it has been started", h.Manager.Name())
			}
		}
		// Attempts and new letters take turns, so that neither holds up the other.
		due := len(h.waiting) > 0 && !h.waiting[0].due.After(now)
		if due {
			s := h.waiting[0]
			h.waiting, s.due = h.waiting[1:], time.Time{}
			if err := h.attempt(ctx, s); err != nil {
				return err
			}
		}
		found, err := h.browse(ctx, 0)
		if err == nil && !found && !due {
			if err = h.settle(0); err == nil {
				var finished bool
				if idleSince = cmp.Or(idleSince, now); len(h.waiting) > 0 {
					idleSince = now
				}
				if found, finished, err = h.idle(ctx, idleSince); finished {
					return nil
				}
			}
		}
		if err != nil {
			return err
		} else if found || due {
			idleSince = time.Time{}
		}
	}
}

// idle waits for a while, when there is nothing to do now.
func (h *handler) idle(ctx context.Context, since time.Time) (found, finished bool, _ error) {
	now, status := time.Now(), h.browser.Status()
	if h.scan.next.IsZero() {
		h.scan.first, h.scan.next = 0, now.Add(max(tick, scanShare*now.Sub(h.scan.began)))
		for handle, s := range h.known {
			if s.seenIn != h.scan.number && s.due.IsZero() {
				delete(h.known, handle)
			}
		}
	}
	wait := tick
	if len(h.waiting) > 0 {
		wait = min(wait, h.waiting[0].due.Sub(now))
	} else if h.table.Wait != Forever {
		wait = min(wait, since.Add(h.table.Wait).Sub(now))
		finished = wait <= 0
	}
	// A browser does not go back for a message that was locked as it passed.
	unaccounted := status.Available != int64(len(h.known)) || h.otherGets(&status) != h.scan.otherGets
	switch {
	case unaccounted && (finished && h.scan.number == 1 || !now.Before(h.scan.next) && !finished):
		return false, false, h.beginScan(ctx)
	case finished:
		h.result.Unreached = h.scan.missed + status.Depth - status.Available
		return false, true, nil
	}
	found, err := h.browse(ctx, max(wait, 0))
	return found, false, err
}

func (h *handler) otherGets(status *engine.QueueStatus) uint64 {
	return status.Gets - uint64(h.result.Retried+h.result.Forwarded+h.result.Discarded)
}

func (h *handler) beginScan(ctx context.Context) error {
	browser, err := h.Open(ctx, messaging.Source{Queue: h.queue}, engine.ConsumerOptions{Browse: true})
	if err != nil {
		return err
	}
	if h.browser != nil {
		h.browser.Close()
	}
	h.browser, h.scan = browser, scan{number: h.scan.number + 1, began: time.Now(), otherGets: h.otherGets(new(browser.Status()))}
	return nil
}

// browse deals with the next message that the handler does not know yet.
func (h *handler) browse(ctx context.Context, wait time.Duration) (found bool, _ error) {
	for {
		d, m, err := h.browser.Take(ctx, wait)
		if d == nil {
			return false, err
		}
		handle := h.browser.Handle(d, &m)
		if s := h.known[handle]; s != nil {
			s.seenIn, wait = h.scan.number, 0
			continue
		}
		s := &standing{handle: handle, seenIn: h.scan.number}
		h.known[handle] = s
		missed := h.scan.missed
		err = h.meet(ctx, s, &m)
		if h.scan.missed == missed || err != nil { // one that is out of reach is no sign of work
			return true, err
		}
		wait = 0
	}
}

var (
	errFailedAgain = errors.New("it was put, and became a dead letter again")
	errCameRound   = errors.New("it was forwarded, and came round to this queue again")
)

// meet decides when a message that is new to the handler gets its first attempt.
func (h *handler) meet(ctx context.Context, s *standing, m *message.Message) error {
	h.scan.first--
	l, is := readLetter(m, h.Manager.Name())
	if !is {
		h.tell(Event{Outcome: NoLetter, MessageID: m.ID(), Handle: s.handle.String()})
		return nil
	}
	if h.scan.first < 0 && h.memory.cameRound(l) {
		if m.IDHash == 0 { // it may be only a twin
			h.postpone(s)
		} else {
			s.failure = errCameRound
			h.leave(s, l, nil)
		}
		return nil
	}
	if earlier, again := h.memory.failedAgain(l); again {
		s.course = earlier
		s.looped, s.failure = true, errFailedAgain
	}
	if h.choose(s, l) < 0 {
		return nil
	}
	return h.attempt(ctx, s)
}

// choose returns the rule to try at once. Otherwise it leaves the letter, or has it wait, and returns -1.
func (h *handler) choose(s *standing, l *letter) int {
	switch i := s.next(h.table, l); {
	case i < 0:
		h.leave(s, l, nil)
	case h.table.Rules[i].Action == Ignore:
		h.leave(s, l, &h.table.Rules[i])
	case s.hasTried(i):
		h.postpone(s)
	default:
		return i
	}
	return -1
}

func (h *handler) postpone(s *standing) {
	s.due = time.Now().Add(h.interval)
	h.waiting = append(h.waiting, s)
}

// leave is the end of a letter's course, by a rule that ignores it or for want of any.
func (h *handler) leave(s *standing, l *letter, by *Rule) {
	e := eventOf(Ignored, l, by)
	if e.Handle = s.handle.String(); s.failure != nil {
		if e.Error = s.failure.Error(); by == nil {
			e.Outcome = Failed
		}
	}
	s.course = course{}
	h.tell(e)
}
