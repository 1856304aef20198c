package status

import (
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Log describes the recovery log.
type Log struct {
	Type          string `json:"type"`                 // home.Circular, Linear or Syncpoint
	Management    string `json:"management,omitempty"` // of a linear log
	CurrentExtent string `json:"currentExtent"`
	// ArchiveExtent is the oldest of the complete ones that wait to be archived.
	ArchiveExtent string `json:"archiveExtent,omitempty"`
	ArchiveBytes  int64  `json:"archiveBytes,omitempty"`
	// ArchiveLagSeconds is the age of the oldest work that is not archived, under Archive management.
	ArchiveLagSeconds *float64 `json:"archiveLagSeconds,omitempty"`
	// ArchiveWriter is the member that writes a group's archive, or did last.
	ArchiveWriter string `json:"archiveWriter,omitempty"`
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
	Holders          []Holder `json:"holders"` // oldest first
	// Transaction has held the log for longest. LastRollback is the last since the start that
	// was rolled back to free it.
	Transaction  *LogTransaction `json:"transaction,omitempty"`
	LastRollback *LogTransaction `json:"lastRollback,omitempty"`

	Mirror *Mirror `json:"mirror,omitempty"`

	Files   wal.Status    `json:"-"` // counts them by why they are kept
	Recent  Recent        `json:"-"`
	Writing time.Duration `json:"-"` // for which the write in progress has been under way
}

// Recent covers the last one or two of stats.RecentPeriod.
type Recent struct {
	WriteSeconds        stats.Distribution
	MeanWriteBytes      float64
	Overruns, Rollbacks uint64        // checkpoints during which the log filled, and transactions ended to free it
	Wait                time.Duration // for which puts were held up for want of room
}

// Holder is something that keeps the log from an extent on.
type Holder struct {
	Kind   string `json:"kind"` // of wal.HolderKind
	Name   string `json:"name,omitempty"`
	Extent string `json:"extent"`
	Bytes  int64  `json:"bytes"` // from there to the end of the current extent
}

var managements = map[wal.Retention]string{wal.Manual: home.Manual, wal.Automatic: home.Automatic, wal.Archive: home.Archive}

func (v View) describeLog(s *engine.Status) Log {
	l := Log{
		Type: s.Config.LogType(), Management: managements[s.Config.LogRetention], ArchiveBytes: s.Log.AwaitingArchive.Bytes,
		CurrentExtent: s.CurrentExtent, OldestNeeded: s.CurrentExtent, InUsePercent: s.LogInUse,
		Primaries: s.Config.LogPrimaryFiles, Secondaries: s.Config.LogSecondaryFiles, SecondariesInUse: s.Log.SecondariesInUse,
		ExtentBytes: s.Config.ExtentSize(), Writes: s.Log.Writes, Records: s.Log.Records,
		MeanWriteSeconds: s.Log.WriteTime.Seconds() / float64(max(s.Log.Writes, 1)), MaxWriteSeconds: s.Log.SlowestWrite.Seconds(), Holders: []Holder{},
		Transaction: describeTransaction(s.Oldest, s.LogInUse), LastRollback: describeTransaction(s.LastRollback, s.LogInUse),
		Mirror: describeMirror(s.Mirror), Files: s.Log, Recent: recent(s), Writing: Age(time.Now(), s.Log.WritingSince),
	}
	for i := range l.Files.Holds {
		h := &l.Files.Holds[i]
		h.Name = v.holderName(h.Holder)
		extents := int64(l.Files.Current) - int64(h.From.Extent()) + 1
		l.Holders = append(l.Holders, Holder{h.Kind.String(), h.Name, s.Config.ExtentFile(h.From.Extent()), extents * l.ExtentBytes})
	}
	if len(l.Holders) > 0 {
		l.OldestNeeded = l.Holders[0].Extent
	}
	if l.ArchiveBytes > 0 {
		l.ArchiveExtent = s.ArchiveExtent
	}
	switch l.Management {
	case home.Manual:
		l.UnneededBytes = l.Files.Unneeded.Bytes
	case home.Archive:
		l.ArchiveLagSeconds, l.ArchiveWriter = new(s.Archive.Lag.Seconds()), s.Archive.Writer
	}
	return l
}

func recent(s *engine.Status) Recent {
	now, before := &s.Troubles, &s.Earlier
	writes := now.Write.Distribution().Since(before.Write.Distribution())
	return Recent{
		WriteSeconds: writes, MeanWriteBytes: float64(now.WrittenBytes-before.WrittenBytes) / float64(max(writes.Count, 1)),
		Overruns: now.Overruns - before.Overruns, Rollbacks: now.Rollbacks - before.Rollbacks, Wait: now.LogWait - before.LogWait,
	}
}

// holderName does not give away a queue that the user may not display.
func (v View) holderName(h wal.Holder) string {
	if h.Object == 0 {
		return h.Name
	} else if h.Kind == wal.Undo {
		if p := v.m.Undo().At(h.Object); p == nil || !v.sees(&object.Def{Kind: object.QLocal, Name: p.Name}) {
			return "a cleared queue"
		}
		return h.Name
	}
	switch q, exists := v.Queue(object.ID(h.Object)); {
	case !exists:
		return "a deleted queue"
	case q.Hidden:
		return q.Name
	}
	return h.Name
}

// Extents follow each other in the log, and are kept for one reason. Their JSON is in REST's.
type Extents struct {
	First  uint64 `json:"first"` // 0 for those that await reuse, whose numbers mean nothing
	Count  int    `json:"count"`
	Why    string `json:"why"`
	Holder string `json:"holder,omitempty"`
}

// Extents lists all the files in the order of writing. It is short however long a linear log grows.
func (l *Log) Extents() (all []Extents) {
	add := func(e Extents) {
		if last := len(all) - 1; last >= 0 && all[last].Why == e.Why && all[last].Holder == e.Holder {
			all[last].Count += e.Count
		} else if e.Count > 0 {
			all = append(all, e)
		}
	}
	for n := l.Files.Oldest; n <= l.Files.Current; n++ {
		add(whyKept(&l.Files, n))
	}
	add(Extents{First: l.Files.Current + 1, Count: l.Files.Ready.Extents, Why: "ready"})
	add(Extents{Count: l.Files.Reusable.Extents + l.Files.InHand.Extents, Why: "reusable"})
	return all
}

// whyKept names the most pressing of an extent's holders, and of those the oldest.
func whyKept(log *wal.Status, n uint64) Extents {
	var chosen *wal.Hold
	for i, h := range log.Holds {
		if h.From.Extent() <= n && (chosen == nil || h.Kind < chosen.Kind) {
			chosen = &log.Holds[i]
		}
	}
	e := Extents{First: n, Count: 1, Why: "unneeded"}
	if chosen != nil {
		e.Why, e.Holder = chosen.Kind.String(), chosen.Name
	} else if log.AwaitingArchive.Extents > 0 && n >= log.OldestUnarchived {
		e.Why = "unarchived"
	}
	return e
}
