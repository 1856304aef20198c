package state

import (
	"errors"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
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
