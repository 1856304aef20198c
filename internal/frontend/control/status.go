package control

import (
	"strings"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Status describes a queue manager that is serving. Its JSON is what
// `keelq status --json` prints, so its names are public.
type Status struct {
	Connections int         `json:"connections"`
	Puts        uint64      `json:"puts"`
	Gets        uint64      `json:"gets"`
	Commits     uint64      `json:"commits"`
	Rollbacks   uint64      `json:"rollbacks"`
	Expired     uint64      `json:"expired"`
	Log         Log         `json:"log"`
	Checkpoints Checkpoints `json:"checkpoints"`
	// LastBackup is the time of the last one that lacked nothing, if any is known.
	LastBackup time.Time `json:"lastBackup,omitzero"`
	Queues     []Queue   `json:"queues"`
	// Problems has a sentence for each thing that needs an operator.
	Problems []string `json:"problems"`
}

// Log describes the recovery log.
type Log struct {
	Type          string `json:"type"`
	Management    string `json:"management,omitempty"` // of a linear log
	CurrentExtent string `json:"currentExtent"`
	// ArchiveExtent is the oldest of those that wait to be archived.
	ArchiveExtent string `json:"archiveExtent,omitempty"`
	ArchiveBytes  int64  `json:"archiveBytes,omitempty"`
	// ArchiveLagSeconds is the age of the oldest work that is not archived, under Archive management.
	ArchiveLagSeconds *float64 `json:"archiveLagSeconds,omitempty"`
	// Under Manual management, the UnneededBytes before OldestNeeded may be removed.
	OldestNeeded  string `json:"oldestNeeded"`
	UnneededBytes int64  `json:"unneededBytes,omitempty"`
	// InUsePercent is the share of the primaries that a restart would need.
	InUsePercent     int      `json:"inUsePercent"`
	Primaries        int      `json:"primaries"`
	Secondaries      int      `json:"secondaries"`
	SecondariesInUse int      `json:"secondariesInUse"`
	ExtentBytes      int64    `json:"extentBytes"`
	Writes           uint64   `json:"writes"`
	Records          uint64   `json:"records"`
	MeanWriteSeconds float64  `json:"meanWriteSeconds"`
	MaxWriteSeconds  float64  `json:"maxWriteSeconds"`
	Holders          []Holder `json:"holders"`
}

// Holder is something that keeps the log from an extent on.
type Holder struct {
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"`
	Extent string `json:"extent"`
	Bytes  int64  `json:"bytes"` // from there to the end of the current extent
}

// Checkpoints counts from the start of the queue manager.
type Checkpoints struct {
	Count        uint64    `json:"count"`
	Last         time.Time `json:"last,omitzero"`
	LastSeconds  float64   `json:"lastSeconds"`
	LastBytes    int64     `json:"lastBytes"`
	RecordsSince int       `json:"recordsSince"`
}

// Queue describes a local queue.
type Queue struct {
	Name             string `json:"name"`
	Depth            int64  `json:"depth"`
	MaxDepth         int64  `json:"maxDepth"`
	Uncommitted      int    `json:"uncommitted"`
	Getters          int    `json:"getters"`
	Putters          int    `json:"putters"`
	DataBytes        int64  `json:"dataBytes"`
	FileBytes        int64  `json:"fileBytes"`
	ReclaimableBytes int64  `json:"reclaimableBytes"`
	Damage           string `json:"damage,omitempty"`
}

// Unremarkable reports whether q is one of the queue manager's own, with nothing to show.
func (q *Queue) Unremarkable() bool {
	return strings.HasPrefix(q.Name, "SYSTEM.") && q.Depth == 0 && q.Uncommitted+q.Getters+q.Putters == 0 && q.Damage == ""
}

// Report is the answer to GetStatus.
type Report struct {
	Process
	// Status is nil unless the queue manager is open.
	*Status
	// DataDisk and LogDisk are as last seen, so that a stalled disk cannot hold up the answer.
	DataDisk Disk `json:"dataDisk"`
	LogDisk  Disk `json:"logDisk"`
}

// Disk is a folder, and the filesystem that holds it.
type Disk struct {
	Path       string `json:"path"`
	FreeBytes  int64  `json:"freeBytes"`
	TotalBytes int64  `json:"totalBytes"`
}

// NewDisk describes the folder path, on a filesystem with that space.
func NewDisk(path string, s vfs.Space) Disk { return Disk{path, s.Free, s.Total} }

// stalledWrite is how long a log write may take before status calls it a problem.
const stalledWrite = time.Second

// GetStatus answers in every state, and does no I/O.
var GetStatus = define("status", func(c *call, _ None) (Report, error) {
	r := Report{Process: c.host.Process()}
	if r.State != Running && r.State != Quiescing && r.State != Replica {
		return r, nil
	}
	m, err := c.host.Manager()
	if err != nil && r.Group != nil { // it is joining, or changing its role
		return r, nil
	} else if err != nil {
		return r, err
	}
	s := m.Status()
	r.DataDisk, r.LogDisk = NewDisk(s.Config.DataDir, s.DataDisk), NewDisk(s.Config.LogDir, s.LogDisk)
	r.Status = &Status{
		Connections: s.Connections, Puts: s.Puts, Gets: s.Gets, Commits: s.Commits, Rollbacks: s.Rollbacks, Expired: s.Expired,
		Log: describeLog(&s, m.LogStatus()), Queues: describeQueues(m), LastBackup: s.LastBackup.Time,
		Checkpoints: Checkpoints{Count: s.Checkpoints, LastSeconds: s.CheckpointDuration.Seconds(), LastBytes: s.CheckpointBytes, RecordsSince: s.UncheckpointedOps},
	}
	if s.Checkpoints > 0 {
		r.Checkpoints.Last = s.LastCheckpoint
	}
	r.Problems = problems(&s, r.Queues)
	return r, nil
})

var managements = map[wal.Retention]string{wal.Manual: home.Manual, wal.Automatic: home.Automatic, wal.Archive: home.Archive}

func describeLog(s *engine.Status, log engine.LogStatus) Log {
	l := Log{
		Type: log.Type, Management: managements[s.Config.LogRetention], ArchiveBytes: s.Log.AwaitingArchive.Bytes, ArchiveLagSeconds: s.ArchiveLagSeconds(),
		CurrentExtent: log.CurrentExtent, OldestNeeded: log.CurrentExtent, InUsePercent: log.InUse,
		Primaries: s.Config.LogPrimaryFiles, Secondaries: s.Config.LogSecondaryFiles, SecondariesInUse: s.Log.SecondariesInUse,
		ExtentBytes: int64(s.Config.LogFilePages) * vfs.PageSize,
		Writes:      s.Log.Writes, Records: s.Log.Records, MaxWriteSeconds: s.Log.SlowestWrite.Seconds(), Holders: []Holder{},
	}
	if l.Writes > 0 {
		l.MeanWriteSeconds = s.Log.WriteTime.Seconds() / float64(l.Writes)
	}
	files := wal.Config{TwoFiles: s.Config.MaxLogFileSize != 0}
	for _, h := range s.Log.Holds {
		bytes := (int64(s.Log.Current) - int64(h.From.Extent()) + 1) * l.ExtentBytes
		l.Holders = append(l.Holders, Holder{Kind: h.Kind.String(), Name: h.Name, Extent: files.FileName(h.From.Extent()), Bytes: bytes})
	}
	if l.ArchiveBytes > 0 {
		l.ArchiveExtent = log.ArchiveExtent
	}
	if len(l.Holders) > 0 {
		l.OldestNeeded = l.Holders[0].Extent
	}
	if s.Config.LogRetention == wal.Manual {
		l.UnneededBytes = s.Log.Unneeded.Bytes
	}
	return l
}

func describeQueues(m *engine.Manager) []Queue {
	queues := []Queue{}
	for _, def := range m.Objects(object.QLocal) {
		if q, ok := describeQueue(m, def); ok {
			queues = append(queues, q)
		}
	}
	return queues
}

func describeQueue(m *engine.Manager, def *object.Def) (Queue, bool) {
	s, ok := m.QueueStatus(def.ID)
	q := Queue{
		Name: def.Name, Depth: s.Depth, MaxDepth: def.Int("MAXDEPTH"), Uncommitted: s.Uncommitted, Getters: s.Getters, Putters: s.Putters,
		DataBytes: s.DataBytes, FileBytes: s.FileBytes, ReclaimableBytes: s.Reclaimable,
	}
	if s.Damage != nil {
		q.Damage = s.Damage.Error()
	}
	return q, ok
}

func problems(s *engine.Status, queues []Queue) []string {
	found := []string{}
	add := func(what string, err error) {
		if err != nil {
			found = append(found, what+": "+err.Error())
		}
	}
	add("Puts are refused", s.PutsRefused)
	add("Checkpoints fail", s.CheckpointError)
	add("A file that a restart needs is lost", s.FilesLost)
	add("Archiving fails, so the log grows", s.Archive.Err)
	add("The archive has a damaged extent, so take a new backup", s.Archive.Damage)
	add("A log extent cannot be made or freed", s.Log.ExtentError)
	if since := s.Log.WritingSince; !since.IsZero() && time.Since(since) > stalledWrite {
		found = append(found, "A log write has been under way for "+time.Since(since).Round(time.Second).String()+"; check the disk that holds "+s.Config.LogDir)
	}
	for _, q := range queues {
		if q.Damage != "" {
			found = append(found, q.Damage)
		}
	}
	return found
}

// QueueNames lists the queues of every kind.
var QueueNames = define("queue names", func(c *call, _ None) (names []string, err error) {
	m, err := c.host.Manager()
	if err != nil {
		return nil, err
	}
	for _, def := range m.Objects(object.QLocal, object.QAlias, object.QModel) {
		names = append(names, def.Name)
	}
	return names, nil
})
