package offline

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/home"
)

// RestoreOptions steer Restore. Paths are absolute.
type RestoreOptions struct {
	Name string // the backup's, if empty
	// LogPath and LogArchivePath are for the new qm.ini. Both default to the home.
	LogPath, LogArchivePath string
	// LogMirrorPath is too. Without it the log has no mirror, since the original's is not its own.
	LogMirrorPath string
	// RollForward has the folders of the original's extents, archived or active.
	RollForward []string
	Target      Target
	// AllowLoss restores what there is of a backup that is incomplete or damaged, and
	// of a log that ends too soon.
	AllowLoss bool
	// KeepPorts and KeepStartupMQSC give a copy what it would leave out.
	KeepPorts, KeepStartupMQSC bool
	Progress                   func(Progress)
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
	// Shortfall says how the log fell short of what was asked, if that loss was allowed.
	Shortfall string `json:"shortfall,omitempty"`
	// Copy means that it does not take the original's place: it has another name, or
	// the original is running here.
	Copy    bool    `json:"copy"`
	LeftOut LeftOut `json:"leftOut,omitzero"`
	// NewDefault was the home's only queue manager, and has been made its default.
	NewDefault string `json:"newDefault,omitempty"`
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
	if err := o.Target.check(&d.Backup, len(o.RollForward) > 0); err != nil {
		return nil, err
	}
	if err := d.Incomplete(); err != nil && !o.AllowLoss {
		return nil, reason.ObjectDamaged.Errorf("%w; use another backup, or add --allow-loss to restore the rest", err)
	}
	q, err := successor(h, d, o)
	if err != nil {
		return nil, err
	}
	result := &Restored{QueueManager: q.Name, DataDir: q.DataDir, LogDir: q.LogDir, LogArchivePath: q.Settings.LogArchivePath, Backup: d.Backup, Member: d.Member}
	if result.Copy = q.Name != d.QueueManager || isInUse(h.FS, d.LogDir); result.Copy {
		if q, err = result.LeftOut.fromIni(q, o); err != nil {
			return nil, err
		}
	}
	if original, err := h.Parse(d.QueueManager, []byte(d.Ini)); err == nil && o.LogMirrorPath == "" {
		result.LeftOut.LogMirrorPath = original.Settings.LogMirrorPath
	}
	data := filepath.Join(dir, backupData)
	manifest, err := d.manifest(h.FS, dir)
	if err != nil {
		return nil, err
	}
	var log sequel
	if len(o.RollForward) > 0 {
		fsys, folders, stale := joinCopies(h, manifest, o.RollForward)
		if stale != nil && o.Target == (Target{}) && !o.AllowLoss {
			return nil, reason.ObjectDamaged.Errorf("%w; add --roll-forward with the other copy's folder, or --allow-loss to go as far as this one does", stale)
		}
		cfg := q.Config()
		cfg.FS, cfg.DataDir = fsys, "" // those folders are not its own, even if they lie where its own will
		if log, err = openSequel(ctx, cfg, manifest, folders); err != nil {
			return nil, err
		}
		defer log.Close()
	}

	err = q.Build(func() error {
		r, err := beginRebuild(ctx, h.FS, manifest, data, q.DataDir, &result.Findings, o.Progress)
		if err != nil {
			return err
		}
		defer r.close()
		if err := result.catchUp(r, log, o); err != nil {
			return err
		}
		if result.Copy && !o.KeepPorts {
			result.LeftOut.fromListeners(r)
			result.LeftOut.fromChannels(r)
		}
		if err := r.finishAsNew(q.Config()); err != nil {
			return err
		}
		result.Entries, result.Reached, result.Contents = r.reached.Index-d.Index, r.reached, r.contents()
		if result.Copy {
			result.NewDefault, err = keepDefault(h)
		}
		return err
	})
	if errors.Is(err, home.ErrExists) {
		return nil, reason.ObjectExists.Errorf("queue manager %s %w in %s, and a restore never replaces one; give another name with -m, or another --home. "+
			"To replace it, stop it and move %s aside for --roll-forward before you delete it, since that deletes its log too", q.Name, home.ErrExists, h.Dir, logPathOf(h, q))
	} else if err != nil {
		return nil, fmt.Errorf("queue manager %s was not restored: %w", q.Name, err)
	}
	return result, nil
}

// logPathOf is the LogPath of the queue manager that has q's name already.
func logPathOf(h home.Home, q *home.QMgr) string {
	if existing, err := h.Load(q.Name); err == nil {
		return filepath.Dir(existing.LogDir)
	}
	return "its log's folder"
}

// catchUp takes a rebuild from the backup to the target. log may be nil.
func (result *Restored) catchUp(r *rebuild, log sequel, o RestoreOptions) (err error) {
	if len(r.Faults) > 0 && !o.AllowLoss {
		return reason.ObjectDamaged.Errorf("the backup is damaged: %v; use another backup, or add --allow-loss to restore what is intact", r.Faults[0])
	}
	if r.reached.Time = result.Backup.Time; log == nil {
		return nil
	}
	result.End, err = log.rollForward(r, o.Target)
	if short, ok := errors.AsType[*shortfall](err); ok && o.AllowLoss {
		result.End, result.Shortfall, err = "the log can be followed no further", short.fact, nil
	}
	if r.state.Index > result.Backup.Index {
		result.Member = log.member(r.from, r.state.Index)
	}
	return err
}
