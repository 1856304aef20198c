package checkpoint

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func TestEachCheckFires(t *testing.T) {
	for want, misuse := range map[string]func(*Store, *Manifest){
		"follows one of entry 5": func(s *Store, m *Manifest) { m.Cut.Index--; s.checkRecordable(m) },
		"could not be read back": func(_ *Store, m *Manifest) { m.Cut.Objects[0].Lanes[0].Runs = nil; checkReadable(m.Bytes()) },
		"not within its file":    func(s *Store, m *Manifest) { m.Cut.Objects[0].Lanes[0].Runs[0].Ref.Offset++; s.checkRecordable(m) },
		"the manifest names it":  func(s *Store, m *Manifest) { s.checkRemovable(m.Files[0]) },
		"a manifest is in doubt": func(s *Store, _ *Manifest) { s.inDoubt = true; s.checkRemovable(File{}) },
	} {
		t.Run(want, func(t *testing.T) {
			disk, st := simdisk.New(1), state.New()
			s := NewStore(disk, "/", segment.NewStore(disk, 0, 1))
			st.Apply(&record.Entry{Type: record.Define, Def: &object.Def{ID: 1, Kind: object.QLocal}}, 0)
			st.Apply(&record.Entry{Type: record.Commit, Ops: []record.Op{{Kind: record.Put, Queue: 1}}}, 1)
			st.Index = 5
			cut := st.Freeze(nil)
			testkit.Must(s.Write(cut, Options{}))
			testkit.Check(t, s.Publish(Manifest{Cut: cut}, nil))
			m := testkit.Must(ParseManifest(s.published.Bytes()))
			s.checkRecordable(m)
			defer func() {
				if got, _ := recover().(invariant.Violation); !strings.Contains(string(got), want) {
					t.Errorf("got %q", got)
				}
			}()
			misuse(s, m)
		})
	}
}
