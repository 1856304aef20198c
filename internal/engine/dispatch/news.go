package dispatch

// OnNews calls notify once, when a message comes or comes back, or the queue changes. It opens nothing.
func OnNews(q *Queue, notify func()) (cancel func()) {
	c := &Consumer{Queue: q, Options: Options{Notify: notify}}
	q.choosing.join(c)
	return c.disarm
}
