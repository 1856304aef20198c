package offline

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

func TestTheToolsSeeAWipedEndOfTheLog(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		ctx, r := context.Background(), newRig(t, s)
		r.put("A", 3, 10)
		kept, from, extent := queues{"A": slices.Clone(r.want["A"])}, r.Status().Log.End, r.Status().CurrentExtent
		r.put("A", 3, 10)
		r.crash()
		path := filepath.Join(r.load().LogDir, extent)
		f, err := r.Disk.Open(path)
		testkit.Check(t, err)
		_, err = f.WriteAt(make([]byte, 64<<10), from.Offset())
		testkit.Check(t, errors.Join(err, f.Close()))

		v, err := Verify(ctx, r.load(), nil)
		if testkit.Check(t, err); len(v.Faults) != 1 || v.Faults[0].Path != path || v.Faults[0].Offset != from.Offset() {
			t.Errorf("verify found %v", v.Faults)
		}
		if _, err := BackUpStopped(ctx, r.load(), "/backup", nil); !errors.Is(err, wal.ErrDamaged) {
			t.Errorf("a backup gave %v", err)
		}
		saved, err := Salvage(ctx, r.load(), "/salvaged", nil)
		if testkit.Check(t, err); saved.UnknownAfter == nil {
			t.Errorf("the salvage reports no loss: %+v", saved)
		}
		wantContents(t, r.home("/salvaged"), "QM1", kept)
	})
}
