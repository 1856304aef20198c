package advice

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/wal"
)

func (p *patient) resize() Fix {
	return Fix{"Work out a larger log, and apply the lines that it gives", p.shell.Keelq("log size")}
}

func (p *patient) failingCheckpoints() []Finding {
	if p.CheckpointError == nil {
		return nil
	}
	return found(Critical, sprintf("Checkpoints fail: %v.", p.CheckpointError),
		"The log still holds everything, but cannot be freed. Puts are refused once it is full. Checkpoints resume by themselves.",
		Fix{"Check the data folder's rights and its disk", "ls -ld " + quote(p.Config.DataDir) + " && df -h " + quote(p.Config.DataDir)})
}

func (p *patient) fullLog() []Finding {
	room := Fix{"Make room on the log's disk", "df -h " + quote(p.Config.LogDir)}
	switch {
	case p.LogFull != nil:
		return found(Critical, "The log is full, and persistent puts are refused.", sentence(p.LogFull), room, p.resize())
	case p.Log.ExtentError != nil:
		return found(Warning, sprintf("A log extent cannot be made or freed: %v.", p.Log.ExtentError), "Puts are refused once the extents that are ready have been filled.", room)
	}
	return nil
}

func (p *patient) logUse() []Finding {
	// LOGINUSE gives the warning at once, and LOGUTIL keeps it up between peaks.
	if p.use.Utilization <= 100 && p.use.InUse <= 100 {
		return nil
	}
	summary := sprintf("LOGUTIL is %d and LOGINUSE %d: the active log has outgrown the primaries", p.use.Utilization, p.use.InUse)
	tx := p.Oldest
	if tx == nil {
		return found(Warning, summary+".", "No transaction holds the log now. LOGUTIL is an average, and falls within a minute of the cause ending.", p.resize())
	}
	who := sprintf("%q", tx.Application)
	if tx.User != "" {
		who += sprintf(", user %q", tx.User)
	}
	if tx.Address != "" {
		who += ", at " + tx.Address
	}
	if tx.PID != 0 {
		who += sprintf(", process %d", tx.PID)
	}
	return found(criticalIf(p.Log.SecondariesInUse >= p.Config.LogSecondaryFiles),
		sprintf("%s, held by a transaction of connection %016X (%s).", summary, tx.Connection, who),
		sprintf("It has held the log from %s for %s (puts and gets: %d). %d of %d secondaries are in use; when they run out, it is rolled back.",
			tx.Extent, human.Duration(time.Since(tx.Since)), tx.Messages, p.Log.SecondariesInUse, p.Config.LogSecondaryFiles),
		Fix{"If the application is stuck, end its connection, which rolls the transaction back", p.shell.mqsc("STOP CONN(%016X)", tx.Connection)}, p.resize())
}

// These keep one burst from being called a log that is too small.
const (
	leastOverruns = 3
	leastLogWait  = 500 * time.Millisecond
)

// heldUp reports whether waiting for room has lately cost a tenth of the log's time.
func heldUp(v *engine.Vitals) bool {
	return v.LogWait >= leastLogWait && v.LogWait.Seconds() >= v.WriteSeconds.Sum/10
}

func (p *patient) smallLog() (findings []Finding) {
	if (p.Overruns >= leastOverruns || heldUp(&p.Vitals)) && p.LogFull == nil && p.use.Type != home.Syncpoint {
		findings = found(Warning, sprintf("The log is too small for the rate of work: lately puts have waited %s for room.", human.Duration(p.LogWait)),
			sprintf("Checkpoints during which it filled (AMQ7466W): %d. Producers are slowed down, and nothing is lost.", p.Overruns), p.resize())
	}
	if p.LogRollbacks > 0 {
		findings = append(findings, found(Warning, sprintf("Transactions have lately been rolled back to free the log: %d (AMQ7469W).", p.LogRollbacks),
			"Their applications got reason 2003, and the error log names them. They must commit sooner, or have more log.", p.resize())...)
	}
	return findings
}

func (p *patient) largeSyncpoint() []Finding {
	file := p.Config.MaxLogFileSize
	if p.SyncpointBytes <= file/2 {
		return nil
	}
	return found(criticalIf(p.SyncpointBytes >= p.SyncpointLimit/100*95),
		sprintf("The queues take %s, over half of a syncpoint log file of %s.", human.Bytes(p.SyncpointBytes), human.Bytes(file)),
		sprintf("They are copied at each switch of files, which comes ever sooner. Puts are refused at %s.", human.Bytes(p.SyncpointLimit)), p.resize())
}

// archiveGrace is how far past LogArchiveDelay the archive may be before that is reported.
const archiveGrace = time.Minute

