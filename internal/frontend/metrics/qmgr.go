package metrics

import (
	"math"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/storage/wal"
)

type qmgrSample struct {
	stats.Report
	status engine.Status
	log    engine.LogStatus
	vitals engine.Vitals
	// follows is set on a member of a group that is not the active one.
	follows bool
}

// doublings returns 2^from to 2^to, divided by perUnit.
func doublings(from, to int, perUnit float64) (bounds []float64) {
	for n := from; n <= to; n++ {
		bounds = append(bounds, math.Ldexp(1, n)/perUnit)
	}
	return bounds
}

var (
	shortTimes = doublings(5, 24, 1e6)  // 32 µs to 17 s
	longTimes  = doublings(10, 30, 1e6) // 1 ms to 18 min
)

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

var qmgrMetrics = func() *table[qmgrSample] {
	t := &table[qmgrSample]{}
	addIBMWork(t)
	addIBMLog(t)
	addDistributions(t)
	addConditions(t)
	return t
}()

// IBM's numbers for the state of a queue manager.
const ibmRunning, ibmQuiescing, ibmStandby = 2, 3, 4

func addIBMWork(t *table[qmgrSample]) {
	type s = qmgrSample
	t.gauge("ibmmq_qmgr_status", "2 while running, 3 while quiescing, 4 on a replica.", func(s *s) float64 {
		if s.status.Quiescing {
			return ibmQuiescing
		} else if s.follows {
			return ibmStandby
		}
		return ibmRunning
	})
	t.gauge("ibmmq_qmgr_uptime", "Seconds since the start.", func(s *s) float64 { return s.Time.Sub(s.Started).Seconds() })
	t.gauge("ibmmq_qmgr_connection_count", "Connections.", func(s *s) float64 { return float64(s.Gauges.Connections) })
	t.counter("ibmmq_qmgr_commit_total", "Transactions committed.", func(s *s) uint64 { return s.Counters.Commits })
	t.counter("ibmmq_qmgr_rollback_total", "Transactions rolled back.", func(s *s) uint64 { return s.Counters.Rollbacks })
	t.counter("ibmmq_qmgr_expired_message_total", "Messages that expired.", func(s *s) uint64 { return s.Counters.Expired })
	t.counter("ibmmq_qmgr_persistent_message_mqput_total", "Persistent messages put.", func(s *s) uint64 { return s.Counters.PersistentPuts })
	t.counter("ibmmq_qmgr_persistent_message_destructive_get_total", "Persistent messages got.", func(s *s) uint64 { return s.Counters.PersistentGets })
	t.counter("keelq_puts_total", "Messages put.", func(s *s) uint64 { return s.Counters.Puts })
	t.counter("keelq_gets_total", "Messages got.", func(s *s) uint64 { return s.Counters.Gets })
	t.counter("keelq_put_bytes_total", "Bytes of the messages put, with their properties.", func(s *s) uint64 { return s.Counters.PutBytes })
}

