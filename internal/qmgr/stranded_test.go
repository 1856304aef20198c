package qmgr

import (
	"strings"
	"testing"
	"time"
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
