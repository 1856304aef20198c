package advice

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/wal"
)

func (e *exam) resize() Fix {
	return Fix{"Work out a larger log, and apply the lines that it gives", e.shell.Keelq("log size")}
}

func (e *exam) failingCheckpoints() []Finding {
	if e.CheckpointError == nil {
		return nil
	}
	return found(Critical, sprintf("Checkpoints fail: %v.", e.CheckpointError),
		"The log still holds everything, but cannot be freed. Puts are refused once it is full. Checkpoints resume by themselves.",
		Fix{"Check the data folder's rights and its disk", "ls -ld " + quote(e.DataDisk.Path) + " && df -h " + quote(e.DataDisk.Path)})
}

func (e *exam) fullLog() []Finding {
	room := Fix{"Make room on the log's disk", "df -h " + quote(e.LogDisk.Path)}
	switch {
	case e.LogFull != nil:
		return found(Critical, "The log is full, and persistent puts are refused.", sentence(e.LogFull), room, e.resize())
	case e.Log.Files.ExtentError != nil:
		return found(Warning, sprintf("A log extent cannot be made or freed: %v.", e.Log.Files.ExtentError), "Puts are refused once the extents that are ready have been filled.", room)
	}
	return nil
}

func (e *exam) logUse() []Finding {
	figures, tx := sprintf("LOGUTIL is %d and LOGINUSE %d", e.LogUtilization, e.Log.InUsePercent), e.Log.Transaction
	if tx != nil && tx.AtRisk {
		return found(criticalIf(tx.HeldPercent >= engine.HeldCritical || e.Log.SecondariesInUse >= max(e.Log.Secondaries, 1)),
			sprintf("A transaction of %s holds %d%% of the log that it may. %s.", tx.Owner(), tx.HeldPercent, figures),
			sprintf("It has held the log from %s for %s (puts and gets: %d), and everybody's work adds to that. %d of %d secondaries are in use. At 100%% it is rolled back.",
				tx.Extent, human.Duration(time.Since(tx.Since)), tx.Messages, e.Log.SecondariesInUse, e.Log.Secondaries),
			Fix{"Have the application commit. If it is stuck, end its connection, which rolls the transaction back", e.shell.mqsc("STOP CONN(%s)", tx.Connection)}, e.resize())
	}
	// LOGINUSE gives the warning at once, and LOGUTIL keeps it up between peaks.
	if e.LogUtilization <= 100 && e.Log.InUsePercent <= 100 {
		return nil
	}
	return found(Warning, figures+": the active log has outgrown the primaries.",
		"No transaction holds much of the log now. LOGUTIL is an average, and falls within a minute of the cause ending.", e.resize())
}

// These keep one burst from being called a log that is too small.
const (
	leastOverruns = 3
	leastLogWait  = 500 * time.Millisecond
)

// heldUp reports whether waiting for room has lately cost a tenth of the log's time.
func heldUp(r *status.Recent) bool {
	return r.Wait >= leastLogWait && r.Wait.Seconds() >= r.WriteSeconds.Sum/10
}

func (e *exam) smallLog() (findings []Finding) {
	if (e.Log.Recent.Overruns >= leastOverruns || heldUp(&e.Log.Recent)) && e.LogFull == nil && e.Log.Type != home.Syncpoint {
		findings = found(Warning, sprintf("The log is too small for the rate of work: lately puts have waited %s for room.", human.Duration(e.Log.Recent.Wait)),
			sprintf("Checkpoints during which it filled (AMQ7466W): %d. Producers are slowed down, and nothing is lost.", e.Log.Recent.Overruns), e.resize())
	}
	if e.Log.Recent.Rollbacks > 0 && e.Log.LastRollback != nil {
		findings = append(findings, found(Warning, sprintf("Transactions have lately been rolled back to free the log: %d (AMQ7469W). The last was %s.", e.Log.Recent.Rollbacks, e.Log.LastRollback.Fate()),
			"Their applications got reason 2003, and the error log names them all. They must commit sooner, or have more log.", e.resize())...)
	}
	return findings
}

