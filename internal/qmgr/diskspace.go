package qmgr

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/checkpoint"
	"github.com/keelq/keelq/internal/errlog"
	"github.com/keelq/keelq/internal/reason"
	"github.com/keelq/keelq/internal/vfs"
)

// diskSpace keeps one promise: all that is admitted but not yet in a queue file
// fits in the reserve. So a checkpoint can always finish, the log can always be
// freed, and queues can be drained with no free disk at all.
type diskSpace struct {
	reserve int64 // room left in it
	wanted  int64 // what a waiting put needs that to be
	full    error // answers puts; nil while there is space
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
	tails := m.state.Persistent
	bytes := tails.Bytes + int64(tails.Messages)*checkpoint.MessageOverhead + m.claimed.persistent
	return bytes + bytes/8 // for each run's own directory and padding
}

func (m *Manager) diskRoom(bytes int64, moving bool) error {
	ds := &m.diskSpace
	if !ds.checkNow && time.Now().After(ds.checkAt) {
		ds.checkNow = true
		signal(m.keeper.kick)
	}
	need := m.unflushed() + bytes + bytes/8
	switch {
	case ds.full != nil && (!moving || need > ds.reserve):
		return ds.full
	case m.group.othersFull != nil && !moving:
		return m.group.othersFull
	case need <= ds.reserve:
		return nil
	case m.state.Persistent.Bytes+m.pipeline.bytes > ds.reserve/8:
		return m.awaitCheckpoint()
	}
	ds.wanted = max(ds.wanted, need)
	signal(m.keeper.kick)
	return errNotYet
}

// growReserve makes room for a message or a transaction larger than it.
func (m *Manager) growReserve() {
	ds := &m.diskSpace
	size := max(ds.wanted+ds.wanted/4, m.reserveSize())
	ds.wanted = 0
	var err error
	m.unlocked(func() { err = m.store.Reserve(size) })
	m.checkDisks()
	if err != nil {
		m.setDiskFull(err)
	}
	m.broadcast()
}

// checkDisks releases the mutex while it looks.
func (m *Manager) checkDisks() {
	ds := &m.diskSpace
	var data, log vfs.Space
	var err error
	m.unlocked(func() {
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
	ds.reserve = m.store.ReserveRoom()
	if err == nil {
		ds.data, ds.log = data, log
		m.countDisks()
		m.warnIfLow(&ds.warned[0], m.cfg.DataDir, data)
		if log.Total != data.Total || !ds.warned[0] { // or else they may be one disk
			m.warnIfLow(&ds.warned[1], m.cfg.LogDir, log)
		}
	}
	if ds.metFull || ds.data.Free < min(minFreeBytes, ds.data.Total/50) {
		m.setDiskFull(fmt.Errorf("%d KiB are free", ds.data.Free>>10))
	} else if ds.full != nil {
		ds.full = nil
		m.reportRarely("disk free", errlog.Entry{ID: "KLQ0004I", Text: "The disk that holds " + m.cfg.DataDir + " has space again, and puts are accepted."})
	}
	// What nothing admitted needs is lent for compaction, which may otherwise have
	// no room to begin in. A quarter stays for messages that are moved.
	var loan int64
	if ds.full != nil {
		loan = max(ds.reserve-m.unflushed()-m.reserveSize()/4, 0)
	}
	m.store.Lend(loan)
	ds.reserve -= loan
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