func (p *patient) awaitingArchive() []Finding {
	waiting, path := p.Log.AwaitingArchive, p.Config.LogArchivePath
	summary := sprintf("Extents await archiving: %d (%s), from %s on.", waiting.Extents, human.Bytes(waiting.Bytes), p.use.ArchiveExtent)
	if waiting.Extents == 0 {
		summary = sprintf("The end of %s awaits archiving.", p.use.CurrentExtent)
	}
	if p.Archive.Lag > 0 {
		summary += sprintf(" The archive is %s behind.", human.Duration(p.Archive.Lag))
	}
	late := p.Archive.Lag > p.Config.LogArchiveDelay+archiveGrace
	const kept = "That work would be lost with the log's disk. Extents are kept until they are archived, and that disk fills."
	switch {
	case p.Archive.Err != nil:
		return found(Warning, summary, "Copying fails. "+sentence(p.Archive.Err)+" "+kept, Fix{"Check the archive's rights and its disk; copying resumes by itself", "ls -ld " + quote(path) + " && df -h " + quote(path)})
	case path != "" && (late || p.Log.Unarchived.Extents > p.Config.LogPrimaryFiles):
		return found(Warning, summary, "The log is written faster than it is copied. "+kept, Fix{"Check how busy the archive's disk is", "iostat -x 1 5"})
	case path == "" && late && waiting.Extents == 0:
		return found(Warning, summary, "Extents are not ended early while the log that is held takes over a quarter of its disk's free space.",
			Fix{"Free the log that media recovery holds", p.shell.Keelq("image")}, Fix{"Or end this extent now", p.shell.mqsc("RESET QMGR TYPE(ADVANCELOG)")})
	case path == "" && (late || p.Log.Unarchived.Extents > 0 || waiting.Extents >= p.Config.LogPrimaryFiles):
		last := wal.ExtentName(p.Log.Current - 1)
		return found(Warning, summary, kept,
			Fix{sprintf("Copy the extents up to %s out of %s, then say so", last, p.Config.LogDir), p.shell.mqsc("RESET QMGR TYPE(ARCHLOG) ARCHIVED(%s)", mqscName(last))})
	}
	return nil
}

// logFiles is how many extents the active log may have.
func (p *patient) logFiles() int { return p.Config.LogPrimaryFiles + p.Config.LogSecondaryFiles }

func (p *patient) oldExtents() []Finding {
	old := p.Log.Unneeded
	if p.Config.LogRetention != wal.Manual || old.Extents <= p.logFiles() {
		return nil
	}
	first, last := wal.ExtentName(p.Log.Oldest), wal.ExtentName(p.Log.Oldest+uint64(old.Extents)-1)
	return found(Warning, sprintf("%d extents (%s) are needed for nothing: %s to %s.", old.Extents, human.Bytes(old.Bytes), first, last),
		"Under LogManagement=Manual they stay in "+filepath.Clean(p.Config.LogDir)+" until you archive or delete them, and the log's disk fills.",
		Fix{"Have the queue manager reuse them from now on", p.shell.whileStopped(p.shell.Keelq("log migrate", "--log-management", "automatic"))})
}

// deepest returns the queue whose image is the largest, and the size of all images.
func (p *patient) deepest() (deepest engine.QueueSample, all int64) {
	for _, q := range p.queues {
		if !q.HasImage {
			continue
		}
		if all += q.ImageBytes; q.ImageBytes > deepest.ImageBytes {
			deepest = q
		}
	}
	return deepest, all
}

// setImageLength schedules images as sizing would, for the queues as they are now.
func (p *patient) setImageLength() (mb int64, fix Fix) {
	_, all := p.deepest()
	log := Configured(p.Config)
	mb = units(float64(imageRatio*max(all, log.Primaries*log.ExtentBytes)), mebibyte)
	if p.LogDisk.Total > 0 {
		mb = min(mb, max(p.LogDisk.Total/3/mebibyte, 1))
	}
	return mb, Fix{sprintf("Take images automatically, every %d MB of log", mb), p.shell.mqsc("ALTER QMGR IMGSCHED(AUTO) IMGLOGLN(%d)", mb)}
}

func (p *patient) oldImages() []Finding {
	held := p.Log.Held
	mb, schedule := p.setImageLength()
	// Under a schedule by length, the log that is held has a bound.
	if p.use.Type != home.Linear || imageLogMB(p.def) > 0 || held.Bytes <= 2*mb*mebibyte {
		return nil
	}
	scheduled := p.def.Text("IMGSCHED") == "AUTO" && p.def.Int("IMGINTVL") > 0
	for _, h := range p.Log.Holds {
		if h.Kind == wal.Media && (!scheduled || held.Bytes > p.LogDisk.Total/3) {
			return found(Warning, sprintf("Media recovery keeps %d extents (%s), from %s on, for %s.", held.Extents, human.Bytes(held.Bytes), p.use.MediaExtent, h.Name),
				"The log is kept from the oldest media image on, and no IMGLOGLN bounds that.", Fix{"Take new images now", p.shell.Keelq("image")}, schedule)
		}
	}
	return nil
}

func (p *patient) imageLength() []Finding {
	length := imageLogMB(p.def)
	if p.use.Type != home.Linear || length == 0 {
		return nil
	}
	mb, fix := p.setImageLength()
	if total := p.LogDisk.Total; total > 0 && length > max(total/3/mebibyte, 1) {
		return found(Warning, sprintf("IMGLOGLN(%d) is over a third of the log's filesystem, which has %s.", length, human.Bytes(total)), "The disk can fill before an image frees the log.", fix)
	}
	q, _ := p.deepest()
	if length*mebibyte >= 2*q.ImageBytes {
		return nil
	}
	if mb*mebibyte < 2*q.ImageBytes {
		fix = Fix{"The log's filesystem is too small for a larger one; see what it needs", p.shell.Keelq("log size")}
	}
	findings := found(Warning, sprintf("IMGLOGLN(%d) is small beside %s, which holds %s.", length, title(&q), human.Bytes(q.ImageBytes)),
		"The messages that stay on it are copied to the log at each image, so much of the log's time goes on images.", fix)
	findings[0] = p.about(&q, findings[0])
	return findings
}

// sentence gives an error a capital and a full stop.
func sentence(err error) string {
	text := strings.TrimSuffix(err.Error(), ".")
	return strings.ToUpper(text[:1]) + text[1:] + "."
}
