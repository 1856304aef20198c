package api

import (
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/testkit"
)

func TestRejectAndFailBlameOneMessageAndSayWhy(t *testing.T) {
	bothWays(t, "DEFINE QLOCAL(BAD)\nDEFINE QLOCAL(OUT)\nDEFINE QLOCAL(Q) BOTHRESH(2) BOQNAME(BAD)", func(t *testing.T, f fixture) {
		ctx, began := t.Context(), time.Now().Truncate(time.Millisecond)
		f.put("Q", "good", "slow", "wrong")
		tx := f.begin()
		f.body("good")(tx.Get(ctx, "Q"))
		old := f.body("slow")(tx.Get(ctx, "Q"))
		wrong := f.body("wrong")(tx.Get(ctx, "Q"))
		testkit.Check(t, tx.Put(ctx, "OUT", text("never")))
		testkit.Check(t, tx.Reject(wrong, "no such\naccount \xff"+strings.Repeat("é", 2000)))
		wantError(t, tx.Reject(wrong, ""), keelq.ErrTxDone)
		for range 2 {
			tx = f.begin()
			wantReason(t, tx.Fail(old, ""), 2046)
			if good := f.body("good")(tx.Get(ctx, "Q")); good.BackoutCount != 0 || !good.Redelivered {
				t.Errorf("%+v", good)
			}
			testkit.Check(t, tx.Fail(f.body("slow")(tx.Get(ctx, "Q")), "timed out"))
		}
		f.holds("OUT")
		if _, is := f.body("good")(f.Get(ctx, "Q")).DeadLetter(); is {
			t.Error("an ordinary message is a letter")
		}
		l, _ := f.body("slow")(f.Get(ctx, "BAD", keelq.Selector("keelq_dlq_cause = 'backout-threshold' AND keelq_dlq_backouts = 2"))).DeadLetter()
		name := f.engine.Name()
		want := keelq.DeadLetter{
			Reason: 2362, Cause: "backout-threshold", Words: "timed out", Source: "Q", QueueManager: name, DestQueue: "Q", DestQueueManager: name,
			By: l.By, Time: l.Time, Backouts: 2, Count: 1,
		}
		if l != want || l.Time.Before(began) {
			t.Errorf("%+v", l)
		}
		if l, _ = f.body("wrong")(f.Get(ctx, "BAD")).DeadLetter(); l.Reason != 276 || len(l.Words) > 1024 || !strings.HasPrefix(l.Words, "no such\naccount \uFFFDéé") {
			t.Errorf("%+v", l)
		}
	})
}
