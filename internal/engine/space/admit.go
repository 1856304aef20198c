package space

import (
	"slices"
	"time"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
)

// Purpose says what puts are for. Those that help queues to drain may use room that others may not.
type Purpose uint8

const (
	// NewWork adds to what the queue manager holds.
	NewWork Purpose = iota
	// Requeue puts messages again on their queue, where they can be got even if that is refused.
	Requeue
	// Backout moves messages to a backout queue.
	Backout
)

// Request is one caller's attempts to get puts in. Each goes through Attempt, and Finish follows the last.
type Request struct {
	Purpose Purpose
	// Reserving is what the caller will add to its transaction's room in the log.
	Reserving int64
	// Now is the time of the present attempt.
	Now time.Time

	// Set once a full queue holds the caller.
	heldUntil time.Time
	place     uint64
	line      object.ID // the queue for which it waits

	ticket uint64 // of its turn at the log

	waitingSince time.Time
	forBuffer    bool // and not for room
}

// Attempt runs try, which may call Admit, and hands on the caller's turn at the log if it is done with it.
func (b *Budget) Attempt(r *Request, now time.Time, try func() error) error {
	hadTurn := b.Log.yieldTurn(r)
	r.Now = now
	err := try()
	if hadTurn && b.Log.turn != r.ticket {
		b.signals.Changed()
	}
	return err
}

// Waiting notes that the caller begins to wait. It returns when to try again if nothing
// has changed by then, or the zero time.
func (r *Request) Waiting() (until time.Time) {
	if r.place == 0 && r.waitingSince.IsZero() { // a wait for a full queue is not the queue manager's slowness
		r.waitingSince = r.Now
	}
	if r.Now.Before(r.heldUntil) {
		return r.heldUntil
	}
	return until
}

// Finish gives up the caller's places, and counts its wait.
func (b *Budget) Finish(r *Request, now time.Time) {
	switch m := b.signals.Meter; {
	case r.waitingSince.IsZero():
	case r.forBuffer:
		m.BufferWait.Add(now.Sub(r.waitingSince))
	default:
		waited := now.Sub(r.waitingSince)
		if m.RoomWait.Add(waited); r.ticket != 0 {
			m.Troubles(now).LogWait += waited
		}
	}
	if r.place != 0 {
		b.leaveLine(r)
	}
	if b.Log.yieldTurn(r) {
		b.signals.Changed()
	}
}

// Hold puts the caller among the senders that a full queue holds, and reports false if
// it has waited for as long as the queue allows.
func (b *Budget) Hold(r *Request, queue object.ID, fullWait time.Duration) bool {
	if fullWait == 0 || r.Purpose != NewWork {
		return false
	}
	if r.place == 0 {
		b.lastPlace++
		r.heldUntil, r.place = r.Now.Add(fullWait), b.lastPlace
	}
	if r.line != queue {
		b.leaveLine(r)
		r.line = queue
		i, _ := slices.BinarySearch(b.lines[queue], r.place)
		b.lines[queue] = slices.Insert(b.lines[queue], i, r.place)
	}
	return r.Now.Before(r.heldUntil)
}

func (b *Budget) leaveLine(r *Request) {
	switch i, found := slices.BinarySearch(b.lines[r.line], r.place); {
	case !found:
	case len(b.lines[r.line]) == 1:
		delete(b.lines, r.line)
	default:
		if b.lines[r.line] = slices.Delete(b.lines[r.line], i, i+1); i == 0 {
			b.signals.Changed()
		}
	}
}

// yieldsToHeld leaves a queue's room to those that it has held for longer. Otherwise
// a quick sender would take it all, and the others would be refused.
func (b *Budget) yieldsToHeld(r *Request, ops []record.Op) bool {
	for i := 0; i < len(ops) && len(b.lines) > 0; i++ {
		id := ops[i].Queue
		if line := b.lines[id]; len(line) > 0 && (r.place == 0 || line[0] < r.place) && b.Hold(r, id, b.view.FullWait(id)) {
			return true
		}
	}
	return false
}

