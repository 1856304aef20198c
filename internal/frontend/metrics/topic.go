package metrics

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/ops/status"
)

var pubSubMetrics = table[qmgrSample]{
	counter("ibmmq_qmgr_topic_mqput_mqput1_interval_total", "Publications accepted.", func(s *qmgrSample) uint64 { return s.Publications }),
	counter("ibmmq_qmgr_published_to_subscribers_message_count", "Their copies for subscriptions.", func(s *qmgrSample) uint64 { return s.PublishedCopies }),
	counter("ibmmq_qmgr_create_non_durable_subscription", "Subscriptions made that are not durable.", func(s *qmgrSample) uint64 { return s.NonDurablesMade }),
	gauge("ibmmq_qmgr_non_durable_subscriber_low_water_mark", "The fewest of those at once, in the last 5 to 10 minutes.", func(s *qmgrSample) int { return s.NonDurables.Low }),
	gauge("ibmmq_qmgr_non_durable_subscriber_high_water_mark", "The most.", func(s *qmgrSample) int { return s.NonDurables.High }),
}

func secondsSince(unixMilli int64) float64 {
	return status.Age(time.Now(), time.UnixMilli(unixMilli)).Seconds()
}

func isCounted(t *status.Topic) bool { return t.Counts != nil }

// topicMetrics has a table for each value of the label type, which is that of DISPLAY TPSTATUS.
var topicMetrics = []struct {
	kind string
	table[status.Topic]
}{
	{"status", table[status.Topic]{
		gauge("ibmmq_topic_publisher_count", "PUBCOUNT: handles open for publishing.", func(t *status.Topic) int { return t.Counts.Publishers }).when(isCounted),
		gauge("ibmmq_topic_subscriber_count", "SUBCOUNT: subscriptions that match.", func(t *status.Topic) int { return t.Subscribers }),
	}},
	{"pub", table[status.Topic]{
		counter("ibmmq_topic_messages_published", "Publications accepted.", func(t *status.Topic) uint64 { return t.Counts.Published }).when(isCounted),
		gauge("ibmmq_topic_time_since_msg_published", "Seconds since the last.", func(t *status.Topic) float64 { return secondsSince(t.Counts.LastPublished) }).
			when(func(t *status.Topic) bool { return isCounted(t) && t.Counts.Published > 0 }),
	}},
	{"sub", table[status.Topic]{
		counter("ibmmq_topic_messages_received", "Copies for subscriptions.", func(t *status.Topic) uint64 { return t.Counts.Received }).when(isCounted),
		gauge("ibmmq_topic_time_since_msg_received", "Seconds since the last.", func(t *status.Topic) float64 { return secondsSince(t.Counts.LastReceived) }).
			when(func(t *status.Topic) bool { return isCounted(t) && t.Counts.Received > 0 }),
	}},
}

var ibmSubscriptionMetrics = table[queueSample]{
	counter("ibmmq_subscription_messsages_received", "NUMMSGS, in the exporter's spelling.", func(q *queueSample) uint64 { return q.Puts }),
	gauge("ibmmq_subscription_time_since_message_published", "Seconds since the last.", func(q *queueSample) float64 { return q.since(q.LastPut) }).
		when(func(q *queueSample) bool { return !q.LastPut.IsZero() }),
}

func writeTopics(p *page, name labels, topics []status.Topic, subscriptions []queueSample) {
	for _, metrics := range topicMetrics {
		metrics.write(p, topics, func(t *status.Topic) labels { return name.and("topic", t.Name).and("type", metrics.kind) })
	}
	// What goes to a DEST is counted on that queue.
	holding := slices.DeleteFunc(slices.Clone(subscriptions), func(q queueSample) bool { return q.Def.Text("DEST") != "" || q.Def.Text("TOPICSTR") == "" })
	ibmSubscriptionMetrics.write(p, holding, func(q *queueSample) labels {
		return name.and("subid", fmt.Sprintf("%016X", uint64(q.Def.ID))).and("subscription", q.Name).and("topic", q.Def.Text("TOPICSTR")).and("type", "API")
	})
}
