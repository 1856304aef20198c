package segment

import (
	"path/filepath"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/testkit"
)

const benchRunMessages = 16000

func benchStore(b *testing.B, lists ...[]stored) (*Store, []testRun) {
	path := filepath.Join(b.TempDir(), "f")
	runs := writeFile(b, vfs.OS, 1, path, lists...)
	s := NewStore(vfs.OS, 8<<20, 8)
	s.Register(1, path)
	b.Cleanup(func() { testkit.Check(b, s.Close()) })
	return s, runs
}

func BenchmarkLookupAcross64Runs(b *testing.B) {
	lists := make([][]stored, 64)
	for i := range lists {
		lists[i] = typical(uint64(i*benchRunMessages), benchRunMessages, 0)
	}
	s, runs := benchStore(b, lists...)
	// Ids among the first few thousand have their pages cached; any id mostly has not.
	for name, ids := range map[string]uint64{"cached": 4096, "any": 64 * benchRunMessages} {
		b.Run(name, func(b *testing.B) {
			var n, pages uint64
			for ; b.Loop(); n++ {
				want := wanting(0, correlationOf(n*7919%ids))
				for i := range runs {
					entries, err := s.Page(&runs[i].ref, 0, want)
					if err != nil {
						b.Fatal(err)
					}
					pages += uint64(min(1, len(entries)))
				}
			}
			b.ReportMetric(float64(pages)/float64(n), "pages/op")
		})
	}
}

func BenchmarkRun(b *testing.B) {
	messages := typical(1, benchRunMessages, 1024)
	s, runs := benchStore(b, messages)
	ref, scratch := &runs[0].ref, filepath.Join(b.TempDir(), "g")
	for name, pass := range map[string]func() error{
		"write": func() error { writeFile(b, vfs.OS, 2, scratch, messages); return vfs.OS.Remove(scratch) },
		"scan":  func() error { return s.Scan(ref, nil, func(Entry, *message.Message) error { return nil }) },
		"read": func() error {
			return walk(s, ref, Want{}, func(e Entry) error { _, err := s.Read(ref, e); return err })
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				testkit.Check(b, pass())
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/benchRunMessages, "ns/message")
		})
	}
}
