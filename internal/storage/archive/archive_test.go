package archive

import (
	"bytes"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

var owner = [16]byte{1}

// entry has sizes from nothing to more than two extents.
func entry(index uint64) *wal.Record {
	size := [...]int{0, 100, 3000, 10, 70_000, 9000, 20}[index%7]
	return &wal.Record{Header: wal.Header{Index: index, Term: 1 + index/10, Type: 1, Version: 1}, Payload: bytes.Repeat([]byte{byte(index)}, size)}
}

func take(fsys vfs.FS, member string) (*Writer, error) {
	return Folder{fsys, "/archive"}.Take(Claim{Member: member, Owner: owner, ExtentPages: 8, Accept: func(*Tail) error { return nil }})
}

// write takes a turn, and returns the last entry that it was told is archived.
func write(fsys vfs.FS, member string, through uint64) (flushed uint64, err error) {
	w, err := take(fsys, member)
	if err != nil {
		return 0, err
	}
	defer w.Close()
	for flushed = w.Last(); w.Last() < through; {
		if err := w.Add(entry(w.Last() + 1)); err != nil {
			return flushed, err
		} else if w.Last()%3 != 0 && w.Last() != through {
			continue
		} else if err := w.Flush(); err != nil {
			return flushed, err
		}
		flushed = w.Last()
	}
	return flushed, nil
}

// wantWhole reads the archive as any log is read, and returns its last entry.
func wantWhole(t *testing.T, fsys vfs.FS, atLeast uint64) (last uint64) {
	t.Helper()
	log, tail, err := Folder{fsys, "/archive"}.Open()
	if testkit.Check(t, errors.Join(err, tail.Damage)); log != nil {
		defer log.Close()
		err = log.Scan(wal.ExtentStart(0), func(rec wal.Record) error {
			if want := entry(last + 1); rec.Index != 0 && (rec.Header != want.Header || !bytes.Equal(rec.Payload, want.Payload)) {
				t.Fatalf("%+v follows entry %d", rec.Header, last)
			}
			last = max(last, rec.Index)
			return nil
		})
		if fault, ok := errors.AsType[*wal.DamageError](err); !ok || fault.Path != log.Path(tail.LastExtent()+1) {
			testkit.Check(t, err)
		}
	}
	if last < tail.Last.Index || tail.Last.Index < atLeast || last > 0 && !tail.IsOf(owner) {
		t.Fatalf("it has entries up to %d, and its tail is %+v; want %d at least", last, tail.ArchiveState, atLeast)
	}
	return last
}

func TestAPowerCutAtEveryStepLosesNothingThatWasFlushed(t *testing.T) {
	for step, reached := 1, true; reached; step++ {
		disk := simdisk.New(uint64(step))
		testkit.Must(write(disk, "a", 2))
		cut := testkit.CutPowerAt(disk, step)
		flushed, _ := write(disk, "b", 6)
		reached, disk = cut(), disk.PowerCut()
		wantWhole(t, disk, max(2, flushed))
		testkit.Must(write(disk, "c", 9))
		wantWhole(t, disk, 9)
	}
}

// The second writer does all or part of its work while the first hangs before some step.
func TestAWriterThatHangsAtAnyStepNeitherBlocksNorHarmsTheNext(t *testing.T) {
	for step, reached := 1, true; reached; step++ {
		for _, through := range []uint64{0, 9} {
			server, left := simdisk.New(1), step
			testkit.Must(write(server, "a", 2))
			var seen View
			var second uint64
			first, err := write(&testkit.SharedMount{FS: simdisk.New(2), Dir: "/archive", Server: server, Hook: func(simdisk.Op) error {
				if left--; left == 0 {
					seen = testkit.Must(Folder{server, "/archive"}.Look(View{}))
					second = testkit.Must(write(server, "c", through))
				}
				return nil
			}}, "b", 6)
			if reached = left <= 0; err != nil && !errors.Is(err, ErrDisplaced) {
				t.Fatalf("at step %d: %v", step, err)
			}
			if seen.Settled {
				second = max(second, seen.Last.Index)
			}
			wantWhole(t, server, max(first, second))
			testkit.Must(write(server, "a", 10))
			wantWhole(t, server, 10)
		}
	}
}

// A member frees its log by what it sees, whether or not the writer got to sync that.
func TestWhatLooksSettledOutlivesAPowerCut(t *testing.T) {
	for step, reached := 1, true; reached; step++ {
		for seed := range uint64(6) {
			disk, left := simdisk.New(seed), step
			w := testkit.Must(take(disk, "a"))
			var next *simdisk.Disk
			disk.SetHook(func(simdisk.Op) error {
				if left--; left == 0 {
					next = disk.Kill()
				}
				return nil
			})
			if reached = errors.Join(w.Add(entry(1)), w.Flush()) != nil; !reached {
				break
			} else if seen := testkit.Must(Folder{next, "/archive"}.Look(View{})); seen.Settled {
				wantWhole(t, next.PowerCut(), seen.Last.Index)
			}
		}
	}
}

func TestAGapEndsItsExtentAndIsRemembered(t *testing.T) {
	disk := simdisk.New(1)
	testkit.Must(write(disk, "a", 3))
	w := testkit.Must(take(disk, "a"))
	testkit.Check(t, errors.Join(w.Skip(7, time.UnixMilli(5)), w.Flush()))
	w.Close()
	testkit.Must(write(disk, "b", 30))
	folder, extents := Folder{disk, "/archive"}, map[uint64]uint64{}
	testkit.Check(t, folder.Read(owner, 0, math.MaxUint64, func(rec *wal.Record) error { extents[rec.Index] = rec.Pos.Extent(); return nil }))
	if v := testkit.Must(folder.Look(View{})); v.Gap.First != 4 || v.Gap.Last != 7 || v.Writer != "b" || len(extents) != 26 || extents[3] == extents[8] {
		t.Errorf("got %+v, and entries in extents %v", v, extents)
	}
}

func TestADamagedEndIsKeptAndWrittenAgain(t *testing.T) {
	for name, harm := range map[string]func(vfs.File) error{
		"garbled": func(f vfs.File) error { _, err := f.WriteAt([]byte("garbage"), vfs.PageSize+100); return err },
		"cut":     func(f vfs.File) error { return f.Truncate(8 * vfs.PageSize) },
	} {
		disk := simdisk.New(1)
		testkit.Must(write(disk, "a", 3))
		f := testkit.Must(disk.Open("/archive/active/S0000000.LOG"))
		testkit.Check(t, errors.Join(harm(f), f.Close()))
		if v := testkit.Must(Folder{disk, "/archive"}.Look(View{})); v.Settled || v.Damage == nil {
			t.Errorf("%s: got %+v", name, v)
		}
		w := testkit.Must(take(disk, "a"))
		if w.Close(); !vfs.Exists(disk, w.Kept) {
			t.Errorf("%s: nothing was kept", name)
		}
		testkit.Must(write(disk, "a", 9))
		wantWhole(t, disk, 9)
	}
}
