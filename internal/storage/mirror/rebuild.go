package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// A copy is rebuilt in passes while the log is written. The first takes all the files, and each
// later one what has changed during the last. Commits wait only while the last pass, which is
// small, goes to the page cache. Only pages that differ are written, so a disk that was away
// for a moment is soon back.
const (
	chunkBytes = 256 << 10
	// syncBytes bounds what a commit's sync may have to wait behind, and the last pass.
	syncBytes = 4 << 20
	// maxPasses is when a disk that is slower than the log is written counts as unfit.
	maxPasses = 100
)

// span is a stretch of a file.
type span struct{ from, to int64 }

var everything = span{0, math.MaxInt64}

// changes are what the log has done to its files, by name.
type changes map[string]span

// noteChange follows the change, with the gate still shared.
func (p *Pair) noteChange(name string, s span) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if before, ok := p.changes[name]; ok {
		s = span{min(before.from, s.from), max(before.to, s.to)}
	}
	if p.changes != nil && wal.IsOwn(name) {
		p.changes[name] = s
	}
}

// swapChanges returns those since the last call, and notes later ones in next, unless that is nil.
func (p *Pair) swapChanges(next changes) (last changes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last, p.changes = p.changes, next
	return last
}

func (p *Pair) hasFewChanges() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	var total int64
	for _, s := range p.changes {
		total += min(s.to-s.from, syncBytes+1)
	}
	return total <= syncBytes
}

// transfer copies bytes from one copy to the other.
type transfer struct {
	ctx         context.Context
	hurried     bool // commits are waiting, so it syncs nothing
	progress    func(bytes int64)
	written     int64
	sourceFault error
	have, want  []byte
}

// copyFile gives the target the source's length too.
func (t *transfer) copyFile(source, target vfs.File, s span) error {
	size, err := source.Size()
	if err != nil {
		return err
	}
	length, err := target.Size()
	if err == nil && length > size {
		err = target.Truncate(size)
	}
	if err != nil {
		return err
	}
	return t.copy(source, target, span{min(s.from, length) / vfs.PageSize * vfs.PageSize, min(s.to, size)})
}

func (t *transfer) copy(source, target vfs.File, s span) error {
	for at := s.from; at < s.to; at += chunkBytes {
		size := int(min(chunkBytes, s.to-at))
		t.want, t.have = slices.Grow(t.want[:0], size)[:size], slices.Grow(t.have[:0], size)[:size]
		n, err := source.ReadAt(t.want, at)
		if n < size && !errors.Is(err, io.EOF) { // or else it has just been emptied, which the next pass sees
			t.sourceFault = err
			return err
		}
		have, _ := target.ReadAt(t.have[:n], at) // what cannot be read is written
		if err := context.Cause(t.ctx); err != nil {
			return err // a stop may not have waited for those reads
		}
		written, err := writeDifference(target, t.have[:have], t.want[:n], at)
		before := t.written
		if t.written += int64(written); err == nil && !t.hurried && t.written/syncBytes > before/syncBytes {
			err = target.Sync()
		}
		if err != nil {
			return err
		}
		if t.progress != nil {
			t.progress(int64(size))
		}
	}
	return nil
}

// RebuildOptions are those of Rebuild.
type RebuildOptions struct {
	// OnAnyDisk are folders that are accepted even if their disks are no longer mounted where they were.
	OnAnyDisk []string
	// Needs, if set, says that the log cannot do without that extent. If the current copy has lost
	// it, the stale one's is kept.
	Needs func(extent uint64) bool
	// Progress, if set, is told how many bytes of the first pass are done.
	Progress func(done, total int64)
}

// rebuild is one attempt.
type rebuild struct {
	RebuildOptions
	transfer
	pair     *Pair
	from, to int
	unsynced []vfs.File
}

// Rebuild makes the copy that is out current again, if there is one. It follows Begin, and
// must not be called once Tend has been.
func (p *Pair) Rebuild(ctx context.Context, o RebuildOptions) error {
	to := slices.Index(new(p.serving(current))[:len(p.copies)], 0)
	if to < 0 {
		return nil
	}
	r := &rebuild{RebuildOptions: o, transfer: transfer{ctx: ctx}, pair: p, from: 1 - to, to: to}
	began, c := time.Now(), p.copies[to]
	err := r.run()
	p.swapChanges(nil)
	for _, f := range r.unsynced {
		_ = f.Close() // the attempt has failed
	}
	if err != nil {
		p.abandonJoin(to, err)
	}
	if p.serving(current)[to] != 0 { // even if the data folder does not say so yet
		p.describe(to, func(s *CopyStatus) { *s = CopyStatus{State: Current, Since: time.Now()} })
		p.reportRebuilt(to, r.written, time.Since(began))
	} else if err == nil {
		err = errors.New(p.Status().Copies[to].Fault)
	} else {
		p.describe(to, func(s *CopyStatus) { s.State, s.Fault, s.Copied, s.ToCopy = Failed, err.Error(), 0, 0 })
	}
	if err != nil {
		return fmt.Errorf("the copy of the log in %s could not be built: %w", c.dir, err)
	}
	return nil
}

