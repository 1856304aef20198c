package offline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// A backup is a folder:
//
//	backup.incomplete   locked while it is written, and removed afterwards
//	data/               a manifest and queue files, which need no log
//	backup.json         written last: without it there is no backup
const (
	incompleteName = "backup.incomplete"
	backupData     = "data"
)

// Backup describes a backup.
type Backup struct {
	QueueManager string    `json:"queueManager"`
	Time         time.Time `json:"time"`
	Index        uint64    `json:"index"` // of the last entry in it
	// FirstExtent is the oldest that a roll-forward from here needs: of a group's archive if there is one, and otherwise of the log.
	FirstExtent string `json:"firstExtent"`
	// Member is set if the queue manager is replicated. A restored one is not.
	Member *Member `json:"member,omitempty"`
	Contents
	Findings
}

// BackUp copies a running queue manager, as it is at one instant, into the empty
// folder dir. If it finds damage that the queue manager can repair, it waits for that and
// begins again. What other damage has cost is in the result, and is no error.
func BackUp(ctx context.Context, q *home.QMgr, m *engine.Manager, dir string, progress func(Progress)) (*Backup, error) {
	fsys, data := q.Config().FS, filepath.Join(dir, backupData)
	copyData := func() (*Backup, error) {
		snapshot, err := m.Recovery().Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		defer snapshot.Release()
		manifest, err := checkpoint.ParseManifest(snapshot.Manifest)
		if err != nil {
			return nil, err
		}
		r, err := beginRebuild(ctx, fsys, manifest, q.DataDir, data, new(Findings), progress)
		if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, errors.Join(err, m.Recovery().VerifyFiles(ctx, []string{unreadable.Path}))
		} else if err != nil {
			return nil, err
		}
		defer r.close()
		if err := m.Recovery().VerifyFiles(ctx, r.queueFiles); err != nil {
			return nil, err
		}
		return r.finishAsBackup(snapshot.Time, memberOf(manifest))
	}
	b, err := backUpTo(q, dir, func() (*Backup, error) {
		b, err := copyData()
		if err != nil || len(b.Lost) == 0 {
			return b, err
		}
		damaged := m.Recovery().AwaitRecoveries(ctx)
		if !slices.ContainsFunc(b.Lost, func(l Loss) bool { return !slices.Contains(damaged, l.Queue) }) {
			return b, nil
		}
		if err := vfs.RemoveAll(fsys, data); err != nil {
			return nil, err
		}
		return copyData()
	})
	if err == nil && len(b.Lost) == 0 {
		_ = m.Recovery().NoteBackup(b.Time, dir) // the backup is none the worse
	}
	return b, err
}

// BackUpStopped is BackUp for a queue manager that is not running, however it ended.
func BackUpStopped(ctx context.Context, q *home.QMgr, dir string, progress func(Progress)) (*Backup, error) {
	cfg := q.Config()
	unlock, err := lockWhole(cfg)
	if err != nil {
		return nil, err
	}
	defer unlock()
	manifest, err := checkpoint.Inspect(cfg.FS, q.DataDir, nil)
	if err != nil {
		return nil, err
	} else if manifest == nil {
		return nil, fmt.Errorf("queue manager %s has %w in %s; start it once, or if it will not start, see: keelq log salvage --help", q.Name, checkpoint.ErrNoManifest, q.DataDir)
	}
	openLog := func() (*wal.Log, error) { return inspectLog(cfg, manifest, q.LogDir) }
	h, err := historyAfter(ctx, manifest, openLog)
	if err != nil {
		return nil, err
	}
	log, err := openLog()
	if err != nil {
		return nil, err
	}
	defer log.Close()
	b, err := backUpTo(q, dir, func() (*Backup, error) {
		r, err := beginRebuild(ctx, cfg.FS, manifest, q.DataDir, filepath.Join(dir, backupData), new(Findings), progress)
		if err != nil {
			return nil, err
		}
		defer r.close()
		_ = cfg.NoteDamage(r.queueFiles) // on a disk that takes no writes, the scrub finds it again
		if err := r.replay(log, h, Target{}); err != nil {
			return nil, err
		}
		return r.finishAsBackup(time.Now(), h.member(manifest, r.state.Index))
	})
	if err == nil && len(b.Lost) == 0 {
		_ = cfg.NoteBackup(b.Time, dir, manifest.StoreID) // the backup is none the worse
	}
	return b, err
}

// finishAsBackup keeps the store id and the place in the log, for a roll-forward.
func (r *rebuild) finishAsBackup(at time.Time, member *Member) (*Backup, error) {
	m := *r.from
	cut, err := r.write()
	if err != nil {
		return nil, err
	}
	if r.log == nil {
		cut.Open = m.Cut.Open
	} else {
		m.Resume = r.log.End()
	}
	m.Cut = cut
	return &Backup{
		Time: at, Index: cut.Index, FirstExtent: wal.ExtentName(m.Point().From().Extent()), Member: member, Contents: r.contents(), Findings: *r.Findings,
	}, r.store.Publish(m, nil)
}

func backUpTo(q *home.QMgr, dir string, copyData func() (*Backup, error)) (_ *Backup, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("no backup of %s was made in %s: %w", q.Name, dir, err)
		}
	}()
	fsys, marker, data := q.Config().FS, filepath.Join(dir, incompleteName), filepath.Join(dir, backupData)
	if err := checkBackupFolder(fsys, dir); err != nil {
		return nil, err
	}
	if err := vfs.MkdirAll(fsys, dir); err != nil {
		return nil, err
	}
	writing, err := fsys.Lock(marker)
	if errors.Is(err, vfs.ErrLocked) {
		return nil, errors.New("another backup is being written there; choose another folder")
	} else if err != nil {
		return nil, err
	}
	defer func() {
		_ = writing.Close() // nothing was written to it
		if err == nil {
			_ = fsys.Remove(marker) // beside a description it means nothing
		}
	}()
	// Checked again, since another backup may have ended before the lock was ours.
	if err := errors.Join(checkBackupFolder(fsys, dir), fsys.SyncDir(dir)); err != nil {
		return nil, err
	}
	if err := vfs.RemoveAll(fsys, data); err != nil {
		return nil, err
	}
	b, err := copyData()
	if err != nil {
		_ = vfs.RemoveAll(fsys, data) // only to give its space back
		return nil, err
	}
	b.QueueManager = q.Name
	if cfg := q.Config(); cfg.LogArchivePath != "" && (b.Member != nil || cfg.GroupArchive().Folder != "") {
		b.FirstExtent = wal.ExtentName(firstArchived(cfg, data))
	}
	return b, writeDescription(fsys, dir, description{Backup: *b, Ini: string(q.File.Bytes()), LogDir: q.LogDir, LogArchivePath: q.Settings.LogArchivePath})
}

// checkBackupFolder accepts a folder that is empty or holds an interrupted backup.
func checkBackupFolder(fsys vfs.FS, dir string) error {
	switch empty, err := isEmpty(fsys, dir); {
	case err != nil:
		return err
	case vfs.Exists(fsys, filepath.Join(dir, descriptionName)):
		return errors.New("the folder holds a backup already, and one is never overwritten; choose another folder")
	case !empty && !vfs.Exists(fsys, filepath.Join(dir, incompleteName)):
		return errors.New("the folder is not empty; choose one that is, or that does not exist yet")
	}
	return nil
}
