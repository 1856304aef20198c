package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func TestAMessageThatCannotMoveDoesNotHideThoseThatAreOverdue(t *testing.T) {
	bubble(t, func(r *rig) {
		poison, due := strings.Repeat("x", 1500<<10), strings.Repeat("y", 1500<<10)
		r.Put("Q", poison)
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text(due, dueAt(time.Now().Add(time.Minute)))))
		r.Checkpoint()
		time.Sleep(30 * time.Second) // in which the reserve shrinks again
		r.Disk.SetCapacity(0)
		time.Sleep(time.Minute)
		r.Session.Return([]*engine.Delivery{r.take(r.Session, "Q", poison)}, engine.Rejected)
		for _, body := range []string{due, poison} {
			time.Sleep(promptly)
			r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", body)))
		}
	}, func(c *engine.Config) { c.LogFilePages, c.LogPrimaryFiles, c.LogSecondaryFiles = 64, 4, 20 })
}

func TestAnOverdueMessageThatMovesKeepsTheBackoutThatIsBeingLogged(t *testing.T) {
	bubble(t, func(r *rig) {
		due := strings.Repeat("y", 1500<<10)
		r.Must(enginetest.Put(r.Session, "Q", enginetest.Text(due, dueAt(time.Now().Add(time.Minute)))))
		r.Checkpoint()
		time.Sleep(30 * time.Second) // in which the reserve shrinks again
		r.Disk.SetCapacity(0)
		time.Sleep(time.Minute)
		overdue := r.take(r.Session, "Q", due)
		r.Disk.SetCapacity(simdisk.DefaultCapacity)
		time.Sleep(time.Minute)

		_, resume := testkit.StallSyncs(t, r.Disk, r.Config.LogDir)
		r.Session.Return([]*engine.Delivery{overdue}, engine.Failed)
		time.Sleep(2 * time.Second) // in which the sweeper finds it
		resume()
		time.Sleep(promptly)

		d, msg, err := enginetest.Next(r.Session, "Q", engine.ConsumerOptions{})
		r.Must(err)
		if !overdue.Key().Lane.IsWaiting() || d.Key().Lane.IsWaiting() {
			t.Fatalf("it was to move out of its waiting lane, and went from %v to %v", overdue.Key(), d.Key())
		}
		if d.Backouts != 1 || !msg.Redelivered {
			t.Errorf("it has %d backouts, and redelivered is %v; want 1 and true", d.Backouts, msg.Redelivered)
		}
	}, func(c *engine.Config) { c.LogFilePages, c.LogPrimaryFiles, c.LogSecondaryFiles = 64, 4, 20 })
}

func TestOtherClearsLeaveRoomToClearTheDamagedQueueThatHoldsTheLog(t *testing.T) {
	crowd(t, "/", false, func(c *crowded) {
		c.Put("DAMAGED", "a")
		c.destroy("DAMAGED")
		for i := range 40 {
			c.Put(fmt.Sprint("OTHER", i), "a")
		}
		c.Fill("Q", 4000, func(int) *message.Message { return enginetest.Text("") })
		c.setGreedy(true)
		var err error
		for err == nil {
			err = enginetest.Ack(c.Session, c.takeAny("Q"))
		}
		c.WantReason(err, reason.ResourceProblem)
		for i := 0; c.Clear(context.Background(), fmt.Sprint("OTHER", i)) == nil; i++ {
		}
		c.Must(c.Clear(context.Background(), "DAMAGED"))
		time.Sleep(promptly)
		c.Must(enginetest.Ack(c.Session, c.takeAny("Q")))
	}, automatic, func(c *engine.Config) { c.NoAutoRecover = true })
}
