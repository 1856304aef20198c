package server

import (
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func isLeading() bool { return strings.Contains(string(debug.Stack()), "(*conn).lead") }

// putUntilLed puts until the connection's reader writes a put itself, which it does only if the
// log has been idle for a moment. That put's sync waits for its result. It returns the bodies.
func (r *rig) putUntilLed(p *peer, to uint32) (bodies []string, last uint32, result chan<- error) {
	led, outcome := make(chan bool, 1), make(chan error, 1)
	r.Cleanup(func() { close(outcome) })
	testkit.Intercept(r.Disk, simdisk.OpSync, "", func() error {
		if !isLeading() {
			return nil
		}
		r.Disk.SetHook(nil)
		led <- true
		return <-outcome
	})
	for range 1000 {
		t := p.transfer(to, text("m"), nil)
		p.write(t)
		bodies = append(bodies, "m")
		testkit.Eventually(r.TB, "the put is written", func() bool { return len(led) > 0 || r.Status().Puts >= uint64(len(bodies)) })
		if len(led) > 0 {
			return bodies, t.DeliveryID.Value, outcome
		}
		p.outcome(t.DeliveryID.Value, frame.Accepted)
	}
	r.Fatal("no lone put was written by its reader")
	return nil, 0, nil
}

func TestAConnectionIsStillReadWhileItsLonePutStalls(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Q")
	p := r.peer()
	to := p.producer("Q")
	bodies, last, result := r.putUntilLed(p, to)
	p.quiet() // which is answered, and the put is not
	result <- nil
	p.outcome(last, frame.Accepted)
	p.put(to, "after")
	p.close()
	r.powerCut()
	r.holds("Q", slices.Concat(bodies, []string{"after"})...)
}

func TestALonePutWhoseSyncFailsIsInDoubt(t *testing.T) {
	r := newRig(t)
	r.Define(object.QLocal, "Q")
	p := r.peer()
	_, _, result := r.putUntilLed(p, p.producer("Q"))
	result <- simdisk.ErrIO
	p.is(next[*frame.Close](p).Error, frame.InternalError, reason.OutcomeUnknown)
}

func TestAPublicationNeverBorrowsTheLog(t *testing.T) {
	r := newRig(t)
	r.Define(object.Sub, "S", "TOPICSTR=t")
	p := r.peer()
	to := p.producer("topic://t")
	testkit.Intercept(r.Disk, simdisk.OpSync, "", func() error {
		if isLeading() {
			t.Error("the log was borrowed while selectors could run")
		}
		return nil
	})
	for range 50 {
		p.put(to, "m")
	}
}
