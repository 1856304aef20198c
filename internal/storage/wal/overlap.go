package wal

import (
	"slices"
	"sync"
	"time"
)

// On a slow disk a write starts before the last has been synced. With maxFlights of them evenly
// spaced, a commit waits at most a quarter of a write time for its own write to begin.
const (
	maxFlights = 4
	// Below slowDisk, more and smaller writes cost the processors more than they save in waiting.
	slowDisk = 500 * time.Microsecond
	// restWrites go one at a time after the disk has shown that it serves them so anyway.
	restWrites = 1024
)

// overlap is the writes that the writer does not wait for.
type overlap struct {
	flying     []*flight // oldest first
	spare      []*flight
	writing    sync.WaitGroup // those that still touch the file
	launchedAt time.Time
	confirmed  int // records, since the writer last gathered
	pace       pace
}

func (o *overlap) busy() bool { return len(o.flying) > 0 }

// since is when the oldest write in flight was launched, or the zero time.
func (o *overlap) since() time.Time {
	if !o.busy() {
		return time.Time{}
	}
	return o.flying[0].launchedAt
}

func (o *overlap) closeFiles() {
	o.writing.Wait()
	for _, f := range slices.Concat(o.flying, o.spare) {
		if f.file != nil {
			f.file.Close() // its errors were its sync's
			f.file = nil
		}
	}
}

// overlaps reports whether the next frame may be one of several in flight. The first of an
// epoch goes alone, so whatever a crash leaves behind a gap has an epoch that the next start
// finds in the chain, and exceeds.
func (w *writer) overlaps() bool {
	return w.overlap.pace.pays() && w.extent.version >= overlapVersion && w.synced.epoch == w.packer.epoch && w.next.File == nil
}

// nextFlight returns a flight if one may be launched now, or else the time from which one
// may, if time is all that it takes.
func (w *writer) nextFlight(now time.Time) (f *flight, notBefore time.Time) {
	o := &w.overlap
	if !w.overlaps() || len(o.flying) == maxFlights {
		return nil, time.Time{}
	}
	if due := o.launchedAt.Add(o.pace.gap()); o.busy() && now.Before(due) {
		return nil, due
	}
	if len(o.spare) == 0 {
		o.spare = append(o.spare, w.newFlight())
	}
	if f = o.spare[len(o.spare)-1]; f.file == nil && !w.openFor(f) {
		o.pace.rest = restWrites
		return nil, time.Time{}
	}
	return f, time.Time{}
}

func (w *writer) newFlight() *flight {
	f := new(flight)
	f.fly = func() {
		defer w.overlap.writing.Done()
		f.write(f.file)
		f.ended.Store(true)
		wake(w.log.wakeWriter)
	}
	return f
}

// openFor gives f a descriptor of its own. Linux reports a failed write-back once to each, so
// of two syncs that shared one, the wrong one could take the error and the other succeed.
func (w *writer) openFor(f *flight) bool {
	cfg := &w.log.cfg
	path := cfg.extentPath(w.extent.number)
	file, err := cfg.FS.Open(path)
	if err != nil {
		return false // the writer's own descriptor serves
	}
	if same, err := w.extent.HasName(path); err != nil || !same {
		file.Close()
		return false
	}
	f.file = file
	return true
}

// launch begins to write the flight that nextFlight has returned.
func (w *writer) launch(f *flight, j job) error {
	if err := w.fill(f, j); err != nil {
		return err
	}
	o := &w.overlap
	o.launchedAt = time.Now()
	o.spare, o.flying = o.spare[:len(o.spare)-1], append(o.flying, f)
	f.launchedAt = o.launchedAt
	o.writing.Add(1)
	go f.fly()
	return nil
}

// land reports the writes that have ended, as far as the first that has not.
func (w *writer) land() error {
	for o := &w.overlap; o.busy() && o.flying[0].ended.Swap(false); {
		f := o.flying[0]
		o.flying, o.spare = slices.Delete(o.flying, 0, 1), append(o.spare, f)
		o.confirmed += len(f.completed)
		if err := w.report(f); err != nil {
			return err
		}
	}
	return nil
}

// A yield that finds nothing to run takes about a microsecond, and one behind busy goroutines can take a time slice.
const (
	maxIdleYields, maxYields = 32, 128
	maxGathering             = slowDisk / 2
)

// gather yields to the commits that are on their way, which would wait for the next flight.
// Those just confirmed may be running on other processors, so it goes on while they keep coming.
func (w *writer) gather() {
	expected, began := w.overlap.confirmed, time.Now()
	w.overlap.confirmed = 0
	for queued, idle, n := 0, 0, 0; idle < maxIdleYields && n < maxYields; idle, n = idle+1, n+1 {
		w.yielder.yield()
		w.log.mu.Lock()
		now := len(w.log.incoming.entries)
		w.log.mu.Unlock()
		if now >= expected || expected == 1 || time.Since(began) > maxGathering {
			return
		} else if now > queued {
			queued, idle = now, 0
		}
	}
}

// pace learns from the times of writes whether overlapping them pays.
type pace struct {
	// alone and beside follow the median of writes that began with none in flight, and with some.
	alone, beside time.Duration
	rest          int // writes to go before overlap is tried again
}

func (p *pace) pays() bool { return p.alone >= slowDisk && p.rest == 0 }

func (p *pace) gap() time.Duration { return max(p.alone, p.beside) / maxFlights }

func (p *pace) note(took time.Duration, beside bool) {
	if !beside {
		p.alone, p.rest = towards(p.alone, took), max(p.rest-1, 0)
		if took > p.alone*5/4 {
			p.rest = max(p.rest, 1) // the estimate has some way to go
		}
		return
	}
	// A write that waits for the others in the disk gains nothing by starting early.
	if p.beside = towards(max(p.beside, p.alone), took); p.beside > p.alone*3/2 {
		p.beside, p.rest = 0, restWrites
	}
}

// towards moves an estimate by at most an eighth, so that one stall does not change it much.
func towards(estimate, sample time.Duration) time.Duration {
	step := max(estimate, slowDisk) / 8
	return min(max(sample, estimate-step), estimate+step)
}
