package offline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/archive"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Dump passes to show each record of a stopped queue manager's log that o chooses.
// It goes on past damage, which is in the result.
func Dump(ctx context.Context, q *home.QMgr, o DumpOptions, show func(*Record) error) (*Dumped, error) {
	cfg := q.Config()
	unlock, err := lock(cfg)
	if errors.Is(err, vfs.ErrLocked) && cfg.LogArchivePath != "" {
		return nil, fmt.Errorf("%w; its archive can be read meanwhile, with --dir %s", err, cfg.LogArchivePath)
	} else if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("%w; keelq trace follows a message meanwhile", err)
	} else if err != nil {
		return nil, err
	}
	defer unlock()
	m, err := checkpoint.Inspect(cfg.FS, q.DataDir, nil)
	if err != nil {
		return nil, err
	}
	d := &dumper{DumpOptions: o, show: show, fs: cfg.FS, dir: q.LogDir, owner: m}
	if d.log, _, err = inspectWhatIsLeft(cfg, m, d.found.add); err != nil {
		return nil, err
	}
	defer d.log.Close()
	d.belongs = func(other *checkpoint.Manifest) bool {
		return d.log.BelongsTo(other.StoreID) || m != nil && ownerOf(m) == ownerOf(other)
	}
	return d.run(ctx, m)
}

// DumpFolder is Dump for a folder of extents, such as an archive, and for its folder
// active. It needs no queue manager, but takes names from the one in h that wrote the log.
func DumpFolder(ctx context.Context, h home.Home, dir string, o DumpOptions, show func(*Record) error) (*Dumped, error) {
	dirs := withActive(h.FS, dir)
	var inHome []*home.QMgr
	all, _ := h.List() // a home that cannot be read costs only names
	for _, name := range all {
		if q, err := h.Load(name); err == nil && (slices.Contains(dirs, q.LogDir) || slices.Contains(dirs, q.LogMirrorDir)) {
			return Dump(ctx, q, o, show)
		} else if err == nil {
			inHome = append(inHome, q)
		}
	}
	found, err := identifyFolder(h.FS, dir)
	if err != nil {
		return nil, err
	}
	d := &dumper{DumpOptions: o, show: show, fs: h.FS, dir: dir, isCopy: true, belongs: belongsIn(h.FS, dir, found)}
	for _, q := range inHome {
		if m, _ := checkpoint.Inspect(h.FS, q.DataDir, nil); m != nil && d.belongs(m) {
			d.owner = m
		}
	}
	identity := &checkpoint.Manifest{StoreID: found.StoreID, Log: checkpoint.LogShape{ExtentPages: found.ExtentPages, Syncpoint: found.TwoFiles}}
	if d.log, err = inspectLog(engine.Config{FS: h.FS}, identity, dirs...); err != nil {
		return nil, err
	}
	defer d.log.Close()
	return d.run(ctx, nil)
}

// identifyFolder describes the log that was last written to dir.
func identifyFolder(fsys vfs.FS, dir string) (wal.Config, error) {
	for _, d := range slices.Backward(withActive(fsys, dir)) {
		if found, err := wal.Identify(wal.Config{FS: fsys, Dir: d}); !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
	}
	return wal.Config{}, noExtentIn(dir)
}

// belongsIn returns the test of whether the log that has been found in dir has a manifest's entries.
func belongsIn(fsys vfs.FS, dir string, found wal.Config) func(*checkpoint.Manifest) bool {
	log, tail, _ := archive.Folder{FS: fsys, Dir: dir}.OpenIfWritten() // whoever reads it meets any fault again
	if log != nil {
		_ = log.Close() // it was only read
	}
	return func(m *checkpoint.Manifest) bool { return m.StoreID == found.StoreID || tail.IsOf(ownerOf(m)) }
}

func noExtentIn(dir string) error {
	return fmt.Errorf("there is no log extent in %s; check the folder, and that its disk is mounted", dir)
}

// names are those of objects, as far as the manifest and the log tell.
type names map[object.ID]string

func namesIn(manifests ...*checkpoint.Manifest) names {
	n := names{}
	for _, m := range manifests {
		if m != nil {
			for _, oc := range m.Cut.Objects {
				n[oc.Def.ID] = nameOf(oc.Def)
			}
		}
	}
	return n
}

// nameOf says whom a rule or an authority record is for, since their own names are hashes.
func nameOf(def *object.Def) string {
	switch def.Kind {
	case object.ChlAuth:
		return chlauth.Read(def).String()
	case object.AuthRec:
		return auth.ReadRecord(def).Selector()
	}
	return def.Name
}

// learn takes those that an entry has.
func (n names) learn(e *record.Entry) {
	if e.Type == record.Define {
		n[e.Def.ID] = nameOf(e.Def)
	} else if e.Notes != nil {
		for _, name := range e.Notes.Names {
			n[name.Queue] = name.Text
		}
	}
}

func (n names) of(id object.ID) string {
	if name, ok := n[id]; ok {
		return name
	}
	return fmt.Sprintf("#%d", id)
}

// findNames gathers what the owner's manifest and the backup's say. With neither it
// reads the log ahead, where an ALTER can name a queue after its first messages.
func (d *dumper) findNames(ctx context.Context, from wal.Cursor) error {
	var backup *checkpoint.Manifest
	if d.Backup != "" {
		described, err := readDescription(d.fs, d.Backup)
		if err == nil {
			backup, err = described.manifest(d.fs, d.Backup)
		}
		if err != nil {
			return err
		} else if !d.belongs(backup) {
			return fmt.Errorf("the backup in %s does not belong to the log in %s; give one of the queue manager that wrote it, taken since any restore or migration", d.Backup, d.dir)
		}
	}
	if d.names = namesIn(backup, d.owner); len(d.names) > 0 {
		return nil
	}
	return d.log.Survey(from, func(rec wal.Record) error {
		if rec.Index != 0 && replay.Decode(d.log, &rec, &d.entry) == nil {
			d.names.learn(&d.entry)
		}
		return context.Cause(ctx)
	}, func(*wal.DamageError) {})
}
