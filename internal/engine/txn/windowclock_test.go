package txn_test

import (
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/engine/txn"
	"github.com/keelq/keelq/internal/storage/state"
)

// A put reads the time before it has the lock, so a later one may be applied first.
func TestAPutThatWasOvertakenDoesNotAgeTheWindows(t *testing.T) {
	started, s := time.UnixMilli(1_000_000), state.New()
	table := txn.NewTable(s, nil, nil, &meter.Meter{Started: started})
	later := started.Add(time.Second)
	s.Clock = table.WindowClock(later)
	table.WindowClock(started)
	if ahead := table.WindowClock(later) - later.UnixMilli(); ahead != 0 {
		t.Errorf("the windows' clock is %d ms ahead", ahead)
	}
}
