package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
)

// Tx is a unit of work over any number of queues.
//
// A small transaction stays in memory and is logged as one entry when it commits,
// so it never holds the log. A large one logs its puts as they come. Both keep
// room reserved for their end.
type Tx struct {
	session *Session
	// err is why the transaction takes no more work; nil while it is open.
	err error

	ops      []record.Op // puts that are not in the log
	buffered int64       // their persistent bytes
	claims   []claim
	gets     []*Delivery
	removals int // the persistent ones among gets
	messages int
	// resent has a queue for each put that was left out as a duplicate.
	resent     []*queue
	remembered bool // a put has Once
	duplicates int

	id                uint64 // not 0 once it has a piece in the log
	reserved          int64
	started, loggedAt time.Time // of its first work, and first piece
	timeout           *time.Timer
}

var errTxEnded = reason.SyncpointUnavailable.Errorf("the transaction has ended; begin a new one")

// Begin starts a transaction, which costs nothing until it has work. It must be
// ended with Commit or Rollback, unless the session ends first.
func (s *Session) Begin() *Tx {
	s.m.mu.Lock()
	defer s.m.unlock()
	tx := &Tx{session: s}
	if s.err != nil {
		tx.err = backedOut(s.err)
	} else {
		s.txs[tx] = struct{}{}
	}
	return tx
}

func backedOut(cause error) error {
	if reason.Of(cause) == reason.BackedOut || cause == errTxEnded { //nolint:errorlint // never wrapped
		return cause
	}
	return reason.BackedOut.Errorf("the transaction was rolled back: %w", cause)
}

// Err is nil while the transaction is open, and then says why it is not.
func (tx *Tx) Err() error {
	tx.session.m.mu.Lock()
	defer tx.session.m.unlock()
	return tx.err
}

// takesMore checks that one more message may join.
func (tx *Tx) takesMore() error {
	if tx.err != nil {
		return tx.err
	}
	if limit := tx.session.m.limits.maxUncommitted; tx.messages >= limit {
		return reason.SyncpointLimit.Errorf("the transaction has %d messages, which is the limit; commit sooner, or raise it with ALTER QMGR MAXUMSGS(n)", limit)
	}
	return nil
}

func (tx *Tx) joined() {
	if tx.messages++; tx.messages > 1 {
		return
	}
	tx.started = time.Now()
	if limit := tx.session.m.limits.transactionLimit; limit > 0 {
		tx.timeout = time.AfterFunc(limit, func() { tx.timeOut(limit) })
	}
}

// ErrTxTimeout is matched by the errors of a transaction that outlived UOWTIMEOUT.
var ErrTxTimeout = errors.New("it was open for longer than UOWTIMEOUT")

func (tx *Tx) timeOut(limit time.Duration) {
	m := tx.session.m
	m.mu.Lock()
	defer m.unlock()
	if tx.err != nil {
		return
	}
	m.report(errlog.Entry{
		ID: "KLQ0007W", Text: fmt.Sprintf("The transaction of %v was rolled back after %v.", tx.session, limit),
		Explanation: "It was open for longer than the queue manager's UOWTIMEOUT. The messages that it had got are available again.",
		Action:      "Find out why that application does not commit, or raise the limit with ALTER QMGR UOWTIMEOUT(n).",
	})
	m.sideline(tx.rollBack(fmt.Errorf("%w, %v; do the work again, and commit sooner", ErrTxTimeout, limit), timedOut))
}

