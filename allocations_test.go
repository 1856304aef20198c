//go:build !race

package keelq_test

import (
	"testing"

	"github.com/keelq/keelq"
)

func TestAllocationsForEachMessage(t *testing.T) {
	const messages = 100
	ctx, qm := t.Context(), open(t, t.TempDir(), "DEFINE QLOCAL('q')")
	var m keelq.Message
	// The id, the content, and the commit.
	if n := testing.AllocsPerRun(messages, func() {
		m = keelq.Message{Body: body2KiB}
		check(t, qm.Put(ctx, "q", &m))
	}); n > 3 {
		t.Errorf("a put allocates %v times, want 3", n)
	}
	if n := testing.AllocsPerRun(messages, func() { check(t, errorOf(qm.Get(ctx, "q"))) }); n > 19 {
		t.Errorf("a get allocates %v times, want 19", n)
	}
}
