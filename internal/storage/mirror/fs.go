package mirror

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

var (
	_ wal.Copies      = (*Pair)(nil)
	_ vfs.FolderMaker = (*Pair)(nil)
)

// within returns a file's name in the log's folder, or "." for that folder.
func (p *Pair) within(path string) (name string, ok bool) {
	if path = filepath.Clean(path); path == p.copies[0].dir {
		return ".", true
	}
	return filepath.Base(path), filepath.Dir(path) == p.copies[0].dir
}

func (p *Pair) path(i int, name string) string { return filepath.Join(p.copies[i].dir, name) }

// Shown implements wal.Copies.
func (p *Pair) Shown(path string) string {
	if name, ok := p.within(path); ok && p.serving(current)[0] == 0 {
		return p.path(1, name)
	}
	return path
}

// likelier chooses between two errors. That one copy lacks a file says little about the log.
func likelier(a, b error) error {
	if a == nil || b != nil && errors.Is(a, fs.ErrNotExist) {
		return b
	}
	return a
}

func inTurn(copies lives, op func(i int) error) (errs [2]error) {
	for i, life := range copies {
		if life != 0 {
			errs[i] = op(i)
		}
	}
	return errs
}

// atOnce runs an operation on the disks, and judges it. It may return while one of them hangs.
func (p *Pair) atOnce(copies lives, op func(i int) error) error {
	if copies[0] == 0 || copies[1] == 0 {
		return p.judge(copies, inTurn(copies, op))
	}
	type result struct {
		which int
		err   error
	}
	results := make(chan result, len(copies))
	for i := range copies {
		go func() { results <- result{i, op(i)} }()
	}
	first := <-results
	var second result
	lag := time.NewTimer(maxLag)
	defer lag.Stop()
	select {
	case second = <-results:
	case <-lag.C:
		if slow := 1 - first.which; first.err == nil && p.drop(slow, copies[slow], errHangs) == nil {
			p.abandoned.Add(1)
			p.addHanging(slow, 1)
			go func() {
				<-results
				p.addHanging(slow, -1)
			}()
			return nil
		}
		second = <-results
	}
	var errs [2]error
	errs[first.which], errs[second.which] = first.err, second.err
	return p.judge(copies, errs)
}

// change runs an operation on the names in the log's folder.
func (p *Pair) change(op func(i int) error, names ...string) error {
	if p.overlay != nil {
		return &fs.PathError{Op: "change", Path: p.copies[0].dir, Err: fs.ErrPermission}
	}
	p.gate.RLock()
	defer p.gate.RUnlock()
	copies := p.serving(joining)
	err := p.atOnce(copies, op)
	for _, name := range names {
		p.noteChange(name, everything)
	}
	return err
}

// ask returns nil if any current copy answers.
func (p *Pair) ask(op func(i int) error) (err error) {
	for i, life := range p.serving(current) {
		if life == 0 {
			continue
		}
		own := op(i)
		if own == nil {
			return nil
		}
		err = likelier(err, own)
	}
	return err
}

// Create implements vfs.FS.
func (p *Pair) Create(path string) (vfs.File, error) {
	name, ok := p.within(path)
	if !ok {
		return p.FS.Create(path)
	}
	return p.openToWrite(name, p.FS.Create, name)
}

// Open implements vfs.FS.
func (p *Pair) Open(path string) (vfs.File, error) {
	name, ok := p.within(path)
	if !ok {
		return p.FS.Open(path)
	} else if p.overlay != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrPermission}
	}
	return p.openToWrite(name, p.FS.Open)
}

func (p *Pair) openToWrite(name string, open func(string) (vfs.File, error), changed ...string) (vfs.File, error) {
	f := &file{pair: p, name: name, writable: true}
	err := p.change(func(i int) error {
		life := p.serving(out)[i] // no copy joins meanwhile
		opened, err := open(p.path(i, name))
		if err == nil {
			f.adopt(i, opened, life)
		}
		return err
	}, changed...)
	if err != nil {
		_ = f.Close() // nothing was written to it
		return nil, err
	}
	return f, nil
}

