package compat

import (
	"os"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/testkit"
)

// The first release logged puts without their keys. The queue has some in an image, and some after it.
func TestAClearOfWhatTheFirstReleaseStoredIsUndone(t *testing.T) {
	h := unpack(t, testkit.Must(os.ReadFile("testdata/formats-1.tar.gz")))
	c := open(t, testkit.Must(h.Load("LINEAR")))
	testkit.Check(t, c.Clear(t.Context(), "ORDERS"))
	c.undo("ORDERS")
	c.verify()
}

// purge makes a queue with one message, and deletes it.
func (c *client) purge(queue string) {
	testkit.Must(admin.New(c.Manager).Define(c.Context(), admin.DefineRequest{Kind: object.QLocal, Name: queue}))
	p := testkit.Must(c.session.OpenProducer(c.Context(), queue))
	c.commit(c.putIn(c.session.Begin(), p, stored{name: queue}))
	p.Close()
	testkit.Check(c.T, c.Delete(c.Context(), object.QLocal, queue, true))
}

func (c *client) undo(queue string) {
	testkit.Must(admin.New(c.Manager).History().Undo(c.Context(), history.UndoRequest{Queue: queue}, func(history.Step) {}))
}

// verifyPurges is for one that the manifest has, and one that the log has with its undo.
func (c *client) verifyPurges() {
	for _, queue := range []string{"CLEARED", "UNDONE"} {
		c.undo(queue)
		c.expect(testkit.Must(c.session.OpenConsumer(c.Context(), queue, engine.ConsumerOptions{})), stored{name: queue})
	}
}
