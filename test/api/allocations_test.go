//go:build !race

package api

import (
	"testing"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/apitest"
)

func TestAllocationsForEachMessage(t *testing.T) {
	ctx, qm := t.Context(), apitest.Open(t, t.TempDir(), "DEFINE QLOCAL('q')")
	var m keelq.Message
	// The id, the content, and the commit.
	if n := fewestAllocations(func() {
		m = keelq.Message{Body: body2KiB}
		testkit.Check(t, qm.Put(ctx, "q", &m))
	}); n > 3 {
		t.Errorf("a put allocates %v times, want 3", n)
	}
	if n := fewestAllocations(func() { testkit.Check(t, errorOf(qm.Get(ctx, "q"))) }); n > 19 {
		t.Errorf("a get allocates %v times, want 19", n)
	}
}

// fewestAllocations leaves out what the log allocates by the clock, which on a slow
// disk would add to an average.
func fewestAllocations(message func()) float64 {
	fewest := testing.AllocsPerRun(1, message)
	for range 50 {
		fewest = min(fewest, testing.AllocsPerRun(1, message))
	}
	return fewest
}
