package compat

import (
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// hold makes a queue with one message that has failed, and waits for eleven days.
func (c *client) hold(queue string) {
	testkit.Must(admin.New(c.Manager).Define(c.Context(), admin.DefineRequest{Kind: object.QLocal, Name: queue}))
	testkit.Check(c.T, c.Define(c.Context(), object.QLocal, queue, func(*object.Def) (map[string]string, error) {
		return map[string]string{"BODELAY": "999999999"}, nil
	}))
	testkit.Check(c.T, enginetest.Put(c.session, queue, enginetest.Text("failed")))
	d, _, err := enginetest.Next(c.session, queue, engine.ConsumerOptions{})
	testkit.Check(c.T, err)
	c.session.Return([]*engine.Delivery{d}, engine.Failed)
	testkit.Check(c.T, enginetest.Put(c.session, queue, enginetest.Text("behind"))) // so the failure is durable
}

// verifyHolds is for one that the manifest has, and one that the log has. In an older archive both are due.
func (c *client) verifyHolds() {
	for _, queue := range []string{"HELD.EARLY", "HELD.LATE"} {
		d, m, err := enginetest.Next(c.session, queue, engine.ConsumerOptions{Browse: true})
		testkit.Check(c.T, err)
		if d.Backouts != 1 || d.HeldUntil() == 0 && time.Since(time.UnixMilli(m.PutTime)) < 11*24*time.Hour {
			c.Errorf("the first message of %s has %d backouts, and is held until %d", queue, d.Backouts, d.HeldUntil())
		}
	}
}
