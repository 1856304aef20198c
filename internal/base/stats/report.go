package stats

import "time"

// Report is a queue manager's statistics since Started. Its JSON is public. Rates
// and percentiles of an interval come from the difference of two.
type Report struct {
	QMgr       string     `json:"qmgr"`
	Time       time.Time  `json:"time"`
	Started    time.Time  `json:"started"`
	Counters   Counters   `json:"counters"`
	Gauges     Gauges     `json:"gauges"`
	Histograms Histograms `json:"histograms"`
	Peaks      Peaks      `json:"peaks"`
}

// Counters only grow.
type Counters struct {
	Puts           uint64 `json:"puts"`
	Gets           uint64 `json:"gets"`
	PutBytes       uint64 `json:"putBytes"`
	PersistentPuts uint64 `json:"persistentPuts"`
	PersistentGets uint64 `json:"persistentGets"`
	// Commits and Rollbacks are of transactions that had work.
	Commits   uint64 `json:"commits"`
	Rollbacks uint64 `json:"rollbacks"`
	Expired   uint64 `json:"expired"`
	// LostEvents counts the event and statistics messages that their queues could not take.
	LostEvents uint64 `json:"lostEvents"`

	LogWrites        uint64 `json:"logWrites"`
	LogLogicalBytes  uint64 `json:"logLogicalBytes"`
	LogPhysicalBytes uint64 `json:"logPhysicalBytes"`
	Checkpoints      uint64 `json:"checkpoints"`
	// LogOverruns counts the checkpoints during which the log filled.
	LogOverruns uint64 `json:"logOverruns"`
	// LogRollbacks counts the transactions rolled back to free the log.
	LogRollbacks uint64 `json:"logRollbacks"`
}

// Gauges are of the moment.
type Gauges struct {
	Connections     int   `json:"connections"`
	Queues          int   `json:"queues"` // subscriptions too
	LogInUsePercent int   `json:"logInUsePercent"`
	LogUtilPercent  int   `json:"logUtilPercent"`
	LogInUseBytes   int64 `json:"logInUseBytes"`
	LogPrimaryBytes int64 `json:"logPrimaryBytes"`
	LogMaxBytes     int64 `json:"logMaxBytes"`
}

// Histograms of log writes leave out the marks that an idle log writes.
type Histograms struct {
	LogWriteSeconds Distribution `json:"logWriteSeconds"`
	LogWriteBytes   Distribution `json:"logWriteBytes"`
	LogWriteCommits Distribution `json:"logWriteCommits"`
	// CommitSeconds runs from the request for a logged put, get or commit to its
	// being durable.
	CommitSeconds        Distribution `json:"commitSeconds"`
	LogBufferWaitSeconds Distribution `json:"logBufferWaitSeconds"`
	LogRoomWaitSeconds   Distribution `json:"logRoomWaitSeconds"`
	CheckpointSeconds    Distribution `json:"checkpointSeconds"`
	// ImageSeconds has media images that were written to the log, and syncpoints.
	ImageSeconds Distribution `json:"imageSeconds"`
}

// Since returns what was counted after earlier.
func (h *Histograms) Since(earlier *Histograms) Histograms {
	return Histograms{
		LogWriteSeconds:      h.LogWriteSeconds.Since(earlier.LogWriteSeconds),
		LogWriteBytes:        h.LogWriteBytes.Since(earlier.LogWriteBytes),
		LogWriteCommits:      h.LogWriteCommits.Since(earlier.LogWriteCommits),
		CommitSeconds:        h.CommitSeconds.Since(earlier.CommitSeconds),
		LogBufferWaitSeconds: h.LogBufferWaitSeconds.Since(earlier.LogBufferWaitSeconds),
		LogRoomWaitSeconds:   h.LogRoomWaitSeconds.Since(earlier.LogRoomWaitSeconds),
		CheckpointSeconds:    h.CheckpointSeconds.Since(earlier.CheckpointSeconds),
		ImageSeconds:         h.ImageSeconds.Since(earlier.ImageSeconds),
	}
}

// Peaks are what the log must be sized for.
type Peaks struct {
	LogBytesPerSecond int64 `json:"logBytesPerSecond"`
	// The longest that a transaction has held the log, and the most log that one has held.
	TransactionSeconds float64 `json:"transactionSeconds"`
	TransactionBytes   int64   `json:"transactionBytes"`
	// The log that the last start replayed, and how long that took.
	ReplayBytes   int64   `json:"replayBytes"`
	ReplaySeconds float64 `json:"replaySeconds"`
}

// QueueReport is one queue's statistics. Its JSON is public.
type QueueReport struct {
	Queue        string       `json:"queue"`
	MessageBytes Distribution `json:"messageBytes"`
	PeakBytes    int64        `json:"peakBytes"`
	// QueueTime needs MONQ. Statistics need STATQ, and are of the interval that is under way.
	QueueTime  *QueueTime     `json:"queueTime,omitempty"`
	Statistics *QueueInterval `json:"statistics,omitempty"`
}
