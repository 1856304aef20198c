package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// fileWatchInterval is the time between two looks at the files.
const fileWatchInterval = 4 * time.Second

// fileWatch notices files that someone has deleted, replaced or cut short, and writes them
// again: from an open descriptor, or from memory. A queue file with neither is damage.
// It looks on the keeper, where nothing else writes or removes them.
type fileWatch struct {
	m     *Manager
	data  *checkpoint.Watch
	locks lockWatch
	kick  chan struct{}
	// noted are the damaged queue files that the data folder has a note of.
	noted []string

	// Why a queue file, and an extent, that a restart would need cannot be written again.
	lostQueueFile, lostExtent error
}

func newFileWatch(m *Manager) *fileWatch {
	return &fileWatch{m: m, data: m.store.Watch(), locks: lockWatch{cfg: &m.cfg}, kick: make(chan struct{}, 1)}
}

func (w *fileWatch) lost() error { return cmp.Or(w.lostQueueFile, w.lostExtent) }

// run needs no mutex.
func (w *fileWatch) run() {
	m := w.m
	for {
		select {
		case <-time.After(fileWatchInterval):
		case <-w.kick:
		case <-m.quit:
			return
		}
		m.mu.Lock()
		_ = m.onKeeper(m.serving, func() error { w.look(false); return nil }) // or it is stopping
		m.unlock()
	}
}

// look takes in all the queue files if asked to, and otherwise the open ones and the next in turn.
func (w *fileWatch) look(all bool) {
	if w.isDisplaced() {
		return
	}
	w.lookAtQueueFiles(all)
	w.noteDamage()
	if w.m.failure == nil {
		w.lookAtManifestsAndReserve()
		w.lookAtLog()
	}
	if err := w.lost(); err != nil {
		w.m.reportRarely("file lost", errlog.Entry{
			ID: "KLQ0341E", Text: "A file that a restart needs is lost: " + err.Error(),
			Explanation: "The queue manager goes on for as long as it runs, and keeps trying. A stop or a crash now would lose messages, or refuse the next start.",
			Action:      "Do not stop it. Make room on that disk, end long transactions, and take a backup.",
		})
	}
}

// isDisplaced stops a queue manager whose folders have become another's. To write its
// own files again would destroy that one's.
func (w *fileWatch) isDisplaced() bool {
	m := w.m
	var err error
	if m.unlocked(func() { err = w.locks.keep(m.storeID) }); err != nil {
		m.log.Abandon(err)
		m.fail(err)
	}
	return err != nil
}

func (w *fileWatch) lookAtQueueFiles(all bool) {
	m := w.m
	w.putBackStrays()
	var short map[segment.FileID]*segment.DamageError
	if m.unlocked(func() { short = w.data.ShortFiles(all) }); len(short) == 0 {
		return
	}
	faults := map[object.ID]error{}
	for ref := range m.runs() {
		if fault := short[ref.File]; fault != nil && fault.Offset < ref.Offset+ref.Length {
			faults[object.ID(ref.Queue)] = fault
		}
	}
	m.quarantineAll(faults)
}

// putBackStrays deals with the queue files that are open, but no longer under their names.
func (w *fileWatch) putBackStrays() {
	m := w.m
	var strays map[segment.FileID]string
	if m.unlocked(func() { strays = m.segments.Strays() }); len(strays) == 0 {
		w.lostQueueFile = nil
		return
	}
	live := map[segment.FileID][]segment.Ref{}
	for ref := range m.runs() {
		if strays[ref.File] != "" {
			live[ref.File] = append(live[ref.File], ref)
		}
	}
	var lost error
	for _, id := range slices.Sorted(maps.Keys(strays)) {
		var copied bool
		var err error
		m.unlocked(func() { copied, err = m.segments.PutBack(id, live[id]) })
		switch {
		case err != nil && len(live[id]) > 0:
			lost = fmt.Errorf("%s has been deleted or replaced, and could not be written again: %w", strays[id], err)
		case copied:
			w.reportWritten(strays[id])
		case err == nil:
			_ = m.verifyRuns(m.serving, live[id]) // or it is stopping
		}
	}
	w.lostQueueFile = lost
}

