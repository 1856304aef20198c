package offline

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/checkpoint"
	"github.com/keelq/keelq/internal/home"
	"github.com/keelq/keelq/internal/reason"
	"github.com/keelq/keelq/internal/wal"
)

// RestoreOptions steer Restore. Paths are absolute.
type RestoreOptions struct {
	Name string // the backup's, if empty
	// LogPath and LogArchivePath are for the new qm.ini. Both default to the home.
	LogPath, LogArchivePath string
	// RollForward has the folders of the original's extents, archived or active.
	RollForward []string
	// Until, if not zero, leaves out the entries after it.
	Until time.Time
	// AllowLoss restores what is intact of a backup that has been damaged.
	AllowLoss bool
	Progress  func(Progress)
}

// Restored describes a restored queue manager.
type Restored struct {
	QueueManager   string `json:"queueManager"`
	DataDir        string `json:"dataDir"`
	LogDir         string `json:"logDir"`
	LogArchivePath string `json:"logArchivePath,omitempty"`
	Backup         Backup `json:"backup"`
	// Entries were rolled forward, up to Reached. End says why no more were.
	Entries uint64 `json:"entries"`
	Reached Point  `json:"reached"`
	End     string `json:"end,omitempty"`
	// Member is set if what has been restored was replicated. It is standalone now.
	Member *Member `json:"member,omitempty"`
	Contents
	Findings
}

