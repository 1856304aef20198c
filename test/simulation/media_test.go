package simulation

import (
	"math/rand/v2"
	"path"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

func (w *world) chooseLog() {
	rng, c := w.rng, &w.config
	c.Report = w.model.reported
	switch rng.IntN(8) {
	case 0:
		c.LogRetention = wal.Manual
	case 1, 2:
		c.LogRetention = wal.Automatic
	case 3:
		if c.LogRetention = wal.Archive; rng.IntN(2) == 0 {
			c.LogArchivePath = "/archive"
		}
	case 4, 5:
		c.MaxLogFileSize = 512 << 10 << rng.IntN(2)
	default:
		return
	}
	w.vandals, c.NoAutoRecover = rng.IntN(3) > 0, rng.IntN(4) == 0
	w.imagePolicy = map[string]string{"LOGGEREV": "ENABLED"}
	if rng.IntN(3) > 0 {
		w.imagePolicy["IMGSCHED"], w.imagePolicy["IMGLOGLN"], w.imagePolicy["IMGINTVL"] = "AUTO", "1", "1"
	}
	c.Report = func(e errlog.Entry) {
		if w.model.reported(e); e.ID == "KLQ0012W" || e.ID == "KLQ0014W" {
			w.unprotected.Store(true)
		}
	}
}

// maintain does what an operator, or a vandal, might.
func (c *client) maintain() {
	m, config := c.manager, c.manager.Status().Config
	def := m.Object(object.QLocal, c.anyQueue())
	linear := config.LogRetention != wal.Circular
	switch n := c.rng.IntN(8); {
	case n == 0:
		_, err := m.Recovery().ReduceLog(ctx, engine.AllSpareExtents)
		c.check(err)
	case n == 1 && linear:
		c.check(m.Recovery().AdvanceLog(ctx))
	case n == 2 && config.LogRetention == wal.Archive && !m.Status().Archive.OfGroup:
		if current := m.Status().Log.Current; current > 0 {
			c.check(m.Recovery().MarkArchived(ctx, wal.ExtentName(current-1), true))
		}
	case n == 2 && config.LogRetention == wal.Manual:
		needed := m.Status().MediaExtent
		extents, _ := config.FS.List(config.LogDir)
		for _, e := range extents {
			if strings.HasPrefix(e.Name, "S") && e.Name < needed {
				_ = config.FS.Remove(path.Join(config.LogDir, e.Name))
			}
		}
	case !m.Recovery().Recoverable(def):
	case n <= 4:
		c.check(m.Recovery().RecordImages(ctx, []object.ID{def.ID}))
	case c.unprotected.Load():
	case n == 5 || !c.vandals || m.Member() != nil: // a group has vandals of its own
		_, err := m.Recovery().Recover(ctx, def.ID)
		c.check(err)
	default:
		damageOneFile(c.rng, config.FS, config.DataDir)
	}
}

// damageOneFile ignores errors, which only mean that the file has gone or the power has.
func damageOneFile(rng *rand.Rand, fsys vfs.FS, dataDir string) {
	var files []string
	folders, _ := fsys.List(path.Join(dataDir, "queues"))
	for _, folder := range folders {
		entries, _ := fsys.List(path.Join(dataDir, "queues", folder.Name))
		for _, e := range entries {
			files = append(files, path.Join(dataDir, "queues", folder.Name, e.Name))
		}
	}
	if len(files) == 0 {
		return
	}
	name := files[rng.IntN(len(files))]
	f, err := fsys.Open(name)
	if err != nil {
		return
	}
	defer f.Close()
	size, _ := f.Size()
	switch at := rng.Int64N(size + 1); rng.IntN(3) {
	case 0:
		_ = fsys.Remove(name)
	case 1:
		_ = f.Truncate(at)
	default:
		_, _ = f.WriteAt([]byte("garbage"), at)
	}
}

// betweenRuns sometimes loses all of a syncpoint log's data folder, since its two
// files alone must restore everything.
func (w *world) betweenRuns(disk *simdisk.Disk) {
	space, _ := disk.Space("/")
	if w.vandals && w.config.MaxLogFileSize > 0 && w.started && space.Free > 0 && w.rng.IntN(4) == 0 {
		if err := vfs.RemoveAll(disk, w.config.DataDir); err != nil {
			w.model.fail(err)
		}
	}
}
