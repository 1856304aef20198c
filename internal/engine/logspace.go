package engine

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// logSpace divides the log's room. All leave reserved alone, which is for ending
// the open transactions. Puts also leave margin, and so are refused first.
type logSpace struct {
	margin, reserved int64
	// forJoiningGets is the last of the margin, for gets that join a transaction with puts.
	forJoiningGets int64
	// forDraining is the room that any entry of gets outside a transaction can do with.
	forDraining int64

	extent           int64
	primary, largest int64 // the primaries' capacity; the most that one entry can ever have
	piece            int   // a transaction starts logging at this size

	heldFrom wal.Pos // the oldest that a restart needs
	txHolds  map[uint64]wal.Holder

	paused          bool  // the log is giving up room
	leftWhilePaused int64 // the unreserved room that it will still have

	wanted int64 // the most room that anyone is waiting for
	// forPoison is set if a move to a backout queue has lacked room since the last attempt to make some.
	forPoison bool
	// full answers those who need at least fullAt, until fullUntil.
	full      error
	fullAt    int64
	fullUntil time.Time

	turn, lastTicket uint64 // turn is the ticket of the put that is waiting for room
}

// retryDelay is how long a failure to make room stands before the next attempt.
const retryDelay = time.Second

func (m *Manager) sizeLog() {
	ls := &m.logSpace
	var total int64
	ls.primary, total = m.log.Capacity()
	ls.margin = min(ls.primary/8, 4<<20)
	// The extent being written cannot be freed, however little of it is needed.
	ls.largest = total - m.cfg.extentSize() - ls.margin
	ls.piece = int(min(maxPiece, m.cfg.extentSize()/16))
	if m.cfg.syncpoint() {
		// An entry must fit in a file beside the whole state.
		ls.margin = min(ls.margin, m.cfg.extentSize()/32)
		ls.largest = m.cfg.extentSize()*(100-maxStatePercent)/100 - 2*ls.margin
	}
	ls.extent, ls.forJoiningGets = m.cfg.extentSize(), ls.margin/8
	ls.forDraining = m.log.Cost(record.HeadSize+ls.piece) + ls.forJoiningGets
}

// fitsLog refuses an entry that the log could never hold.
func (m *Manager) fitsLog(size int) error {
	ls, cost := &m.logSpace, m.log.Cost(size)
	if cost <= ls.largest {
		return nil
	}
	extent := m.cfg.extentSize()
	if m.cfg.syncpoint() {
		return reason.MessageTooBigForQMgr.Errorf("%d bytes can never fit in the syncpoint log of %s, whose files have %d; raise MaxLogFileSize in qm.ini to %d, and restart", size, m.cfg.Name, extent, 5*cost)
	}
	have := int64(m.cfg.LogPrimaryFiles + m.cfg.LogSecondaryFiles)
	need := have + (cost-ls.largest)*9/8/extent + 1
	return reason.MessageTooBigForQMgr.Errorf("%d bytes can never fit in the recovery log of %s, which has %d extents of %d KiB; raise LogPrimaryFiles and LogSecondaryFiles in qm.ini to %d in all, and restart",
		size, m.cfg.Name, have, extent>>10, need)
}

func (m *Manager) room() int64 {
	if m.logSpace.paused {
		return 0
	}
	return m.log.Room()
}

// logRoom gives nil if the log has that much room, errNotYet if the keeper is
// seeing to it, or why there will be none.
func (m *Manager) logRoom(need int64) error {
	ls := &m.logSpace
	if ls.paused {
		return errNotYet
	}
	if m.log.Room() >= need {
		return nil
	}
	if ls.full != nil && need >= ls.fullAt && time.Now().Before(ls.fullUntil) {
		return ls.full
	}
	if m.keeper.running && m.log.Room()+m.pipeline.cost < need {
		m.countOverrun()
		m.reportRarely("log too small", errlog.Entry{
			ID: "AMQ7466W", Text: "The recovery log filled before a checkpoint could free it.",
			Explanation: "Records arrive faster than checkpoints move messages to the queue files, so producers are being slowed down. Nothing is lost.",
			Action:      "Raise LogPrimaryFiles in qm.ini, or check the speed of the disk that holds " + m.cfg.DataDir + ".",
		})
	}
	ls.wanted = max(ls.wanted, need)
	signal(m.keeper.kick)
	return errNotYet
}

