package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/monitor"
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
// It looks between checkpoints, where nothing else writes or removes them.
type fileWatch struct {
	*Parts
	strategy    strategy
	holds       *holds
	damage      *damage
	checkpoints *checkpointer
	disks       *diskWatch

	data  *checkpoint.Watch
	alarm monitor.Alarm
	// noted are the damaged queue files that the data folder has a note of.
	noted []string

	// Why a queue file, and an extent, that a restart would need cannot be written again.
	lostQueueFile, lostExtent error
}

func (w *fileWatch) lost() error { return cmp.Or(w.lostQueueFile, w.lostExtent) }

func (w *fileWatch) run() {
	w.Monitor.Lock()
	defer w.Monitor.Unlock()
	for serving := w.Monitor.Serving(); w.Monitor.Stopped() == nil; {
		w.Monitor.Sleep(w.alarm, serving.Done(), time.Now().Add(fileWatchInterval))
		_ = w.checkpoints.between(serving, func() error { w.look(false); return nil }) // or it is stopping
	}
}

// look takes in all the queue files if asked to, and otherwise the open ones and the next in turn.
func (w *fileWatch) look(all bool) {
	if w.isDisplaced() {
		return
	}
	w.lookAtQueueFiles(all)
	w.noteDamage()
	if w.Monitor.Failure() == nil {
		w.lookAtManifestsAndReserve()
		w.lookAtLog()
	}
	if err := w.lost(); err != nil {
		w.Errors.Rarely("file lost", errlog.Entry{
			ID: "KLQ0341E", Text: "A file that a restart needs is lost: " + err.Error(),
			Explanation: "The queue manager goes on for as long as it runs, and keeps trying. A stop or a crash now would lose messages, or refuse the next start.",
			Action:      "Do not stop it. Make room on that disk, end long transactions, and take a backup.",
		})
	}
}

// isDisplaced stops a queue manager whose folders have become another's. To write its
// own files again would destroy that one's.
func (w *fileWatch) isDisplaced() bool {
	var err error
	if w.Monitor.Unlocked(func() { err = w.locks.keep(w.StoreID) }); err != nil {
		w.Log.Abandon(err)
		w.Fail(err)
	}
	return err != nil
}

func (w *fileWatch) lookAtQueueFiles(all bool) {
	w.putBackStrays()
	var short map[segment.FileID]*segment.DamageError
	if w.Monitor.Unlocked(func() { short = w.data.ShortFiles(all) }); len(short) == 0 {
		return
	}
	faults := map[object.ID]error{}
	for _, ref := range w.allRuns() {
		if fault := short[ref.File]; fault != nil && fault.Offset < ref.Offset+ref.Length {
			faults[object.ID(ref.Queue)] = fault
		}
	}
	w.damage.found(faults)
}

// putBackStrays deals with the queue files that are open, but no longer under their names.
func (w *fileWatch) putBackStrays() {
	var strays map[segment.FileID]string
	if w.Monitor.Unlocked(func() { strays = w.Segments.Strays() }); len(strays) == 0 {
		w.lostQueueFile = nil
		return
	}
	live := map[segment.FileID][]segment.Ref{}
	for _, ref := range w.allRuns() {
		if strays[ref.File] != "" {
			live[ref.File] = append(live[ref.File], ref)
		}
	}
	var lost error
	for _, id := range slices.Sorted(maps.Keys(strays)) {
		var copied bool
		var err error
		w.Monitor.Unlocked(func() { copied, err = w.Segments.PutBack(id, live[id]) })
		switch {
		case err != nil && len(live[id]) > 0:
			lost = fmt.Errorf("%s has been deleted or replaced, and could not be written again: %w", strays[id], err)
		case copied:
			w.reportWritten(strays[id])
		case err == nil:
			_ = w.damage.verifyRuns(w.Monitor.Serving(), live[id]) // or it is stopping
		}
	}
	w.lostQueueFile = lost
}

// noteDamage keeps a restart, which reads no queue file otherwise, from forgetting what is damaged.
func (w *fileWatch) noteDamage() {
	var paths []string
	for q := range w.Catalog.Damaged() {
		if fault, ok := errors.AsType[*segment.DamageError](q.Damage()); ok {
			paths = append(paths, fault.Path)
		} else if fault, ok := errors.AsType[*fs.PathError](q.Damage()); ok {
			paths = append(paths, fault.Path)
		}
	}
	if slices.Sort(paths); slices.Equal(paths, w.noted) {
		return
	}
	var err error
	if w.Monitor.Unlocked(func() { err = w.Config.SetNotedDamage(paths) }); err == nil { // or else at the next look
		w.noted = paths
	}
}

func (w *fileWatch) reportWritten(path string) {
	w.Errors.Report(errlog.Entry{
		ID: "KLQ0340W", Text: path + " had been deleted, replaced or cut short. It has been written again.",
		Explanation: "Nothing is lost, but a crash in between might have lost messages.",
		Action:      "Find what changed it. Only the queue manager may remove files from " + w.Config.DataDir + ".",
	})
}

func (w *fileWatch) lookAtManifestsAndReserve() {
	var manifests []string
	var reserve string
	published := w.checkpoints.Failure == nil // or else the next attempt writes both anyway
	w.Monitor.Unlocked(func() {
		if published {
			manifests = w.data.LostManifests()
		}
		if reserve = w.data.LostReserve(); reserve != "" || len(manifests) > 0 {
			_ = vfs.MkdirAll(w.Config.FS, w.Config.DataDir) // the writes below meet any fault again
		}
	})
	if len(manifests) > 0 && w.checkpoints.take(checkpointOptions{}) == nil {
		for _, path := range manifests {
			w.reportWritten(path)
		}
	}
	if reserve != "" {
		if w.disks.growReserve(); w.Budget.Disk.Full() == nil {
			w.reportWritten(reserve)
		}
	}
}

// lookAtLog has a checkpoint move past the extents that the log cannot put back.
func (w *fileWatch) lookAtLog() {
	var lost []wal.LostExtent
	check := func() { w.Monitor.Unlocked(func() { lost = w.Log.CheckFiles() }) }
	if check(); len(lost) > 0 {
		first, current := lost[0].Err, w.Log.Status().Current
		if i := slices.IndexFunc(lost, func(e wal.LostExtent) bool { return e.Number == current }); i >= 0 {
			w.leaveCurrentExtent(lost[i].Err)
		}
		if w.Monitor.Failure() == nil && w.holds.checkpointFreesLog() && w.checkpoints.take(checkpointOptions{}) == nil {
			if check(); len(lost) == 0 {
				w.Errors.Report(errlog.Entry{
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
	if w.Config.Replicator != nil || w.strategy.leaveExtent() != nil { // a member's may have had its vote
		_ = w.checkpoints.take(checkpointOptions{}) // for `keelq log salvage`; a member is repaired by the others
		w.Fail(fault)
	}
}

// beforeStop takes the last look, around the last checkpoint.
func (w *fileWatch) beforeStop(lastCheckpoint func() error) error {
	if w.isDisplaced() {
		return w.Monitor.Failure()
	}
	w.look(true)
	err := w.Monitor.Failure()
	if err == nil {
		err = lastCheckpoint()
		w.noteDamage()
	}
	if w.putBackStrays(); w.lostQueueFile != nil { // that checkpoint may have made room
		return errors.Join(err, fmt.Errorf("queue manager %s has stopped without a queue file, whose queues will be damaged: %w", w.Config.Name, w.lostQueueFile))
	}
	return err
}
