package compat

import (
	"errors"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
)

// promoted names a source that has handed over and been superseded, as its manifest says. Its log has a forced promotion.
const promoted = "PROMOTED"

// buildPromoted leaves it running.
func buildPromoted(t *testing.T, h home.Home) {
	ctx, q := t.Context(), testkit.Must(h.Create(promoted, settings["CIRCULAR"]))
	t.Run("source", func(t *testing.T) {
		c := open(t, q)
		testkit.Check(t, c.Sites().Found("near"))
		testkit.Must(admin.New(c.Manager).Define(ctx, admin.DefineRequest{Kind: object.QLocal, Name: "Q"}))
		c.commit(c.putIn(c.session.Begin(), testkit.Must(c.session.OpenProducer(ctx, "Q")), stored{name: "before the fork"}))
		c.Sites().Drain(errors.New("it hands over"))
		testkit.Check(t, c.Sites().HandOver(8, "far"))
	})
	m := testkit.Must(engine.Open(ctx, q.Config()))
	t.Cleanup(func() { testkit.Check(t, m.Close(ctx)) })
	m.Sites().Amend(func(p site.Position) *site.History {
		h := p.History.WithSelf(9)
		h.Superseded = &site.Supersession{By: h.Tenure, Common: p.Index, Marks: []site.Mark{{Queue: 1, Next: 1}}}
		return h
	})
	testkit.Check(t, m.Recovery().Checkpoint(ctx))
	testkit.Check(t, m.Sites().Fork(ctx, "near again"))
}

func (c *client) verifyPromoted() {
	h := c.Sites().Applied().History
	if h.Self != 9 || h.Tenure.Generation != 3 || h.Tenure.Name != "near again" || h.Origin != h.Epochs[0].ID || h.Fork.Epoch != h.Epochs[2].ID || len(h.Fork.Marks) == 0 {
		c.Errorf("the history is %+v", h)
	}
	c.expect(testkit.Must(c.session.OpenConsumer(c.Context(), "Q", engine.ConsumerOptions{})), stored{name: "before the fork"})
}
