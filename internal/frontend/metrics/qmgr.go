package metrics

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/wal"
)

type qmgrSample struct {
	*status.QMgr
	stats.Report
	listeners int
}

func (s *qmgrSample) since(then time.Time) float64 { return status.Age(s.Time, then).Seconds() }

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

var qmgrMetrics = slices.Concat(ibmWork, pubSubMetrics, ibmLog, distributions, conditions, mirrorMetrics)

// IBM's numbers for the state of a queue manager.
const ibmRunning, ibmQuiescing, ibmStandby = 2, 3, 4

// whileServing is the state of what IBM MQ runs as processes of their own.
func whileServing(s *qmgrSample) int {
	if s.Follows() {
		return 0
	}
	return ibmRunning
}

var ibmWork = table[qmgrSample]{
	gauge("ibmmq_qmgr_status", "2 while running, 3 while quiescing, 4 on a replica or a standby.", func(s *qmgrSample) int {
		if s.Quiescing {
			return ibmQuiescing
		} else if s.Follows() {
			return ibmStandby
		}
		return ibmRunning
	}),
	gauge("ibmmq_qmgr_channel_initiator_status", "CHINIT: 2 where channels can start, and 0 on a replica or a standby.", whileServing),
	gauge("ibmmq_qmgr_command_server_status", "CMDSERV: likewise for remote commands.", whileServing),
	gauge("ibmmq_qmgr_active_listeners", "LISTENER objects that are running.", func(s *qmgrSample) int { return s.listeners }),
	gauge("ibmmq_qmgr_uptime", "Seconds since the start.", func(s *qmgrSample) float64 { return s.since(s.Started) }),
	gauge("ibmmq_qmgr_connection_count", "Connections.", func(s *qmgrSample) int { return s.Connections }),
	counter("ibmmq_qmgr_commit_total", "Transactions committed.", func(s *qmgrSample) uint64 { return s.Counters.Commits }),
	counter("ibmmq_qmgr_rollback_total", "Transactions rolled back.", func(s *qmgrSample) uint64 { return s.Counters.Rollbacks }),
	counter("ibmmq_qmgr_expired_message_total", "Messages that expired.", func(s *qmgrSample) uint64 { return s.Counters.Expired }),
	counter("ibmmq_qmgr_persistent_message_mqput_total", "Persistent messages put.", func(s *qmgrSample) uint64 { return s.Counters.PersistentPuts }),
	counter("ibmmq_qmgr_persistent_message_destructive_get_total", "Persistent messages got.", func(s *qmgrSample) uint64 { return s.Counters.PersistentGets }),
	counter("ibmmq_qmgr_interval_mqput_mqput1_total_count", "Messages put.", func(s *qmgrSample) uint64 { return s.Counters.Puts }),
	counter("ibmmq_qmgr_interval_destructive_get_total_count", "Messages got.", func(s *qmgrSample) uint64 { return s.Counters.Gets }),
	counter("ibmmq_qmgr_put_non_persistent_messages_bytes", "Bytes of the non-persistent messages put, with their properties.", func(s *qmgrSample) uint64 { return s.NonPersistentPutBytes }),
	counter("ibmmq_qmgr_non_persistent_message_browse_count", "Non-persistent messages browsed.", func(s *qmgrSample) uint64 { return s.Browses[0] }),
	counter("ibmmq_qmgr_persistent_message_browse_count", "Persistent messages browsed.", func(s *qmgrSample) uint64 { return s.Browses[1] }),
	counter("keelq_events_lost_total", "Event and statistics messages that their queues could not take.", func(s *qmgrSample) uint64 { return s.Counters.LostEvents }),
	counter("keelq_puts_total", "Messages put.", func(s *qmgrSample) uint64 { return s.Counters.Puts }),
	counter("keelq_gets_total", "Messages got.", func(s *qmgrSample) uint64 { return s.Counters.Gets }),
	counter("keelq_put_bytes_total", "Bytes of the messages put, with their properties.", func(s *qmgrSample) uint64 { return s.Counters.PutBytes }),
}

const logPrefix = "ibmmq_qmgr_log_"

