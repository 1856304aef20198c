package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// diskSpace keeps one promise: all that is admitted but not yet in a queue file
// fits in the reserve, and all that it can add to the manifest fits in that. So a
// checkpoint can always finish, the log can always be freed, and queues can be
// drained with no free disk at all.
type diskSpace struct {
	reserve  reserveRoom
	manifest manifestRoom
	full     error // answers puts; nil while there is space
	// metFull is set if the last checkpoint ran out of space, as a quota can make
	// it do while the disk shows plenty.
	metFull bool

	checkAt  time.Time // the earliest next look at the disks
	checkNow bool
	data     vfs.Space
	log      vfs.Space
	warned   [2]bool

	// watch asks for a look every watchInterval, and notices if the keeper takes none.
	watch   *time.Timer
	askedAt time.Time // zero once it has
}

// reserveRoom is what the queue manager knows of the reserve.
type reserveRoom struct {
	left   int64
	loan   int64 // the part of left that the running checkpoint may compact into
	wanted int64 // what a waiting put needs left to be
	// movedOnOthers is what moves may have left in the reserves of members whose disks are full.
	movedOnOthers int64
	// The last attempt to grow it, for that need. For a while after it the reserve is
	// not trimmed, and its refusal, if any, answers those who need as much.
	triedAt  time.Time
	triedFor int64
	refusal  error
}

const (
	diskCheckInterval = time.Second
	watchInterval     = 10 * time.Second
	// Puts are refused below minFreeBytes, and a warning given below
	// warnFreeBytes; on a small disk, below 2% and 10% of it.
	minFreeBytes  = 32 << 20
	warnFreeBytes = 4 << 30
)

func (m *Manager) reserveSize() int64 { return min(max(m.logSpace.primary, 1<<20), 256<<20) }

// unflushed bounds what checkpoints will have to write for all that is admitted.
func (m *Manager) unflushed() int64 {
	return inRuns(m.tailBytes()+m.claimed.persistent) + m.group.room.expected
}

func (m *Manager) tailBytes() int64 {
	tails := m.state.Persistent
	return tails.Bytes + int64(tails.Messages)*checkpoint.MessageOverhead
}

// inRuns bounds what messages take in queue files, with each run's directory and padding.
func inRuns(bytes int64) int64 { return bytes + bytes/8 }

// spare is the free space above that at which puts are refused.
func (ds *diskSpace) spare() int64 { return ds.data.Free - min(minFreeBytes, ds.data.Total/50) }

// reserveForMoves is the end of the reserve, which is only for messages on their way to a
// backout queue. Nothing else can lodge there, so draining that queue always frees it.
func (m *Manager) reserveForMoves() int64 { return m.reserveSize() / 4 }

// reserveForPadding is left even by those, since each checkpoint begins on a new page.
func (m *Manager) reserveForPadding() int64 { return m.reserveSize() / 16 }

// backoutQueues are those whose messages may lie there.
func (m *Manager) backoutQueues() map[object.ID]bool {
	names := map[string]bool{}
	for _, q := range m.queues {
		names[m.backoutQueueOf(q)] = true
	}
	ids := map[object.ID]bool{}
	for name := range names {
		if q, err := m.localQueue(name); err == nil {
			ids[q.def.ID] = true
		}
	}
	return ids
}

// othersCanTakeMove keeps moves within what the other members keep for them, since a
// group whose checkpoints fail cannot even log gets. Their reserves are known to be clear of
// moves only once the backout queues have been empty for long enough for a checkpoint.
func (m *Manager) othersCanTakeMove(bytes int64) bool {
	// They must also log a whole batch before they answer for any of it, with no secondary.
	r, most := &m.diskSpace.reserve, min(m.reserveForMoves()/2, m.cfg.extentSize()/4)
	if r.movedOnOthers+bytes <= most {
		return true
	}
	for id := range m.backoutQueues() {
		if q := m.queues[id]; q.Stored.Messages+q.claimedDepth > 0 || time.Since(time.UnixMilli(q.lastGet)) < 3*reclaimDelay {
			return false
		}
	}
	r.movedOnOthers = 0
	return bytes <= most
}

