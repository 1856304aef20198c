package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var cutRounds = flag.Int("rounds", 1, "how many times to cut an online backup and its restore at every step")

// mounted has /far on a disk of its own, which can lose power while the other runs on.
type mounted struct{ near, far *simdisk.Disk }

const (
	farBackup = "/far/backup"
	farHome   = "/far/home"
)

func (d mounted) of(name string) *simdisk.Disk {
	if strings.HasPrefix(name, "/far") {
		return d.far
	}
	return d.near
}

func (d mounted) Create(name string) (vfs.File, error)   { return d.of(name).Create(name) }
func (d mounted) Open(name string) (vfs.File, error)     { return d.of(name).Open(name) }
func (d mounted) OpenRead(name string) (vfs.File, error) { return d.of(name).OpenRead(name) }
func (d mounted) Rename(from, to string) error           { return d.of(from).Rename(from, to) }
func (d mounted) Remove(name string) error               { return d.of(name).Remove(name) }
func (d mounted) Mkdir(name string) error                { return d.of(name).Mkdir(name) }
func (d mounted) SyncDir(name string) error              { return d.of(name).SyncDir(name) }
func (d mounted) List(dir string) ([]vfs.Info, error)    { return d.of(dir).List(dir) }
func (d mounted) Stat(name string) (vfs.Info, error)     { return d.of(name).Stat(name) }
func (d mounted) Lock(name string) (io.Closer, error)    { return d.of(name).Lock(name) }
func (d mounted) Space(dir string) (vfs.Space, error)    { return d.of(dir).Space(dir) }
func (d mounted) Locate(name string) (vfs.Place, error)  { return d.of(name).Locate(name) }

func farDisk(t *testing.T, seed int) *simdisk.Disk {
	disk := simdisk.New(uint64(seed))
	testkit.Check(t, vfs.MkdirAll(disk, "/far"))
	return disk
}

// outage is what befalls a disk: a power cut at one change, and other faults.
type outage struct {
	at    int                    // 0 for none
	fault func(simdisk.Op) error // may be nil
}

// strike makes each change take that long, for the source to work on in between.
func (o outage) strike(disk *simdisk.Disk, each time.Duration) (struck func() bool) {
	var changes atomic.Int64
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpRead {
			return nil
		}
		time.Sleep(each)
		if changes.Add(1) == int64(o.at) {
			disk.PowerCut()
		}
		if o.fault != nil {
			return o.fault(op)
		}
		return nil
	})
	return func() bool { return o.at > 0 && changes.Load() >= int64(o.at) }
}

const busyTokens, busyRing = 30, 3

// busy is a queue manager on which tokens go round a ring of queues, a transaction
// a hop, while checkpoints remove their files and merge those of a trickle.
type busy struct {
	*rig
	t         *testing.T
	confirmed [busyTokens]atomic.Int64
	overtaken int // backups during which tokens moved and queue files changed
}

