package metrics

func isMirrored(s *qmgrSample) bool { return s.Log.Mirror != nil }

var mirrorMetrics = table[qmgrSample]{
	flag("keelq_log_mirror_degraded", "1 while a copy of the mirrored log is not current.", func(s *qmgrSample) bool { return !s.Log.Mirror.Healthy }).when(isMirrored),
	flag("keelq_log_mirror_rebuilding", "1 while that copy is being rebuilt.", func(s *qmgrSample) bool {
		return s.Log.Mirror.Copies[0].IsRebuilding() || s.Log.Mirror.Copies[1].IsRebuilding()
	}).when(isMirrored),
	counter("keelq_log_mirror_failures_total", "Times that the log has gone on without one of its copies.", func(s *qmgrSample) uint64 { return s.Log.Mirror.Failures }).when(isMirrored),
	counter("keelq_log_mirror_repairs_total", "Frames and files that one copy of the log has been given from the other.", func(s *qmgrSample) uint64 { return s.Log.Mirror.Repairs }).when(isMirrored),
	gauge("keelq_log_mirror_disk_free_bytes", "Bytes free on the mirror's filesystem, while its copy is current.", func(s *qmgrSample) int64 { return s.Log.Mirror.Copies[1].FreeBytes }).
		when(func(s *qmgrSample) bool { return isMirrored(s) && s.Log.Mirror.Copies[1].TotalBytes > 0 }),
}