// Restore makes a new queue manager in h out of the backup in dir. Until it has
// succeeded there is no such queue manager, and it may be repeated.
func Restore(ctx context.Context, h home.Home, dir string, o RestoreOptions) (*Restored, error) {
	d, err := readDescription(h.FS, dir)
	if err != nil {
		return nil, err
	}
	if err := o.checkUntil(d); err != nil {
		return nil, err
	}
	q, err := successor(h, d, o)
	if err != nil {
		return nil, err
	}
	data := filepath.Join(dir, backupData)
	manifest, err := checkpoint.Inspect(h.FS, data, func(string, error) {})
	if err != nil {
		return nil, err
	} else if manifest == nil || manifest.Cut.Index != d.Index {
		return nil, fmt.Errorf("%s has %w that belongs to this backup; use another backup", data, checkpoint.ErrNoManifest)
	}
	var log *wal.Log
	var past *history
	if len(o.RollForward) > 0 {
		openLog := func() (*wal.Log, error) { return inspectFolders(q, manifest, o.RollForward) }
		if past, err = historyAfter(ctx, manifest, openLog); err != nil {
			return nil, err
		}
		if log, err = openLog(); err != nil {
			return nil, err
		}
		defer log.Close()
	}

	result := &Restored{QueueManager: q.Name, DataDir: q.DataDir, LogDir: q.LogDir, LogArchivePath: q.Settings.LogArchivePath, Backup: d.Backup, Member: d.Member}
	err = q.Build(func() error {
		r, err := beginRebuild(ctx, h.FS, manifest, data, q.DataDir, o.Progress)
		if err != nil {
			return err
		}
		defer r.close()
		if len(r.Faults) > 0 && !o.AllowLoss {
			return reason.ObjectDamaged.Errorf("the backup is damaged: %v; use another backup, or add --allow-loss to restore what is intact", r.Faults[0])
		}
		r.reached.Time = d.Time
		if log != nil {
			if result.End, err = r.rollForward(log, past, o.Until); err != nil {
				return err
			}
			if r.state.Index > d.Index {
				result.Member = past.member(manifest, r.state.Index)
			}
		}
		err = r.finishAsNew(q.Config())
		result.Entries, result.Reached, result.Contents, result.Findings = r.reached.Index-d.Index, r.reached, r.contents(), r.Findings
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("queue manager %s was not restored: %w", q.Name, err)
	}
	return result, nil
}

func (o *RestoreOptions) checkUntil(d *description) error {
	switch {
	case o.Until.IsZero():
	case len(o.RollForward) == 0:
		return reason.OptionsError.Errorf("a time to stop at needs a log to roll forward; add --roll-forward with the folder of the archived extents")
	case o.Until.Before(d.Time.Truncate(time.Millisecond)):
		return reason.OptionsError.Errorf("the backup was taken at %s, and cannot be rolled back to %s; use an earlier backup", d.Time.Format(TimeLayout), o.Until.Format(TimeLayout))
	}
	return nil
}

// successor has the original's qm.ini, but folders of its own, and no group.
func successor(h home.Home, d *description, o RestoreOptions) (*home.QMgr, error) {
	q, err := h.Parse(cmp.Or(o.Name, d.QueueManager), []byte(d.Ini))
	if err != nil {
		return nil, err
	}
	archive := o.LogArchivePath
	if archive == "" && d.LogArchivePath != "" {
		// Extents are numbered on from the backup, so their names may be the original's too.
		archive = filepath.Join(h.Dir, "archive", filepath.Base(q.DataDir)+"-"+strings.ToLower(rand.Text()[:6]))
	}
	keys := map[string]string{"LogPath": o.LogPath, "LogArchivePath": archive}
	for _, key := range [...]string{"Node", "Peers", "PeerBind", "PeerCertFile", "PeerKeyFile", "PeerCAFile"} {
		keys[key] = ""
	}
	if q, err = q.With(keys); err != nil {
		return nil, err
	}
	taken := append([]string{d.LogDir, d.LogArchivePath}, o.RollForward...)
	if o.LogPath != "" && slices.Contains(taken, q.LogDir) {
		return nil, reason.OptionsError.Errorf("%s is the original's log; choose another --log-path, or leave it out", q.LogDir)
	}
	if archive != "" && slices.Contains(taken, q.Settings.LogArchivePath) {
		return nil, reason.OptionsError.Errorf("%s holds the original's extents, whose names the new ones may have too; choose another --log-archive-path, or leave it out", archive)
	}
	return q, nil
}

// inspectFolders takes a LogPath for the folder of extents that is in it.
func inspectFolders(q *home.QMgr, m *checkpoint.Manifest, dirs []string) (*wal.Log, error) {
	cfg := q.Config()
	dirs = slices.Clone(dirs)
	for _, dir := range dirs {
		if !exists(cfg.FS, dir) {
			return nil, reason.OptionsError.Errorf("there is no folder %s to roll forward from; check the path, and that its disk is mounted", dir)
		}
		if active := filepath.Join(dir, "active"); exists(cfg.FS, active) {
			dirs = append(dirs, active)
		}
	}
	log, err := inspectLog(cfg, m, dirs...)
	if err != nil {
		return nil, err
	}
	if log.IgnoreOtherStores(); len(log.Extents()) == 0 {
		return nil, reason.OptionsError.Errorf("no extent in %s is of the log that this backup belongs to; give the folder of the original's archive, or its LogPath. A restore or a migration begins a new log", strings.Join(dirs, " or "))
	}
	return log, nil
}

// rollForward returns why it ended. An archive ends with an extent whose successor
// is missing, so a missing extent is a fault only if there is a later one.
func (r *rebuild) rollForward(log *wal.Log, h *history, until time.Time) (end string, err error) {
	err = r.replay(log, h, until)
	last := log.Extents()[len(log.Extents())-1]
	next := max(last+1, r.from.Resume.Pos.Extent())
	fault, damaged := errors.AsType[*wal.DamageError](err)
	switch {
	case errors.Is(err, errReached):
		return "the next entry is later than " + until.Format(TimeLayout), nil
	case damaged && strings.HasSuffix(fault.Problem, replacedCut):
		return "", fmt.Errorf("the backup has entries that its member had not seen committed, and the group has since replaced them (%v); restore it without --roll-forward, or use another backup", fault.Problem)
	case damaged && fault.Path == log.Path(next) && !exists(r.fs, fault.Path):
		return fmt.Sprintf("the log goes on in %s, which is in none of the folders", filepath.Base(fault.Path)), nil
	case damaged:
		return "", fmt.Errorf("the roll-forward came to %v, and cannot go on: %s, offset %d: %s; put a sound copy of that extent in one of the folders, or stop short of it with --until", r.reached, fault.Path, fault.Offset, fault.Problem)
	case err != nil:
		return "", err
	}
	at := log.End().Pos
	end = fmt.Sprintf("the log ends in %s, at offset %d", log.Path(at.Extent()), at.Offset())
	if at.Extent() == last {
		end += "; if that file came from an archive, it is incomplete or damaged there"
	}
	return end, nil
}