func (a *admission) reserveToLeave() int64 {
	if a.moving && !a.sameQueue {
		return a.m.reserveForPadding()
	}
	return a.m.reserveForMoves()
}

// diskRoom admits that many bytes of messages to the reserve.
func (a *admission) diskRoom(bytes int64) error {
	m := a.m
	ds, r := &m.diskSpace, &m.diskSpace.reserve
	if !ds.checkNow && time.Now().After(ds.checkAt) {
		ds.checkNow = true
		signal(m.keeper.kick)
	}
	need := m.unflushed() + inRuns(bytes) + a.reserveToLeave()
	switch {
	case ds.full != nil && (!a.moving || need > r.left):
		return ds.full
	case m.group.othersFull != nil && (!a.moving || a.sameQueue || !m.othersCanTakeMove(bytes)):
		return m.group.othersFull
	}
	if err := m.reserveHolds(need); err != nil {
		return err
	}
	return a.roomOnOthers(bytes)
}

// reserveHolds gives nil if the reserve has that much left, errNotYet if the keeper is
// seeing to it, or why it will not.
func (m *Manager) reserveHolds(need int64) error {
	ds, r := &m.diskSpace, &m.diskSpace.reserve
	switch {
	case need <= r.left-r.loan:
		return nil
	case ds.full != nil:
		return errNotYet // until the loan is back
	case m.state.Persistent.Bytes+m.pipeline.bytes > r.left/8:
		return m.awaitCheckpoint()
	case r.refusal != nil && need >= r.triedFor && time.Since(r.triedAt) < retryDelay:
		return r.refusal
	}
	r.wanted = max(r.wanted, need)
	signal(m.keeper.kick)
	return errNotYet
}

// growReserve makes room for a message or a transaction larger than it. That must
// leave the disk room for their queue files, or one large put would shut out all others.
func (m *Manager) growReserve() {
	ds, r := &m.diskSpace, &m.diskSpace.reserve
	m.checkDisks()
	need, size := r.wanted, m.reserveSize()
	large := need > size
	if large {
		size = min(need+need/4, r.left+ds.spare()-need)
	}
	err := vfs.ErrNoSpace
	if size >= need {
		m.unlocked(func() { err = m.store.Reserve(size) })
	}
	r.triedAt, r.triedFor, r.refusal = time.Now(), need, nil
	if m.checkDisks(); err != nil && large {
		r.refusal = reason.QueueSpace.Errorf("the disk that holds %s has %s free, but this put and those in open transactions take %s, counting a copy for each subscription, and need that twice for a moment (%w); send less at a time, or free some space",
			m.cfg.DataDir, human.Bytes(ds.data.Free), human.Bytes(need-m.reserveForMoves()), err)
	} else if err != nil {
		m.setDiskFull(err)
	}
	r.wanted = 0 // whoever has asked meanwhile sees this outcome first
	m.broadcast()
}

// lendReserve gives a checkpoint what nothing admitted needs, since compaction may
// otherwise have no room to begin in.
func (m *Manager) lendReserve() int64 {
	r := &m.diskSpace.reserve
	if m.diskSpace.full != nil {
		r.loan = max(r.left-m.unflushed()-m.reserveForMoves(), 0)
	}
	return r.loan
}

