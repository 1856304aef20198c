package engine

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
)

func TestAMessageThatCannotMoveDoesNotHideThoseThatAreOverdue(t *testing.T) {
	bubble(t, func(r *rig) {
		poison, due := strings.Repeat("x", 1500<<10), strings.Repeat("y", 1500<<10)
		r.put("Q", poison)
		r.must(putOn(r.s, "Q", text(due, dueAt(time.Now().Add(time.Minute)))))
		r.checkpoint()
		time.Sleep(30 * time.Second) // in which the reserve shrinks again
		r.disk.SetCapacity(0)
		time.Sleep(time.Minute)
		r.s.Return([]*Delivery{r.take(r.s, "Q", poison)}, Rejected)
		for _, body := range []string{due, poison} {
			time.Sleep(promptly)
			r.must(ack(r.s, r.take(r.s, "Q", body)))
		}
	}, func(c *Config) { c.LogFilePages, c.LogPrimaryFiles, c.LogSecondaryFiles = 64, 4, 20 })
}

func TestOtherClearsLeaveRoomToClearTheDamagedQueueThatHoldsTheLog(t *testing.T) {
	crowd(t, "/", false, func(c *crowded) {
		c.put("DAMAGED", "a")
		c.destroy("DAMAGED")
		for i := range 40 {
			c.put(fmt.Sprint("OTHER", i), "a")
		}
		c.fill("Q", 4000, func(int) *message.Message { return text("") })
		c.setGreedy(true)
		var err error
		for err == nil {
			err = ack(c.s, c.takeAny("Q"))
		}
		c.wantReason(err, reason.ResourceProblem)
		for i := 0; c.Clear(context.Background(), fmt.Sprint("OTHER", i)) == nil; i++ {
		}
		c.must(c.Clear(context.Background(), "DAMAGED"))
		time.Sleep(promptly)
		c.must(ack(c.s, c.takeAny("Q")))
	}, automatic, func(c *Config) { c.NoAutoRecover = true })
}
