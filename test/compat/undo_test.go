package compat

import (
	"os"
	"testing"

	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/testkit"
)

// The first release logged puts without their keys. The queue has some in an image, and some after it.
func TestAClearOfWhatTheFirstReleaseStoredIsUndone(t *testing.T) {
	h := unpack(t, testkit.Must(os.ReadFile("testdata/formats-1.tar.gz")))
	c := open(t, testkit.Must(h.Load("LINEAR")))
	testkit.Check(t, c.Clear(t.Context(), "ORDERS"))
	testkit.Must(admin.New(c.Manager).Undo(t.Context(), history.UndoRequest{Queue: "ORDERS"}, func(history.Step) {}))
	c.verify()
}