// makeLogRoom takes the mildest step that helps. Secondaries come only after a
// checkpoint has done all it can, so ordinary work never touches one.
func (m *Manager) makeLogRoom() {
	ls := &m.logSpace
	need, overdraw := ls.wanted, m.group.overdraw
	forPoison := ls.forPoison
	ls.wanted, ls.forPoison, m.group.overdraw = 0, false, false
	// Asking for a secondary releases the mutex, so after a refusal the milder steps
	// are looked at again.
	var refused error
	for done := false; !done; {
		done = true
		switch preparing, room := m.log.Preparing(), m.log.Room(); {
		case room >= need:
		case preparing || room+m.pipeline.cost >= need:
			return // the log's next call brings them back
		case (m.checkpointFreesLog() || m.checkpointFreesMedia() || m.pinIsUnnamed()) && m.mayCheckpoint():
			_ = m.checkpoint(checkpointOptions{}) // a failure is reported, and leads to the next step
		case m.pinIsEnding() || m.syncpointDue() && m.media.syncpoint.failure == nil && m.stopped == nil:
			return // likewise
		case m.stopped == nil && m.log.LacksExtentHeldBy(wal.Replica):
			return // the Replicator lets go of it within a tick
		case refused == nil:
			grow := m.log.Grow
			if overdraw && m.keeper.failure == nil {
				grow = m.log.Overdraw
			}
			m.unlocked(func() { refused = grow() })
			done = refused == nil
		case m.takeFreeImages() || m.rollBackOldest() || m.switchEarly():
		case (len(m.pipeline.stalled) > 0 || forPoison) && m.stopped == nil && m.giveUpOldestImages():
		default:
			m.declareLogFull(need, refused)
		}
	}
	m.unstall()
	m.broadcast()
}

// pinIsUnnamed reports whether a transaction pins the log without being in the table
// of holders. A checkpoint puts it there, and spares a restart replaying all it holds.
func (m *Manager) pinIsUnnamed() bool {
	id, from := m.oldestTransaction()
	_, named := m.logSpace.txHolds[id]
	return id != 0 && !named && from.Extent() < m.pipeline.resume.Pos.Extent()
}

// pinIsEnding reports whether the end of the transaction that pins the log is
// being written, after which a checkpoint will help.
func (m *Manager) pinIsEnding() bool {
	id, from := m.oldestTransaction()
	return id != 0 && m.loggedTxs[id] == nil && len(m.pipeline.writing) > 0 && from.Extent() < m.pipeline.resume.Pos.Extent()
}

func (m *Manager) declareLogFull(need int64, cause error) {
	if m.keeper.failure != nil {
		cause = fmt.Errorf("checkpoints are failing: %w", m.keeper.failure)
	} else if errors.Is(cause, wal.ErrNoSecondaries) {
		if err := m.log.Status().ExtentError; err != nil {
			cause = err
		}
	}
	ls, advice := &m.logSpace, "free disk space or raise LogPrimaryFiles"
	switch log := m.log.Status(); {
	case m.media.syncpoint.failure != nil:
		cause, advice = fmt.Errorf("its syncpoint cannot be written: %w", m.media.syncpoint.failure), "put that right"
	case m.cfg.syncpoint():
		cause, advice = errors.New("both of its files are needed"), "raise MaxLogFileSize in qm.ini and restart"
	case log.AwaitingArchive.Extents > 0:
		advice = fmt.Sprintf("%d extents from %s on are waiting to be archived, so copy them and report that with SET LOG ARCHIVED", log.AwaitingArchive.Extents, wal.ExtentName(log.OldestUnarchived))
	case m.cfg.LogRetention == wal.Manual && log.Unneeded.Extents > 0:
		advice = fmt.Sprintf("extents %s to %s are needed for nothing, so archive or delete them", wal.ExtentName(log.Oldest), wal.ExtentName(log.Oldest+uint64(log.Unneeded.Extents)-1))
	case m.cfg.LogRetention == wal.Manual && log.Held.Extents > 0:
		advice = fmt.Sprintf("extents %s to %s are needed only for media recovery of %s, so move them to another disk", wal.ExtentName(log.Oldest), wal.ExtentName(log.Oldest+uint64(log.Held.Extents)-1), m.media.holder.Name)
	case log.Held.Extents > 0 && len(m.damaged) > 0:
		advice = fmt.Sprintf("it holds all that there is of the damaged %s, so free disk space and run `keelq recover`, or else clear that", strings.Join(m.damagedNames(), " and "))
	case log.Held.Extents > 0 && m.media.heldFrom != 0:
		advice = fmt.Sprintf("%s holds %d extents for media recovery, so free disk space or drain it, then run `keelq image`", m.media.holder.Name, log.Held.Extents)
	}
	if ls.reserved > ls.margin {
		advice = fmt.Sprintf("open transactions have %d KiB of it reserved, so end some of them; or else %s", ls.reserved>>10, advice)
	}
	ls.full = reason.ResourceProblem.Errorf("the recovery log of %s is full: %w; %s, and try again", m.cfg.Name, cause, advice)
	ls.fullAt, ls.fullUntil = need, time.Now().Add(retryDelay)
	m.reportRarely("log full", errlog.Entry{
		ID: "AMQ7463E", Text: "The recovery log is full: " + cause.Error(),
		Explanation: "Persistent puts are refused until there is room. They then resume by themselves.",
		Action:      "In " + m.cfg.LogDir + ": " + advice + ".",
	})
}