// Admit checks memory, disk and log for the puts among ops. logBytes is the size of the
// entry to be logged now, if any. It gives nil, ErrNotYet or a refusal.
func (b *Budget) Admit(r *Request, ops []record.Op, logBytes int) error {
	var persistent, volatile, messages, ids int64
	for i := range ops {
		if op := &ops[i]; op.Kind == record.Put && op.Lane.IsVolatile() {
			volatile += int64(len(op.Message.Content)) + checkpoint.MessageOverhead
		} else if op.Kind == record.Put {
			persistent += int64(len(op.Message.Content)) + checkpoint.MessageOverhead
			if messages++; op.Once != nil {
				ids++
			}
		}
	}
	if r.Purpose == Backout && b.Log.CouldHold(logBytes) != nil {
		logBytes -= message.MaxLetterGrowth // a message that only just fitted takes that from the margin
	}
	if logBytes > 0 {
		if err := b.Log.CouldHold(logBytes); err != nil {
			return err
		}
	}
	backlog := b.view.Backlog()
	if backlog.Stalled > 0 || b.yieldsToHeld(r, ops) {
		return ErrNotYet
	}
	if volatile > 0 {
		if err := b.admitToMemory(r.Purpose != NewWork && b.freesMemory(ops)); err != nil {
			return err
		}
	}
	if persistent > 0 {
		if err := b.admitToDisk(r, persistent, messages, ids); err != nil {
			return err
		}
	}
	if logBytes == 0 && persistent == 0 {
		return nil
	}
	return b.Log.admit(r, ops, logBytes, persistent, backlog)
}

func (b *Budget) admitToDisk(r *Request, bytes, messages, ids int64) error {
	slack := int64(slackForDraining)
	if r.Purpose == NewWork {
		if err := b.Log.StateFits(bytes); err != nil {
			return err
		}
		slack = slackForNewWork
	}
	if err := b.AdmitToReserves(r, bytes); err != nil {
		return err
	}
	return b.Manifest.fits(b.Manifest.bound(messages, ids)+slack, r.Now)
}

// AdmitToReserves checks that many bytes of messages against this member's reserve and the others'.
func (b *Budget) AdmitToReserves(r *Request, bytes int64) error {
	d, g := b.Disk, b.Group
	if !d.lookWanted {
		d.WantLook(r.Now)
	}
	need := d.needed() + inRuns(bytes)
	if r.Purpose == Backout {
		need += d.forPadding() - d.forMoves()
	}
	switch {
	case d.full != nil && (r.Purpose == NewWork || need > d.left):
		return d.full
	case g.othersFull != nil && (r.Purpose != Backout || !g.othersCanTakeMove(bytes, r.Now)):
		return g.othersFull
	}
	if err := d.holds(need, r.Now); err != nil {
		return err
	}
	return g.admit(r, bytes)
}

// freesMemory reports whether all that a move removes is in memory, and so makes way for its puts.
func (b *Budget) freesMemory(ops []record.Op) bool {
	return !slices.ContainsFunc(ops, func(op record.Op) bool {
		if op.Kind != record.Remove {
			return false
		}
		_, run := b.view.State.Object(op.Queue).Queue.Lane(op.Lane).Locate(op.Seq)
		return run != nil
	})
}

func (b *Budget) admitToMemory(replacing bool) error {
	switch used, most := b.VolatileBytes(), b.limits.TailMemory; {
	case b.claimed.QueuedVolatile > most/2 || !b.view.Leased():
		return ErrNotYet
	case used <= most || replacing:
		return nil
	case b.Disk.full != nil:
		return b.Disk.full
	case used > 2*most:
		return b.awaitCheckpoint()
	}
	b.signals.WorkWanted()
	return nil
}
