package bench

import (
	"context"
	"time"
)

// produceOnSchedule sends one sender's share of PerSecond, evenly spaced. Each message is
// timed from when it was due, so a broker that holds up the sending is charged for that too.
func (r *trial) produceOnSchedule(interrupt context.Context, start time.Time, id int, s Sender) {
	type unconfirmed struct {
		blank
		due     time.Duration
		confirm Step
	}
	waiting := make(chan unconfirmed, StreamWindow)
	spare := make(chan blank, StreamWindow+2) // one more is being sent, and one confirmed
	done := make(chan struct{})
	go func() {
		defer close(done)
		for m := range waiting {
			if err := m.confirm(r.ctx); err != nil {
				r.fail(err)
				continue
			}
			r.count(m.due)
			r.progress.Add(1)
			spare <- m.blank
		}
	}()

	for number := uint64(0); r.ctx.Err() == nil && r.wantsMore(interrupt, number); number++ {
		after := time.Duration(float64(number*uint64(r.Clients)+uint64(id)) * float64(time.Second) / r.PerSecond)
		if after >= r.Duration {
			break
		}
		m := unconfirmed{due: start.Sub(r.began) + after}
		select {
		case m.blank = <-spare:
		default:
			m.blank = r.requests.newBlank()
		}
		m.seal(stamp{id, number, m.due})
		time.Sleep(time.Until(start.Add(after)))
		r.sent.Add(1)
		var err error
		if m.confirm, err = s.Send(r.ctx, m.body); err != nil {
			r.fail(err)
			break
		}
		waiting <- m
	}
	close(waiting)
	<-done
}
