package wal

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func (r *rig) borrow() {
	r.t.Helper()
	if !r.log.Borrow() {
		r.t.Fatal("an idle log is not lent")
	}
}

func TestABorrowerWritesForAllWhoWait(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(10)
		r.borrow()
		r.queue(10)
		r.queue(20)
		time.Sleep(2 * idleDelay) // so the writer's goroutine wakes for its mark
		if r.wantUnconfirmed(2); r.log.Borrow() {
			r.t.Fatal("the log is lent twice")
		}
		r.log.WriteNow()
		r.wantUnconfirmed(0)
		r.queue(30)
		r.log.Return()
		synctest.Wait()
		r.wantUnconfirmed(0)
		r.switchTo(r.disk.PowerCut())
		r.must(r.start())
	})
}

func TestAMarkFollowsTheLastBorrowedWrite(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(10)
		for range 5 {
			time.Sleep(idleDelay * 3 / 4)
			synctest.Wait()
			r.borrow()
			r.queue(10)
			r.log.WriteNow()
			r.log.Return()
		}
		before := r.log.Status().Writes
		if r.idle(); before != 6 || r.log.Status().Writes != 7 {
			r.t.Errorf("%d writes, and then %d", before, r.log.Status().Writes)
		}
	})
}

func TestCloseWaitsForABorrowerWhoseWriteFails(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.put(10)
		r.borrow()
		closed := make(chan error, 1)
		go func() { closed <- r.log.Close() }()
		if synctest.Wait(); len(closed) > 0 {
			r.t.Fatal("the log was closed under its borrower")
		}
		onSync(r.disk, func() error { return simdisk.ErrIO })
		r.queue(10)
		r.log.WriteNow()
		r.log.Return()
		wantError(r.t, <-closed, simdisk.ErrIO)
		if r.wantUnconfirmed(1); len(r.failures) != 1 || r.log.Borrow() {
			r.t.Errorf("failures: %v", r.failures)
		}
	})
}
