package recovery

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/commit"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

var maxOpenQueueFiles = descriptors.QueueFiles()

// Files are a queue manager's folders, locked and open.
type Files struct {
	Config   *config.Config
	Errors   errlog.Sink
	StoreID  [16]byte
	Log      *wal.Log
	Mirror   *mirror.Pair      // also of a log that has no mirror
	Store    *checkpoint.Store // the checkpointer's alone, while that runs
	Segments *segment.Store
	State    *state.State

	// Manifest is the one that the start loaded, until Begin; Created says that it is the first.
	Manifest *checkpoint.Manifest
	Created  bool

	locks       lockWatch
	replacedLog string // where a migration has put the log before this one
}

// OpenFiles loads the last checkpoint, or makes a first one if the folders hold nothing.
// The log is open, and still to be replayed. It needs no lock.
func OpenFiles(cfg *config.Config, errs errlog.Sink, commits commit.Log) (*Files, error) {
	f := &Files{Config: cfg, Errors: errs, Segments: segment.NewStore(cfg.FS, cfg.CacheMemory, maxOpenQueueFiles), locks: lockWatch{cfg: cfg}}
	f.Store, f.Mirror = checkpoint.NewStore(cfg.FS, cfg.DataDir, f.Segments), mirror.New(cfg.LogCopies(errs))
	if err := f.open(commits); err != nil {
		_ = f.Close() // nothing has been written through them
		return nil, err
	}
	return f, nil
}

func (f *Files) open(commits commit.Log) (err error) {
	if err := f.locks.take(); err != nil {
		return err
	}
	if err := f.Mirror.LockFolders(); err != nil {
		return err
	}
	if f.Manifest, err = f.loadOrCreate(); err != nil {
		return err
	}
	if err := cmp.Or(commits.Check(f.Manifest), checkShape(f.Manifest.Log, f.Config)); err != nil {
		return err
	}
	if err := f.finishMigration(commits); err != nil {
		return err
	}
	f.Manifest.Log = f.Config.Shape()
	f.StoreID, f.State = f.Manifest.StoreID, state.Restore(f.Manifest.Cut)
	if err := f.openCopies(); err != nil {
		return err
	}
	log := f.Config.Log(f.StoreID)
	log.NotePath = f.Config.LogNotePath()
	f.Log, err = wal.Open(log)
	return err
}

// Close frees all but the log.
func (f *Files) Close() error {
	f.Mirror.Close()
	return errors.Join(f.Segments.Close(), f.locks.close())
}

func (f *Files) loadOrCreate() (*checkpoint.Manifest, error) {
	manifest, fault, err := f.Store.Load()
	if errors.Is(err, checkpoint.ErrNoManifest) && f.Config.Replicator == nil { // a member's files come from its group
		if restored, err := f.manifestFromSyncpoint(); restored != nil || err != nil {
			return restored, err
		}
		f.Created = true
		return f.create(err)
	} else if err != nil {
		return nil, err
	}
	f.Config.Progress(config.Progress{Phase: config.PhaseLoad})
	if fault != nil {
		f.Errors.Report(errlog.Entry{
			ID: "KLQ0001W", Text: "One copy of the checkpoint manifest was unusable: " + fault.Error(),
			Explanation: "The other copy was used, and this one is written again. Nothing is lost.",
			Action:      "None after a power cut. Otherwise check the disk.",
		})
	}
	return manifest, nil
}

// lostManifest is the refusal to start where there are data and no manifest.
type lostManifest struct {
	cause   error
	dataDir string
}

func (e lostManifest) Unwrap() error { return e.cause }

func (e lostManifest) Error() string {
	return fmt.Sprintf("%s, so check LogPath, put back the latest manifest.1 or manifest.2 in %s, or run `keelq log salvage`", e.Finding(), e.dataDir)
}

// Finding leaves out the remedy, which is for a standalone queue manager.
func (e lostManifest) Finding() string {
	return e.cause.Error() + "; yet the log or the queue files hold data"
}

// create takes a missing manifest for a first start only if nothing shows that
// there has been a message. Otherwise starting empty would hide a loss.
func (f *Files) create(missing error) (*checkpoint.Manifest, error) {
	refusal := lostManifest{missing, f.Config.DataDir}
	if has, err := f.Store.HasQueueFiles(); err != nil {
		return nil, err
	} else if has {
		return nil, refusal
	}
	if dir := f.Config.LogMirrorDir; dir != "" { // it is built only once there is a manifest
		if _, err := wal.Identify(wal.Config{FS: f.Config.FS, Dir: dir}); err == nil {
			return nil, fmt.Errorf("%w (its mirror is in %s)", refusal, dir)
		}
	}
	f.Config.Progress(config.Progress{Phase: config.PhaseCreate})
	manifest := &checkpoint.Manifest{}
	_, _ = rand.Read(manifest.StoreID[:]) // never fails
	var err error
	if manifest.Resume, err = wal.Create(f.Config.Log(manifest.StoreID), wal.FormatVersion); errors.Is(err, wal.ErrNotEmpty) {
		return nil, refusal
	} else if err != nil {
		return nil, err
	}
	initial, now := state.New(), time.Now().UnixMilli()
	for _, d := range append([]*object.Def{{Kind: object.QMgr}}, object.Defaults()...) {
		def := *d
		def.ID, def.Created, def.Altered = initial.LastID+1, now, now
		initial.Apply(&record.Entry{Type: record.Define, Def: &def}, 0)
	}
	manifest.Cut = initial.Freeze(nil)
	if f.Config.Shape().Linear {
		manifest.Media.Images = imagesAt(manifest, now)
	}
	return manifest, nil
}

// Replay applies the log from the checkpoint on, and returns the number of records. It keeps
// no message contents, so its memory does not follow the size of the log. It needs no lock.
func (f *Files) Replay(ctx context.Context, commits commit.Log) (records int, err error) {
	progress, reported := config.Progress{Phase: config.PhaseReplay, Extent: wal.ExtentName(f.Manifest.Resume.Pos.Extent())}, time.Now()
	if f.Created {
		f.Config.Progress = func(config.Progress) {}
	}
	f.Config.Progress(progress)
	if err := f.State.Reopen(f.Manifest.Cut.Open, replay.NewReader(f.Log).Entry); err != nil {
		return 0, err
	}
	err = commits.Replay(f.Log, f.Manifest, f.State, func(rec *wal.Record) error {
		progress.Records++
		progress.Bytes += int64(len(rec.Payload))
		if (progress.Records%256 == 0 || len(rec.Payload) > 1<<20) && time.Since(reported) >= time.Second {
			progress.Extent, reported = wal.ExtentName(rec.Pos.Extent()), time.Now()
			f.Config.Progress(progress)
		}
		return ctx.Err()
	})
	return progress.Records, err
}
