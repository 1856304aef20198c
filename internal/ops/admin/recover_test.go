package admin

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

// withQueueFile runs a test on a linear log, whose queue Q has one message in the file at path.
func withQueueFile(t *testing.T, test func(t *testing.T, a *Admin, disk *simdisk.Disk, path string)) {
	synctest.Test(t, func(t *testing.T) {
		disk, path := simdisk.New(1), ""
		m, err := engine.Open(t.Context(), engine.Config{
			Name: "QM1", FS: disk, DataDir: "/data", LogDir: "/log/active", LogFilePages: 64,
			LogRetention: wal.Automatic, NoAutoRecover: true, AutoCreateQueues: true,
		})
		must(t, err)
		defer m.Close(context.Background())
		s, err := m.Connect(engine.Client{})
		must(t, err)
		p, err := s.OpenProducer(t.Context(), "Q")
		must(t, err)
		msg, err := message.Build(&message.Fields{Body: []byte("anchor")})
		must(t, err)
		disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && strings.HasPrefix(op.Path, "/data/queues") {
				path = op.Path
			}
			return nil
		})
		done := make(chan error, 1)
		must(t, p.Put(t.Context(), &msg, func(err error) { done <- err }))
		must(t, errors.Join(<-done, m.Checkpoint(t.Context())))
		test(t, New(m), disk, path)
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRecoverWithNoNameFindsDamageThatNobodyHasMet(t *testing.T) {
	withQueueFile(t, func(t *testing.T, a *Admin, disk *simdisk.Disk, path string) {
		b, err := vfs.ReadFile(disk, path)
		must(t, err)
		f, err := disk.Open(path)
		must(t, err)
		_, err = f.WriteAt([]byte("b"), int64(strings.Index(string(b), "anchor")))
		must(t, errors.Join(err, f.Close()))

		r, err := a.Recover(t.Context(), MediaRequest{Damaged: true})
		if must(t, err); len(r.Objects) != 1 || r.Objects[0].Name != "Q" || r.Objects[0].Messages != 1 || r.Objects[0].Error != "" {
			t.Fatalf("got %+v", r)
		}
		if r, err = a.Recover(t.Context(), MediaRequest{Damaged: true}); err != nil || len(r.Objects) > 0 {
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
		if r, err := a.Recover(t.Context(), MediaRequest{Damaged: true}); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("got %+v, %v", r, err)
		}
	})
}
