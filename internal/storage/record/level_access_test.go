package record

import (
	"testing"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// A member of the first release that took over would ignore CONNAUTH. It has always accepted a blank one.
func TestOnlyAConnAuthThatNamesAnotherObjectNeedsLevel2(t *testing.T) {
	for name, want := range map[string]int{"": 1, object.DefaultAuthInfo: 1, "DIR": 2} {
		e := &Entry{Type: Define, Def: (&object.Def{Kind: object.QMgr}).With(map[string]string{"CONNAUTH": name})}
		if got, _ := e.Level(); got != want {
			t.Errorf("CONNAUTH(%q) has level %d", name, got)
		}
	}
}

// A member of the first release could neither delete such a record nor reload its own dump.
func TestRightsForADNNeedLevel2(t *testing.T) {
	for name, want := range map[string]int{"clerks": 1, "cn=clerks,o=shop": 2, "urn:clerks": 2} {
		r := auth.Record{Type: auth.Queue, Profile: "Q", Entity: auth.Entity{Name: name, Group: true}, Rights: auth.Put}
		e := &Entry{Type: Define, Def: &object.Def{Kind: object.AuthRec, Attrs: r.Attrs()}}
		if got, _ := e.Level(); got != want {
			t.Errorf("a record for %q has level %d", name, got)
		}
	}
}
