package mirror

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Mend brings two current copies into line before a replay. It puts back each file that one
// lacks, and heals the extents from that one on, and those at the paths that are suspect.
func (p *Pair) Mend(ctx context.Context, from uint64, suspect []string) error {
	copies := p.serving(current)
	if copies[0] == 0 || copies[1] == 0 {
		return nil
	}
	names, err := p.evenOut(ctx)
	for _, name := range names {
		n, numbered := wal.ParseExtentName(name)
		isSuspect := slices.Contains(suspect, p.path(0, name)) || slices.Contains(suspect, p.path(1, name))
		if err == nil && wal.IsExtent(name) && (!numbered || n >= from || isSuspect) {
			err = p.heal(ctx, name, healOptions{synced: true, hasty: numbered && n > from && !isSuspect})
		}
	}
	return err
}

// Heal implements wal.Copies. If it fails, the log meets the same damage again.
func (p *Pair) Heal(path string) {
	if name, ok := p.within(path); ok {
		p.heals.Add(1)
		_ = p.heal(context.Background(), name, healOptions{})
	}
}

type healOptions struct {
	synced     bool // go by what the disks have, once they have all that was written
	background bool // likewise, of what is not being written
	hasty      bool
}

// healing is the comparison of one extent's copies.
type healing struct {
	healOptions
	pair   *Pair
	name   string
	lives  lives  // of the current copies
	sides  [2]int // the copies, in the order in which they are compared
	files  [2]vfs.File
	faults [2]error // by side
	frames [2]int   // repaired, by side
	first  [2]int64 // the offset of the first of those
	unread [2]int   // pages, by side
}

// heal compares two current copies, or else lets one that is stale lend to the other.
func (p *Pair) heal(ctx context.Context, name string, o healOptions) error {
	h := &healing{healOptions: o, pair: p, name: name, lives: p.serving(current), sides: [2]int{0, 1}}
	if h.lives[0] == 0 {
		h.sides = [2]int{1, 0}
	}
	stale := h.lives[h.sides[1]] == 0
	if len(p.copies) == 1 || stale && !p.lends(h.sides[1]) {
		return nil
	}
	if p.overlay != nil {
		p.overlay.healing.Lock()
		defer p.overlay.healing.Unlock()
		if p.overlay.has(name) {
			return nil
		}
	}
	for side, i := range h.sides {
		open := p.disk(i).Open
		if p.overlay != nil || h.lives[i] == 0 {
			open = p.disk(i).OpenRead
		}
		f, err := open(p.path(i, name))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the other is read, and evenOut copies it
		} else if h.faults[side] = err; err != nil {
			return h.end(stale)
		}
		defer f.Close()
		if h.files[side] = f; o.synced {
			h.faults[side] = fromDisk(f)
		} else if o.background {
			h.faults[side] = f.DropCache()
		}
	}
	if h.faults == [2]error{} {
		read := func(side int, b []byte, offset int64) error {
			return errors.Join(h.read(side, b, offset), context.Cause(ctx))
		}
		c := wal.Comparison{Name: name, StoreID: p.storeID, Read: read, Repair: h.repair, Stale: stale, Hasty: o.hasty}
		_ = c.Run() // its error is among the faults, or is the context's
	}
	return errors.Join(h.end(stale), context.Cause(ctx))
}

func (p *Pair) lends(i int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.copies[i].lends
}

// end makes the repairs durable, and drops a copy that could not be read or repaired.
func (h *healing) end(stale bool) error {
	var errs [2]error
	for side, i := range h.sides {
		if h.frames[side] > 0 && h.faults[side] == nil {
			if h.faults[side] = h.files[side].Sync(); h.faults[side] == nil {
				h.pair.reportHealed(i, h.name, h.frames[side], h.first[side])
			}
		}
		errs[i] = h.faults[side]
	}
	if stale {
		return h.faults[0]
	}
	return h.pair.judge(h.lives, errs)
}

// maxBadPages is how many of an extent may be unreadable before the disk counts as failed.
const maxBadPages = 64

// read gives zeros for a bad sector, so that it is written again, and beyond the end of the file.
func (h *healing) read(side int, b []byte, offset int64) error {
	n, err := h.files[side].ReadAt(b, offset)
	switch {
	case n == len(b) || errors.Is(err, io.EOF):
		clear(b[n:])
	case errors.Is(err, errHangs) || h.unread[side] == maxBadPages && len(b) <= vfs.PageSize:
		h.faults[side] = err
		return err
	case len(b) > vfs.PageSize:
		for at := 0; at < len(b); at += vfs.PageSize {
			if err := h.read(side, b[at:min(at+vfs.PageSize, len(b))], offset+int64(at)); err != nil {
				return err
			}
		}
	default:
		if n, _ = h.files[side].ReadAt(b, offset); n < len(b) {
			h.unread[side]++
			clear(b)
		}
	}
	return nil
}

