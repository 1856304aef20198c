package qmgr

import (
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
}

const (
	diskCheckInterval = time.Second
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
	ds.checkNow, ds.checkAt = false, time.Now().Add(diskCheckInterval)
	ds.reserve = m.store.ReserveRoom()
	if err == nil {
		ds.data, ds.log = data, log
		m.countDisks()
		m.warnIfLow(&ds.warned[0], m.cfg.DataDir, data)
		if log.Total != data.Total {
			m.warnIfLow(&ds.warned[1], m.cfg.LogDir, log)
		}
	}
	if ds.metFull || ds.data.Free < min(minFreeBytes, ds.data.Total/50) {
		m.setDiskFull(fmt.Errorf("%d KiB are free", ds.data.Free>>10))
	} else if ds.full != nil {
		ds.full = nil
		m.reportRarely("disk free", errlog.Entry{ID: "KLQ0004I", Text: "The disk that holds " + m.cfg.DataDir + " has space again, and puts are accepted."})
	}
}

func (m *Manager) warnIfLow(warned *bool, dir string, space vfs.Space) {
	low := space.Free < min(warnFreeBytes, space.Total/10)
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