func (e *exam) largeSyncpoint() []Finding {
	file := e.Config.MaxLogFileSize
	if e.SyncpointBytes <= file/2 {
		return nil
	}
	return found(criticalIf(e.SyncpointBytes >= e.SyncpointLimit/100*95),
		sprintf("The queues take %s, over half of a syncpoint log file of %s.", human.Bytes(e.SyncpointBytes), human.Bytes(file)),
		sprintf("They are copied at each switch of files, which comes ever sooner. Puts are refused at %s.", human.Bytes(e.SyncpointLimit)), e.resize())
}

// archiveGrace is how far past LogArchiveDelay the archive may be before that is reported.
const archiveGrace = time.Minute

func (e *exam) awaitingArchive() []Finding {
	waiting, path := e.Log.Files.AwaitingArchive, e.Config.LogArchivePath
	summary := sprintf("Extents await archiving: %d (%s), from %s on.", waiting.Extents, human.Bytes(waiting.Bytes), e.ArchiveExtent)
	if waiting.Extents == 0 {
		summary = sprintf("The end of %s awaits archiving.", e.Log.CurrentExtent)
	}
	if e.Archive.Lag > 0 {
		summary += sprintf(" The archive is %s behind.", human.Duration(e.Archive.Lag))
	}
	late := e.Archive.Lag > e.Config.LogArchiveDelay+archiveGrace
	const kept = "That work would be lost with the log's disk. Extents are kept until they are archived, and that disk fills."
	switch {
	case e.Archive.Err != nil:
		return found(Warning, summary, "Copying fails. "+sentence(e.Archive.Err)+" "+kept, Fix{"Check the archive's rights and its disk; copying resumes by itself", "ls -ld " + quote(path) + " && df -h " + quote(path)})
	case path != "" && (late || e.Log.Files.Unarchived.Extents > e.Log.Primaries && !e.Archive.OfGroup):
		return found(Warning, summary, "The log is written faster than it is copied. "+kept, Fix{"Check how busy the archive's disk is", "iostat -x 1 5"})
	case path == "" && late && waiting.Extents == 0:
		return found(Warning, summary, "Extents are not ended early while the log that is held takes over a quarter of its disk's free space.",
			Fix{"Free the log that media recovery holds", e.shell.Keelq("image")}, Fix{"Or end this extent now", e.shell.mqsc("RESET QMGR TYPE(ADVANCELOG)")})
	case path == "" && (late || e.Log.Files.Unarchived.Extents > 0 || waiting.Extents >= e.Log.Primaries):
		last := wal.ExtentName(e.Log.Files.Current - 1)
		return found(Warning, summary, kept,
			Fix{sprintf("Copy the extents up to %s out of %s, then say so", last, e.LogDisk.Path), e.shell.mqsc("RESET QMGR TYPE(ARCHLOG) ARCHIVED(%s)", mqscName(last))})
	}
	return nil
}

// logFiles is how many extents the active log may have.
func (e *exam) logFiles() int { return e.Log.Primaries + e.Log.Secondaries }

func (e *exam) oldExtents() []Finding {
	old := e.Log.Files.Unneeded
	if e.Config.LogRetention != wal.Manual || old.Extents <= e.logFiles() {
		return nil
	}
	first, last := wal.ExtentName(e.Log.Files.Oldest), wal.ExtentName(e.Log.Files.Oldest+uint64(old.Extents)-1)
	return found(Warning, sprintf("%d extents (%s) are needed for nothing: %s to %s.", old.Extents, human.Bytes(old.Bytes), first, last),
		"Under LogManagement=Manual they stay in "+filepath.Clean(e.LogDisk.Path)+" until you archive or delete them, and the log's disk fills.",
		Fix{"Have the queue manager reuse them from now on", e.shell.whileStopped(e.shell.Keelq("log migrate", "--log-management", "automatic"))})
}

