package state

import (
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
	if needed, part := e.Level(); needed > level {
		return reason.NotSupported.Errorf("this needs format level %d (for %q), and the group is at level %d; upgrade or remove the members that `keelq group status` names, and try again", needed, part, level)
	}
	return nil
}