func whileBusy(t *testing.T, s home.Settings, test func(*busy)) {
	b := &busy{rig: newRig(t, s), t: t}
	b.begin("PARKED", 5, 1000)()
	tx := b.Session.Begin()
	for token := range busyTokens {
		testkit.Check(t, putIn(b.Session, tx, fmt.Sprint("RING", token%busyRing), tokenBody(token, 0)))
	}
	testkit.Check(t, enginetest.Commit(tx))
	b.Disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync && strings.Contains(op.Path, "/log/") {
			time.Sleep(2 * time.Millisecond)
		}
		return nil
	})
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	keepDoing := func(work func() error) {
		load.Go(func() {
			for ctx.Err() == nil {
				if err := work(); err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for i := range busyRing {
		keepDoing(func() error {
			return moveTokens(ctx, t, b.Manager, fmt.Sprint("RING", i), fmt.Sprint("RING", (i+1)%busyRing), b.confirmed[:])
		})
	}
	trickled := 0
	trickle := func() error {
		tx := b.Session.Begin()
		trickled++
		return errors.Join(putIn(b.Session, tx, "TRICKLE", strconv.Itoa(trickled)), enginetest.Commit(tx), b.Manager.Recovery().Checkpoint(ctx))
	}
	testkit.Check(t, trickle())
	keepDoing(trickle)
	test(b)
}

func (b *busy) hops() (all [busyTokens]int64) {
	for token := range all {
		all[token] = b.confirmed[token].Load()
	}
	return all
}

// backUpTo returns the hops that had been confirmed when it began.
func (b *busy) backUpTo(far *simdisk.Disk) (before [busyTokens]int64, err error) {
	q, err := home.Home{FS: mounted{b.Disk, far}, Dir: "/home"}.Load("QM1")
	b.Must(err)
	before, files := b.hops(), b.trickleFiles()
	made, err := BackUp(context.Background(), q, b.Manager, farBackup, nil)
	if err == nil && len(made.Faults)+len(made.Lost) > 0 {
		b.Errorf("the source's work has cost the backup %v: %v", made.Lost, made.Faults)
	}
	if b.hops() != before && slices.ContainsFunc(b.trickleFiles(), func(name string) bool { return !slices.Contains(files, name) }) {
		b.overtaken++
	}
	return before, err
}

func (b *busy) trickleFiles() (names []string) {
	folders, _ := b.Disk.List("/home/qmgrs/QM1/queues")
	for _, folder := range folders {
		entries, _ := b.Disk.List("/home/qmgrs/QM1/queues/" + folder.Name)
		for _, e := range entries {
			if strings.HasPrefix(folder.Name, "TRICKLE") {
				names = append(names, e.Name)
			}
		}
	}
	return names
}

func restoreOn(far *simdisk.Disk) error {
	_, err := Restore(context.Background(), home.Home{FS: far, Dir: farHome}, farBackup, RestoreOptions{})
	return err
}

// isWhole starts what has been restored. It must have each token once, on the queue
// that its hops lead to, and no further back than before.
func (b *busy) isWhole(far *simdisk.Disk, before [busyTokens]int64) error {
	q, err := home.Home{FS: far, Dir: farHome}.Load("QM1")
	if err != nil {
		return err
	}
	m, err := engine.Open(context.Background(), q.Config())
	if err != nil {
		return err
	}
	defer m.Close(context.Background())
	s, err := m.Connect(engine.Client{})
	b.Must(err)
	if parked, err := browse(s, "PARKED"); err != nil || !slices.Equal(parked, b.want["PARKED"]) {
		return errors.Join(err, fmt.Errorf("PARKED has %.8q", parked))
	}
	trickled, err := browse(s, "TRICKLE")
	if n := len(trickled); err != nil || n == 0 || trickled[n-1] != strconv.Itoa(n) {
		return errors.Join(err, fmt.Errorf("TRICKLE has %q", trickled))
	}
	var seen [busyTokens]int
	for i := range busyRing {
		bodies, err := browse(s, fmt.Sprint("RING", i))
		if err != nil {
			return err
		}
		for _, body := range bodies {
			token, hop := parseToken(body)
			if seen[token]++; hop < before[token] || (token+int(hop))%busyRing != i {
				return fmt.Errorf("token %d is on RING%d after %d hops; %d were confirmed before the backup", token, i, hop, before[token])
			}
		}
	}
	if slices.Min(seen[:]) != 1 || slices.Max(seen[:]) != 1 {
		return fmt.Errorf("the tokens are there %v times", seen)
	}
	return nil
}

// cutBackup cuts the power during a backup, or else just after it, and judges what is left.
func (b *busy) cutBackup(seed int, o outage) (during bool, _ error) {
	far := farDisk(b.t, seed)
	struck := o.strike(far, time.Millisecond/4)
	before, failure := b.backUpTo(far)
	if during, far = struck(), far.PowerCut(); failure != nil && !during {
		return false, failure
	}
	if refusal := restoreOn(far); refusal != nil {
		if failure == nil || !errors.Is(refusal, errInterrupted) && !errors.Is(refusal, errNoBackup) {
			return during, fmt.Errorf("the backup gave %v, and its restore: %w", failure, refusal) //nolint:errorlint // it may be nil
		}
		if vfs.Exists(far, farHome) {
			return during, errors.New("a refused restore has left files")
		}
		before, failure = b.backUpTo(far)
		if err := errors.Join(failure, restoreOn(far)); err != nil {
			return during, fmt.Errorf("repeating the backup: %w", err)
		}
	}
	return during, b.isWhole(far, before)
}

// cutRestore does the same for the restore of a new backup.
func (b *busy) cutRestore(seed int, o outage) (during bool, _ error) {
	far := farDisk(b.t, seed)
	before, err := b.backUpTo(far)
	b.Must(err)
	struck := o.strike(far, 0)
	failure := restoreOn(far)
	if during, far = struck(), far.PowerCut(); failure != nil && !during {
		return false, failure
	}
	if _, err := (home.Home{FS: far, Dir: farHome}).Load("QM1"); err != nil {
		if failure == nil || !errors.Is(err, home.ErrNotFound) {
			return during, fmt.Errorf("the restore gave %v, and then: %w", failure, err) //nolint:errorlint // it may be nil
		}
		if err := restoreOn(far); err != nil {
			return during, fmt.Errorf("repeating the restore: %w", err)
		}
	}
	return during, b.isWhole(far, before)
}

type cutter func(b *busy, seed int, o outage) (during bool, _ error)

func cutAtEveryStep(t *testing.T, s home.Settings, cut cutter) {
	whileBusy(t, s, func(b *busy) {
		for round := range *cutRounds {
			for step, during := 1, true; during; step++ {
				var err error
				if during, err = cut(b, 1000*round+step, outage{at: step}); err != nil {
					t.Fatalf("round %d, step %d: %v", round, step, err)
				}
			}
		}
		if files := b.trickleFiles(); len(files) > 30 {
			t.Errorf("the trickle was not compacted: %v", files)
		}
	})
}

func TestPowerCutDuringAnOnlineBackup(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		if testing.Short() && s.LogType != circular.LogType {
			t.Skip("a backup reads no log")
		}
		cutAtEveryStep(t, s, func(b *busy, seed int, o outage) (bool, error) {
			during, err := b.cutBackup(seed, o)
			if !during && b.overtaken == 0 {
				t.Error("the source stood still during every backup")
			}
			return during, err
		})
	})
}

func TestPowerCutDuringTheRestoreOfAnOnlineBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { cutAtEveryStep(t, circular, (*busy).cutRestore) })
}

