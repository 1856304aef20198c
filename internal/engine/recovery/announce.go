package recovery

import (
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/storage/wal"
)

// announced is what operators have been told of the extents.
type announced struct {
	event, logged [4]string
	counts        [3]uint64
	countedAt     time.Time
}

// announce tells of changes in the extents of a linear log.
func (l *linear) announce() {
	log, cfg := l.Log.Status(), l.Config
	s, a := l.holds.extents(log), &l.announced
	l.sampleLogUse()
	if names := [4]string{s.RestartExtent, s.MediaExtent}; names != a.logged {
		a.logged = names
		advice := "None."
		if cfg.LogRetention == wal.Manual {
			advice = "Extents before " + s.MediaExtent + " are needed for nothing, and may be archived or deleted."
		}
		l.Errors.Report(errlog.Entry{ID: "AMQ7467I", Text: fmt.Sprintf("A restart of queue manager %s needs the log from extent %s on.", cfg.Name, s.RestartExtent)})
		l.Errors.Report(errlog.Entry{ID: "AMQ7468I", Text: fmt.Sprintf("Media recovery on queue manager %s needs the log from extent %s on.", cfg.Name, s.MediaExtent), Action: advice})
	}
	counts := [3]uint64{log.ExtentsCreated, log.ExtentsReused, log.ExtentsDeleted}
	if counts != a.counts && (l.Monitor.Stopped() != nil || time.Since(a.countedAt) >= errlog.RepeatInterval) {
		a.counts, a.countedAt = counts, time.Now()
		l.Errors.Report(errlog.Entry{ID: "AMQ7490I", Text: fmt.Sprintf("Since the start, %d log extents have been created, %d reused and %d deleted.", counts[0], counts[1], counts[2])})
	}
	names := [4]string{s.CurrentExtent, s.RestartExtent, s.MediaExtent, s.ArchiveExtent}
	if !l.policy.events {
		a.event = [4]string{}
	} else if names != a.event {
		data := map[string]any{"currentLogExtentName": names[0], "restartLogExtentName": names[1], "mediaLogExtentName": names[2], "logPath": cfg.LogDir}
		if s.ArchiveExtent != "" {
			data["archiveLogExtentName"] = s.ArchiveExtent
		}
		if l.PutLoggerEvent(data) {
			a.event = names
		}
	}
}
