package recovery

import (
	"context"

	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/wal"
)

// openCopies finds out which copies of the log are current, and heals each from the other.
// From then on, Config.FS shows one log in LogDir.
func (f *Files) openCopies() error {
	if err := f.Mirror.Examine(f.StoreID); err != nil || f.Config.LogMirrorDir == "" {
		return err
	}
	f.Store.ShutOutFirstRelease() // it would go on in one copy, and leave the other looking current
	f.Config.FS = f.Mirror
	return f.Mirror.Mend(context.Background(), f.Manifest.Resume.Pos.Extent(), f.Config.NotedDamage())
}

// tendCopies follows the start's first manifest. A new mirror of a short log is built at once, so
// that no work is confirmed without it. Any other copy is rebuilt while work goes on.
func (f *Files) tendCopies() {
	if f.Config.LogMirrorDir == "" {
		return
	}
	if log := f.Log.Status(); f.Mirror.IsNew() && log.Current-log.Oldest <= uint64(f.Config.LogPrimaryFiles+f.Config.LogSecondaryFiles) {
		if err := f.Mirror.Rebuild(context.Background(), mirror.RebuildOptions{}); err != nil {
			f.Mirror.ReportUnbuilt(err)
		}
	}
	f.Mirror.Tend(func(n uint64) bool {
		log := f.Log.Status()
		return n < log.Current && len(log.Holds) > 0 && n >= log.Holds[0].From.Extent()
	})
}

// readableLog describes the log of a queue manager that has no manifest to name it.
func (f *Files) readableLog() (wal.Config, error) {
	log, copies := f.Config.Log([16]byte{}), f.Config.LogCopies(nil)
	if storeID, found := copies.StoreID(); found && copies.MirrorDir != "" {
		view, err := mirror.View(copies, storeID)
		if err != nil {
			return log, err
		}
		log.FS = view
	}
	return wal.Identify(log)
}
