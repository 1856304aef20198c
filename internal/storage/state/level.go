package state

import (
	"maps"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/record"
)

// Admits refuses an entry that some member of the group may be unable to read. It is
// asked before the entry is logged. A level never falls, so the answer stays true.
func (s *State) Admits(e *record.Entry) error {
	level := record.LevelOf(s.Members)
	if level == record.MaxLevel {
		return nil
	}
	if needed, part := s.newsOf(e).Level(); needed > level {
		return reason.NotSupported.Errorf("this needs format level %d (for %q), and the group is at level %d; upgrade or remove the members that `keelq group status` names, and try again", needed, part, level)
	}
	return nil
}

// newsOf leaves out of a definition the values that its object has already. An earlier release
// stored some that it ignored, and they must not keep the object from being altered.
func (s *State) newsOf(e *record.Entry) *record.Entry {
	if e.Def == nil || s.objects[e.Def.ID] == nil {
		return e
	}
	news, old := *e, s.objects[e.Def.ID].Def
	if level, _ := (&record.Entry{Type: e.Type, Def: old}).Level(); level == 1 {
		return e // whole, since a new value may need a level only beside an old one
	}
	news.Def = e.Def.With(nil)
	maps.DeleteFunc(news.Def.Attrs, func(name, value string) bool { return old.Attrs[name] == value })
	return &news
}
