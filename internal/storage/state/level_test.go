package state

import (
	"errors"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
)

func TestAnEntryIsAdmittedOnceTheGroupHasItsLevel(t *testing.T) {
	atLevel := func(level int) *record.Entry {
		return &record.Entry{Type: record.Regroup, Members: &roster.Membership{Level: level}}
	}
	s := New()
	if err := s.Admits(atLevel(2)); err != nil {
		t.Errorf("standalone: %v", err)
	}
	s.Apply(atLevel(1), 0)
	if err := s.Admits(&record.Entry{Type: record.Commit, Ops: []record.Op{{Kind: record.Put}}}); err != nil {
		t.Errorf("a put at level 1: %v", err)
	}
	if err := s.Admits(atLevel(2)); !errors.Is(err, reason.NotSupported) || !strings.Contains(err.Error(), "needs format level 2") {
		t.Errorf("at level 1: %v", err)
	}
	s.Apply(atLevel(2), 0)
	if err := s.Admits(atLevel(2)); err != nil {
		t.Errorf("at level 2: %v", err)
	}
}

func TestAnOldGroupMayKeepWhatItsReleaseStoredAndIgnored(t *testing.T) {
	for attribute, kind := range map[string]object.Kind{"STREAMQ": object.QLocal, "DESTQMGR": object.Sub} {
		s := New()
		s.Apply(&record.Entry{Type: record.Regroup, Members: &roster.Membership{Level: 1}}, 0)
		old := &object.Def{ID: 1, Kind: kind, Name: "X", Attrs: map[string]string{attribute: "A"}}
		s.Apply(&record.Entry{Type: record.Define, Def: old}, 0)
		for _, row := range []struct {
			attribute, value string
			admitted         bool
		}{{"MAXDEPTH", "9", true}, {attribute, "", true}, {attribute, "B", false}, {"BODELAY", "1", false}} {
			err := s.Admits(&record.Entry{Type: record.Define, Def: old.With(map[string]string{row.attribute: row.value})})
			if (err == nil) != row.admitted {
				t.Errorf("%s(%s) beside %s(A): %v", row.attribute, row.value, attribute, err)
			}
		}
	}
}

func TestAnOldGroupCannotAddCRTToARecordOfTheClass(t *testing.T) {
	define := func(rights auth.Rights) *record.Entry {
		r := auth.Record{Type: auth.Queue, Profile: auth.Class, Entity: auth.Entity{Name: "app"}, Rights: rights}
		return &record.Entry{Type: record.Define, Def: &object.Def{ID: 1, Kind: object.AuthRec, Name: r.ObjectName(), Attrs: r.Attrs()}}
	}
	for had, admitted := range map[auth.Rights]bool{auth.Display: false, auth.Create: true} {
		s := New()
		s.Apply(&record.Entry{Type: record.Regroup, Members: &roster.Membership{Level: 1}}, 0)
		s.Apply(define(had), 0)
		if err := s.Admits(define(auth.Display | auth.Create)); (err == nil) != admitted {
			t.Errorf("after %v: %v", had, err)
		}
	}
}