func addIBMLog(t *table[qmgrSample]) {
	type s = qmgrSample
	const log = "ibmmq_qmgr_log_"
	t.counter(log+"logical_written_bytes_total", "Bytes of log records.", func(s *s) uint64 { return s.Counters.LogLogicalBytes })
	t.counter(log+"physical_written_bytes_total", "Bytes written to the log, with padding.", func(s *s) uint64 { return s.Counters.LogPhysicalBytes })
	t.counter(log+"sequence_number_disk_total", "The index of the last durable log entry.", func(s *s) uint64 { return s.status.LogIndex })
	t.gauge(log+"write_latency_seconds", "Mean time of a log write, in the last 5 to 10 minutes.", func(s *s) float64 { return s.vitals.WriteSeconds.Mean() })
	t.gauge(log+"write_size_bytes", "Mean size of a log write, in the last 5 to 10 minutes.", func(s *s) float64 { return s.vitals.MeanWriteBytes })
	t.gauge(log+"slowest_write_since_restart_seconds", "The slowest log write.", func(s *s) float64 { return s.status.Log.SlowestWrite.Seconds() })
	t.gauge(log+"in_use_bytes", "The active log.", func(s *s) float64 { return float64(s.Gauges.LogInUseBytes) })
	t.gauge(log+"max_bytes", "What primaries and secondaries hold.", func(s *s) float64 { return float64(s.Gauges.LogMaxBytes) })
	t.gauge(log+"primary_space_in_use_percentage", "LOGINUSE: the active log, in per cent of the primaries.", func(s *s) float64 { return float64(s.log.InUse) })
	t.gauge(log+"workload_primary_space_utilization_percentage", "LOGUTIL: the rolling average of LOGINUSE.", func(s *s) float64 { return float64(s.log.Utilization) })

	// IBM's container and its exporter each have a name for these.
	for _, size := range []struct {
		container, exporter, help string
		bytes                     func(*s) float64
	}{
		{"required_for_media_recovery_bytes", "size_media", "MEDIASZ: bytes of log needed for media recovery.", func(s *s) float64 { return float64(s.log.MediaBytes) }},
		{"occupied_by_reusable_extents_bytes", "size_reusable", "REUSESZ: bytes of extents that await reuse.", func(s *s) float64 { return float64(s.log.ReuseBytes) }},
		{"occupied_by_extents_waiting_to_be_archived_bytes", "size_archive", "ARCHSZ: bytes of extents kept only to be archived.", func(s *s) float64 { return float64(s.log.ArchiveBytes) }},
	} {
		t.gauge(log+size.container, size.help, size.bytes)
		t.gauge(log+size.exporter, size.help, size.bytes)
	}
	t.gauge(log+"size_restart", "RECSZ: bytes of extents needed for a restart.", func(s *s) float64 { return float64(s.log.RestartBytes) })

	extent := func(name, help string, of func(*engine.LogStatus) string) {
		t.optional(log+name, help, func(s *s) (float64, bool) {
			n, ok := wal.ParseExtentName(of(&s.log))
			return float64(n), ok
		})
	}
	extent("extent_current", "CURRLOG: the number of the extent being written.", func(l *engine.LogStatus) string { return l.CurrentExtent })
	extent("extent_restart", "RECLOG: the oldest extent needed for a restart.", func(l *engine.LogStatus) string { return l.RestartExtent })
	extent("extent_media", "MEDIALOG: the oldest extent needed for media recovery.", func(l *engine.LogStatus) string { return l.MediaExtent })
	extent("extent_archive", "ARCHLOG: the oldest extent not yet archived.", func(l *engine.LogStatus) string { return l.ArchiveExtent })

	t.gauge(log+"file_system_in_use_bytes", "Bytes used on the log's filesystem.", func(s *s) float64 { return float64(s.status.LogDisk.Total - s.status.LogDisk.Free) })
	t.gauge(log+"file_system_max_bytes", "The size of the log's filesystem.", func(s *s) float64 { return float64(s.status.LogDisk.Total) })
	t.gauge(log+"file_system_free_space_percentage", "Per cent free on the log's filesystem.", func(s *s) float64 {
		return 100 * float64(s.status.LogDisk.Free) / float64(max(s.status.LogDisk.Total, 1))
	})
}

