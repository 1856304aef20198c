package trigger

import (
	"time"

	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/model/object"
	model "github.com/keelq/keelq/internal/model/trigger"
	"github.com/keelq/keelq/internal/storage/record"
)

// The values of TRIGTYPE.
const (
	first = "FIRST"
	every = "EVERY"
	depth = "DEPTH"
	none  = "NONE"
)

// A trigger that repeats one after which no message was got comes after a pause, which doubles.
const firstPause, longestPause = 250 * time.Millisecond, time.Minute

// settings are a queue's attributes for triggering, but for TRIGGER itself.
type settings struct {
	kind                     string
	threshold                int64 // messages
	priority                 uint8
	initQueue, process, data string
	transmits, inhibited     bool
}

func readSettings(d *object.Def) settings {
	s := settings{
		kind: d.Text("TRIGTYPE"), threshold: 1, priority: uint8(d.Int("TRIGMPRI")),
		initQueue: d.Text("INITQ"), process: d.Text("PROCESS"), data: d.Text("TRIGDATA"),
		transmits: d.Text("USAGE") == "XMITQ", inhibited: d.Text("GET") == "DISABLED",
	}
	if s.kind == depth {
		s.threshold = d.Int("TRIGDPTH")
	}
	return s
}

// queue is one that has TRIGGER or an INITQ. A put can make it owe a trigger. Besides, it wants
// one whenever it has messages that nobody is getting and that no trigger has announced.
type queue struct {
	of *dispatch.Queue
	settings
	on bool
	to *initQueue

	clear     bool  // nothing stood in the way of a trigger, at the last review
	hadEnough bool  // likewise
	owed      int64 // for puts
	// announced says that a trigger stands for the messages that are there. A getter uses it up.
	announced bool
	// leftOver says that under EVERY some messages may have no trigger of their own.
	leftOver bool
	// again says that a trigger of DEPTH is wanted though the last one has set NOTRIGGER.
	again bool
	// spent says that the last one has failed, so TRIGGER is to be set again. A restart forgets all else.
	spent  bool
	queued int64 // its messages on the initiation queue

	written   uint64
	last      int64  // when the latest was decided, in Unix milliseconds
	gets      uint64 // the queue's count of them then
	fruitless int
	failed    bool

	inLine   bool
	endPause func() // cancels the timer; nil without one
}

// enough counts neither locked nor delayed messages, so a program is never started for those.
func (q *queue) enough() bool { return dispatch.Gettable(q.of, q.priority) >= q.threshold }

// idle is false for a client that has closed the queue and has yet to commit, too.
func (q *queue) idle() bool {
	getters, _ := q.of.Getters()
	delivered, _ := q.of.Delivered()
	return getters+delivered == 0
}

func (q *queue) wants() bool {
	switch {
	case !q.clear:
		return false
	case q.owed > 0:
		return true
	case q.announced || !q.idle() || !q.enough():
		return false
	case q.kind == every:
		return q.leftOver && q.queued == 0
	}
	return !q.failed || q.queued == 0
}

// arrived follows a put of enough priority. interval is TRIGINT.
func (q *queue) arrived(why record.Cause, now, interval int64) {
	switch {
	case why == record.Requeued || !q.clear:
		q.leftOver = true
	case q.kind == every:
		q.owed++
	case why == record.CameDue && !q.hadEnough || !q.idle():
	case q.kind == depth && !q.hadEnough:
		q.forgive()
	case q.kind == first && (!q.hadEnough || now-q.last >= interval):
		if q.forgive(); q.owed == 0 || !q.to.full { // one will do for all that wait for room
			q.owed++
		}
		q.announced, q.last = true, now
	}
}

// announceAgain is for an occasion on which the messages that are there get one more trigger.
func (q *queue) announceAgain() { q.announced, q.leftOver = false, true }

// forgive lets the next trigger come without a pause.
func (q *queue) forgive() {
	q.fruitless, q.failed = 0, false
	q.resume()
}

func (q *queue) resume() {
	if q.endPause != nil {
		q.endPause()
		q.endPause = nil
	}
}

// pause is how much longer the trigger that it wants must wait.
func (q *queue) pause(now int64) time.Duration {
	if q.of.Meter.Gets != q.gets {
		q.gets = q.of.Meter.Gets
		q.forgive()
	}
	if q.owed > 0 || q.fruitless == 0 {
		return 0
	}
	shortest, longest := firstPause, longestPause
	if q.failed {
		shortest, longest = model.FirstRetry, model.LongestRetry
	}
	q.last = min(q.last, now) // the clock may have been set back
	return min(shortest<<min(q.fruitless-1, 16), longest) - time.Duration(now-q.last)*time.Millisecond
}
