package segment

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func storeOf(t testing.TB, data []byte) *Store {
	disk := simdisk.New(1)
	testkit.Check(t, vfs.WriteFileAtomic(disk, "f", data))
	s := NewStore(disk, 1<<20, 1)
	s.Register(1, "f")
	return s
}

func contents(t testing.TB, lists ...[]stored) ([]byte, []testRun) {
	disk, _, runs := newStore(t, 0, lists...)
	data, err := vfs.ReadFile(disk, "f")
	testkit.Check(t, err)
	return data, runs
}

// expectDamageFound reads altered in every way. Each gives right data or damage,
// and Verify faults exactly the runs that differ, at or before the last difference.
func expectDamageFound(t *testing.T, what string, original, altered []byte, runs []testRun) {
	t.Helper()
	s := storeOf(t, altered)
	for _, r := range runs {
		start, end := r.ref.Offset, r.ref.Offset+r.ref.Length
		last := end - 1
		for last >= start && last < int64(len(altered)) && original[last] == altered[last] {
			last--
		}
		sample := r.messages[len(r.messages)/2]
		for way, err := range []error{
			s.Verify(&r.ref), r.readBack(s, Want{}), r.scanBack(s, 1),
			r.readBack(s, wanting(sample.IDHash, sample.CorrelationHash)),
		} {
			if err == nil && (way > 0 || last < start) {
				continue
			}
			var damage *DamageError
			if !errors.Is(err, ErrDamaged) || !errors.As(err, &damage) ||
				damage.Path != "f" || damage.Offset < start || damage.Offset > last {
				t.Fatalf("%s, run at %d, way %d: %v", what, start, way, err)
			}
		}
	}
}

func TestAnyFlippedByteOrCutIsFound(t *testing.T) {
	data, runs := contents(t, varied(1, 3, 20), varied(2, pageEntries+2, 2))
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 1 << (i % 8)
		expectDamageFound(t, fmt.Sprint("flip at ", i), data, flipped, runs)
		expectDamageFound(t, fmt.Sprint("cut at ", i), data, data[:i], runs)
	}
}

func TestSwappedAndStaleBytesAreFound(t *testing.T) {
	// Two queues with the same messages, and a stale file that differs only in content.
	messages := typical(1, 300, 40)
	data, runs := contents(t, messages, messages)
	older := slices.Clone(messages)
	for i := range older {
		older[i].Content = bytes.Repeat([]byte("y"), 40)
	}
	stale, _ := contents(t, older, older)
	second := runs[1].ref.Offset
	expectDamageFound(t, "stale file", data, stale, runs)
	expectDamageFound(t, "swapped runs", data, slices.Concat(data[second:], data[:second]), runs)

	random := rand.New(rand.NewPCG(1, 1))
	record := len(messages[0].Append(nil)) + len(messages[0].Content)
	for range 100 {
		size := []int{record, 512, 4096}[random.IntN(3)]
		a, b := random.IntN(len(data)/size)*size, random.IntN(len(data)/size)*size
		altered := bytes.Clone(data)
		copy(altered[a:a+size], stale[a:])
		expectDamageFound(t, fmt.Sprint("stale ", size, " at ", a), data, altered, runs)
		copy(altered[a:a+size], data[b:])
		copy(altered[b:b+size], data[a:])
		expectDamageFound(t, fmt.Sprint("swapped ", size, " at ", a, b), data, altered, runs)
	}
}

func TestCacheDoesNotServeAnotherRunAtTheSamePlace(t *testing.T) {
	_, s, runs := newStore(t, 1<<20, varied(1, 10, 10))
	_, others := contents(t, varied(2, 10, 10))
	testkit.Check(t, runs[0].readBack(s, Want{}))
	if _, err := s.Page(&others[0].ref, 0, Want{}); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestVerifyNoticesARemovedFile(t *testing.T) {
	disk, s, runs := newStore(t, 0, varied(1, 10, 10))
	testkit.Check(t, runs[0].readBack(s, Want{}))
	testkit.Check(t, disk.Remove("f"))
	testkit.Check(t, runs[0].scanBack(s, 1))
	const want = "queue file f is damaged at offset 0: the file is missing"
	if err := s.Verify(&runs[0].ref); !errors.Is(err, ErrDamaged) || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestScanSkipsDamageThatIsNotWanted(t *testing.T) {
	data, runs := contents(t, typical(1, 10, 100))
	data[50] ^= 1 // in message 1
	testkit.Check(t, runs[0].scanBack(storeOf(t, data), 2))
}

func TestAnIOErrorIsNotDamage(t *testing.T) {
	for failing := range 7 {
		disk, s, runs := newStore(t, 0, typical(1, 300, 200))
		r, left := runs[0], failing
		disk.SetHook(func(simdisk.Op) error {
			if left--; left == -1 {
				return simdisk.ErrIO
			}
			return nil
		})
		want := wanting(r.messages[0].IDHash, 0)
		err := errors.Join(r.readBack(s, want), r.readBack(s, Want{}))
		if !errors.Is(err, simdisk.ErrIO) || errors.Is(err, ErrDamaged) {
			t.Errorf("read %d: %v", failing, err)
		}
		testkit.Check(t, errors.Join(r.readBack(s, want), r.readBack(s, Want{})))
	}
}

func TestNewerFormatIsRefusedAndIsNotDamage(t *testing.T) {
	data, runs := contents(t, varied(1, 3, 10))
	ref := runs[0].ref
	start := ref.Length - int64(ref.tailLength)
	s := storeOf(t, append(data[:start], seal([]byte("some later layout"), start, formatVersion+1, &ref)...))
	_, pageErr := s.Page(&ref, 0, Want{})
	for _, err := range []error{pageErr, s.Verify(&ref), s.Scan(&ref, nil, nil)} {
		if !errors.Is(err, ErrNewerFormat) || errors.Is(err, ErrDamaged) {
			t.Errorf("got %v", err)
		}
	}
}