var ibmLog = slices.Concat(table[qmgrSample]{
	counter(logPrefix+"logical_written_bytes_total", "Bytes of log records.", func(s *qmgrSample) uint64 { return s.Counters.LogLogicalBytes }),
	counter(logPrefix+"physical_written_bytes_total", "Bytes written to the log, with padding.", func(s *qmgrSample) uint64 { return s.Counters.LogPhysicalBytes }),
	counter(logPrefix+"sequence_number_disk_total", "The index of the last durable log entry.", func(s *qmgrSample) uint64 { return s.LogIndex }),
	gauge(logPrefix+"write_latency_seconds", "Mean time of a log write, in the last 5 to 10 minutes.", func(s *qmgrSample) float64 { return s.Log.Recent.WriteSeconds.Mean() }),
	gauge(logPrefix+"write_size_bytes", "Mean size of a log write, in the last 5 to 10 minutes.", func(s *qmgrSample) float64 { return s.Log.Recent.MeanWriteBytes }),
	gauge(logPrefix+"slowest_write_since_restart_seconds", "The slowest log write.", func(s *qmgrSample) float64 { return s.Log.MaxWriteSeconds }),
	gauge(logPrefix+"in_use_bytes", "The active log.", func(s *qmgrSample) int64 { return s.Gauges.LogInUseBytes }),
	gauge(logPrefix+"max_bytes", "What primaries and secondaries hold.", func(s *qmgrSample) int64 { return s.Gauges.LogMaxBytes }),
	gauge(logPrefix+"primary_space_in_use_percentage", "LOGINUSE: the active log, in per cent of the primaries.", func(s *qmgrSample) int { return s.Log.InUsePercent }),
	gauge(logPrefix+"workload_primary_space_utilization_percentage", "LOGUTIL: the rolling average of LOGINUSE.", func(s *qmgrSample) int { return s.LogUtilization }),
	gauge(logPrefix+"size_restart", "RECSZ: bytes of extents needed for a restart.", func(s *qmgrSample) int64 { return s.Log.Files.Active.Bytes }),

	extent("current", "CURRLOG: the number of the extent being written.", func(s *qmgrSample) string { return s.CurrentExtent }),
	extent("restart", "RECLOG: the oldest extent needed for a restart.", func(s *qmgrSample) string { return s.RestartExtent }),
	extent("media", "MEDIALOG: the oldest extent needed for media recovery.", func(s *qmgrSample) string { return s.MediaExtent }),
	extent("archive", "ARCHLOG: the oldest extent not yet archived.", func(s *qmgrSample) string { return s.ArchiveExtent }),

	gauge(logPrefix+"file_system_in_use_bytes", "Bytes used on the log's filesystem.", func(s *qmgrSample) int64 { return s.LogDisk.UsedBytes() }),
	gauge(logPrefix+"file_system_max_bytes", "The size of the log's filesystem.", func(s *qmgrSample) int64 { return s.LogDisk.TotalBytes }),
	gauge(logPrefix+"file_system_free_space_percentage", "Per cent free on the log's filesystem.", func(s *qmgrSample) float64 { return percentFree(s.LogDisk) }),
},
	size("required_for_media_recovery_bytes", "size_media", "MEDIASZ: bytes of log needed for media recovery.", func(s *qmgrSample) int64 { return s.MediaBytes }),
	size("occupied_by_reusable_extents_bytes", "size_reusable", "REUSESZ: bytes of extents that await reuse.", func(s *qmgrSample) int64 { return s.Log.Files.Reusable.Bytes }),
	size("occupied_by_extents_waiting_to_be_archived_bytes", "size_archive", "ARCHSZ: bytes of extents kept only to be archived.", func(s *qmgrSample) int64 { return s.Log.Files.Unarchived.Bytes }),
)

// size is a figure for which IBM's container and its exporter each have a name.
func size(container, exporter, help string, bytes func(*qmgrSample) int64) table[qmgrSample] {
	return table[qmgrSample]{gauge(logPrefix+container, help, bytes), gauge(logPrefix+exporter, help, bytes)}
}

// extent is the number of a log file. Those of a syncpoint log have none.
func extent(name, help string, file func(*qmgrSample) string) metric[qmgrSample] {
	return gauge(logPrefix+"extent_"+name, help, func(s *qmgrSample) uint64 {
		n, _ := wal.ParseExtentName(file(s))
		return n
	}).when(func(s *qmgrSample) bool { return file(s) != "" && s.Log.Type != home.Syncpoint })
}

var distributions = table[qmgrSample]{
	histogram("keelq_log_write_seconds", "Time of each log write, with its sync.", shortTimes, func(s *qmgrSample) stats.Distribution { return s.Histograms.LogWriteSeconds }),
	histogram("keelq_log_write_bytes", "Size of each log write.", doublings(12, 24, 1), func(s *qmgrSample) stats.Distribution { return s.Histograms.LogWriteBytes }),
	histogram("keelq_log_write_commits", "Commits that each log write carries.", doublings(0, 14, 1), func(s *qmgrSample) stats.Distribution { return s.Histograms.LogWriteCommits }),
	histogram("keelq_commit_seconds", "Time from the request for a logged put, get or commit to its being durable.", shortTimes, func(s *qmgrSample) stats.Distribution { return s.Histograms.CommitSeconds }),
	histogram("keelq_log_buffer_wait_seconds", "Waits for the log buffer.", shortTimes, func(s *qmgrSample) stats.Distribution { return s.Histograms.LogBufferWaitSeconds }),
	histogram("keelq_log_room_wait_seconds", "Waits for a checkpoint to make room.", shortTimes, func(s *qmgrSample) stats.Distribution { return s.Histograms.LogRoomWaitSeconds }),
	histogram("keelq_checkpoint_seconds", "Time of each checkpoint.", longTimes, func(s *qmgrSample) stats.Distribution { return s.Histograms.CheckpointSeconds }),
	histogram("keelq_image_seconds", "Time of each media image or syncpoint.", longTimes, func(s *qmgrSample) stats.Distribution { return s.Histograms.ImageSeconds }),
}

