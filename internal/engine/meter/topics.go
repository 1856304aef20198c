package meter

import (
	"time"

	"github.com/keelq/keelq/internal/base/stats"
)

// MaxTopics bounds the topic strings that are counted one by one, since clients can make up any number.
const MaxTopics = 1000

// topicIdle is how long a topic without publishers keeps its place from others.
const topicIdle = time.Hour

// Topic has the counts of one topic string.
type Topic struct {
	Publishers int
	// Published counts the publications that were accepted, and Received the copies for subscriptions.
	Published, Received         uint64
	LastPublished, LastReceived int64 // Unix milliseconds; 0 if there has been none
}

// Topics are the topic strings that publishers have opened.
type Topics map[string]*Topic

// Open gives nil if there is no room for another. The caller takes one from Publishers when it closes.
func (ts Topics) Open(topic string, now time.Time) *Topic {
	if ts[topic] == nil {
		if len(ts) == MaxTopics && !ts.forgetOne(now) {
			return nil
		}
		ts[topic] = &Topic{}
	}
	ts[topic].Publishers++
	return ts[topic]
}

// forgetOne looks at only a few, at random, since it runs under the engine's lock.
func (ts Topics) forgetOne(now time.Time) bool {
	tries := 8
	for name, t := range ts {
		if t.Publishers == 0 && now.Sub(time.UnixMilli(t.LastPublished)) >= topicIdle {
			delete(ts, name)
			return true
		} else if tries--; tries == 0 {
			break
		}
	}
	return false
}

// CountPublication takes nil for a topic that has no counts of its own.
func (m *Meter) CountPublication(t *Topic, copies int, now int64) {
	if m.Publications, m.PublishedCopies = m.Publications+1, m.PublishedCopies+uint64(copies); t == nil {
		return
	}
	if t.Published, t.LastPublished = t.Published+1, now; copies > 0 {
		t.Received, t.LastReceived = t.Received+uint64(copies), now
	}
}

// Marks are the least and the most that a number has been.
type Marks struct{ Low, High int }

// Level is a number, with its Marks of the last one to two stats.RecentPeriod.
type Level struct {
	n           int
	period      time.Duration // the number of the present one
	now, before Marks
}

// Add takes the time since the start.
func (l *Level) Add(n int, at time.Duration) {
	if period := at / stats.RecentPeriod; period != l.period {
		if l.before, l.now = l.now, (Marks{l.n, l.n}); period > l.period+1 {
			l.before = l.now
		}
		l.period = period
	}
	l.n += n
	l.now = Marks{min(l.now.Low, l.n), max(l.now.High, l.n)}
}

func (l *Level) read(at time.Duration) Marks {
	l.Add(0, at)
	return Marks{min(l.now.Low, l.before.Low), max(l.now.High, l.before.High)}
}
