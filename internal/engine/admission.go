package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// errNotYet means that there is no room now, but will be or an answer will come.
var errNotYet = errors.New("no room yet")

// claim is a put's share of its queue's limits and of memory and disk, from when
// it is admitted until it is applied or abandoned.
type claim struct {
	queue                  *queue
	size                   uint32
	id, correlation, group uint32
	lane                   record.Lane
	inTransaction          bool
	extra                  bool // a further persistent copy of a publication in a transaction
	once                   *record.Fingerprint
	receiptKey             uint64 // if once is set
	duplicates             *int   // if not nil, counts the put if it proves to be one
}

// claimed totals the claims.
type claimed struct {
	persistent, volatile int64
	// messages counts the persistent claims, and extraCopies those of them that are extra.
	messages, extraCopies int64
	// queuedVolatile is the part of volatile that waits behind persistent work.
	queuedVolatile int64
	// buffered is what transactions hold in memory because they have not logged it.
	buffered int64
	ids      int64 // for duplicate windows
	// lines has, for each queue that holds senders, their places in ascending order.
	lines     map[object.ID][]uint64
	lastPlace uint64
}

func (m *Manager) claim(q *queue, op *record.Op, inTransaction bool) claim {
	meta := &op.Message.Meta
	c := claim{
		queue: q, size: uint32(len(op.Message.Content)), lane: op.Lane, inTransaction: inTransaction,
		id: meta.IDHash, correlation: meta.CorrelationHash, group: meta.GroupHash, once: op.Once,
	}
	if c.once != nil {
		c.receiptKey = receiptKey(&op.Message)
	}
	m.countClaim(&c, 1)
	return c
}

func (m *Manager) unclaim(c *claim) {
	if m.countClaim(c, -1); c.extra {
		m.claimed.extraCopies--
	}
}

func (m *Manager) countClaim(c *claim, n int64) {
	c.queue.claimedDepth += n
	c.queue.claimedBytes += n * int64(c.size)
	if c.inTransaction {
		c.queue.uncommitted += int(n)
	}
	if c.once != nil {
		if c.queue.windowWork().count(c.once, n); !c.lane.IsVolatile() {
			m.claimed.ids += n // its id goes to the manifest
		}
	}
	bytes := n * (int64(c.size) + checkpoint.MessageOverhead)
	if c.lane.IsVolatile() {
		m.claimed.volatile += bytes
		if !c.inTransaction {
			m.claimed.queuedVolatile += bytes
		}
	} else {
		m.claimed.persistent += bytes
		m.claimed.messages += n
	}
}

// admission is one caller's attempts to get puts in.
type admission struct {
	m *Manager
	// moving puts take the place of messages that they remove, so a full disk
	// does not refuse them while the reserve lasts.
	moving bool
	// sameQueue is set too for messages that stay on their queue, and can be got even if they cannot move.
	sameQueue bool
	// reserving is what the caller will add to its transaction's room in the log.
	reserving int64
	// Set once a full queue holds the caller.
	heldUntil time.Time
	timer     *time.Timer
	place     uint64
	line      object.ID // the queue for which it waits

	ticket uint64 // of its turn at the log

	waitingSince time.Time
	forBuffer    bool // and not for room
}

// await runs try until it gives something other than errNotYet.
func (a *admission) await(ctx context.Context, try func() error) error {
	m := a.m
	defer func() {
		a.countWait()
		if a.timer != nil {
			a.timer.Stop()
			a.leaveLine()
		}
		if a.yieldTurn() {
			m.broadcast()
		}
	}()
	for {
		hadTurn := a.yieldTurn()
		err := try()
		if hadTurn && m.logSpace.turn != a.ticket {
			m.broadcast()
		}
		if err != errNotYet { //nolint:errorlint // never wrapped
			return err
		}
		if ctx.Err() == nil {
			a.beginWait()
		}
		var timeout <-chan time.Time
		if a.timer != nil {
			timeout = a.timer.C
		}
		if err := m.wait(ctx, timeout); err != nil {
			return err
		}
	}
}

func (a *admission) yieldTurn() bool {
	if a.ticket == 0 || a.m.logSpace.turn != a.ticket {
		return false
	}
	a.m.logSpace.turn = 0
	return true
}

// hold answers a full queue: the caller waits for up to the queue's FULLWAIT.
func (a *admission) hold(q *queue, full error) error {
	if a.waitsInLine(q) {
		return errNotYet
	}
	a.m.foundFull(q)
	return full
}

// waitsInLine puts the caller among the queue's held senders, unless its time is up.
func (a *admission) waitsInLine(q *queue) bool {
	if q.fullWait == 0 || a.moving {
		return false
	}
	c := &a.m.claimed
	if a.timer == nil {
		c.lastPlace++
		a.heldUntil, a.timer, a.place = time.Now().Add(q.fullWait), time.NewTimer(q.fullWait), c.lastPlace
	}
	if a.line != q.def.ID {
		a.leaveLine()
		if c.lines == nil {
			c.lines = map[object.ID][]uint64{}
		}
		a.line = q.def.ID
		i, _ := slices.BinarySearch(c.lines[a.line], a.place)
		c.lines[a.line] = slices.Insert(c.lines[a.line], i, a.place)
	}
	return time.Now().Before(a.heldUntil)
}

