package keelq_test

import (
	"testing"

	"github.com/keelq/keelq"
)

func TestPuttingAMessageAgainIsHarmlessWithinTheWindow(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL(PAYMENTS) DUPWINDOW(600) MAXDEPTH(2)", func(t *testing.T, f fixture) {
		ctx, first, second := t.Context(), text("first"), text("second")
		check(t, f.Put(ctx, "PAYMENTS", first))
		check(t, f.Put(ctx, "PAYMENTS", first))

		undone := f.begin()
		check(t, undone.Put(ctx, "PAYMENTS", second))
		undone.Rollback()
		eventually(t, "the rollback", func() bool { return f.status("PAYMENTS").Uncommitted == 0 })
		tx := f.begin()
		for _, m := range []*keelq.Message{second, first} { // which finds the queue full
			check(t, tx.Put(ctx, "PAYMENTS", m))
		}
		check(t, tx.Commit(ctx))

		f.body("first")(f.Get(ctx, "PAYMENTS"))
		check(t, f.Put(ctx, "PAYMENTS", first))
		f.holds("PAYMENTS", "second")
		if n := f.status("PAYMENTS").Duplicates; n != 3 {
			t.Errorf("%d duplicates were counted", n)
		}
	})
}
