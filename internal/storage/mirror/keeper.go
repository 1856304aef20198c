package mirror

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

const (
	lookInterval = 2 * time.Second
	// A copy that has failed rests for a look, and twice as long each time that it fails again
	// soon after a rebuild, since each failure holds up commits for a moment.
	maxRest = 32 * lookInterval

	// The scrub compares the copies, so that damage is found while one is still whole.
	scrubInterval = time.Hour
	scrubBytes    = 64 << 20 // at each look
)

// keeper is the goroutine that watches the copies, rebuilds one that is out, and scrubs.
type keeper struct {
	cancel context.CancelFunc
	done   chan struct{}

	mu       sync.Mutex
	suspects []string // extents of which a read has failed

	rebuildAt, rebuiltAt time.Time // rebuildAt is zero while both copies are current
	rest                 time.Duration
	reported             string // why the last rebuild failed
	scrubAt              time.Time
	unscrubbed           []string // the latest last
}

// Tend begins the background work, which Close ends. needs is as in RebuildOptions.
func (p *Pair) Tend(needs func(extent uint64) bool) {
	if len(p.copies) == 1 {
		return
	}
	k := &p.keeper
	ctx, cancel := context.WithCancel(context.Background())
	k.cancel, k.done, k.rest = cancel, make(chan struct{}), lookInterval
	if copies := p.serving(current); copies[0] == 0 || copies[1] == 0 {
		k.rebuildAt = time.Now()
	}
	p.measure()
	go func() {
		defer close(k.done)
		for ; ctx.Err() == nil; chans.Wait(ctx.Done(), lookInterval) {
			p.checkRecords()
			if copies := p.serving(current); copies[0] == 0 || copies[1] == 0 {
				k.rebuild(ctx, p, needs)
			} else if names, err := p.evenOut(ctx); err == nil { // or else the log meets that fault
				k.scrub(ctx, p, names)
			}
			p.measure()
		}
	}()
}

// stop reports whether the keeper has ended. It does not wait for good, since a disk may hang.
func (k *keeper) stop() bool {
	if k.cancel == nil {
		return true
	}
	k.cancel()
	k.cancel = nil
	chans.Wait(k.done, maxLag)
	return chans.Closed(k.done)
}

func (k *keeper) suspect(name string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.Contains(k.suspects, name) {
		k.suspects = append(k.suspects, name)
	}
}

func (k *keeper) rebuild(ctx context.Context, p *Pair, needs func(uint64) bool) {
	now := time.Now()
	if k.rebuildAt.IsZero() {
		if k.rest = min(2*k.rest, maxRest); now.Sub(k.rebuiltAt) > maxRest {
			k.rest = lookInterval
		}
		k.rebuildAt = now.Add(k.rest)
	}
	if now.Before(k.rebuildAt) {
		return
	}
	err := p.Rebuild(ctx, RebuildOptions{Needs: needs})
	if copies := p.serving(current); copies[0] != 0 && copies[1] != 0 {
		k.rebuildAt, k.rebuiltAt, k.reported = time.Time{}, time.Now(), ""
	} else {
		k.rebuildAt = time.Now().Add(min(4*time.Since(now), maxRest)) // an attempt that got far has cost the other disk much
	}
	if err != nil && ctx.Err() == nil && err.Error() != k.reported {
		k.reported = err.Error()
		p.ReportUnbuilt(err)
	}
}

func (k *keeper) scrub(ctx context.Context, p *Pair, names []string) {
	if now := time.Now(); len(k.unscrubbed) == 0 && !now.Before(k.scrubAt) {
		k.unscrubbed, k.scrubAt = slices.DeleteFunc(names, func(name string) bool { return !wal.IsExtent(name) }), now.Add(scrubInterval)
	}
	k.mu.Lock()
	k.unscrubbed, k.suspects = append(k.unscrubbed, k.suspects...), nil
	k.mu.Unlock()
	for read := int64(0); read < scrubBytes && len(k.unscrubbed) > 0 && ctx.Err() == nil; {
		last := len(k.unscrubbed) - 1
		name := k.unscrubbed[last]
		info, _ := p.Stat(p.path(0, name))
		k.unscrubbed, read = k.unscrubbed[:last], read+info.Size
		_ = p.heal(ctx, name, healOptions{background: true}) // it drops a copy that is at fault
	}
}

// checkRecords notices a folder that has vanished or been replaced while nothing was written.
// If no copy has its record, they are given one again, as the log puts back its extents.
func (p *Pair) checkRecords() {
	p.recording.Lock() // no record is half written
	copies, own := p.serving(current), p.ledger
	p.recording.Unlock()
	if own.fresh {
		return
	}
	lacks := func(i int) error {
		dir := p.copies[i].dir
		r, err := readRecord(p.disk(i), dir, false)
		if err == nil && (r == nil || r.StoreID != own.StoreID || r.Generation < own.Generation) {
			err = fmt.Errorf("%s has been deleted or replaced", filepath.Join(dir, RecordFile))
		}
		return err
	}
	displaced := false
	errs := inTurn(copies, func(i int) error {
		err := lacks(i)
		if err == nil || vfs.Exists(p.disk(i), p.lockPath(i)) {
			// A lock file that cannot be made is tried again at the next look.
			if lockErr := p.keepLocked(i); errors.Is(lockErr, vfs.ErrLocked) {
				err, displaced = lockErr, true
			}
		}
		return err
	})
	if p.judge(copies, errs) != nil && !displaced && p.stillHoldsLog() || !displaced && (own.inDoubt || p.lacksWitness(own.Generation)) {
		_ = p.recordAll() // tried again at the next look
	}
}

// lacksWitness is false too where the data folder has become another queue manager's.
func (p *Pair) lacksWitness(generation uint64) bool {
	r, err := readRecord(p.FS, p.cfg.DataDir, false)
	return err == nil && (r == nil || r.StoreID == p.storeID && r.Generation < generation)
}

func (p *Pair) stillHoldsLog() bool {
	for _, dir := range p.CurrentDirs() {
		if log, err := wal.Identify(wal.Config{FS: p.FS, Dir: dir}); err != nil || log.StoreID != p.storeID {
			return false
		}
	}
	return true
}

func (p *Pair) measure() {
	for i, life := range p.serving(current) {
		if i < len(p.copies) {
			var space vfs.Space
			if life != 0 {
				space, _ = p.disk(i).Space(p.copies[i].dir) // unknown is zero
			}
			p.describe(i, func(s *CopyStatus) { s.Space = space })
		}
	}
}
