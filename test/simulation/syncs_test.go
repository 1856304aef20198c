package simulation

import (
	"errors"
	"path"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

// missingSync is a kind of sync, by the pattern of its paths, and how its absence may show.
type missingSync struct {
	kind     simdisk.OpKind
	pattern  string
	expected testkit.Failure
}

const (
	queueFiles  = "/home/qmgrs/SIM/queues/*/*.seg"
	reserveFile = "/home/qmgrs/SIM/reserve.seg"
)

var missingSyncs = map[string]missingSync{
	"log extents":           {simdisk.OpSync, "/logs/SIM/active/*.LOG", testkit.Matches(wal.ErrDamaged, errForgotten)},
	"queue files":           {simdisk.OpSync, queueFiles, damageIn(queueFiles)},
	"the reserve":           {simdisk.OpSync, reserveFile, damageIn(reserveFile)},
	"the log's folder":      {simdisk.OpSyncDir, "/logs/SIM/active", testkit.Matches(wal.ErrDamaged)},
	"the data folder":       {simdisk.OpSyncDir, "/home/qmgrs/SIM", testkit.Matches(checkpoint.ErrNoManifest, segment.ErrDamaged)},
	"the folder of queues":  {simdisk.OpSyncDir, "/home/qmgrs/SIM/queues", damageIn(queueFiles)},
	"each queue's folder":   {simdisk.OpSyncDir, "/home/qmgrs/SIM/queues/*", damageIn(queueFiles)},
	"the folders above all": {simdisk.OpSyncDir, "/home/qmgrs", testkit.Matches(checkpoint.ErrNoManifest)},
	// An older manifest names extents and queue files that are gone.
	"manifests": {simdisk.OpSync, "/home/qmgrs/SIM/manifest*", testkit.Matches(checkpoint.ErrNoManifest, wal.ErrDamaged, segment.ErrDamaged)},
}

var missingSyncsOfMembers = map[string]missingSync{
	// Members notice that they have lost entries, and step aside until too few are left.
	"the log":            {simdisk.OpSync, "/logs/SIM/*/*.LOG", testkit.Matches(wal.ErrDamaged, errLogEndLost, replica.ErrOldCopy, errNoMajority, errForgotten)},
	"a snapshot's files": {simdisk.OpSync, "/home/qmgrs/SIM/incoming/queues/*/*", testkit.Matches(segment.ErrDamaged, errQueueDamaged)},
}

func matches(pattern, name string) bool { return testkit.Must(path.Match(pattern, name)) }

func damageIn(pattern string) testkit.Failure {
	return func(err error) bool {
		fault, ok := errors.AsType[*segment.DamageError](err)
		return ok && matches(pattern, fault.Path)
	}
}

// hook has these syncs give that result, and do nothing.
func (s missingSync) hook(result error) func(simdisk.Op) error {
	return func(op simdisk.Op) error {
		if op.Kind == s.kind && matches(s.pattern, op.Path) {
			return result
		}
		return nil
	}
}

func (s missingSync) findAlone(t *testing.T, result error) error {
	return testkit.FindFailure(1000, s.expected, func(seed int) (err error) {
		synctest.Test(t, func(*testing.T) {
			// Any other log would rebuild what the missing sync lost.
			if w := newWorld(uint64(seed)); w.config.LogType() == "CIRCULAR" {
				w.sabotage = s.hook(result)
				err = w.run(cutsPerSeed)
			}
		})
		return err
	})
}

func (s missingSync) findInGroup(t *testing.T, result error) error {
	return testkit.FindFailure(2000, s.expected, func(seed int) error {
		_, err := simulateGroup(t, uint64(seed), s.hook(result))
		return err
	})
}

func eachIsNeeded(t *testing.T, syncs map[string]missingSync, find func(missingSync, *testing.T, error) error) {
	if testing.Short() {
		t.Skip("it takes dozens of seeds")
	}
	for name, s := range syncs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testkit.Check(t, find(s, t, simdisk.ErrSkip))
		})
	}
}

// Each kind of sync is needed, and the simulation can tell.
func TestEverySyncIsNeeded(t *testing.T) { eachIsNeeded(t, missingSyncs, missingSync.findAlone) }

// The simulation notices if a member only pretends to sync.
func TestAGroupNeedsItsSyncs(t *testing.T) {
	eachIsNeeded(t, missingSyncsOfMembers, missingSync.findInGroup)
}

// A sync that reports an error loses nothing that was confirmed, though it does fail the seed.
func TestAnUnrelatedErrorDoesNotPassForAMissingSync(t *testing.T) {
	unrelated := errors.New("unrelated")
	for _, err := range []error{
		missingSyncs["log extents"].findAlone(t, unrelated),
		missingSyncs["manifests"].findAlone(t, unrelated),
		missingSyncs["the data folder"].findAlone(t, unrelated),
		missingSyncsOfMembers["the log"].findInGroup(t, unrelated),
	} {
		if !errors.Is(err, testkit.ErrUnexpected) || !errors.Is(err, unrelated) {
			t.Error(err)
		}
	}
}
