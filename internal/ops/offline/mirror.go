package offline

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// viewCopies reads the current copies of the manifest's log as one. m may be nil.
func viewCopies(cfg engine.Config, m *checkpoint.Manifest) (*mirror.Pair, error) {
	copies := cfg.LogCopies(nil)
	if m != nil {
		return mirror.View(copies, m.StoreID)
	}
	storeID, _ := copies.StoreID() // with none, no copy is current
	return mirror.View(copies, storeID)
}

// inspectWhatIsLeft is inspectLog for the queue manager's own log, but takes a stale copy for want of a
// better, and says so to note.
func inspectWhatIsLeft(cfg engine.Config, m *checkpoint.Manifest, note func(Fault)) (log *wal.Log, stale bool, err error) {
	log, err = inspectLog(cfg, m, cfg.LogDir)
	none, ok := errors.AsType[*mirror.NoCopyError](err)
	if !ok {
		return log, false, err
	}
	dir := cfg.LogDir
	if stale = none.Dir != ""; stale {
		dir = none.Dir
		note(Fault{Path: dir, Problem: none.Problem})
	}
	cfg.LogDir = "" // so that it is read like any folder
	log, err = inspectLog(cfg, m, dir)
	return log, stale, err
}

// copies verifies each current copy of the log as if it were the only one. It returns the extents
// that are at fault, for the next start to heal.
func (v *verifier) copies(cfg engine.Config, m *checkpoint.Manifest) (damaged []string, err error) {
	view, err := viewCopies(cfg, m)
	if none, ok := errors.AsType[*mirror.NoCopyError](err); ok {
		v.add(Fault{Path: cfg.LogDir, Problem: none.Problem})
		return nil, nil
	} else if err != nil {
		return nil, err
	} else if cfg.LogMirrorDir == "" {
		return nil, v.log(cfg, m)
	}
	for _, c := range view.Status().Copies {
		if c.State != mirror.Current {
			v.add(Fault{Path: c.Dir, Problem: "this copy of the log is not current: " + c.Fault})
		}
	}
	var best Verified
	for i, dir := range view.CurrentDirs() {
		one := &verifier{ctx: v.ctx, meter: v.meter}
		cfg.LogDir, cfg.LogMirrorDir = dir, ""
		if err := one.log(cfg, m); err != nil {
			return nil, err
		}
		if v.MoreFaults += one.MoreFaults; i == 0 || one.Records > best.Records {
			best = one.Verified
		}
		for _, fault := range one.Faults {
			v.add(fault)
		}
	}
	v.Extents, v.Records, v.Bytes, v.TornWrite = best.Extents, best.Records, v.Bytes+best.Bytes, best.TornWrite
	if m != nil && m.Clean { // or else a crash may have come between one copy's rename and the other's
		for _, path := range view.Missing() {
			if !slices.ContainsFunc(v.Faults, func(f Fault) bool { return f.Path == path }) {
				v.add(Fault{Path: path, Problem: "the extent is missing"})
			}
		}
	}
	for _, fault := range v.Faults {
		if wal.IsExtent(filepath.Base(fault.Path)) {
			damaged = append(damaged, fault.Path)
		}
	}
	return damaged, nil
}

// changesCopies reports whether a migration names a folder of a log that is mirrored, before or after.
func changesCopies(q, to *home.QMgr) bool {
	return q.LogMirrorDir+to.LogMirrorDir != "" &&
		(q.LogDir != to.LogDir || q.LogMirrorDir != to.LogMirrorDir || to.WasGiven("LogPath") || to.WasGiven("LogMirrorPath"))
}

// moveCopies adds, moves, rebuilds or removes a copy, and keeps the log.
func (m migration) moveCopies(from *home.QMgr) error {
	errs := errlog.NewQueue(m.report)
	defer errs.Close()
	to := m.to
	before, after := from.Config().LogCopies(errs), to.Config().LogCopies(errs)
	held, err := after.FS.Lock(filepath.Join(to.DataDir, engine.LockFile))
	if err != nil {
		return err
	}
	defer held.Close()
	manifest, err := checkpoint.Stored(after.FS, to.DataDir)
	if manifest == nil {
		return cmp.Or(err, checkpoint.ErrNoManifest)
	}
	if err := after.CheckNew(before, manifest.StoreID); err != nil {
		return err
	}
	if to.LogMirrorDir != "" {
		if err := checkpoint.ShutOutFirstRelease(after.FS, to.DataDir); err != nil {
			return err
		}
	}
	copying := meter{report: m.progress}
	o := mirror.RebuildOptions{Progress: func(done, total int64) {
		if done == 0 {
			copying.begin("copying the log", total)
		}
		copying.add(int(done - copying.Done))
	}}
	for key, dir := range map[string]string{"LogPath": to.LogDir, "LogMirrorPath": to.LogMirrorDir} {
		if to.WasGiven(key) {
			o.OnAnyDisk = append(o.OnAnyDisk, dir)
		}
	}
	return mirror.Move(m.ctx, before, after, manifest.StoreID, o)
}

// reportAbandoned names the copy that a migration has left behind.
func (m migration) reportAbandoned(dir string) {
	to := m.to
	if entries, _ := to.Config().FS.List(dir); dir != "" && dir != to.LogDir && dir != to.LogMirrorDir && len(entries) > 0 {
		m.report(errlog.Entry{ID: "KLQ0019I", Text: "The copy of the log in " + dir + " is no longer used.", Action: "Delete that folder."})
	}
}

// joinCopies is for folders to roll forward from. If two are the copies of a mirrored log, they
// are read as one. stale says that the original, if it is in h, went on without those given.
func joinCopies(h home.Home, m *checkpoint.Manifest, dirs []string) (_ vfs.FS, rest []string, stale error) {
	var copies []string
	for _, given := range dirs {
		for _, dir := range withActive(h.FS, given) {
			if vfs.Exists(h.FS, filepath.Join(dir, mirror.RecordFile)) && !slices.Contains(copies, dir) {
				copies = append(copies, dir)
			}
		}
	}
	if len(copies) == 0 {
		return h.FS, dirs, nil
	}
	c := mirror.Config{FS: h.FS, LogDir: copies[0]}
	if len(copies) > 1 {
		c.MirrorDir = copies[1]
	}
	names, _ := h.List() // a home that cannot be read has no original
	for _, name := range names {
		if original, _ := checkpoint.Inspect(h.FS, h.DataDir(name), nil); original != nil && original.StoreID == m.StoreID {
			c.DataDir = h.DataDir(name)
		}
	}
	view, err := mirror.View(c, m.StoreID)
	if none, ok := errors.AsType[*mirror.NoCopyError](err); ok && none.Dir != "" && c.DataDir != "" {
		return h.FS, dirs, errors.New(none.Problem)
	} else if err != nil || len(view.CurrentDirs()) < 2 {
		return h.FS, dirs, nil
	}
	return view, slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return withoutActive(dir) == withoutActive(c.MirrorDir) }), nil
}
