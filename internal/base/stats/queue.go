package stats

import "time"

// QueueTime is IBM's QTIME: two averages of the time that messages spent on a queue.
type QueueTime struct {
	Short int64 `json:"shortMicroseconds"` // of the last few
	Long  int64 `json:"longMicroseconds"`
}

// ByPersistence has a figure for non-persistent messages, and then one for persistent ones.
type ByPersistence [2]uint64

// Sum is that of both.
func (b ByPersistence) Sum() uint64 { return b[0] + b[1] }

// QueueCounts is the committed work on a queue. Bytes are those of bodies. The JSON of this
// type and the next two is public, and has the names that IBM's amqsevt prints.
type QueueCounts struct {
	Puts          ByPersistence `json:"puts"`
	PutBytes      ByPersistence `json:"putBytes"`
	PutsFailed    uint64        `json:"putsFailed"`
	Gets          ByPersistence `json:"gets"`
	GetBytes      ByPersistence `json:"getBytes"`
	GetsFailed    uint64        `json:"getsFailed"`
	Browses       ByPersistence `json:"browses"`
	BrowseBytes   ByPersistence `json:"browseBytes"`
	BrowsesFailed uint64        `json:"browsesFailed"`
	Expired       uint64        `json:"msgsExpired"`
	Purged        uint64        `json:"msgsPurged"`
}

// Plus adds each count.
func (c QueueCounts) Plus(more *QueueCounts) QueueCounts {
	for i := range c.Puts {
		c.Puts[i], c.PutBytes[i] = c.Puts[i]+more.Puts[i], c.PutBytes[i]+more.PutBytes[i]
		c.Gets[i], c.GetBytes[i] = c.Gets[i]+more.Gets[i], c.GetBytes[i]+more.GetBytes[i]
		c.Browses[i], c.BrowseBytes[i] = c.Browses[i]+more.Browses[i], c.BrowseBytes[i]+more.BrowseBytes[i]
	}
	c.PutsFailed, c.GetsFailed, c.BrowsesFailed = c.PutsFailed+more.PutsFailed, c.GetsFailed+more.GetsFailed, c.BrowsesFailed+more.BrowsesFailed
	c.Expired, c.Purged = c.Expired+more.Expired, c.Purged+more.Purged
	return c
}

// QueueInterval is a queue's statistics for one interval.
type QueueInterval struct {
	Queue string    `json:"queueName"`
	Type  string    `json:"queueType"` // Local or Subscription
	Start time.Time `json:"start"`
	End   time.Time `json:"end,omitzero"` // zero while it is under way
	QueueCounts
	MinDepth int64 `json:"queueMinDepth"`
	MaxDepth int64 `json:"queueMaxDepth"`
	// AverageTime is what the messages that were got had spent on the queue, in microseconds.
	AverageTime ByPersistence `json:"avgQueueTime"`
}

// QueueEvent is what a reader needs of a message on the statistics queue.
type QueueEvent struct {
	Data struct {
		Queues []QueueInterval `json:"queueStatisticsData"`
	} `json:"eventData"`
}

// QueueReset is what IBM's RESET QSTATS reports of the time since the last.
type QueueReset struct {
	Since      time.Duration
	HighDepth  int64
	Puts, Gets uint64
}