// oldestTransaction returns the open transaction with the earliest piece, or 0.
func (m *Manager) oldestTransaction() (id uint64, from wal.Pos) {
	for txID, pos := range m.state.OpenTransactions() {
		if id == 0 || pos < from {
			id, from = txID, pos
		}
	}
	return id, from
}

func (m *Manager) checkpointFreesLog() bool {
	from := m.pipeline.resume.Pos
	if id, pos := m.oldestTransaction(); id != 0 {
		from = min(from, pos)
	}
	return from.Extent() > m.logSpace.heldFrom.Extent()
}

// rollBackOldest ends the transaction that pins the log, if one does.
func (m *Manager) rollBackOldest() bool {
	id, from := m.oldestTransaction()
	tx := m.loggedTxs[id]
	if tx == nil || from.Extent() >= m.pipeline.resume.Pos.Extent() || m.keeper.failure != nil || m.cfg.syncpoint() {
		return false
	}
	m.report(errlog.Entry{
		ID: "AMQ7469W", Text: fmt.Sprintf("The transaction of %v was rolled back to free the recovery log.", tx.session),
		Explanation: fmt.Sprintf("It had held the log from extent %s since %s, and the secondaries had run out.", wal.ExtentName(from.Extent()), tx.loggedAt.Format(time.RFC3339)),
		Action:      "Have that application commit sooner, or raise LogSecondaryFiles in qm.ini.",
	})
	m.troubles().rollbacks++
	tx.abort(reason.BackedOut.Errorf("the transaction was rolled back because it held the recovery log of %s until that was full; do the work again in smaller transactions, or raise LogSecondaryFiles", m.cfg.Name))
	return true
}

// holdLog tells the log what a restart from a published checkpoint needs, which
// frees all before that.
func (m *Manager) holdLog(resume wal.Cursor, open []state.TxCut) {
	ls := &m.logSpace
	before := ls.txHolds
	ls.txHolds, ls.heldFrom = map[uint64]wal.Holder{}, resume.Pos
	for _, tx := range open {
		holder, held := before[tx.ID]
		if !held {
			holder = wal.Holder{Kind: wal.Transaction, Name: fmt.Sprintf("transaction %d", tx.ID)}
			if owner := m.loggedTxs[tx.ID]; owner != nil {
				holder.Name += " of " + owner.session.String()
			}
		}
		m.log.Hold(holder, tx.Pieces[0])
		delete(before, tx.ID)
		ls.txHolds[tx.ID], ls.heldFrom = holder, min(ls.heldFrom, tx.Pieces[0])
	}
	m.holdMedia()
	m.log.Hold(wal.Holder{Kind: wal.Restart}, resume.Pos)
	for _, holder := range before {
		m.log.Release(holder)
	}
}
