package channel

import (
	"time"

	"github.com/keelq/keelq/internal/model/channel"
)

// While there are short retries left, others come between them and use up nothing. Each follows
// after a tenth of the time since the channel failed, so an outage grows by little more than that.
const (
	leastPause    = 100 * time.Millisecond
	pausesInBreak = 10
)

// schedule decides when a channel that has failed calls again. Its zero value is that of one that has not.
type schedule struct {
	// shortUsed and longUsed count the retries that have failed.
	shortUsed, longUsed int64
	failed              time.Time // when the break began
	due                 time.Time // when the next retry that counts is
}

// worked follows a call that has run for that long, and moved messages or not.
func (r *schedule) worked(s *channel.Settings, ran time.Duration, moved bool) {
	switch {
	case moved || ran >= max(s.ShortRetry.Interval, time.Second):
		*r = schedule{}
	case ran >= time.Second:
		r.failed = time.Time{}
	}
}

func (r *schedule) left(s *channel.Settings) (short, long int64) {
	return max(s.ShortRetry.Count-r.shortUsed, 0), max(s.LongRetry.Count-r.longUsed, 0)
}

// next follows a failure, and gives the pause before the next call, unless the retries are used up.
// Without hurry there are only those that count. spread is from 0 to 1, and keeps channels apart.
func (r *schedule) next(s *channel.Settings, now time.Time, hurry bool, spread float64) (pause time.Duration, ok bool) {
	if r.failed.IsZero() {
		r.failed = now
	}
	isDue := !now.Before(r.due)
	if short, _ := r.left(s); isDue && !r.due.IsZero() && short > 0 {
		r.shortUsed++
	} else if isDue && !r.due.IsZero() {
		r.longUsed++
	}
	short, long := r.left(s)
	interval := s.LongRetry.Interval
	if short > 0 {
		interval = s.ShortRetry.Interval
	}
	if interval = max(interval, leastPause); isDue || r.due.Sub(now) > interval { // the interval may have been altered
		r.due = now.Add(interval)
	}
	if pause = r.due.Sub(now); hurry && short > 0 {
		soon := max(now.Sub(r.failed)/pausesInBreak, leastPause)
		pause = min(pause, soon+time.Duration(spread*float64(soon)/2))
	}
	return pause, short+long > 0
}
