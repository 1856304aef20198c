package segment

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/testkit"
)

// Checksums would stop nearly every input, so these targets go past them.

func FuzzRef(f *testing.F) {
	_, runs := contents(f, nil, varied(1, 5, 5))
	for _, r := range runs {
		f.Add(r.ref.Append(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		r := wire.NewReader(b)
		ref := ReadRef(&r)
		if r.Err() != nil {
			return
		}
		if r = wire.NewReader(ref.Append(nil)); ReadRef(&r) != ref {
			t.Fatalf("%+v changed", ref)
		}
		ref.File = 1
		if err := storeOf(t, b).Verify(&ref); ref.Count > 0 && !errors.Is(err, ErrDamaged) {
			t.Fatalf("%+v gave %v", ref, err)
		}
	})
}

func FuzzDirectory(f *testing.F) {
	data, runs := contents(f, varied(1, 2*pageEntries+3, 5))
	sound := runs[0].ref
	start := sound.Length - int64(sound.tailLength)
	f.Add(data[start : len(data)-trailerSize])
	f.Fuzz(func(t *testing.T, b []byte) {
		r := runs[0]
		s := storeOf(t, slices.Concat(data[:start], seal(bytes.Clone(b), start, formatVersion, &r.ref)))
		verified := s.Verify(&r.ref)
		for _, err := range []error{verified, r.readBack(s, Want{})} {
			if err != nil && (verified == nil || !errors.Is(err, ErrDamaged)) {
				t.Fatal(err)
			}
		}
		if _, err := s.Page(&r.ref, 0, wanting(1, 1)); err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}

func FuzzPage(f *testing.F) {
	seed, info := appendPage(nil, []Entry{
		{Seq: 3, Size: 9, metaSize: 4}, {Seq: 9, After: 7, Deadline: 5, IDHash: 1, CorrelationHash: 2, GroupHash: 3},
	})
	f.Add(seed, uint8(1), info.First, info.Last-info.First, info.MinDeadline)
	f.Fuzz(func(t *testing.T, b []byte, more uint8, first, span uint64, deadline int64) {
		const recordsEnd = 1 << 33
		info := PageInfo{first, max(first, first+span), deadline}
		entries, again := make([]Entry, 1+int(more)), make([]Entry, 1+int(more))
		if decodePage(entries, b, info, recordsEnd) != nil {
			return
		}
		for i, e := range entries {
			if e.record().end() > recordsEnd || i > 0 && e.Seq <= entries[i-1].Seq {
				t.Fatalf("accepted %+v", entries)
			}
		}
		b, _ = appendPage(nil, entries)
		if err := decodePage(again, b, info, recordsEnd); err != nil || !slices.Equal(entries, again) {
			t.Fatalf("%+v came back as %+v, %v", entries, again, err)
		}
	})
}

func FuzzFilterBlock(f *testing.F) {
	var keys []filterKey
	for i := range 40 {
		keys = append(keys, newFilterKey(uint32(i+1), i%5))
	}
	shape := newFilterShape(len(keys), 5)
	seed, _ := shape.appendBlock(nil, 0, distinct(keys))
	f.Add(seed, uint32(7))
	f.Fuzz(func(t *testing.T, b []byte, hash uint32) {
		if shape.checkBlock(b) != nil {
			return
		}
		key := newFilterKey(hash, 0)
		_, bucket := shape.locate(key)
		if page := shape.candidates(b, bucket, key).first(1, 5); page < 1 || page > 5 {
			t.Fatalf("page %d", page)
		}
	})
}

// Whatever is put after sound runs or before them, they are all found and read.
func FuzzFindRuns(f *testing.F) {
	data, runs := contents(f, varied(1, pageEntries+3, 5), varied(2, 2, 5))
	f.Add([]byte{}, make([]byte, scanBufferSize-6))
	f.Add(data[len(data)-40:len(data)-1], []byte("\x20\x00\x00\x00KQRN\x01sum."))
	f.Fuzz(func(t *testing.T, before, after []byte) {
		s := storeOf(t, slices.Concat(before, data, after))
		found, err := s.FindRuns(1, func(*DamageError) {})
		testkit.Check(t, err)
		for _, r := range runs {
			i := slices.IndexFunc(found, func(ref Ref) bool { return ref.Offset == r.ref.Offset+int64(len(before)) })
			if i < 0 || found[i].Count != r.ref.Count {
				t.Fatalf("%+v is not among %+v", r.ref, found)
			}
			testkit.Check(t, s.Verify(&found[i]))
		}
	})
}