// missingSync is a kind of sync, by a part of its paths, and how its absence may show.
type missingSync struct {
	cut      cutter
	kind     simdisk.OpKind
	part     string // $ is the end of the path
	expected testkit.Failure
}

var missingSyncs = map[string]missingSync{
	"backup's queue files":  {(*busy).cutBackup, simdisk.OpSync, "/queues/", testkit.Matches(reason.ObjectDamaged)},
	"backup's queue names":  {(*busy).cutBackup, simdisk.OpSyncDir, "/queues/", testkit.Matches(reason.ObjectDamaged)},
	"backup's manifests":    {(*busy).cutBackup, simdisk.OpSync, "/manifest", testkit.Matches(checkpoint.ErrNoManifest)},
	"backup's description":  {(*busy).cutBackup, simdisk.OpSync, descriptionName, testkit.Matches(errBadDescription)},
	"backup's folder":       {(*busy).cutBackup, simdisk.OpSyncDir, farBackup + "$", testkit.Matches(errNoBackup, errInterrupted, checkpoint.ErrNoManifest)},
	"restore's queue files": {(*busy).cutRestore, simdisk.OpSync, "/queues/", testkit.Matches(segment.ErrDamaged)},
	"restore's log":         {(*busy).cutRestore, simdisk.OpSync, "/log/", testkit.Matches(wal.ErrDamaged)},
	// The first manifest that a restore writes points at no log yet.
	"restore's manifests": {(*busy).cutRestore, simdisk.OpSync, "/manifest", testkit.Matches(checkpoint.ErrNoManifest, wal.ErrDamaged)},
	// It may lose qm.ini, the manifests, the folder of queues, or both of the last two.
	"restore's folder": {(*busy).cutRestore, simdisk.OpSyncDir, "/qmgrs/QM1$", testkit.Matches(home.ErrNotFound, checkpoint.ErrNoManifest, segment.ErrDamaged, reason.UnknownObject)},
}

// find looks for the expected failure, while these syncs give that result and do nothing.
func (s missingSync) find(t *testing.T, result error) (err error) {
	fault := func(op simdisk.Op) error {
		if op.Kind == s.kind && strings.Contains(op.Path+"$", s.part) {
			return result
		}
		return nil
	}
	synctest.Test(t, func(t *testing.T) {
		whileBusy(t, circular, func(b *busy) {
			err = testkit.FindFailure(200, s.expected, func(seed int) error {
				_, err := s.cut(b, seed, outage{fault: fault})
				return err
			})
		})
	})
	return err
}

func TestTheCutsNoticeAMissingSync(t *testing.T) {
	for name, s := range missingSyncs {
		t.Run(name, func(t *testing.T) { testkit.Check(t, s.find(t, simdisk.ErrSkip)) })
	}
}

// A sync that reports an error fails the backup or the restore, but breaks no promise.
func TestAnUnrelatedErrorDoesNotPassForAMissingSync(t *testing.T) {
	unrelated := errors.New("unrelated")
	for name, s := range missingSyncs {
		if err := s.find(t, unrelated); !errors.Is(err, testkit.ErrUnexpected) || !errors.Is(err, unrelated) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