// repair writes only if the copies are still as they were found. What was being written, or
// an extent that has been reused since, only looked like damage.
func (h *healing) repair(r wal.Repair) error {
	p := h.pair
	if p.overlay != nil {
		p.overlay.add(h.name, r)
		return nil
	}
	p.gate.Lock()
	defer p.gate.Unlock()
	if p.serving(joining) != h.lives {
		return errChanged
	}
	holds := func(side int, want []byte, offset int64) bool {
		b := make([]byte, len(want))
		return h.read(side, b, offset) == nil && bytes.Equal(b, want)
	}
	for side, i := range h.sides {
		if h.lives[i] != 0 && (!holds(side, r.Found[side], r.Offset) || r.Offset > 0 && !holds(side, r.Header, 0)) {
			if h.background {
				return errChanged // it would chase the log's writer
			}
			return nil // another comparison may have been quicker, but not got as far as this one needs
		}
	}
	for side, i := range h.sides {
		if h.lives[i] == 0 || bytes.Equal(r.Found[side], r.Whole) {
			continue
		}
		if _, h.faults[side] = writeDifference(h.files[side], r.Found[side], r.Whole, r.Offset); h.faults[side] != nil {
			return h.faults[side]
		}
		if h.frames[side]++; h.frames[side] == 1 {
			h.first[side] = r.Offset
		}
		p.noteChange(h.name, span{r.Offset, r.Offset + int64(len(r.Whole))})
	}
	return nil
}

var errChanged = errors.New("the log has changed meanwhile")

// writeDifference writes only the pages that differ, since a power cut may garble any that is written.
func writeDifference(f vfs.File, have, want []byte, offset int64) (written int, err error) {
	differs := func(at int) bool {
		end := min(at+vfs.PageSize, len(want))
		return end > len(have) || !bytes.Equal(have[at:end], want[at:end])
	}
	for from := 0; from < len(want); from += vfs.PageSize {
		to := from
		for to < len(want) && differs(to) {
			to = min(to+vfs.PageSize, len(want))
		}
		if to > from {
			if _, err := f.WriteAt(want[from:to], offset+int64(from)); err != nil {
				return written, err
			}
		}
		written, from = written+to-from, to
	}
	return written, nil
}

// Align implements wal.Copies. The first copy that can be read counts.
func (p *Pair) Align(path string, from int64) error {
	name, _ := p.within(path)
	copies := p.serving(current)
	if copies[0] == 0 || copies[1] == 0 {
		return nil
	}
	source, err := p.OpenRead(path)
	if err != nil {
		return err
	}
	defer source.Close()
	size, err := source.Size()
	if err != nil {
		return err
	}
	target, err := p.disk(1).Open(p.path(1, name))
	if err == nil {
		defer target.Close()
		t := transfer{ctx: context.Background()}
		if err = t.copy(source, target, span{from, size}); t.sourceFault != nil {
			return err
		} else if err == nil {
			err = target.Sync()
		}
	}
	return p.judge(copies, [2]error{nil, err})
}

// evenOut gives each of two current copies the files that it lacks, and their full length. It
// returns the names of all.
func (p *Pair) evenOut(ctx context.Context) ([]string, error) {
	copies := p.serving(current)
	sizes, errs := p.listCopies(copies)
	if err := p.judge(copies, errs); err != nil {
		return nil, err
	}
	names := namesIn(sizes)
	for _, name := range names {
		for i := range sizes {
			own, has := sizes[i][name]
			other, otherHas := sizes[1-i][name]
			var errs [2]error
			switch {
			case !wal.IsKept(name) || !otherHas || copies != p.serving(current):
			case !has:
				errs[i] = p.putBack(ctx, i, name, copies)
			case own < other:
				errs[i] = p.lengthen(ctx, i, name, other)
			}
			if err := context.Cause(ctx); err != nil {
				return nil, err
			} else if err := p.judge(copies, errs); err != nil {
				return nil, err
			}
		}
	}
	return names, nil
}

// putBack copies a file to the copy that lacks it. Had the log opened it meanwhile to write
// it, that copy would have been dropped. The error is that copy's.
func (p *Pair) putBack(ctx context.Context, i int, name string, copies lives) error {
	from, to := p.path(1-i, name), p.path(i, name)
	source, err := p.disk(1 - i).OpenRead(from)
	if err != nil {
		return nil //nolint:nilerr // it has been renamed or removed since, or the next look tries again
	}
	defer source.Close()
	ifStillLacking := func(then func() error) error {
		p.gate.Lock()
		defer p.gate.Unlock()
		if named, _ := source.HasName(from); !named || vfs.Exists(p.disk(i), to) || copies != p.serving(current) {
			return errChanged
		}
		return then()
	}
	if ifStillLacking(func() error { return nil }) != nil {
		return nil
	}
	draft, t := to+vfs.TempSuffix, transfer{ctx: ctx}
	target, err := p.disk(i).Create(draft)
	if err != nil {
		return err
	}
	if err = t.copyFile(source, target, everything); err == nil {
		err = target.Sync()
	}
	if err = errors.Join(err, target.Close()); err == nil {
		err = ifStillLacking(func() error {
			defer p.copies[i].putBacks.Add(1)
			return p.disk(i).Rename(draft, to)
		})
	}
	if err != nil {
		_ = p.disk(i).Remove(draft) // the next attempt overwrites it
		if errors.Is(err, errChanged) {
			return nil
		}
		return err
	}
	if err = p.disk(i).SyncDir(p.copies[i].dir); err == nil {
		p.reportPutBack(i, name)
	}
	return err
}

// lengthen is for a file that has been cut short.
func (p *Pair) lengthen(ctx context.Context, i int, name string, size int64) error {
	f, err := p.disk(i).Open(p.path(i, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	if err := errors.Join(f.Allocate(size), f.Sync()); err != nil {
		return err
	}
	_ = p.heal(ctx, name, healOptions{background: true}) // it drops a copy that is at fault
	return nil
}