// ofTransaction adds the labels that let an alert name a transaction's client.
func ofTransaction(m metric[qmgrSample], which func(*qmgrSample) *status.LogTransaction) metric[qmgrSample] {
	write := m.write
	m.write = func(p *page, s *qmgrSample, of labels) {
		tx := which(s)
		write(p, s, of.and("connection", tx.Connection).and("application", strings.ToValidUTF8(tx.Application, "?")))
	}
	return m
}

var conditions = table[qmgrSample]{
	counter("keelq_log_overruns_total", "Checkpoints during which the log filled.", func(s *qmgrSample) uint64 { return s.Counters.LogOverruns }),
	counter("keelq_log_rollbacks_total", "Transactions rolled back to free the log.", func(s *qmgrSample) uint64 { return s.Counters.LogRollbacks }),
	flag("keelq_log_full", "1 while the log has no room for puts.", func(s *qmgrSample) bool { return s.LogFull != nil }),
	gauge("keelq_log_peak_bytes_per_second", "The most log written in any second.", func(s *qmgrSample) int64 { return s.Peaks.LogBytesPerSecond }),
	gauge("keelq_log_write_under_way_seconds", "How long the log write in progress has taken; 0 if there is none.", func(s *qmgrSample) float64 { return s.Log.Writing.Seconds() }),
	gauge("keelq_log_transaction_age_seconds", "How long the oldest open transaction has held the log; 0 if none does.", func(s *qmgrSample) float64 {
		if s.Oldest == nil {
			return 0
		}
		return s.since(s.Oldest.Since)
	}),
	gauge("keelq_log_transaction_held_percentage", "What the oldest open transaction holds of the log that it may; at 100 it is rolled back.", func(s *qmgrSample) int {
		if s.Log.Transaction == nil {
			return 0
		}
		return s.Log.Transaction.HeldPercent
	}),
	ofTransaction(gauge("keelq_log_transaction_at_risk", "1 while a transaction is on its way to being rolled back for the log; absent otherwise.", func(*qmgrSample) int { return 1 }),
		func(s *qmgrSample) *status.LogTransaction { return s.Log.Transaction }).
		when(func(s *qmgrSample) bool { return s.Log.Transaction != nil && s.Log.Transaction.AtRisk }),
	ofTransaction(gauge("keelq_log_last_rollback_timestamp_seconds", "When a transaction was last rolled back to free the log; absent until one is.", func(s *qmgrSample) int64 { return s.Log.LastRollback.RolledBack.Unix() }),
		func(s *qmgrSample) *status.LogTransaction { return s.Log.LastRollback }).
		when(func(s *qmgrSample) bool { return s.Log.LastRollback != nil }),
	gauge("keelq_syncpoint_file_ratio", "The share of a syncpoint log's file that the queues take.", func(s *qmgrSample) float64 {
		return float64(s.SyncpointBytes) / float64(s.Config.MaxLogFileSize)
	}).when(func(s *qmgrSample) bool { return s.Config.MaxLogFileSize > 0 }),
	gauge("keelq_archive_lag_seconds", "The age of the oldest work that is not archived; 0 if there is none.", func(s *qmgrSample) float64 { return *s.Log.ArchiveLagSeconds }).
		when(func(s *qmgrSample) bool { return s.Log.ArchiveLagSeconds != nil }),
	flag("keelq_archive_broken", "1 if the archive has got a gap or a damaged extent since the last backup.", func(s *qmgrSample) bool { return s.Archive.Gap != nil || s.Archive.Damage != nil }).
		when(func(s *qmgrSample) bool { return s.Log.ArchiveLagSeconds != nil }),
	gauge("keelq_backup_age_seconds", "The age of the last backup that lacked nothing, if one is known.", func(s *qmgrSample) float64 { return s.since(s.LastBackup) }).
		when(func(s *qmgrSample) bool { return !s.LastBackup.IsZero() }),
	flag("keelq_files_lost", "1 while a file that a restart needs is lost, and cannot be written again.", func(s *qmgrSample) bool { return s.FilesLost != nil }),
	flag("keelq_checkpoint_failing", "1 while checkpoints fail.", func(s *qmgrSample) bool { return s.CheckpointError != nil }),
	gauge("keelq_damaged_queues", "Queues and subscriptions that are damaged.", func(s *qmgrSample) int { return len(s.Damaged) }),
	flag("keelq_data_disk_full", "1 while puts are refused for want of disk.", func(s *qmgrSample) bool {
		return s.OwnDiskFull() || s.PutsRefused != nil && !s.Follows() // the active member tells of the others' disks
	}),
	gauge("keelq_data_disk_free_bytes", "Bytes free on the data folder's filesystem.", func(s *qmgrSample) int64 { return s.DataDisk.FreeBytes }),
	gauge("keelq_data_disk_size_bytes", "The size of the data folder's filesystem.", func(s *qmgrSample) int64 { return s.DataDisk.TotalBytes }),
}
