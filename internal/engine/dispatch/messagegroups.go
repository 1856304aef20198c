package dispatch

// messageGroup keeps the messages that share a group id on one consumer, and so in
// order. The consumer has the group until it has closed and settled them all.
// One that may turn a member down has it only while something is unsettled.
// Ids with the same hash count as one group.
type messageGroup struct {
	hash      uint32
	consumer  *Consumer
	unsettled int
}

// maxIdleGroups bounds a queue's groups. Past it, a group is forgotten whenever
// it has nothing unsettled; it may then change consumers, but stays in order.
const maxIdleGroups = 1 << 16

func (c *Consumer) mayHaveGroup(hash uint32) bool {
	if hash == 0 || c.Options.Browse || c.Options.MessageID != "" {
		return true
	}
	g := c.Queue.groups[hash]
	if g == nil || g.consumer.Options.Affinity == c.Options.Affinity {
		return true
	}
	c.skippedGroup = true
	return false
}

func (c *Consumer) claimGroup(d *Delivery, hash uint32) {
	if d.groupHash = hash; hash == 0 || c.Options.MessageID != "" {
		return
	}
	q := c.Queue
	g := q.groups[hash]
	if g == nil {
		if q.groups == nil {
			q.groups = map[uint32]*messageGroup{}
		}
		g = &messageGroup{hash: hash}
		q.groups[hash] = g
	}
	g.consumer, c.hasGroups = c, true
	g.unsettled++
	d.group = g
}

func (d *Delivery) leaveGroup() {
	g, q := d.group, d.queue
	if g == nil {
		return
	}
	if g.unsettled--; g.unsettled == 0 && (g.consumer.closed || g.consumer.choosy() || len(q.groups) > maxIdleGroups) {
		delete(q.groups, g.hash)
		q.reopenGroups()
	}
}

func (c *Consumer) releaseGroups() {
	if !c.hasGroups {
		return
	}
	for hash, g := range c.Queue.groups {
		if g.consumer == c && g.unsettled == 0 {
			delete(c.Queue.groups, hash)
		}
	}
	c.Queue.reopenGroups()
}

// reopenGroups has the consumers look again at what they passed over.
func (q *Queue) reopenGroups() {
	for _, c := range q.consumers {
		if c.skippedGroup {
			c.skippedGroup = false
			clear(c.cursors[:])
		}
	}
	if q.Available() > 0 {
		q.WakeAll()
	}
}
