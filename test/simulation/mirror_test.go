package simulation

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

var mirrors = flag.Int("mirrors", 10, "how many seeds TestAMirroredLog runs")

const roundsPerMirror = 14

var logMounts = [2]string{"/logs", "/mirror"}

// twinWorld has a disk for the data, and one for each copy of the log. Only one of those, the
// victim, is harmed until both copies have been seen to be whole. No client may notice.
type twinWorld struct {
	*world
	disks  simdisk.Mounts
	dirs   [2]string
	victim int
	// spoilt is set once the victim has lost what it had synced, and so may not be left alone.
	spoilt atomic.Bool
	// earlier are the victim's files as they once were.
	earlier map[string][]byte
}

func newTwinWorld(seed uint64) *twinWorld {
	w := &twinWorld{world: newWorld(seed), dirs: [2]string{"/logs/SIM/active", "/mirror/SIM/active"}}
	w.disks, w.config.LogMirrorDir = simdisk.Mounts{"/": w.disk}, w.dirs[1]
	for _, mount := range logMounts {
		w.newDisk(mount)
	}
	return w
}

func (w *twinWorld) newDisk(mount string) {
	delete(w.disks, mount)
	if err := w.disks.Mount(mount, simdisk.New(w.rng.Uint64())); err != nil {
		w.model.fail(err)
	}
}

// harm is what befalls the victim at one of its I/Os.
type harm int

const (
	unharmed harm = iota
	failsOnce
	failsForAWhile
	fills
	hangs
	isDeleted
	losesAFile
	harms
)

// spell is one run of the queue manager.
type spell struct {
	*twinWorld
	mounted simdisk.Mounts
	harming sync.WaitGroup

	mu           sync.Mutex
	rng          *rand.Rand
	latency      time.Duration
	untilCut     int // I/Os on any disk
	untilHarm    int // on the victim
	harm         harm
	failingUntil time.Time
	kill, over   bool
}

func (w *twinWorld) newSpell(calm bool) *spell {
	rng := w.rng
	s := &spell{twinWorld: w, mounted: maps.Clone(w.disks), rng: rand.New(rand.NewPCG(rng.Uint64(), 4)), latency: 10 * time.Microsecond << rng.IntN(9), kill: rng.IntN(5) == 0}
	if !calm {
		s.untilCut, s.untilHarm, s.harm = 1+rng.IntN(32<<rng.IntN(8)), 1+rng.IntN(16<<rng.IntN(6)), harm(rng.IntN(int(harms)))
	}
	return s
}

func (s *spell) hook(onVictim bool) func(simdisk.Op) error {
	return func(op simdisk.Op) error {
		s.mu.Lock()
		delay, due := time.Duration(s.rng.Int64N(int64(s.latency))), unharmed
		if op.Kind != simdisk.OpRead {
			if s.untilCut--; s.untilCut == 0 {
				s.cut()
			}
		}
		if onVictim {
			if s.untilHarm--; s.untilHarm == 0 {
				due = s.harm
			}
		}
		if due == failsForAWhile {
			s.failingUntil = time.Now().Add(time.Second << s.rng.IntN(6))
		}
		failing, pick := onVictim && time.Now().Before(s.failingUntil), s.rng.Int()
		s.mu.Unlock()

		if op.Kind != simdisk.OpRead {
			time.Sleep(delay)
		}
		if due == failsOnce || failing {
			return simdisk.ErrIO
		}
		s.inflict(due, pick)
		return nil
	}
}

func (s *spell) inflict(due harm, pick int) {
	dir := s.dirs[s.victim]
	disk := s.mounted.Of(dir)
	switch due {
	case fills:
		disk.SetCapacity(0)
	case hangs:
		time.Sleep(15 * time.Second)
	case isDeleted:
		s.spoilt.Store(true)
		s.harming.Go(func() { _ = vfs.RemoveAll(disk, path.Dir(dir)) }) // the power may go
	case losesAFile:
		s.spoilt.Store(true)
		if files := filesIn(disk, dir); len(files) > 0 {
			s.harming.Go(func() { _ = disk.Remove(files[pick%len(files)]) })
		}
	default:
	}
}

// cut needs s.mu. The data disk goes first, or a log disk could be dropped for losing power before the other.
func (s *spell) cut() {
	if s.over {
		return
	}
	s.over = true
	s.troubled.Store(true)
	for _, mount := range [...]string{"/", logMounts[0], logMounts[1]} {
		if s.kill {
			s.disks[mount] = s.disks[mount].Kill()
		} else {
			s.disks[mount] = s.disks[mount].PowerCut()
		}
	}
}

func (s *spell) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cut()
}

// run returns the error of the start, if that was refused. Any other fails the seed.
func (s *spell) run(work func(*engine.Manager) error) (refusal error) {
	s.troubled.Store(false)
	for mount, disk := range s.mounted {
		disk.SetHook(s.hook(mount == logMounts[s.victim]))
	}
	defer s.harming.Wait()
	defer s.end()
	s.config.FS = s.mounted
	m, err := engine.Open(ctx, s.config)
	if err != nil {
		if s.troubled.Load() {
			return nil
		}
		return err
	}
	if s.blame(work(m)); s.world.rng.IntN(4) > 0 {
		s.end()
	}
	s.blame(m.Close(ctx))
	return nil
}