// noteDamage keeps a restart, which reads no queue file otherwise, from forgetting what is damaged.
func (w *fileWatch) noteDamage() {
	m := w.m
	var paths []string
	for q := range m.damaged {
		if fault, ok := errors.AsType[*segment.DamageError](q.damage); ok {
			paths = append(paths, fault.Path)
		} else if fault, ok := errors.AsType[*fs.PathError](q.damage); ok {
			paths = append(paths, fault.Path)
		}
	}
	if slices.Sort(paths); slices.Equal(paths, w.noted) {
		return
	}
	var err error
	if m.unlocked(func() { err = m.cfg.setNotedDamage(paths) }); err == nil { // or else at the next look
		w.noted = paths
	}
}

func (w *fileWatch) reportWritten(path string) {
	w.m.report(errlog.Entry{
		ID: "KLQ0340W", Text: path + " had been deleted, replaced or cut short. It has been written again.",
		Explanation: "Nothing is lost, but a crash in between might have lost messages.",
		Action:      "Find what changed it. Only the queue manager may remove files from " + w.m.cfg.DataDir + ".",
	})
}

func (w *fileWatch) lookAtManifestsAndReserve() {
	m := w.m
	var manifests []string
	var reserve string
	published := m.keeper.failure == nil // or else the next attempt writes both anyway
	m.unlocked(func() {
		if published {
			manifests = w.data.LostManifests()
		}
		if reserve = w.data.LostReserve(); reserve != "" || len(manifests) > 0 {
			_ = vfs.MkdirAll(m.cfg.FS, m.cfg.DataDir) // the writes below meet any fault again
		}
	})
	if len(manifests) > 0 && m.checkpoint(checkpointOptions{}) == nil {
		for _, path := range manifests {
			w.reportWritten(path)
		}
	}
	if reserve != "" {
		if m.growReserve(); m.diskSpace.full == nil {
			w.reportWritten(reserve)
		}
	}
}

// lookAtLog has a checkpoint move past the extents that the log cannot put back.
func (w *fileWatch) lookAtLog() {
	m := w.m
	var lost []wal.LostExtent
	check := func() { m.unlocked(func() { lost = m.log.CheckFiles() }) }
	if check(); len(lost) > 0 {
		first, current := lost[0].Err, m.log.Status().Current
		if i := slices.IndexFunc(lost, func(e wal.LostExtent) bool { return e.Number == current }); i >= 0 {
			w.leaveCurrentExtent(lost[i].Err)
		}
		if m.failure == nil && m.checkpointFreesLog() && m.checkpoint(checkpointOptions{}) == nil {
			if check(); len(lost) == 0 {
				m.report(errlog.Entry{
					ID: "KLQ0342W", Text: "A log extent was lost, and a checkpoint has been taken in its place: " + first.Error(),
					Explanation: "No message is lost, but neither media recovery nor a roll-forward can pass that extent.",
					Action:      "Find what changed it. On a linear log, run `keelq image` and take a new backup.",
				})
			}
		}
	}
	if w.lostExtent = nil; len(lost) > 0 {
		w.lostExtent = lost[0].Err
	}
}

// leaveCurrentExtent follows the loss of the extent being written. What went into it from
// now on could not be read at a restart, so it is better to stop than to confirm that.
func (w *fileWatch) leaveCurrentExtent(fault error) {
	m := w.m
	if m.cfg.replicated() || m.cfg.syncpoint() || m.advance() != nil {
		_ = m.checkpoint(checkpointOptions{}) // for `keelq log salvage`; a member is repaired by the others
		m.fail(fault)
	}
}

// beforeStop takes the last look, around the last checkpoint.
func (w *fileWatch) beforeStop(lastCheckpoint func() error) error {
	if w.isDisplaced() {
		return w.m.failure
	}
	w.look(true)
	err := w.m.failure
	if err == nil {
		err = lastCheckpoint()
		w.noteDamage()
	}
	if w.putBackStrays(); w.lostQueueFile != nil { // that checkpoint may have made room
		return errors.Join(err, fmt.Errorf("queue manager %s has stopped without a queue file, whose queues will be damaged: %w", w.m.cfg.Name, w.lostQueueFile))
	}
	return err
}
