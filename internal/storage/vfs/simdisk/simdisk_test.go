package simdisk

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

func check(t testing.TB, err error) {
	t.Helper()
	expect(t, err, nil)
}

func expect(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func fill(f vfs.File, letter byte, offset int64, size int) error {
	_, err := f.WriteAt(bytes.Repeat([]byte{letter}, size), offset)
	return err
}

// withFile returns a disk whose file "f" durably holds sectors of 'a'.
func withFile(t testing.TB, seed uint64, sectors int) (*Disk, vfs.File) {
	d := New(seed)
	f, err := d.Create("f")
	check(t, err)
	check(t, errors.Join(fill(f, 'a', 0, sectors*sectorSize), f.Sync(), d.SyncDir(".")))
	return d, f
}

// sketch draws file "f" with a letter for each sector: '0' for zeros, '?' for garbage.
func sketch(t *testing.T, d *Disk) string {
	t.Helper()
	data, err := vfs.ReadFile(d, "f")
	check(t, err)
	var letters []byte
	for sector := range slices.Chunk(data, sectorSize) {
		letter := max(sector[0], '0')
		if bytes.Count(sector, sector[:1]) != len(sector) {
			letter = '?'
		}
		letters = append(letters, letter)
	}
	return string(letters)
}

// expectOutcomes wants scenario to give each of want for some seed, and nothing else.
func expectOutcomes(t *testing.T, scenario func(seed uint64) string, want ...string) {
	t.Helper()
	seen := map[string]bool{}
	for seed := range uint64(1000) {
		outcome := scenario(seed)
		if seen[outcome] = true; seed < 50 && scenario(seed) != outcome {
			t.Fatalf("seed %d does not repeat", seed)
		}
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("outcomes %q, want %q", got, want)
	}
}

func TestAWriteMayTearOrGarbleItsPageButNoOther(t *testing.T) {
	expectOutcomes(t, func(seed uint64) string {
		d, f := withFile(t, seed, 11)
		check(t, fill(f, 'b', 9*sectorSize, 2*sectorSize))
		return sketch(t, d.PowerCut())
	}, "aaaaaaaaaaa", "aaaaaaaaaab", "aaaaaaaaaba", "aaaaaaaaabb", "aaaaaaaa???")
}

func TestLengthAndBytesAreLostIndependently(t *testing.T) {
	expectOutcomes(t, func(seed uint64) string {
		d, f := withFile(t, seed, 8)
		check(t, fill(f, 'b', pageSize, sectorSize))
		return sketch(t, d.PowerCut())
	}, "aaaaaaaa", "aaaaaaaa0", "aaaaaaaab", "aaaaaaaa?")
	expectOutcomes(t, func(seed uint64) string {
		d, f := withFile(t, seed, 2)
		check(t, errors.Join(f.Truncate(sectorSize), f.Allocate(3*sectorSize)))
		return sketch(t, d.PowerCut())
	}, "aa", "a", "aa0", "a00")
}

func TestKillKeepsTheCacheButNotForEver(t *testing.T) {
	expectOutcomes(t, func(seed uint64) string {
		d, f := withFile(t, seed, 1)
		check(t, errors.Join(fill(f, 'b', 0, sectorSize), fill(f, 'c', 0, sectorSize)))
		d = d.Kill()
		return sketch(t, d) + sketch(t, d.PowerCut())
	}, "ca", "cb", "cc", "c?")
}

func TestFolderOperationsAreIndependentAndRenamesAtomic(t *testing.T) {
	expectOutcomes(t, func(seed uint64) string {
		d, _ := withFile(t, seed, 1)
		check(t, errors.Join(d.Rename("f", "g"), d.Rename("g", "h"), d.Mkdir("x")))
		infos, err := d.PowerCut().List("/")
		check(t, err)
		var names strings.Builder
		for _, info := range infos {
			names.WriteString(info.Name)
		}
		return names.String()
	}, "f", "g", "h", "fx", "gx", "hx")
}

func TestASyncedFileIsLostWithItsUnsyncedFolder(t *testing.T) {
	expectOutcomes(t, func(seed uint64) string {
		d := New(seed)
		check(t, errors.Join(d.Mkdir("x"), vfs.WriteFileAtomic(d, "x/f", []byte("found"))))
		data, _ := vfs.ReadFile(d.PowerCut(), "x/f")
		return string(data)
	}, "", "found")
}

func onSync(d *Disk, action func() error) {
	d.SetHook(func(op Op) error {
		if op.Kind != OpSync {
			return nil
		}
		d.SetHook(nil)
		return action()
	})
}

func TestASyncCoversOnlyEarlierWritesAndMayBeSkipped(t *testing.T) {
	for _, skip := range []bool{false, true} {
		expectOutcomes(t, func(seed uint64) string {
			d, f := withFile(t, seed, 1)
			onSync(d, func() error { return fill(f, 'b', 0, sectorSize) })
			if skip {
				check(t, fill(f, 'b', 0, sectorSize))
				onSync(d, func() error { return ErrSkip })
			}
			check(t, f.Sync())
			return sketch(t, d.PowerCut())
		}, "a", "b", "?")
	}
}

func TestAFailedSyncIsNotMendedByAnother(t *testing.T) {
	for want, then := range map[string]func(vfs.File) error{
		"bb aa": vfs.File.Sync,
		"aa aa": vfs.File.DropCache,
		"cb cb": func(f vfs.File) error { return errors.Join(fill(f, 'c', 0, sectorSize), f.DropCache(), f.Sync()) },
	} {
		expectOutcomes(t, func(seed uint64) string {
			d, f := withFile(t, seed, 2)
			check(t, fill(f, 'b', 0, 2*sectorSize))
			onSync(d, func() error { return ErrIO })
			expect(t, f.Sync(), ErrIO)
			check(t, then(f))
			return sketch(t, d) + " " + sketch(t, d.PowerCut())
		}, want)
	}
}

func TestHandlesAndLocksDieWithTheirDisk(t *testing.T) {
	for _, end := range []func(*Disk) *Disk{(*Disk).Kill, (*Disk).PowerCut} {
		d, f := withFile(t, 1, 1)
		lock, err := d.Lock("f")
		check(t, err)
		onSync(d, func() error { end(d); return nil })
		for _, err := range []error{f.Sync(), fill(f, 'b', 0, 1), f.Close(), lock.Close(), d.Remove("f")} {
			expect(t, err, ErrPowerCut)
		}
		next := end(d)
		_, err = next.Lock("f")
		check(t, err)
		if got := sketch(t, next); got != "a" || next.OpenFiles() != 0 || next.Used() != pageSize {
			t.Errorf("%q, %d open, %d used", got, next.OpenFiles(), next.Used())
		}
	}
}

func TestAFullDisk(t *testing.T) {
	d, f := withFile(t, 1, 0)
	check(t, f.Allocate(2*pageSize))
	d.SetCapacity(3 * pageSize)
	if n, err := f.WriteAt(make([]byte, 4*pageSize), 100); n != 3*pageSize-100 || !errors.Is(err, vfs.ErrNoSpace) {
		t.Errorf("wrote %d, %v", n, err)
	}
	d.SetCapacity(0)
	check(t, errors.Join(fill(f, 'b', 0, 2*pageSize), f.Sync(), d.Rename("f", "g")))
	expect(t, f.Allocate(4*pageSize), vfs.ErrNoSpace)
	expect(t, d.Mkdir("x"), vfs.ErrNoSpace)
	check(t, errors.Join(f.Truncate(1), d.Remove("g")))
	whileOpen := d.Used()
	if check(t, f.Close()); whileOpen != pageSize || d.Used() != 0 {
		t.Errorf("a removed file takes %d bytes while open, and %d after", whileOpen, d.Used())
	}
}

func TestTheHookSeesEachOperation(t *testing.T) {
	d := New(1)
	var trace []string
	d.SetHook(func(op Op) error {
		trace = append(trace, fmt.Sprint(op))
		return nil
	})
	check(t, errors.Join(d.Mkdir("x"), vfs.WriteFileAtomic(d, "f", []byte("abc"))))
	f, err := d.Open("f")
	check(t, err)
	_, err = f.ReadAt(make([]byte, 2), 1)
	check(t, errors.Join(err, f.Allocate(9), f.Truncate(4), d.Remove("f")))
	const want = "{mkdir x 0 0}{create f.tmp 0 0}{write f.tmp 0 3}{sync f.tmp 0 0}{rename f 0 0}{syncdir . 0 0}" +
		"{read f 1 2}{allocate f 0 9}{truncate f 0 4}{remove f 0 0}"
	if got := strings.Join(trace, ""); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAStalledOperationHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, f := withFile(t, 1, 1)
		onSync(d, func() error { time.Sleep(time.Hour); return nil })
		stalled := make(chan error)
		go func() { stalled <- f.Sync() }()
		synctest.Wait()
		check(t, fill(f, 'b', 0, 1))
		d.PowerCut()
		expect(t, <-stalled, ErrPowerCut)
	})
}

// One life of a small log: three zeroed extents, a hundred commits and a power cut.
func BenchmarkPowerCut(b *testing.B) {
	zeros, frame := make([]byte, 256<<10), bytes.Repeat([]byte("x"), pageSize)
	b.ReportAllocs()
	for seed := uint64(0); b.Loop(); seed++ {
		d := New(seed)
		for extent := range 3 {
			f, err := d.Create(fmt.Sprint(extent))
			check(b, err)
			_, err = f.WriteAt(zeros, 0)
			for i := range int64(33) {
				err = errors.Join(err, f.Sync())
				_, writeErr := f.WriteAt(frame, i*pageSize)
				err = errors.Join(err, writeErr)
			}
			check(b, err)
		}
		d.PowerCut()
	}
}
