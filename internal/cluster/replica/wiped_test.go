package replica

import (
	"errors"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

func TestAMemberWithAWipedEndOfItsLogCopiesTheQueues(t *testing.T) {
	inGroup(t, func(r *rig) {
		victim := r.replicas()[0]
		r.put("Q", "kept")
		r.level()
		m, _ := r.member(victim).Manager()
		from := m.Status().Log.End
		r.put("Q", "wiped")
		time.Sleep(time.Second)
		end := m.Status().Log.End
		r.crash(victim)
		f, err := r.disks[victim].Open(logDir + "/" + wal.ExtentName(from.Extent()))
		testkit.Check(r, err)
		_, err = f.WriteAt(make([]byte, end-from), from.Offset())
		testkit.Check(r, errors.Join(err, f.Sync(), f.Close()))

		r.start(victim)
		r.eventually("it has joined", func() bool {
			return r.said(victim, "KLQ0517E") == 1 && r.member(victim).Status().Role == roster.Replica
		})
		// The note of the log that was replaced says nothing of the new one.
		r.crash(victim)
		r.start(victim)
		r.expectOn(victim, "Q", "kept", "wiped")
		if n := r.said(victim, "KLQ0517E"); n != 1 {
			r.Errorf("it was called damaged %d times", n)
		}
	})
}