func addDistributions(t *table[qmgrSample]) {
	type h = stats.Histograms
	add := func(name, help string, bounds []float64, of func(*h) stats.Distribution) {
		t.histogram(name, help, bounds, func(s *qmgrSample) (stats.Distribution, bool) { return of(&s.Histograms), true })
	}
	add("keelq_log_write_seconds", "Time of each log write, with its sync.", shortTimes, func(h *h) stats.Distribution { return h.LogWriteSeconds })
	add("keelq_log_write_bytes", "Size of each log write.", doublings(12, 24, 1), func(h *h) stats.Distribution { return h.LogWriteBytes })
	add("keelq_log_write_commits", "Commits that each log write carries.", doublings(0, 14, 1), func(h *h) stats.Distribution { return h.LogWriteCommits })
	add("keelq_commit_seconds", "Time from the request for a logged put, get or commit to its being durable.", shortTimes, func(h *h) stats.Distribution { return h.CommitSeconds })
	add("keelq_log_buffer_wait_seconds", "Waits for the log buffer.", shortTimes, func(h *h) stats.Distribution { return h.LogBufferWaitSeconds })
	add("keelq_log_room_wait_seconds", "Waits for a checkpoint to make room.", shortTimes, func(h *h) stats.Distribution { return h.LogRoomWaitSeconds })
	add("keelq_checkpoint_seconds", "Time of each checkpoint.", longTimes, func(h *h) stats.Distribution { return h.CheckpointSeconds })
	add("keelq_image_seconds", "Time of each media image or syncpoint.", longTimes, func(h *h) stats.Distribution { return h.ImageSeconds })
}

func addConditions(t *table[qmgrSample]) {
	type s = qmgrSample
	t.counter("keelq_log_overruns_total", "Checkpoints during which the log filled.", func(s *s) uint64 { return s.Counters.LogOverruns })
	t.counter("keelq_log_rollbacks_total", "Transactions rolled back to free the log.", func(s *s) uint64 { return s.Counters.LogRollbacks })
	t.gauge("keelq_log_full", "1 while the log has no room for puts.", func(s *s) float64 { return flag(s.vitals.LogFull != nil) })
	t.gauge("keelq_log_peak_bytes_per_second", "The most log written in any second.", func(s *s) float64 { return float64(s.Peaks.LogBytesPerSecond) })
	t.gauge("keelq_log_write_under_way_seconds", "How long the log write in progress has taken; 0 if there is none.", func(s *s) float64 { return age(s.Time, s.status.Log.WritingSince) })
	t.gauge("keelq_log_transaction_age_seconds", "How long the oldest open transaction has held the log; 0 if none does.", func(s *s) float64 {
		if s.vitals.Oldest == nil {
			return 0
		}
		return age(s.Time, s.vitals.Oldest.Since)
	})
	t.optional("keelq_syncpoint_file_ratio", "The share of a syncpoint log's file that the queues take.", func(s *s) (float64, bool) {
		file := s.status.Config.MaxLogFileSize
		return float64(s.vitals.SyncpointBytes) / float64(max(file, 1)), file > 0
	})
	t.optional("keelq_archive_lag_seconds", "The age of the oldest work that is not archived; 0 if there is none.", func(s *s) (float64, bool) {
		return s.status.Archive.Lag.Seconds(), s.status.Config.LogRetention == wal.Archive
	})
	t.optional("keelq_backup_age_seconds", "The age of the last backup that lacked nothing, if one is known.", func(s *s) (float64, bool) {
		return age(s.Time, s.status.LastBackup.Time), !s.status.LastBackup.Time.IsZero()
	})
	t.gauge("keelq_files_lost", "1 while a file that a restart needs is lost, and cannot be written again.", func(s *s) float64 { return flag(s.status.FilesLost != nil) })
	t.gauge("keelq_checkpoint_failing", "1 while checkpoints fail.", func(s *s) float64 { return flag(s.status.CheckpointError != nil) })
	t.gauge("keelq_damaged_queues", "Queues and subscriptions that are damaged.", func(s *s) float64 { return float64(len(s.status.DamagedQueues)) })
	t.gauge("keelq_data_disk_full", "1 while puts are refused for want of disk.", func(s *s) float64 { return flag(s.status.PutsRefused != nil) })
	t.gauge("keelq_data_disk_free_bytes", "Bytes free on the data folder's filesystem.", func(s *s) float64 { return float64(s.status.DataDisk.Free) })
	t.gauge("keelq_data_disk_size_bytes", "The size of the data folder's filesystem.", func(s *s) float64 { return float64(s.status.DataDisk.Total) })
}

// age is 0 for the zero time.
func age(now, then time.Time) float64 {
	if then.IsZero() {
		return 0
	}
	return max(now.Sub(then).Seconds(), 0)
}