func (a *admission) leaveLine() {
	lines := a.m.claimed.lines
	switch i, found := slices.BinarySearch(lines[a.line], a.place); {
	case !found:
	case len(lines[a.line]) == 1:
		delete(lines, a.line)
	default:
		if lines[a.line] = slices.Delete(lines[a.line], i, i+1); i == 0 {
			a.m.broadcast()
		}
	}
}

// yieldsToHeld leaves a queue's room to those that it has held for longer. Otherwise
// a quick sender would take it all, and the others would be refused.
func (a *admission) yieldsToHeld(ops []record.Op) bool {
	for i := 0; i < len(ops) && len(a.m.claimed.lines) > 0; i++ {
		line, q := a.m.claimed.lines[ops[i].Queue], a.m.queues[ops[i].Queue]
		if len(line) > 0 && (a.place == 0 || line[0] < a.place) && q != nil && a.waitsInLine(q) {
			return true
		}
	}
	return false
}

// room checks memory, disk and log for the puts among ops. logBytes is the size
// of the entry to be logged now, if any.
func (a *admission) room(ops []record.Op, logBytes int) error {
	m := a.m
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
	if logBytes > 0 {
		if err := m.fitsLog(logBytes); err != nil {
			return err
		}
	}
	if len(m.pipeline.stalled) > 0 || a.yieldsToHeld(ops) {
		return errNotYet
	}
	if volatile > 0 {
		if err := m.volatileRoom(a.moving && m.freesMemory(ops)); err != nil {
			return err
		}
	}
	if persistent > 0 && !a.moving {
		if err := m.stateFits(persistent); err != nil {
			return err
		}
	}
	if persistent > 0 {
		if err := a.diskRoom(persistent); err != nil {
			return err
		}
		if err := a.roomInManifest(messages, ids); err != nil {
			return err
		}
	}
	if logBytes == 0 && persistent == 0 {
		return nil
	}
	return a.logRoom(logBytes, persistent)
}

func (a *admission) logRoom(logBytes int, persistent int64) error {
	m, ls := a.m, &a.m.logSpace
	if ls.turn != 0 {
		return errNotYet
	}
	// These two bound the memory of entries being written, and of the tails' slots.
	if m.pipeline.bytes > 4*int64(m.cfg.LogBufferPages)*vfs.PageSize {
		a.forBuffer = true
		return errNotYet
	}
	if m.state.Persistent.Slots > 3*max(m.cfg.CheckpointRecords, 50_000) {
		return m.awaitCheckpoint()
	}
	reserved := ls.reserved + a.reserving
	need := reserved + ls.margin + m.syncpointReserve(persistent)
	if logBytes > 0 {
		need += m.log.Cost(logBytes)
	}
	if reserved > 0 && !a.moving {
		need = max(need, m.roomToKeepDraining(reserved+m.syncpointCopy(persistent)))
	}
	err := m.logRoom(need)
	if err != nil && a.moving && !a.sameQueue {
		ls.forPoison = true
	}
	if err == errNotYet { //nolint:errorlint // never wrapped
		a.forBuffer = false
		// Later puts queue behind this one, or small ones would starve a large one.
		ls.lastTicket++
		a.ticket, ls.turn = ls.lastTicket, ls.lastTicket
	}
	return err
}

// volatileBytes is the memory that non-persistent messages take on queues.
func (m *Manager) volatileBytes() int64 {
	return m.state.Volatile.Resident + int64(m.state.Volatile.Slots)*checkpoint.MessageOverhead
}

// freesMemory reports whether all that a move removes is in memory, and so makes way for its puts.
func (m *Manager) freesMemory(ops []record.Op) bool {
	return !slices.ContainsFunc(ops, func(op record.Op) bool {
		if op.Kind != record.Remove {
			return false
		}
		_, run := m.queues[op.Queue].Lane(op.Lane).Locate(op.Seq)
		return run != nil
	})
}

func (m *Manager) volatileRoom(replacing bool) error {
	if m.claimed.queuedVolatile > m.cfg.TailMemory/2 || !m.leased() {
		return errNotYet
	}
	used := m.volatileBytes()
	if used <= m.cfg.TailMemory || replacing {
		return nil
	}
	if m.diskSpace.full != nil {
		return m.diskSpace.full
	}
	if used > 2*m.cfg.TailMemory {
		return m.awaitCheckpoint()
	}
	signal(m.keeper.kick)
	return nil
}

// awaitCheckpoint slows a producer down to the pace of checkpoints.
func (m *Manager) awaitCheckpoint() error {
	if err := m.keeper.failure; err != nil {
		return reason.ResourceProblem.Errorf("queue manager %s takes no more messages while its checkpoints fail: %w; check the disk that holds %s", m.cfg.Name, err, m.cfg.DataDir)
	}
	if m.keeper.running {
		m.reportRarely("log too small", errlog.Entry{
			ID: "AMQ7466W", Text: "Messages arrive faster than checkpoints can move them to the queue files.",
			Explanation: "Producers are being slowed down. Nothing is lost.",
			Action:      "Check the speed of the disk that holds " + m.cfg.DataDir + ". To take longer bursts, raise LogPrimaryFiles in qm.ini, or TailMemory for non-persistent messages.",
		})
	}
	m.keeper.urgent = true
	signal(m.keeper.kick)
	return errNotYet
}