// storm has work on both sides of a rest, so that some meets a rebuild.
func (w *twinWorld) storm() error {
	s := w.newSpell(false)
	w.harmAtRest(s)
	return s.run(func(m *engine.Manager) error {
		began := time.Now()
		if err := w.work(m, 30); err != nil {
			return err
		}
		for i := 0; i < 3 && !w.troubled.Load(); i++ {
			time.Sleep(time.Until(began.Add(time.Since(began).Truncate(2*time.Second) + 2*time.Second))) // until the next look
			w.serveClients(m, 15)
		}
		return nil
	})
}

// harmAtRest comes before a start.
func (w *twinWorld) harmAtRest(s *spell) {
	mount, dir := logMounts[w.victim], w.dirs[w.victim]
	disk := w.disks[mount]
	switch n := w.rng.IntN(12); n {
	case 0:
		delete(s.mounted, mount)
	case 1:
		w.newDisk(mount)
		s.mounted[mount] = w.disks[mount]
	case 2, 3:
		w.spoilt.Store(true)
		for range 1 + w.rng.IntN(4) {
			w.damage(disk, dir)
		}
	case 4:
		w.earlier = map[string][]byte{}
		for _, name := range filesIn(disk, dir) {
			w.earlier[name] = testkit.Must(vfs.ReadFile(disk, name))
		}
	case 5:
		if w.earlier != nil {
			w.newDisk(mount)
			w.spoilt.Store(true)
			s.mounted[mount] = w.disks[mount]
			for name, contents := range w.earlier {
				w.blame(errors.Join(vfs.MkdirAll(w.disks, dir), vfs.WriteFileAtomic(w.disks, name, contents)))
			}
		}
	case 6, 7, 8:
		disk.SetCapacity(simdisk.DefaultCapacity)
	}
}

// damage garbles, wipes the end of, shortens or removes a file. The disk may be full.
func (w *twinWorld) damage(disk *simdisk.Disk, dir string) {
	files := filesIn(disk, dir)
	if len(files) == 0 {
		return
	}
	name := files[w.rng.IntN(len(files))]
	f := testkit.Must(disk.Open(name))
	defer f.Close()
	size := testkit.Must(f.Size())
	switch at := w.rng.Int64N(size/vfs.PageSize+1) * vfs.PageSize / (1 + w.rng.Int64N(2)); w.rng.IntN(5) {
	case 0:
		_ = disk.Remove(name)
	case 1:
		_ = f.Truncate(at)
	case 2:
		_, _ = f.WriteAt(make([]byte, size-at), at)
	default:
		_, _ = f.WriteAt([]byte("garbage"), min(at+w.rng.Int64N(80), max(size-7, 0)))
	}
	_ = f.Sync()
}

// mend lets the victim recover, and then either disk may be the next.
func (w *twinWorld) mend() error {
	w.disks[logMounts[w.victim]].SetCapacity(simdisk.DefaultCapacity)
	err := w.newSpell(true).run(func(m *engine.Manager) error {
		if err := w.work(m, 20); err != nil {
			return err
		}
		time.Sleep(time.Minute)
		return m.Status().Mirror.Err()
	})
	for _, mount := range logMounts {
		if files, _ := w.disks["/"].List(mount); len(files) > 0 {
			return fmt.Errorf("the empty mount point %s was taken for its disk", mount)
		}
	}
	w.spoilt.Store(false)
	w.victim, w.earlier = w.rng.IntN(2), nil
	return err
}

// leaveVictimAlone takes the other disk away. The start must have all confirmed work, or refuse.
func (w *twinWorld) leaveVictimAlone() error {
	w.disks[logMounts[w.victim]].SetCapacity(simdisk.DefaultCapacity)
	s := w.newSpell(true)
	delete(s.mounted, logMounts[1-w.victim])
	err := s.run(func(m *engine.Manager) error { return w.work(m, 10) })
	if _, refused := errors.AsType[*mirror.NoCopyError](err); refused {
		return nil
	}
	w.victim, w.earlier = 1-w.victim, nil
	return err
}

func (w *twinWorld) run() error {
	err := w.mend()
	for round := 0; round < roundsPerMirror && err == nil && w.model.err() == nil && (!w.vandals || !w.unprotected.Load()); round++ {
		switch n := w.rng.IntN(8); {
		case n == 0 || round == roundsPerMirror-1:
			err = w.mend()
		case n <= 3 && !w.spoilt.Load():
			if err = w.leaveVictimAlone(); err == nil {
				err = w.storm()
			}
		default:
			err = w.storm()
		}
	}
	time.Sleep(time.Minute) // for what has been left hanging on a disk
	return errors.Join(err, w.model.err())
}

func TestAMirroredLog(t *testing.T) {
	eachSeed(t, *mirrors, func(t *testing.T, seed uint64) (err error) {
		synctest.Test(t, func(*testing.T) { err = newTwinWorld(seed).run() })
		return err
	})
}
