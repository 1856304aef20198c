package metrics

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
)

type queueSample struct {
	*engine.QueueSample
	now, oldest time.Time // oldest is zero if the queue is empty, or that is not known
}

func (q *queueSample) oldestAge() (float64, bool) {
	return age(q.now, q.oldest), q.Depth == 0 || !q.oldest.IsZero()
}

func (q *queueSample) depth() float64     { return float64(q.Depth) }
func (q *queueSample) dataBytes() float64 { return float64(q.DataBytes) }

func megabytes(n int64) float64 { return math.Ceil(float64(n) / (1 << 20)) }

var queueMetrics = func() *table[queueSample] {
	type q = queueSample
	t := &table[q]{}
	t.gauge("ibmmq_queue_depth", "CURDEPTH: committed messages.", (*q).depth)
	t.gauge("ibmmq_queue_attribute_max_depth", "MAXDEPTH.", func(q *q) float64 { return float64(q.MaxDepth) })
	t.optional("ibmmq_queue_oldest_message_age", "MSGAGE: seconds since the oldest message was put.", (*q).oldestAge)
	t.gauge("ibmmq_queue_uncommitted_messages", "UNCOM: puts and gets in open transactions.", func(q *q) float64 { return float64(q.Uncommitted) })
	t.gauge("ibmmq_queue_qfile_current_size", "CURFSIZE: the queue's files, in MB; at least 1.", func(q *q) float64 { return max(megabytes(q.FileBytes), 1) })
	t.gauge("ibmmq_queue_qfile_max_size", "CURMAXFS: the MAXFSIZE in force, in MB.", func(q *q) float64 { return megabytes(q.MaxFileBytes) })
	t.gauge("ibmmq_queue_input_handles", "IPPROCS: handles open for getting.", func(q *q) float64 { return float64(q.Getters) })
	t.gauge("ibmmq_queue_output_handles", "OPPROCS: handles open for putting.", func(q *q) float64 { return float64(q.Putters) })
	t.optional("ibmmq_queue_time_since_get", "Seconds since the last get.", func(q *q) (float64, bool) { return age(q.now, q.LastGet), !q.LastGet.IsZero() })
	t.optional("ibmmq_queue_time_since_put", "Seconds since the last put.", func(q *q) (float64, bool) { return age(q.now, q.LastPut), !q.LastPut.IsZero() })
	t.counter("ibmmq_queue_mqget_count", "Messages got.", func(q *q) uint64 { return q.Gets })
	t.counter("ibmmq_queue_mqput_mqput1_count", "Messages put.", func(q *q) uint64 { return q.Puts })
	t.gauge("keelq_queue_data_bytes", "Bytes of the queue's messages.", (*q).dataBytes)
	t.gauge("keelq_queue_file_bytes", "Bytes of the queue's files.", func(q *q) float64 { return float64(q.FileBytes) })
	t.optional("keelq_queue_damaged", "1 for a damaged queue; absent for others.", func(q *q) (float64, bool) { return 1, q.Damage != nil })
	t.rareCounter("keelq_queue_duplicates_total", "DUPPUTS: resends that were confirmed and not stored; absent until there is one.", func(q *q) uint64 { return q.Duplicates })
	t.optional("keelq_queue_duplicate_window_ids", "CURDUPIDS: ids in the duplicate window; absent while there are none.", func(q *q) (float64, bool) { return float64(q.WindowIDs), q.WindowIDs > 0 })
	t.histogram("keelq_queue_message_bytes", "Sizes of the messages put; absent until there is one.", prometheus.ExponentialBuckets(64, 4, 11), func(q *q) (stats.Distribution, bool) {
		return q.Sizes.Distribution(), q.Puts > 0
	})
	return t
}()

var subscriptionMetrics = func() *table[queueSample] {
	type q = queueSample
	t := &table[q]{}
	t.gauge("keelq_subscription_depth", "Messages that a durable subscription holds.", (*q).depth)
	t.gauge("keelq_subscription_data_bytes", "Bytes of those messages.", (*q).dataBytes)
	t.optional("keelq_subscription_oldest_message_age_seconds", "Seconds since the oldest of them was published.", (*q).oldestAge)
	return t
}()