// Put adds a put through one of the session's producers. Nobody sees the message
// before the commit. It blocks like Producer.Put, and does not wait for the disk.
// After an error the transaction goes on without the message; see Fail.
func (tx *Tx) Put(ctx context.Context, p *Producer, msg *message.Message) error {
	m := tx.session.m
	now := time.Now().UnixMilli()
	m.mu.Lock()
	defer m.unlock()
	a := admission{m: m}
	var one [1]record.Op
	return a.await(ctx, func() error {
		if tx.err != nil {
			return tx.err
		}
		var out prepared
		ops, err := p.prepare(&a, msg, now, one[:0], &out)
		if err == nil {
			err = tx.takesMore()
		}
		if err == nil {
			err = tx.add(&a, ops)
		}
		if err != nil {
			return err
		}
		for i := range ops {
			c := m.claim(out.routes[i].queue, &ops[i], true)
			c.duplicates = &tx.duplicates
			if c.extra = i > 0 && !c.lane.IsVolatile(); c.extra {
				m.claimed.extraCopies++
			}
			tx.claims = append(tx.claims, c)
		}
		tx.resent, tx.remembered = append(tx.resent, out.resent...), tx.remembered || out.remembered
		tx.joined()
		return nil
	})
}

// add keeps puts in memory, or logs them with all that were kept.
func (tx *Tx) add(a *admission, ops []record.Op) error {
	m := tx.session.m
	size := int64(record.OpsBound(ops))
	if err := m.claimed.mayHold(ops); err != nil {
		return err
	}
	keep := size == 0 || tx.id == 0 && tx.buffered+size <= int64(m.logSpace.piece) && m.claimed.buffered+size <= min(maxBuffered, m.logSpace.primary/8)
	if keep {
		a.reserving = 0
		if size > 0 {
			a.reserving = max(tx.endCost(tx.buffered+size)-tx.reserved, 0)
		}
		if err := a.roomForPuts(ops, 0); err != nil {
			return err
		}
		tx.ops = append(tx.ops, ops...)
		tx.setBuffered(tx.buffered + size)
		tx.reserve(tx.reserved + a.reserving)
		return nil
	}
	// The piece must leave room for the transaction's own end.
	piece, end := record.HeadSize+int(tx.buffered+size), tx.endCost(0)
	if err := m.fitsLog(piece + int(end)); err != nil {
		return err
	}
	a.reserving = end - tx.reserved
	if err := a.roomForPuts(ops, piece); err != nil {
		return err
	}
	if tx.id == 0 {
		m.lastTx++
		tx.id, tx.loggedAt, m.loggedTxs[m.lastTx] = m.lastTx, time.Now(), tx
	}
	tx.reserve(end)
	m.append(&pending{session: tx.session, entry: record.Entry{Type: record.Piece, Tx: tx.id, Ops: append(tx.ops, ops...)}})
	tx.ops = nil
	tx.setBuffered(0)
	return nil
}

// mayHold bounds the memory of open transactions, given the ops of one more put.
// MAXUMSGS does not, since it counts a publication once.
func (c *claimed) mayHold(ops []record.Op) error {
	var volatile, content, extra int64
	for i := range ops {
		if op := &ops[i]; op.Lane.IsVolatile() {
			volatile, content = volatile+checkpoint.MessageOverhead, int64(len(op.Message.Content)) // which they share
		} else if i > 0 {
			extra++
		}
	}
	switch {
	case volatile > 0 && c.volatile+volatile+content > maxUncommittedVolatile:
		return reason.SyncpointLimit.Errorf("open transactions hold %d MiB of non-persistent messages and of copies for subscriptions that are not durable, which is the limit; commit sooner", maxUncommittedVolatile>>20)
	case extra > 0 && c.extraCopies+extra > maxUncommittedCopies:
		return reason.SyncpointLimit.Errorf("open transactions hold %d copies of publications for durable subscriptions, which is the limit; commit sooner", maxUncommittedCopies)
	}
	return nil
}

func (tx *Tx) setBuffered(n int64) {
	tx.session.m.claimed.buffered += n - tx.buffered
	tx.buffered = n
}

// Ack adds the removal of a delivered message. It never blocks. After an error
// the message is still the caller's to settle.
//
// A rollback returns the message as Failed, or as its consumer's Default.
// With keep, Rollback
// leaves it with the session instead, and the failure is counted when it is returned.
func (tx *Tx) Ack(d *Delivery, keep bool) error {
	s, m := tx.session, tx.session.m
	m.mu.Lock()
	defer m.unlock()
	if err := tx.takesMore(); err != nil {
		return err
	}
	if err := s.holds(d); err != nil {
		return err
	}
	if !d.key.Lane.IsVolatile() {
		if err := tx.reserveForGet(); err != nil {
			return err
		}
		tx.removals++
	}
	delete(s.held, d)
	d.setState(inTransaction)
	d.keep = keep
	tx.gets = append(tx.gets, d)
	tx.joined()
	return nil
}

