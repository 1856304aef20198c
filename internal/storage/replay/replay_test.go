package replay

import (
	"errors"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

func TestAfterPassesOnlyConsecutiveEntries(t *testing.T) {
	log := testkit.Must(wal.Inspect(wal.Config{FS: simdisk.New(1), Dir: "/log", ExtentPages: 4, Primaries: 2, BufferPages: 1}))
	defer log.Close()
	for _, c := range []struct {
		indexes, want []uint64
		problem       string
	}{
		{[]uint64{4, 0, 5, 6, 0, 7}, []uint64{6, 7}, ""},
		{[]uint64{7}, nil, "entry 7 follows entry 5"},
		{[]uint64{6, 8}, []uint64{6}, "entry 8 follows entry 6"},
		{[]uint64{6, 7, 7}, []uint64{6, 7}, "entry 7 follows entry 7"},
	} {
		var got []uint64
		next := After(log, 5, func(rec *wal.Record, _ *record.Entry) error {
			got = append(got, rec.Index)
			return nil
		})
		var problem string
		for _, index := range c.indexes {
			if err := next(wal.Record{Header: wal.Header{Index: index, Type: uint8(record.Takeover)}}); err != nil {
				fault, ok := errors.AsType[*wal.DamageError](err)
				if !ok {
					t.Fatal(err)
				}
				testkit.WantError(t, err, "/log/S0000000.LOG", "from the same backup")
				problem = fault.Problem
			}
		}
		if !slices.Equal(got, c.want) || problem != c.problem {
			t.Errorf("%v: got %v and %q", c.indexes, got, problem)
		}
	}
}
