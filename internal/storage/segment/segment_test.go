package segment

import (
	"bytes"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func TestRunsComeBackAsWritten(t *testing.T) {
	extremes := varied(9, 2, 10)
	extremes[0].seq, extremes[1].seq = 0, math.MaxUint64
	lists := [][]stored{
		varied(1, 1, 0), nil, varied(2, pageEntries, 50), varied(3, pageEntries+1, 3000),
		varied(4, 5000, 100), varied(5, 6, 3*writeBufferSize), extremes,
	}
	for name, fsys := range map[string]vfs.FS{filepath.Join(t.TempDir(), "f"): vfs.OS, "f": simdisk.New(1)} {
		runs := writeFile(t, fsys, 7, name, lists...)
		for _, cacheBytes := range []int64{0, 8 << 20} {
			s := NewStore(fsys, cacheBytes, 1)
			s.Register(7, name)
			var end int64
			for _, r := range runs {
				if r.ref.Offset != end {
					t.Errorf("a run starts at %d, and the one before ends at %d", r.ref.Offset, end)
				}
				end += r.ref.Length
				encoded := wire.NewReader(r.ref.Append(nil))
				if got := ReadRef(&encoded); got != r.ref || encoded.End() != nil {
					t.Errorf("ref %+v came back as %+v", r.ref, got)
				}
				testkit.Check(t, errors.Join(r.readBack(s, Want{}), r.scanBack(s, 1), r.scanBack(s, 7), s.Verify(&r.ref)))
			}
			testkit.Check(t, s.Close())
		}
	}
}

func TestSummaries(t *testing.T) {
	messages := typical(10, 300, 5)
	messages[130].deadline, messages[140].deadline, messages[299].deadline = 900, 700, 800
	_, s, runs := newStore(t, 0, messages)
	ref := runs[0].ref
	if ref.First != 10 || ref.Last != 309 || ref.Count != 300 || ref.Bytes != 1500 || ref.MinDeadline != 700 {
		t.Errorf("ref %+v", ref)
	}
	pages, err := s.Pages(&ref)
	if want := []PageInfo{{10, 137, 0}, {138, 265, 700}, {266, 309, 800}}; !slices.Equal(pages, want) {
		t.Errorf("pages %v, %v; want %v", pages, err, want)
	}
	for from, first := range map[uint64]uint64{0: 10, 137: 10, 138: 138, 309: 266} {
		if entries, err := s.Page(&ref, from, Want{}); err != nil || entries[0].Seq != first {
			t.Errorf("from %d: not the page of %d (%v)", from, first, err)
		}
	}
}

func TestFiltersMissNothing(t *testing.T) {
	for _, count := range []int{1, 17, pageEntries + 1, 3000} {
		_, s, runs := newStore(t, 0, varied(uint64(count), count, 4))
		for _, m := range runs[0].messages {
			if m.IDHash != 0 {
				testkit.Check(t, runs[0].readBack(s, wanting(m.IDHash, 0)))
				testkit.Check(t, runs[0].readBack(s, wanting(m.IDHash, m.CorrelationHash)))
			}
		}
		for hash := range uint32(210) {
			testkit.Check(t, runs[0].readBack(s, wanting(0, hash)))
		}
	}
}

func TestFiltersRarelyNameAWrongPage(t *testing.T) {
	_, s, runs := newStore(t, 8<<20, typical(0, 16000, 0))
	const tries = 50000
	wrong := 0
	for i := range uint64(tries) {
		entries, err := s.Page(&runs[0].ref, 0, wanting(0, correlationOf(16000+i)))
		testkit.Check(t, err)
		wrong += min(1, len(entries))
	}
	if wrong > tries/3000 {
		t.Errorf("%d wrong pages in %d lookups", wrong, tries)
	}
	apart := wanting(runs[0].messages[5].IDHash, runs[0].messages[9000].CorrelationHash)
	if entries, err := s.Page(&runs[0].ref, 0, apart); entries != nil || err != nil {
		t.Errorf("ids of different pages gave %d entries, %v", len(entries), err)
	}
}

func TestOverhead(t *testing.T) {
	_, _, runs := newStore(t, 0, typical(1e9, 16000, 1024), typical(1e9, 1, 1024))
	deep, tiny := runs[0].ref, runs[1].ref
	perMessage := float64(deep.Length-deep.Bytes) / float64(deep.Count)
	t.Logf("%.1f bytes a message; %d for a run of one", perMessage, tiny.Length-tiny.Bytes)
	if perMessage > 45 || tiny.Length-tiny.Bytes > 100 {
		t.Error("too much overhead")
	}
}

func TestARunCanBeCopiedElsewhere(t *testing.T) {
	disk, s, runs := newStore(t, 0, varied(1, 10, 10), varied(2, 300, 10))
	data, err := vfs.ReadFile(disk, "f")
	testkit.Check(t, err)
	moved := runs[1]
	testkit.Check(t, vfs.WriteFileAtomic(disk, "g", append([]byte("abc"), data[moved.ref.Offset:]...)))
	moved.ref.File, moved.ref.Offset = 2, 3
	s.Register(2, "g")
	testkit.Check(t, errors.Join(moved.readBack(s, Want{}), s.Verify(&moved.ref)))
}

func TestContentBelongsToTheCaller(t *testing.T) {
	_, s, runs := newStore(t, 1<<20, typical(1, 50, 100))
	testkit.Check(t, walk(s, &runs[0].ref, Want{}, func(e Entry) error {
		m, err := s.Read(&runs[0].ref, e)
		clear(m.Content)
		return err
	}))
	testkit.Check(t, runs[0].readBack(s, Want{}))
}

func TestWriterStaysFailed(t *testing.T) {
	disk := simdisk.New(1)
	f, err := disk.Create("f")
	testkit.Check(t, err)
	disk.SetCapacity(8192)
	w := NewWriter(f, 1, 0)
	w.Begin(1, 0)
	large := &message.Message{Content: bytes.Repeat([]byte("x"), writeBufferSize)}
	first := w.Add(1, 0, 0, large)
	disk.SetCapacity(simdisk.DefaultCapacity)
	later := w.Add(2, 0, 0, large)
	_, ended := w.End()
	for i, err := range []error{first, later, ended, w.Flush()} {
		if !errors.Is(err, vfs.ErrNoSpace) {
			t.Errorf("call %d: %v", i, err)
		}
	}
}

func TestWriterPanicsUnlessSequencesAscend(t *testing.T) {
	w := NewWriter(nil, 1, 0)
	w.Begin(1, 0)
	testkit.Check(t, w.Add(5, 0, 0, &message.Message{}))
	defer func() {
		if recover() == nil {
			t.Error("a sequence was taken twice")
		}
	}()
	testkit.Check(t, w.Add(5, 0, 0, &message.Message{}))
}
