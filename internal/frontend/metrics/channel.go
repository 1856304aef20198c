package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
)

// IBM's numbers for a channel's state, and its exporter's names for the types.
var (
	stateNumbers = map[channel.State]int{
		channel.Binding: 1, channel.Running: 3, channel.Stopping: 4, channel.Retrying: 5, channel.Stopped: 6, channel.Requesting: 7, channel.Paused: 8,
	}
	typeNames = map[string]string{object.Sender: "SENDER", object.Server: "SERVER", object.Receiver: "RECEIVER", object.Requester: "REQUESTER"}
)

func squashed(c *status.Channel) int {
	switch c.State {
	case channel.Running:
		return 2
	case channel.Inactive, channel.Stopped, channel.Paused:
		return 0
	}
	return 1
}

func sends(c *status.Channel) bool        { return c.XmitQ != "" }
func isToPartner(c *status.Channel) bool  { return !c.Def.ChannelType().ForClients }
func isTimed(c *status.Channel) bool      { return c.NetworkTime.Known() }
func hasBatches(c *status.Channel) bool   { return c.BatchSizes.Known() }
func hasQueueTime(c *status.Channel) bool { return c.QueueTime != nil }
func hasFrames(c *status.Channel) bool    { return c.FramesSent > 0 }

var stateMetrics = table[status.Channel]{
	gauge("ibmmq_channel_status", "0 inactive, 1 binding, 3 running, 4 stopping, 5 retrying, 6 stopped, 7 requesting, 8 paused.", func(c *status.Channel) int { return stateNumbers[c.State] }),
	gauge("ibmmq_channel_status_squash", "2 while it runs, 0 while it is inactive, stopped or paused, and otherwise 1.", squashed),
}

var clientChannelMetrics = table[status.Channel]{
	gauge("ibmmq_channel_cur_inst", "Connections that a client channel has.", func(c *status.Channel) int { return c.Instances }),
	gauge("ibmmq_channel_attribute_max_inst", "Its MAXINST.", func(c *status.Channel) int64 { return c.Def.Int("MAXINST") }),
	gauge("ibmmq_channel_attribute_max_instc", "Its MAXINSTC.", func(c *status.Channel) int64 { return c.Def.Int("MAXINSTC") }),
}

var channelMetrics = table[status.Channel]{
	counter("ibmmq_channel_messages", "Messages that have crossed since it connected.", func(c *status.Channel) uint64 { return uint64(c.Messages) }),
	counter("ibmmq_channel_batches", "Batches that have crossed since it connected.", func(c *status.Channel) uint64 { return uint64(c.Batches) }).when(isToPartner),
	counter("ibmmq_channel_bytes_sent", "Bytes sent since it connected.", func(c *status.Channel) uint64 { return uint64(c.BytesSent) }),
	counter("ibmmq_channel_bytes_rcvd", "Bytes received since it connected.", func(c *status.Channel) uint64 { return uint64(c.BytesReceived) }),
	gauge("ibmmq_channel_time_since_msg", "Seconds since its last message.", func(c *status.Channel) float64 { return status.Age(time.Now(), c.LastMessage).Seconds() }).
		when(func(c *status.Channel) bool { return !c.LastMessage.IsZero() }),
	gauge("ibmmq_channel_nettime_short", "Microseconds that the partner has lately taken to confirm a batch.", func(c *status.Channel) float64 { return c.NetworkTime.Short() }).when(isTimed),
	gauge("ibmmq_channel_nettime_long", "The same, of more batches.", func(c *status.Channel) float64 { return c.NetworkTime.Long() }).when(isTimed),
	gauge("ibmmq_channel_batchsz_short", "Messages in each of its last few batches.", func(c *status.Channel) float64 { return c.BatchSizes.Short() }).when(hasBatches),
	gauge("ibmmq_channel_batchsz_long", "The same, of more batches.", func(c *status.Channel) float64 { return c.BatchSizes.Long() }).when(hasBatches),
	gauge("ibmmq_channel_xmitq_time_short", "QTIME of its transmission queue, in microseconds. It needs MONQ.", func(c *status.Channel) int64 { return c.QueueTime.Short }).when(hasQueueTime),
	gauge("ibmmq_channel_xmitq_time_long", "The same, of more messages.", func(c *status.Channel) int64 { return c.QueueTime.Long }).when(hasQueueTime),
	counter("ibmmq_channel_buffers_sent", "Frames sent since it connected.", func(c *status.Channel) uint64 { return uint64(c.FramesSent) }).when(hasFrames),
	counter("ibmmq_channel_buffers_rcvd", "Frames received since it connected.", func(c *status.Channel) uint64 { return uint64(c.FramesReceived) }).when(hasFrames),
	gauge("keelq_channel_waiting_messages", "Messages on its transmission queue.", func(c *status.Channel) int64 { return c.Waiting }).when(sends),
	gauge("keelq_channel_in_doubt_messages", "Those of them that the partner may have already.", func(c *status.Channel) uint64 { return c.InDoubt }).when(sends),
}

// writeChannels also tells of what is wrong with the queues that channels depend on.
func writeChannels(p *page, name labels, view status.View, queues []status.Queue) {
	all, labelsOf := view.Channels(), func(c *status.Channel) labels {
		return name.and("channel", c.Name).and("type", cmp.Or(typeNames[c.Type], c.Type)).and("connname", c.Address).and("rqmname", c.Partner)
	}
	unserved := slices.DeleteFunc(status.Unserved(queues, all), func(q *status.Queue) bool { return q.Hidden })
	table[*status.Queue]{
		gauge("keelq_queue_unserved_messages", "Messages on a transmission queue that no channel serves.", func(q **status.Queue) int64 { return (*q).Depth }),
	}.write(p, unserved, func(q **status.Queue) labels { return name.and("queue", (*q).Name) })
	table[[]status.MissingQueue]{
		gauge("keelq_missing_queues", "How often DEADQ or a BOQNAME names a queue that does not exist.", func(m *[]status.MissingQueue) int { return len(*m) }),
	}.write(p, [][]status.MissingQueue{view.MissingQueues(queues)}, func(*[]status.MissingQueue) labels { return name })

	// For a moment a partner's new connection can stand beside its old one, and a series must not come twice.
	seen := map[labels]bool{}
	all = slices.DeleteFunc(all, func(c status.Channel) bool {
		defer func() { seen[labelsOf(&c)] = true }()
		return c.Hidden || seen[labelsOf(&c)]
	})
	clients := view.ClientChannels()
	stateMetrics.write(p, slices.Concat(all, clients), labelsOf)
	channelMetrics.write(p, slices.Concat(all, clients), labelsOf)
	clientChannelMetrics.write(p, clients, labelsOf)
}
