package advice

import (
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// Figure is one number of a workload, and where it comes from.
type Figure struct {
	Value  float64 `json:"value"`
	Source string  `json:"source"`
}

// The usual sources.
const (
	Observed = "observed"
	Given    = "given"
	assumed  = "assumed"
)

// Workload is what a log is sized for. Its JSON is public.
type Workload struct {
	LogRate            Figure `json:"logBytesPerSecond"` // at the peak
	CheckpointSeconds  Figure `json:"checkpointSeconds"`
	TransactionSeconds Figure `json:"transactionSeconds"`
	// TransactionBytes is the log that the longest holds. Without a source, it is
	// worked out from the rate.
	TransactionBytes Figure `json:"transactionBytes"`
	MessageBytes     Figure `json:"messageBytes"`
	WriteBytes       Figure `json:"writeBytes"` // the largest log write; likewise
	// QueueBytes adds up the queues' peaks. QueueMaxBytes takes MAXFSIZE instead,
	// where that is set.
	QueueBytes    Figure `json:"queueBytes"`
	QueueMaxBytes Figure `json:"queueMaxBytes"`
	ManifestBytes int64  `json:"manifestBytes"`
	ReplayRate    Figure `json:"replayBytesPerSecond"`
	// ObservedSeconds is 0 if nothing was observed, and Idle is set if that was no persistent put.
	ObservedSeconds float64 `json:"observedSeconds"`
	Idle            bool    `json:"idle"`
}

// Log is a log's present settings.
type Log struct {
	Type            string `json:"type"` // CIRCULAR, LINEAR or SYNCPOINT
	Primaries       int64  `json:"primaries"`
	Secondaries     int64  `json:"secondaries"`
	ExtentBytes     int64  `json:"extentBytes"` // of a syncpoint log, MaxLogFileSize
	BufferPages     int64  `json:"bufferPages"`
	ImageLogMB      int64  `json:"imageLogMB,omitempty"` // IMGLOGLN, while images are automatic
	FilesystemBytes int64  `json:"filesystemBytes"`      // 0 if it is not known
	// Member is set for a group's member, whose log keeps its type, folder and extent size.
	Member bool `json:"member,omitempty"`
}

// What stands in for a figure that nobody has measured.
const (
	assumedCheckpointSeconds = 1
	assumedWriteSeconds      = 0.01
	assumedReplayRate        = 100 << 20
	// leastReplay is the shortest replay whose speed is more than its setting up.
	leastReplay = 4 << 20
)

// Assume returns a workload of which nothing is known yet.
func Assume() Workload {
	none := Figure{0, assumed}
	return Workload{
		LogRate: none, TransactionSeconds: none, MessageBytes: none, QueueBytes: none, QueueMaxBytes: none,
		CheckpointSeconds: Figure{assumedCheckpointSeconds, assumed}, ReplayRate: Figure{assumedReplayRate, assumed},
	}
}

const (
	// entryBytes is the log that a message's put and get take besides its body.
	entryBytes = 256
	// mostWrites is how many syncs a fast disk does in a second.
	mostWrites = 5000
)

// SetRate describes messages that are each put and got once. Every log write is
// padded to a page, and at a low rate each put and get is a write.
func (w *Workload) SetRate(messagesPerSecond, messageBytes int64) {
	rate, size := float64(messagesPerSecond), float64(messageBytes)
	writes := min(2*rate, mostWrites)
	w.LogRate = Figure{rate*(size+entryBytes) + writes*vfs.PageSize, sprintf("%d messages/s x (%s + %d B) + %.0f writes/s x 4 KiB of padding", messagesPerSecond, bytes(size), entryBytes, writes)}
	w.TransactionBytes, w.WriteBytes, w.Idle = Figure{}, Figure{}, false
}

// Observation is a running queue manager's workload and log.
type Observation struct {
	Workload Workload
	Log      Log
}

// Observe describes the work since m started.
func Observe(m *engine.Manager) Observation {
	view := status.Of(m)
	r, s, w := view.Statistics(), view.QMgr(), Assume()
	w.ObservedSeconds, w.Idle = time.Since(r.Started).Seconds(), r.Counters.PersistentPuts == 0
	w.ManifestBytes = s.ManifestBytes
	w.LogRate = Figure{float64(r.Peaks.LogBytesPerSecond), Observed}
	if r.Counters.LogOverruns > 0 || heldUp(&s.Log.Recent) {
		w.LogRate = Figure{2 * w.LogRate.Value, "twice the " + human.Bytes(r.Peaks.LogBytesPerSecond) + "/s observed, since a full log held producers back"}
	}
	if d := r.Histograms.CheckpointSeconds; d.Count > 0 {
		w.CheckpointSeconds = Figure{d.Max, Observed}
	}
	w.TransactionSeconds, w.TransactionBytes = Figure{r.Peaks.TransactionSeconds, Observed}, Figure{float64(r.Peaks.TransactionBytes), Observed}
	if r.Counters.LogRollbacks > 0 {
		w.TransactionBytes = Figure{2 * w.TransactionBytes.Value, "twice the " + human.Bytes(r.Peaks.TransactionBytes) + " observed, since it was rolled back for want of log"}
	}
	w.WriteBytes = Figure{r.Histograms.LogWriteBytes.Max, Observed}
	if r.Peaks.ReplayBytes >= leastReplay && r.Peaks.ReplaySeconds > 0 {
		w.ReplayRate = Figure{float64(r.Peaks.ReplayBytes) / r.Peaks.ReplaySeconds, "observed at the last start"}
	}
	w.observeQueues(view.Queues())

	log := Configured(s.Config)
	log.FilesystemBytes, log.ImageLogMB = s.LogDisk.TotalBytes, imageLogMB(s.Def)
	return Observation{w, log}
}

func (w *Workload) observeQueues(queues []status.Queue) {
	var limits, peaks, unlimitedPeaks, largest int64
	limited := 0
	for i := range queues {
		q := &queues[i]
		if q.Temporary {
			continue
		}
		peaks, largest = peaks+q.PeakBytes, max(largest, q.Sizes.Largest())
		if q.Def.Kind == object.QLocal && q.Def.Int("MAXFSIZE") > 0 {
			limits, limited = limits+q.MaxFileBytes, limited+1
		} else {
			unlimitedPeaks += q.PeakBytes
		}
	}
	w.MessageBytes, w.QueueBytes = Figure{float64(largest), Observed}, Figure{float64(peaks), Observed}
	w.QueueMaxBytes = Figure{float64(limits + unlimitedPeaks), sprintf("%s of MAXFSIZE, set on %d, + %s of the others' observed peaks", human.Bytes(limits), limited, human.Bytes(unlimitedPeaks))}
}

// Configured describes the log of a configuration, in which zero means the default.
func Configured(c engine.Config) Log {
	c = c.WithDefaults()
	return Log{
		Type: c.LogType(), Primaries: int64(c.LogPrimaryFiles), Secondaries: int64(c.LogSecondaryFiles),
		ExtentBytes: int64(c.LogFilePages) * vfs.PageSize, BufferPages: int64(c.LogBufferPages),
	}
}

// imageLogMB is 0 unless the length of the log schedules images.
func imageLogMB(d *object.Def) int64 {
	if d.Text("IMGSCHED") != "AUTO" {
		return 0
	}
	return max(d.Int("IMGLOGLN"), 0)
}