// checkDisks releases the mutex while it looks.
func (m *Manager) checkDisks() {
	ds := &m.diskSpace
	keep := max(m.reserveSize(), (m.unflushed()+m.reserveForMoves())*5/4)
	trim := ds.reserve.left > keep && time.Since(ds.reserve.triedAt) >= retryDelay
	if trim {
		ds.reserve.left = keep
	}
	var data, log vfs.Space
	var err error
	m.unlocked(func() {
		if trim {
			_ = m.store.TrimReserve(keep) // tried again at the next look
		}
		_ = m.store.Reserve(0) // measures it; if it has gone, the next put has it made again
		var logErr error
		data, err = m.cfg.FS.Space(m.cfg.DataDir)
		log, logErr = m.cfg.FS.Space(m.cfg.LogDir)
		err = errors.Join(err, logErr)
	})
	ds.checkNow, ds.checkAt, ds.askedAt = false, time.Now().Add(diskCheckInterval), time.Time{}
	if ds.watch == nil {
		ds.watch = time.AfterFunc(watchInterval, m.watchDisks)
		context.AfterFunc(m.serving, func() { ds.watch.Stop() })
	}
	ds.reserve.left = m.store.ReserveRoom()
	m.announceRoom()
	if err == nil {
		ds.data, ds.log = data, log
		m.countDisks()
		m.warnIfLow(&ds.warned[0], m.cfg.DataDir, data)
		if log.Total != data.Total || !ds.warned[0] { // or else they may be one disk
			m.warnIfLow(&ds.warned[1], m.cfg.LogDir, log)
		}
	}
	if ds.metFull || ds.spare() < 0 {
		m.setDiskFull(fmt.Errorf("%d KiB are free", ds.data.Free>>10))
		if m.takeFreeImages(); m.checkpointFreesMedia() {
			m.scheduleCheckpoint(retryDelay)
		}
	} else if ds.full != nil {
		ds.full = nil
		m.reportRarely("disk free", errlog.Entry{ID: "KLQ0004I", Text: "The disk that holds " + m.cfg.DataDir + " has space again, and puts are accepted."})
	}
}

// watchDisks is how a disk that another process fills, or that stalls, is reported
// while nothing else would show it. It runs on its timer's goroutine, without the mutex.
func (m *Manager) watchDisks() {
	writingSince := m.log.Status().WritingSince
	m.mu.Lock()
	defer m.unlock()
	if m.stopped != nil {
		return
	}
	ds := &m.diskSpace
	if took := time.Since(writingSince); !writingSince.IsZero() && took >= watchInterval {
		m.reportStall("A write to the recovery log", took, "Every persistent put, get and commit is waiting for it.", m.cfg.LogDir)
	} else if ds.askedAt.IsZero() {
		ds.checkNow, ds.askedAt = true, time.Now()
		signal(m.keeper.kick)
	} else {
		m.reportStall("A checkpoint", time.Since(ds.askedAt), "Until it ends no log is freed. Producers will have to wait, and then consumers. Nothing is lost.", m.cfg.DataDir)
		m.broadcast() // producers that it holds already then say so
	}
	ds.watch.Reset(watchInterval)
}

func (m *Manager) reportStall(work string, took time.Duration, effect, dir string) {
	m.reportRarely("stall "+work, errlog.Entry{
		ID: "KLQ0030W", Text: fmt.Sprintf("%s, in %s, has not ended after %v.", work, dir, took.Round(time.Second)),
		Explanation: effect,
		Action:      "Check that disk, and what else is using it.",
	})
}

func (m *Manager) warnIfLow(warned *bool, dir string, space vfs.Space) {
	// On a very small disk, one checkpoint could leap over the last tenth.
	low := space.Free < max(min(warnFreeBytes, space.Total/10), min(2*m.reserveSize(), space.Total/3))
	if low && !*warned {
		m.reportRarely("disk low "+dir, errlog.Entry{
			ID: "KLQ0002W", Text: fmt.Sprintf("The disk that holds %s has %d MiB free, of %d MiB.", dir, space.Free>>20, space.Total>>20),
			Explanation: "Puts will be refused when it is full.",
			Action:      "Drain the deepest queues, or add space.",
		})
	}
	*warned = low
}

func (m *Manager) setDiskFull(cause error) {
	m.diskSpace.full = reason.QueueSpace.Errorf("the disk that holds %s is full (%w); get messages or free some space, and puts resume by themselves", m.cfg.DataDir, cause)
	m.reportRarely("disk full", errlog.Entry{
		ID: "KLQ0003E", Text: fmt.Sprintf("The disk that holds %s is full: %v.", m.cfg.DataDir, cause),
		Explanation: "Puts are refused with reason 2056. Gets, commits, commands and restart still work, and puts resume when there is space.",
		Action:      "Drain the deepest queues, or add space. Delete none of the queue manager's files.",
	})
	m.broadcast()
}
