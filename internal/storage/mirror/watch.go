package mirror

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// maxLag is how long a disk may keep the log waiting while the other could serve.
const maxLag = 10 * time.Second

var errHangs = errors.New("the disk has not answered for " + maxLag.String() + ", and is left alone until it does or the queue manager is restarted")

// watched is a copy's disk, for all but the log's own changes, which atOnce times against each other.
//
// While an operation that was given up still hangs, all others fail. So the copy is dropped, and
// is not rebuilt until nothing is left that could change it late.
type watched struct {
	vfs.FS
	pair *Pair
	i    int
}

func (p *Pair) disk(i int) watched { return watched{p.FS, p, i} }

func (c *logCopy) isGivenUp() bool { return c.hanging > 0 || c.hung }

// isAlone is called with p.mu held.
func (p *Pair) isAlone(i int) bool {
	return p.copies[i].role == current && p.copies[1-i].role != current
}

func (p *Pair) hangs(i int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.copies[i].isGivenUp() && !p.isAlone(i)
}

func (p *Pair) addHanging(i, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.copies[i].hanging += n
}

// giveUp counts an operation as hanging, unless the other copy is no better.
func (p *Pair) giveUp(i int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, other := p.copies[i], p.copies[1-i]
	if p.isAlone(i) || other.isGivenUp() && !p.isAlone(1-i) {
		return false
	}
	c.hanging, c.hung = c.hanging+1, c.role == current
	return true
}

// timed may return while op still runs, which must therefore share no memory with the caller.
func timed[T any](d watched, op func() (T, error)) (none T, _ error) {
	if len(d.pair.copies) == 1 {
		return op()
	} else if d.pair.hangs(d.i) {
		return none, errHangs
	}
	var value T
	ended := make(chan error, 1)
	go func() {
		var err error
		value, err = op()
		ended <- err
	}()
	lag := time.NewTicker(maxLag)
	defer lag.Stop()
	for {
		select {
		case err := <-ended:
			return value, err
		case <-lag.C:
		}
		if d.pair.giveUp(d.i) {
			go func() {
				defer d.pair.addHanging(d.i, -1)
				err := <-ended
				if opened, ok := any(value).(io.Closer); ok && err == nil {
					_ = opened.Close() // nothing was written to it
				}
			}()
			return none, errHangs
		}
	}
}

func (d watched) do(op func() error) error {
	_, err := timed(d, func() (struct{}, error) { return struct{}{}, op() })
	return err
}

func timedOn[T any](d watched, op func(string) (T, error), name string) (T, error) {
	return timed(d, func() (T, error) { return op(name) })
}

func (d watched) open(open func(string) (vfs.File, error), name string) (vfs.File, error) {
	f, err := timedOn(d, open, name)
	if err != nil {
		return nil, err
	}
	return watchedFile{f, d}, nil
}

func (d watched) Create(name string) (vfs.File, error)   { return d.open(d.FS.Create, name) }
func (d watched) Open(name string) (vfs.File, error)     { return d.open(d.FS.Open, name) }
func (d watched) OpenRead(name string) (vfs.File, error) { return d.open(d.FS.OpenRead, name) }
func (d watched) List(dir string) ([]vfs.Info, error)    { return timedOn(d, d.FS.List, dir) }
func (d watched) Stat(name string) (vfs.Info, error)     { return timedOn(d, d.FS.Stat, name) }
func (d watched) Space(dir string) (vfs.Space, error)    { return timedOn(d, d.FS.Space, dir) }
func (d watched) Locate(name string) (vfs.Place, error)  { return timedOn(d, d.FS.Locate, name) }
func (d watched) Lock(name string) (io.Closer, error) {
	return timedOn(d, vfs.NotPrelocked(d.FS).Lock, name)
}

func (d watched) Rename(from, to string) error {
	return d.do(func() error { return d.FS.Rename(from, to) })
}
func (d watched) Remove(name string) error { return d.do(func() error { return d.FS.Remove(name) }) }
func (d watched) Mkdir(name string) error  { return d.do(func() error { return d.FS.Mkdir(name) }) }
func (d watched) SyncDir(dir string) error { return d.do(func() error { return d.FS.SyncDir(dir) }) }

type watchedFile struct {
	file vfs.File
	disk watched
}

func (f watchedFile) ReadAt(b []byte, offset int64) (int, error) {
	own := buffers.Get().(*[]byte)
	*own = slices.Grow((*own)[:0], len(b))[:len(b)]
	n, err := timed(f.disk, func() (int, error) { return f.file.ReadAt(*own, offset) })
	if !errors.Is(err, errHangs) {
		copy(b, (*own)[:n])
		buffers.Put(own)
	}
	return n, err
}

func (f watchedFile) WriteAt(b []byte, offset int64) (int, error) {
	own := bytes.Clone(b)
	return timed(f.disk, func() (int, error) { return f.file.WriteAt(own, offset) })
}

func (f watchedFile) Close() error {
	if !f.disk.pair.hangs(f.disk.i) {
		return f.disk.do(f.file.Close)
	}
	go f.file.Close()
	return errHangs
}

func (f watchedFile) Sync() error                       { return f.disk.do(f.file.Sync) }
func (f watchedFile) WriteBack() error                  { return f.disk.do(f.file.WriteBack) }
func (f watchedFile) DropCache() error                  { return f.disk.do(f.file.DropCache) }
func (f watchedFile) Size() (int64, error)              { return timed(f.disk, f.file.Size) }
func (f watchedFile) HasName(name string) (bool, error) { return timedOn(f.disk, f.file.HasName, name) }

func (f watchedFile) Allocate(size int64) error {
	return f.disk.do(func() error { return f.file.Allocate(size) })
}
func (f watchedFile) Truncate(size int64) error {
	return f.disk.do(func() error { return f.file.Truncate(size) })
}
