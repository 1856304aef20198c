package api

import (
	"context"
	"testing"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
)

func TestCommit(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		f.put("in", "a", "b")
		ctx, tx := t.Context(), f.begin()
		f.body("a")(tx.Get(ctx, "in"))
		wantError(t, errorOf(tx.Get(ctx, "empty")), keelq.ErrNoMessage)
		testkit.Check(t, tx.Put(ctx, "out", text("A")))
		f.holds("in", "b")
		f.holds("out")
		testkit.Check(t, tx.Commit(ctx))
		tx.Rollback()
		f.holds("in", "b")
		f.holds("out", "A")
		wantError(t, tx.Commit(ctx), keelq.ErrTxDone)
		wantError(t, tx.Put(ctx, "out", text("B")), keelq.ErrTxDone)
		testkit.Check(t, f.begin().Commit(ctx))
	})
}

func TestRollbackCountsAndKeepsOrder(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL('in') BOTHRESH(3) BOQNAME('failed')\nDEFINE QLOCAL('failed')", func(t *testing.T, f fixture) {
		f.put("in", "a", "b")
		for count := range 3 {
			tx := f.begin()
			if m := f.body("a")(tx.Get(t.Context(), "in")); m.BackoutCount != count {
				t.Fatalf("backout count %d, want %d", m.BackoutCount, count)
			}
			testkit.Check(t, tx.Put(t.Context(), "out", text("A")))
			tx.Rollback()
			wantError(t, tx.Commit(t.Context()), keelq.ErrTxDone)
		}
		f.body("a")(f.Get(t.Context(), "failed", longWait))
		f.holds("in", "b")
		f.holds("out")
	})
}

func TestAFailedPutFailsTheCommit(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL('full') MAXDEPTH(0) FULLWAIT(0)", func(t *testing.T, f fixture) {
		f.put("in", "a")
		for queue, cause := range map[string]error{"full": keelq.ErrQueueFull, "AMQ.0123456789ABCDEF": keelq.ErrUnknownQueue} {
			tx := f.begin()
			f.body("a")(tx.Get(t.Context(), "in"))
			if err := tx.Put(t.Context(), queue, text("A")); err != nil {
				wantError(t, err, cause)
			}
			err := tx.Commit(t.Context())
			wantError(t, err, keelq.ErrBackedOut, cause)
			wantReason(t, err, 2003)
			f.holds("in", "a")
		}
	})
}

func TestTooManyGetsFailTheCommit(t *testing.T) {
	bothWays(t, "ALTER QMGR MAXUMSGS(1)", func(t *testing.T, f fixture) {
		f.put("in", "a", "b")
		tx := f.begin()
		f.body("a")(tx.Get(t.Context(), "in"))
		if _, err := tx.Get(t.Context(), "in"); err != nil {
			wantError(t, err, keelq.ErrBackedOut)
		}
		wantError(t, tx.Commit(t.Context()), keelq.ErrBackedOut)
		f.holds("in", "a", "b")
	})
}

func TestTheEndOfAContextRollsBack(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		f.put("in", "a")
		ctx, cancel := context.WithCancel(t.Context())
		tx, err := f.Begin(ctx)
		testkit.Check(t, err)
		f.body("a")(tx.Get(t.Context(), "in"))
		cancel()
		f.body("a")(f.begin().Get(t.Context(), "in", longWait))
		wantError(t, tx.Commit(t.Context()), keelq.ErrBackedOut, context.Canceled)

		tx = f.begin()
		testkit.Check(t, tx.Put(t.Context(), "out", text("A")))
		wantError(t, tx.Commit(ctx), keelq.ErrBackedOut, context.Canceled)
		f.holds("out")
	})
}

func TestRollbackInterruptsAWaitingGet(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		tx := f.begin()
		result := inBackground(func() (*keelq.Message, error) { return tx.Get(t.Context(), "q", longWait) })
		f.awaitGetter("q")
		tx.Rollback()
		wantError(t, errorOf(result()), keelq.ErrTxDone)
	})
}

func TestAGroupStaysWithItsTransaction(t *testing.T) {
	bothWays(t, "", func(t *testing.T, f fixture) {
		ctx := t.Context()
		for _, body := range []string{"1", "2", "3", "4"} {
			testkit.Check(t, f.Put(ctx, "q", &keelq.Message{Body: []byte(body), GroupID: "g"}))
		}
		tx := f.begin()
		f.body("1")(tx.Get(ctx, "q"))
		wantError(t, errorOf(f.begin().Get(ctx, "q")), keelq.ErrNoMessage)
		wantError(t, errorOf(f.Get(ctx, "q")), keelq.ErrNoMessage)
		f.body("2")(tx.Get(ctx, "q"))
		testkit.Check(t, tx.Commit(ctx))
		f.body("3")(f.Get(ctx, "q"))
		f.body("4")(f.begin().Get(ctx, "q"))
	})
}
