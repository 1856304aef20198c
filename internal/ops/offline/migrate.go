package offline

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Migrate gives a stopped queue manager the log that to describes, which comes
// from q.With, and then rewrites qm.ini. If it is interrupted, it can be repeated.
// also is told what goes to the error log.
func Migrate(ctx context.Context, q, to *home.QMgr, also func(errlog.Entry)) error {
	if err := to.CheckLogFolder(); err != nil {
		return err
	}
	before, after := q.Config(), to.Config()
	unlock, err := lockWhole(before)
	if err != nil {
		return err
	}
	manifest, _ := checkpoint.Stored(before.FS, q.DataDir) // opening it reports any fault
	if member := memberOf(manifest); member != nil {
		defer unlock()
		return migrateMember(member, manifest, q, to, also)
	}
	unlock()
	errorLog, err := q.OpenErrorLog()
	if err != nil {
		return err
	}
	defer errorLog.Close()
	before.Report = func(e errlog.Entry) { errorLog.Report(e); also(e) }
	after.Report = before.Report
	if err := engine.MigrateLog(ctx, before, after); err != nil {
		return err
	}
	if err := to.Save(); err != nil {
		return fmt.Errorf("the log has been migrated, but qm.ini does not say so yet: %w; put that right, and run the same command again", err)
	}
	return nil
}

// migrateMember changes only what needs no new log. A member's holds its vote, and entries
// that are in no checkpoint. A circular log and a linear one differ only in what they keep.
func migrateMember(member *Member, m *checkpoint.Manifest, q, to *home.QMgr, report func(errlog.Entry)) error {
	switch _, want := to.Config().NewLog([16]byte{}); {
	case want.Syncpoint:
		return reason.NotSupported.Errorf("%s is %v, and a member's log is circular or linear; nothing was changed", q.Name, member)
	case want.ExtentPages != m.Log.ExtentPages || filepath.Clean(to.LogDir) != filepath.Clean(q.LogDir):
		return reason.NotSupported.Errorf("%s is %v, whose log cannot be moved or given another extent size; nothing was changed. "+
			"While the other members run, delete this one, create it with the log that you want, and start it with the same --node and --peers: it then copies the queues from them", q.Name, member)
	case m.Log.Linear && !want.Linear:
		if err := makeCircular(q.Config(), report); err != nil {
			return fmt.Errorf("%w; put that right, and run the same command again", err)
		}
	}
	return to.Save() // a start makes a circular log linear
}

// makeCircular gives up a stopped member's images, and sets aside the extents that a restart does not need.
func makeCircular(cfg engine.Config, report func(errlog.Entry)) error {
	files := segment.NewStore(cfg.FS, 0, 1)
	defer files.Close()
	store := checkpoint.NewStore(cfg.FS, cfg.DataDir, files)
	m, _, err := store.Load()
	if err != nil {
		return err
	}
	// The log stays linear until its history is safe, since a circular one would reuse that.
	m.Media.Images = nil
	if err := store.Record(*m, nil); err != nil {
		return err
	}
	needed := m.Point().From().Extent()
	aside := filepath.Clean(cfg.LogDir) + ".replaced-before-" + strings.TrimSuffix(wal.ExtentName(needed), ".LOG")
	entries, err := cfg.FS.List(cfg.LogDir)
	for _, e := range entries {
		if n, ok := wal.ParseExtentName(e.Name); ok && n < needed && err == nil {
			if err = vfs.MkdirAll(cfg.FS, aside); err == nil {
				err = cfg.FS.Rename(filepath.Join(cfg.LogDir, e.Name), filepath.Join(aside, e.Name))
			}
		}
	}
	if err == nil && vfs.Exists(cfg.FS, aside) {
		err = errors.Join(cfg.FS.SyncDir(aside), cfg.FS.SyncDir(cfg.LogDir))
		report(errlog.Entry{
			ID: "KLQ0019I", Text: "The log is circular now, and the extents that it no longer needs are in " + aside + ".",
			Action: "Delete that folder once no roll-forward could need it.",
		})
	}
	if err != nil {
		return err
	}
	m.Log.Linear, m.Media = false, media.Catalog{}
	return store.Record(*m, nil)
}