// OpenRead implements vfs.FS. One copy of the file is enough.
func (p *Pair) OpenRead(path string) (vfs.File, error) {
	name, ok := p.within(path)
	if !ok {
		return p.FS.OpenRead(path)
	}
	f := &file{pair: p, name: name}
	if h := f.handles(current); h.of[0] == nil && h.of[1] == nil {
		return nil, likelier(h.errs[0], h.errs[1])
	}
	return f, nil
}

// Rename implements vfs.FS.
func (p *Pair) Rename(fromPath, toPath string) error {
	from, fromLog := p.within(fromPath)
	to, toLog := p.within(toPath)
	if !fromLog && !toLog {
		return p.FS.Rename(fromPath, toPath)
	} else if fromLog != toLog {
		return &fs.PathError{Op: "rename", Path: fromPath, Err: errors.ErrUnsupported}
	}
	return p.change(func(i int) error { return p.FS.Rename(p.path(i, from), p.path(i, to)) }, from, to)
}

// Remove implements vfs.FS.
func (p *Pair) Remove(path string) error {
	name, ok := p.within(path)
	if !ok {
		return p.FS.Remove(path)
	}
	var removed atomic.Bool
	err := p.change(func(i int) error {
		err := p.FS.Remove(p.path(i, name))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		removed.Store(true)
		return err
	}, name)
	if err == nil && !removed.Load() {
		return &fs.PathError{Op: "remove", Path: path, Err: fs.ErrNotExist}
	}
	return err
}

// MkdirAll implements vfs.FolderMaker.
func (p *Pair) MkdirAll(dir string) error {
	name, ok := p.within(dir)
	if !ok {
		return vfs.MkdirAll(p.FS, dir)
	}
	return p.change(func(i int) error { return vfs.MkdirAll(p.FS, p.path(i, name)) }, name)
}

// SyncDir implements vfs.FS.
func (p *Pair) SyncDir(dir string) error {
	name, ok := p.within(dir)
	if !ok {
		return p.FS.SyncDir(dir)
	}
	return p.atOnce(p.serving(joining), func(i int) error { return p.FS.SyncDir(p.path(i, name)) })
}

// List implements vfs.FS. It has the files of either copy.
func (p *Pair) List(dir string) ([]vfs.Info, error) {
	if name, _ := p.within(dir); name != "." {
		return p.FS.List(dir)
	}
	copies := p.serving(current)
	sizes, errs := p.listCopies(copies)
	if err := p.judge(copies, errs); err != nil {
		return nil, err
	}
	var infos []vfs.Info
	for _, name := range namesIn(sizes) {
		infos = append(infos, vfs.Info{Name: name, Size: max(sizes[0][name], sizes[1][name])})
	}
	return infos, nil
}

// listCopies gives the sizes of the log's files in each copy.
func (p *Pair) listCopies(copies lives) (sizes [2]map[string]int64, errs [2]error) {
	errs = inTurn(copies, func(i int) error {
		infos, err := p.disk(i).List(p.copies[i].dir)
		sizes[i] = map[string]int64{}
		for _, info := range infos {
			if wal.IsOwn(info.Name) {
				sizes[i][info.Name] = info.Size
			}
		}
		return err
	})
	return sizes, errs
}

// namesIn is in the order of the extents.
func namesIn(sizes [2]map[string]int64) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(sizes[0])), maps.Keys(sizes[1]))
	slices.SortFunc(names, func(a, b string) int {
		if a[0] == b[0] && len(a) != len(b) {
			return len(a) - len(b)
		}
		return strings.Compare(a, b)
	})
	return slices.Compact(names)
}

// Stat implements vfs.FS.
func (p *Pair) Stat(path string) (info vfs.Info, err error) {
	name, ok := p.within(path)
	if !ok {
		return p.FS.Stat(path)
	}
	err = p.ask(func(i int) (err error) {
		info, err = p.disk(i).Stat(p.path(i, name))
		return err
	})
	return info, err
}

// Space implements vfs.FS, for the first copy that is current.
func (p *Pair) Space(dir string) (space vfs.Space, err error) {
	if _, ok := p.within(dir); !ok {
		return p.FS.Space(dir)
	}
	err = p.ask(func(i int) (err error) {
		space, err = p.disk(i).Space(p.copies[i].dir)
		return err
	})
	return space, err
}
