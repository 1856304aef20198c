package recovery

import (
	"errors"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs"
)

type checkpointOptions struct {
	last       bool // of an orderly stop
	quick      bool
	checkFiles bool
}

// take is one checkpoint: a cut, its runs, the manifest, and only then the freeing of log and
// files. It holds the lock only to take the cut and to install its runs, a few queues at a time.
func (k *checkpointer) take(o checkpointOptions) error {
	began, changes := time.Now(), k.changes()
	k.Running, k.dueAt, k.changesAtCut = true, time.Time{}, k.Pipeline.Changes()
	k.Begun++
	k.sampleLogUse()

	spill := k.Budget.ShouldSpill() && !o.last
	saved := func(d *object.Def) bool { return o.last && k.Commits.SavesAtStop(d) }
	cut := k.State.BeginCut(func(d *object.Def) bool { return spill || saved(d) })
	manifest := checkpoint.Manifest{StoreID: k.StoreID, Resume: k.Pipeline.Resume(), Clean: o.last, Cut: cut, Log: k.Config.Shape()}
	k.Commits.Describe(&manifest)
	point := manifest.Point()
	k.images.cut(point)
	manifestBytes, runs := k.Budget.ManifestBytes(), k.Budget.Manifest.NewRuns(0)
	busy := changes > 0 && !o.last && k.Budget.Disk.Full() == nil
	options := checkpoint.Options{
		Now: began, Log: k.Log, Damaged: k.damage.untouchable(), Eager: o.last, Quick: o.quick, Spill: spill,
		Loan: k.Budget.BeginCheckpoint(), Last: k.Catalog.BackoutQueues(), Busy: busy,
	}
	if busy {
		options.Gentle = k.hasTime
	}
	k.State.FillCut(monitor.Paced(k.Monitor, k.State.Objects()))

	result, err := k.writeRuns(cut, options, o.checkFiles)
	if err != nil {
		k.State.Abandon()
	} else {
		k.Budget.Manifest.AddRuns(runs)
		manifest.Media = k.install(cut, point, began)
		err = k.writeManifest(manifest, saved)
	}
	if err == nil {
		k.manifestWritten(manifestBytes)
		k.cutIndex, k.cutAt = cut.Index, began
		k.holds.published(&manifest)
		k.strategy.announce()
		k.damage.media.Ring() // images may be due
		k.Monitor.Unlocked(func() { k.Store.Prune(cut) })
		k.count, k.duration, k.bytes = k.count+1, time.Since(began), result.Bytes
		k.Meter.Checkpoint.Add(k.duration)
	} else {
		k.changesAtCut -= changes
	}
	k.Budget.Disk.CheckpointMetFull(result.DiskFull)
	k.disks.look()
	k.Running, k.Failure, k.Last = false, err, time.Now()
	k.planNext(&result, err)
	return err
}

// hasTime reports whether the room that this checkpoint frees can be done without for now.
// It takes the lock.
func (k *checkpointer) hasTime() bool {
	k.Monitor.Lock()
	defer k.Monitor.Unlock()
	return k.Monitor.Stopped() == nil && !k.Budget.CheckpointIsLate()
}

func (k *checkpointer) writeRuns(cut *state.Cut, options checkpoint.Options, checkFiles bool) (result checkpoint.Result, err error) {
	if checkFiles = checkFiles || options.Now.Sub(k.filesCheckedAt) >= space.ReclaimDelay; checkFiles {
		k.filesCheckedAt = options.Now
	}
	var missing map[object.ID]error
	k.Monitor.Unlocked(func() {
		if result, err = k.Store.Write(cut, options); checkFiles {
			// By name, since an open descriptor hides a deleted file.
			missing, _ = k.Store.CheckFiles(cut) // an error here is met again by whoever reads
		}
	})
	k.Budget.Disk.RunsWritten(k.Store.ReserveRoom())
	k.damage.found(result.Damage)
	k.damage.found(missing)
	return result, err
}

// install returns what the cut's manifest is to say of media recovery.
func (k *checkpointer) install(cut *state.Cut, point *media.Point, began time.Time) media.Catalog {
	images, imaged := map[object.ID]*media.Image{}, k.Config.LogType() != config.Circular
	for oc := range monitor.Paced(k.Monitor, slices.Values(cut.Objects)) {
		if k.State.Install(&oc) {
			k.Moved(oc.Def.ID)
		}
		if !imaged {
			continue
		}
		if image := k.images.installed(&oc, point, began.UnixMilli()); image != nil {
			images[oc.Def.ID] = image
		}
	}
	k.reader.fromLog = nil
	k.Monitor.Broadcast()
	return media.Catalog{Archived: k.Log.ArchiveMarks(), Images: images, Purged: k.holds.undo.forManifest()}
}

func (k *checkpointer) writeManifest(manifest checkpoint.Manifest, saved func(*object.Def) bool) (err error) {
	k.claimManifest()
	if k.Monitor.Unlocked(func() { err = k.Store.Record(manifest, saved) }); errors.Is(err, vfs.ErrNoSpace) {
		keep := k.Budget.Manifest.Outgrown()
		k.Monitor.Unlocked(func() { _ = k.Store.TrimReserve(keep) }) // the next checkpoint tries again
	}
	return err
}

func (k *checkpointer) claimManifest() {
	k.Store.ClaimManifest(k.Budget.Manifest.Claim(k.Catalog.WindowIDs()))
}

func (k *checkpointer) manifestWritten(bytesAtCut int64) {
	k.Budget.Manifest.Written(k.Store.ManifestSize(), bytesAtCut, k.Store.ManifestRoom())
}

func (k *checkpointer) planNext(result *checkpoint.Result, err error) {
	k.moreToReclaim = err == nil && result.MoreToReclaim && !result.DiskFull
	switch {
	case k.stopIfLogDamaged(err):
	case err != nil:
		k.Errors.Rarely("checkpoint", errlog.Entry{
			ID: "KLQ0005E", Text: "A checkpoint failed: " + err.Error(),
			Explanation: "The recovery log still holds everything, and the checkpoint is tried again every second. Puts are refused if the log fills meanwhile.",
			Action:      "Check the disk that holds " + k.Config.DataDir + ".",
		})
		k.schedule(space.RetryDelay)
	case k.moreToReclaim && result.Bytes > k.Config.TailMemory:
		k.schedule(space.RetryDelay / 50)
	case result.MoreToReclaim:
		k.schedule(space.RetryDelay)
	}
	k.Pipeline.RoomChanged()
}