// Commit never blocks. It calls done, if not nil, once: with nil when all the work
// is durable and visible; with reason.OutcomeUnknown if the log failed; and with
// any other error if none of it has happened.
func (tx *Tx) Commit(done func(error)) {
	m := tx.session.m
	m.mu.Lock()
	defer m.unlock()
	if tx.err != nil {
		m.later(call{done: done, err: tx.err})
		tx.err = errTxEnded
		return
	}
	ops := slices.Grow(tx.ops, len(tx.gets))
	for _, d := range tx.gets {
		ops = append(ops, d.removeOp())
	}
	commit := &pending{
		session: tx.session, done: done, claims: tx.claims, removing: tx.gets,
		entry: record.Entry{Type: record.Commit, Tx: tx.id, Ops: ops},
	}
	if tx.remembered {
		commit.entry.Clock = m.windowClock()
	}
	if tx.resent != nil {
		commit.settled = m.countDuplicates(tx.resent, &tx.duplicates)
	}
	if tx.messages > 0 {
		m.counters.Commits++
	}
	commit.reserved, tx.reserved = tx.reserved, 0
	tx.end(errTxEnded)
	m.submit(commit)
}

// Duplicates is the number of puts that duplicate windows took for resends. It may be
// called once Commit has called done.
func (tx *Tx) Duplicates() int { return tx.duplicates }

// Rollback discards the puts and returns the gets to their places. It does not
// wait for the disk, except to move a poison message. It does nothing after Commit.
func (tx *Tx) Rollback() {
	m := tx.session.m
	m.mu.Lock()
	defer m.unlock()
	tx.gets = slices.DeleteFunc(tx.gets, func(d *Delivery) bool {
		if d.keep {
			d.setState(held)
			if d.defaultOutcome(rolledBack)&^NotHere != Released {
				d.failures++
			}
			tx.session.held[d] = struct{}{}
		}
		return d.keep
	})
	poison := tx.rollBack(errTxEnded, rolledBack)
	tx.err = errTxEnded
	m.sideline(poison)
}

// Fail rolls the transaction back now, returning all its gets, and makes its
// further work and its Commit answer reason.BackedOut with cause.
func (tx *Tx) Fail(cause error) {
	m := tx.session.m
	m.mu.Lock()
	defer m.unlock()
	m.sideline(tx.rollBack(cause, timedOut))
}

// abort is Fail for the keeper, which must not wait for the room that it makes.
func (tx *Tx) abort(cause error) { tx.rollBack(cause, aborted) }

func (tx *Tx) rollBack(cause error, why ending) (poison []*Delivery) {
	return tx.session.m.abandon(tx.discard(cause), why)
}

// discard ends the transaction without its puts, and leaves its gets to the caller.
func (tx *Tx) discard(cause error) []*Delivery {
	if tx.err != nil {
		return nil
	}
	m := tx.session.m
	id, gets := tx.id, tx.gets
	for i := range tx.claims {
		m.unclaim(&tx.claims[i])
	}
	if tx.messages > 0 {
		m.counters.Rollbacks++
	}
	tx.end(backedOut(cause))
	if id != 0 {
		m.append(&pending{entry: record.Entry{Type: record.Rollback, Tx: id}})
	}
	m.broadcast()
	return gets
}

func (tx *Tx) end(why error) {
	tx.session.m.countTransaction(tx)
	if tx.timeout != nil {
		tx.timeout.Stop()
	}
	tx.reserve(0)
	tx.setBuffered(0)
	delete(tx.session.txs, tx)
	delete(tx.session.m.loggedTxs, tx.id)
	tx.err, tx.ops, tx.claims, tx.gets, tx.resent = why, nil, nil, nil, nil
}
