package dispatch

// Event is an event's name and number, as IBM MQ has them.
type Event struct {
	Name  string `json:"name"`
	Value int    `json:"value"`
}

// depthEvents makes each event come once: a high or full event is followed by a low one,
// and only that lets them come again.
type depthEvents struct {
	saidHigh, saidFull, aboveLow bool
}

// DepthEvent returns the event, if any, that the queue's depth now calls for.
func (q *Queue) DepthEvent() (_ Event, due bool) {
	e := &q.depth
	if q.Depth*100 <= q.LowDepth*q.MaxDepth {
		due = e.saidHigh || e.saidFull || e.aboveLow && q.LowEvent
		*e = depthEvents{}
		return Event{"Queue Depth Low", 2225}, due
	}
	due = q.HighEvent && !e.saidHigh && q.Depth*100 >= q.HighDepth*q.MaxDepth
	e.aboveLow, e.saidHigh = true, e.saidHigh || due
	return Event{"Queue Depth High", 2224}, due
}

// FoundFull is the same for a put that has found the queue full.
func (q *Queue) FoundFull() (_ Event, due bool) {
	due = q.FullEvent && !q.depth.saidFull
	q.depth.saidFull = q.depth.saidFull || due
	return Event{"Queue Full", 2053}, due
}
