package admin

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// withQueueFile runs a test on a linear log, whose queue Q has one message in the file at path.
func withQueueFile(t *testing.T, test func(t *testing.T, a *Admin, disk *simdisk.Disk, path string)) {
	synctest.Test(t, func(t *testing.T) {
		r := enginetest.New(t, func(c *engine.Config) { c.LogRetention, c.NoAutoRecover = wal.Automatic, true })
		path := ""
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && strings.HasPrefix(op.Path, "/data/queues") {
				path = op.Path
			}
			return nil
		})
		r.Put("Q", "anchor")
		r.Checkpoint()
		test(t, New(r.Manager), r.Disk, path)
	})
}

func TestRecoverWithNoNameFindsDamageThatNobodyHasMet(t *testing.T) {
	withQueueFile(t, func(t *testing.T, a *Admin, disk *simdisk.Disk, path string) {
		b, err := vfs.ReadFile(disk, path)
		testkit.Check(t, err)
		f, err := disk.Open(path)
		testkit.Check(t, err)
		_, err = f.WriteAt([]byte("b"), int64(strings.Index(string(b), "anchor")))
		testkit.Check(t, errors.Join(err, f.Close()))

		r, err := a.Log().Recover(t.Context(), MediaRequest{Damaged: true})
		if testkit.Check(t, err); len(r.Objects) != 1 || r.Objects[0].Name != "Q" || r.Objects[0].Messages != 1 || r.Objects[0].Error != "" {
			t.Fatalf("got %+v", r)
		}
		if r, err = a.Log().Recover(t.Context(), MediaRequest{Damaged: true}); err != nil || len(r.Objects) > 0 {
			t.Errorf("then %+v, %v", r, err)
		}
	})
}

func TestRecoverWithNoNameFailsIfItCannotReadAFile(t *testing.T) {
	withQueueFile(t, func(t *testing.T, a *Admin, disk *simdisk.Disk, path string) {
		disk.SetHook(func(op simdisk.Op) error {
			if op.Path == path {
				return fs.ErrPermission
			}
			return nil
		})
		if r, err := a.Log().Recover(t.Context(), MediaRequest{Damaged: true}); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("got %+v, %v", r, err)
		}
	})
}