func (r *rebuild) run() error {
	p := r.pair
	if err := r.claim(); err != nil {
		return err
	}
	p.swapChanges(changes{})
	if err := r.firstPass(); err != nil {
		return err
	}
	for pass := 0; ; pass++ {
		if joined, err := r.tryToJoin(); err != nil {
			return err
		} else if joined {
			break
		} else if pass == maxPasses {
			return errors.New("its disk does not keep up with the log")
		}
		if err := r.pass(p.swapChanges(changes{})); err != nil {
			return err
		}
	}
	if err := errors.Join(r.sync(), p.disk(r.to).SyncDir(p.copies[r.to].dir)); err != nil {
		return err
	}
	// From the first write of the record on, a start may take it for current, so it has to be.
	p.recording.Lock()
	p.mu.Lock()
	if c := p.copies[r.to]; c.role == joining {
		c.role, c.lends = current, true
	}
	p.mu.Unlock()
	p.recording.Unlock()
	return p.recordAll()
}

// claim makes sure that the folder is on its disk and is this queue manager's, and marks it as unfinished.
func (r *rebuild) claim() error {
	p := r.pair
	dir, disk := p.copies[r.to].dir, p.disk(r.to)
	if p.IsNew() {
		if err := p.recordAll(); err != nil {
			return err
		}
	}
	p.recording.Lock()
	own := p.ledger.record
	p.recording.Unlock()
	if err := own.unmounted(disk, dir); err != nil && !slices.Contains(r.OnAnyDisk, dir) {
		return err
	}
	s := p.survey(disk, dir, p.storeID, true)
	if s.err != nil {
		return s.err
	}
	if err := errors.Join(p.cfg.CheckPlaces(), s.foreign(&own)); err != nil {
		return err
	}
	if was := s.finding(p.storeID).record; was != nil && was.Generation > own.Generation+1 {
		return errors.New("it has gone on without this queue manager, so a copy of it uses that folder; choose another, or empty it")
	}
	if err := errors.Join(vfs.MkdirAll(disk, dir), context.Cause(r.ctx)); err != nil {
		return err
	}
	if err := p.keepLocked(r.to); err != nil {
		return err
	}
	p.mu.Lock()
	p.copies[r.to].lends = s.finding(p.storeID).record != nil
	p.mu.Unlock()
	return (&record{StoreID: p.storeID, Owner: own.Owner}).write(disk, dir, mayBeNew)
}

func (r *rebuild) firstPass() error {
	p := r.pair
	sizes, errs := p.listCopies(lives{1, 1})
	space, err := p.disk(r.to).Space(p.copies[r.to].dir)
	if err = errors.Join(errs[0], errs[1], err); err != nil {
		return err
	}
	all := changes{}
	var done, total, held int64
	for _, name := range namesIn(sizes) {
		all[name], total, held = everything, total+sizes[r.from][name], held+sizes[r.to][name]
	}
	if total-held > space.Free {
		return fmt.Errorf("%w: it needs %s more, and has %s free", vfs.ErrNoSpace, human.Bytes(total-held), human.Bytes(space.Free))
	}
	r.progress = func(bytes int64) {
		done = min(done+bytes, total)
		if p.describe(r.to, func(s *CopyStatus) { s.State, s.Copied, s.ToCopy = Rebuilding, done, total }); r.Progress != nil {
			r.Progress(done, total)
		}
	}
	r.progress(0)
	for _, name := range namesIn(sizes) {
		// This is the last chance for a frame that has gone bad in the current copy.
		if wal.IsExtent(name) && sizes[r.to][name] > 0 {
			if err := p.heal(r.ctx, name, healOptions{background: true}); err != nil {
				return err
			}
		}
	}
	return r.pass(all)
}

// pass removes first, which makes room.
func (r *rebuild) pass(changed changes) error {
	p := r.pair
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		if _, err := p.disk(r.from).Stat(p.path(r.from, name)); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if n, numbered := wal.ParseExtentName(name); numbered && r.Needs != nil && r.Needs(n) && p.lends(r.to) {
			continue
		}
		if err := p.disk(r.to).Remove(p.path(r.to, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		err := r.copyNamed(name, changed[name])
		if err == nil && !r.hurried {
			err = r.sync()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *rebuild) copyNamed(name string, s span) error {
	p := r.pair
	source, err := p.disk(r.from).OpenRead(p.path(r.from, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	target, err := p.disk(r.to).Open(p.path(r.to, name))
	if errors.Is(err, fs.ErrNotExist) {
		target, err = p.disk(r.to).Create(p.path(r.to, name))
	}
	if err != nil {
		return err
	}
	if r.unsynced = append(r.unsynced, target); s == everything {
		if err := fromDisk(target); err != nil {
			return err
		}
	}
	return r.copyFile(source, target, s)
}

func (r *rebuild) sync() (err error) {
	for _, f := range r.unsynced {
		err = errors.Join(err, f.Sync(), f.Close())
	}
	r.unsynced = nil
	return err
}

// tryToJoin makes the last pass, if little is left, and has the log write to both copies from then on.
func (r *rebuild) tryToJoin() (bool, error) {
	p := r.pair
	if !p.hasFewChanges() {
		return false, nil
	}
	p.gate.Lock()
	defer p.gate.Unlock()
	if !p.hasFewChanges() {
		return false, nil
	}
	r.hurried = true
	if err := r.pass(p.swapChanges(nil)); err != nil {
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.copies[r.to]
	c.role, c.life = joining, c.life+1
	return true, nil
}
