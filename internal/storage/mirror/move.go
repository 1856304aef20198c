package mirror

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// Shares reports whether both have a copy in the same folder, through which a log can go from one to the other.
func (c Config) Shares(other Config) bool { return len(common(c.Dirs(), other.Dirs())) > 0 }

func common(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(dir string) bool { return !slices.Contains(b, dir) })
}

// Move gives a log that is not running the copies that to names, of which it has one already.
// It may be interrupted anywhere, and then from and to both still lead to the whole log.
// The caller has locked the data folder, and called CheckNew.
func Move(ctx context.Context, from, to Config, storeID [16]byte, o RebuildOptions) error {
	err := with(ctx, from, storeID, func(p *Pair) error {
		if len(common(p.CurrentDirs(), to.Dirs())) > 0 {
			return nil
		}
		if err := p.catchUp(ctx, o); err != nil {
			return fmt.Errorf("the only current copy of the log is in %s, and %w; keep that one, with --log-path %s", p.CurrentDirs()[0], err, filepath.Dir(p.CurrentDirs()[0]))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return with(ctx, to, storeID, func(p *Pair) error { return p.catchUp(ctx, o) })
}

// CheckNew refuses the folders that from lacks if they cannot take a copy of that log.
func (c Config) CheckNew(from Config, storeID [16]byte) error {
	if err := c.CheckPlaces(); err != nil {
		return err
	}
	p, own := New(c), record{StoreID: storeID}
	if witness, _ := readRecord(c.FS, c.DataDir, false); witness != nil { // opening the log reports any fault
		own.Owner = witness.Owner
	}
	for _, dir := range c.Dirs() {
		if slices.Contains(from.Dirs(), dir) {
			continue
		}
		s := p.survey(c.FS, dir, storeID, true)
		if err := s.foreign(&own); err != nil {
			return err
		}
		if err := vfs.MkdirAll(c.FS, dir); err != nil {
			return fmt.Errorf("%s cannot hold the log: %w; choose another folder", dir, err)
		}
	}
	return nil
}

func with(ctx context.Context, cfg Config, storeID [16]byte, work func(*Pair) error) error {
	p := New(cfg)
	defer p.Close()
	err := p.LockFolders()
	if err == nil {
		err = p.Examine(storeID)
	}
	if err == nil {
		err = p.Mend(ctx, 0, nil)
	}
	if err != nil {
		return err
	}
	return work(p)
}

func (p *Pair) catchUp(ctx context.Context, o RebuildOptions) error {
	if err := p.begin(); err != nil {
		return err
	}
	return p.Rebuild(ctx, o)
}

// Usable lists the folders beside which a new log may be made, the best first. The copy in the
// other is rebuilt once that log has taken its place.
func (c Config) Usable() []string {
	dirs := c.Dirs()
	if len(dirs) == 1 {
		return dirs
	}
	witness, _ := readRecord(c.FS, c.DataDir, false)
	if witness == nil {
		return dirs
	}
	if p, err := View(c, witness.StoreID); err == nil {
		return p.CurrentDirs()
	}
	if witness.unmounted(c.FS, dirs[0]) != nil {
		return dirs[1:]
	}
	return dirs
}

// unmounted fails if dir is no longer on the disk that it was on when it was last current.
func (r *record) unmounted(fsys vfs.FS, dir string) error {
	place, err := fsys.Locate(dir)
	if err == nil && len(place.Mount) < int(r.mountOf(dir).Length) {
		return fmt.Errorf("its disk is not mounted, so it would lie on the one at %s; mount it, or name the folder again with `keelq log migrate` if it is to be there", place.Mount)
	}
	return err
}