// deepest returns the queue whose image is the largest, and the size of all images.
func (e *exam) deepest() (deepest status.Queue, all int64) {
	for _, q := range e.queues {
		if q.MediaExtent == "" {
			continue
		}
		if all += q.ImageBytes; q.ImageBytes > deepest.ImageBytes {
			deepest = q
		}
	}
	return deepest, all
}

// setImageLength schedules images as sizing would, for the queues as they are now.
func (e *exam) setImageLength() (mb int64, fix Fix) {
	_, all := e.deepest()
	log := Configured(e.Config)
	mb = units(float64(imageRatio*max(all, log.Primaries*log.ExtentBytes)), mebibyte)
	if e.LogDisk.TotalBytes > 0 {
		mb = min(mb, max(e.LogDisk.TotalBytes/3/mebibyte, 1))
	}
	return mb, Fix{sprintf("Take images automatically, every %d MB of log", mb), e.shell.mqsc("ALTER QMGR IMGSCHED(AUTO) IMGLOGLN(%d)", mb)}
}

// heldBesidesUndo leaves out the extents that only an undo needs, which no command frees.
func (e *exam) heldBesidesUndo() wal.Usage {
	files := &e.Log.Files
	held := files.Held.Extents
	if i := slices.IndexFunc(files.Holds, func(h wal.Hold) bool { return h.Kind != wal.Undo }); i > 0 {
		held = max(held-int(max(files.Holds[i].From.Extent(), files.Oldest)-max(files.Holds[0].From.Extent(), files.Oldest)), 0)
	}
	return wal.Usage{Extents: held, Bytes: int64(held) * e.Log.ExtentBytes}
}

func (e *exam) oldImages() []Finding {
	held := e.heldBesidesUndo()
	mb, schedule := e.setImageLength()
	// Under a schedule by length, the log that is held has a bound.
	if e.Log.Type != home.Linear || imageLogMB(e.Def) > 0 || held.Bytes <= 2*mb*mebibyte {
		return nil
	}
	scheduled := e.Def.Text("IMGSCHED") == "AUTO" && e.Def.Int("IMGINTVL") > 0
	for _, h := range e.Log.Files.Holds {
		if h.Kind == wal.Media && (!scheduled || held.Bytes > e.LogDisk.TotalBytes/3) {
			return found(Warning, sprintf("Media recovery keeps %d extents (%s), from %s on, for %s.", held.Extents, human.Bytes(held.Bytes), wal.ExtentName(h.From.Extent()), h.Name),
				"The log is kept from the oldest media image on, and no IMGLOGLN bounds that.", Fix{"Take new images now", e.shell.Keelq("image")}, schedule)
		}
	}
	return nil
}

func (e *exam) imageLength() []Finding {
	length := imageLogMB(e.Def)
	if e.Log.Type != home.Linear || length == 0 {
		return nil
	}
	mb, fix := e.setImageLength()
	if total := e.LogDisk.TotalBytes; total > 0 && length > max(total/3/mebibyte, 1) {
		return found(Warning, sprintf("IMGLOGLN(%d) is over a third of the log's filesystem, which has %s.", length, human.Bytes(total)), "The disk can fill before an image frees the log.", fix)
	}
	q, _ := e.deepest()
	if length*mebibyte >= 2*q.ImageBytes {
		return nil
	}
	if mb*mebibyte < 2*q.ImageBytes {
		fix = Fix{"The log's filesystem is too small for a larger one; see what it needs", e.shell.Keelq("log size")}
	}
	findings := found(Warning, sprintf("IMGLOGLN(%d) is small beside %s, which holds %s.", length, title(&q), human.Bytes(q.ImageBytes)),
		"The messages that stay on it are copied to the log at each image, so much of the log's time goes on images.", fix)
	findings[0] = e.about(&q, findings[0])
	return findings
}

// sentence gives an error or a phrase a capital and a full stop.
func sentence(phrase any) string {
	text := strings.TrimSuffix(fmt.Sprint(phrase), ".")
	return strings.ToUpper(text[:1]) + text[1:] + "."
}
