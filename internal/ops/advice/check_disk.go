package advice

import (
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/ops/status"
)

const (
	// A disk is low below a tenth of its size and lowDisk, as the error log has it.
	lowDisk = 4 << 30
	// It is filling if it would be full in fullSoon, and critically so in fullVerySoon.
	fullSoon, fullVerySoon = 4 * time.Hour, 15 * time.Minute
)

func (e *exam) diskSpace() []Finding {
	var drain []Fix
	if q := e.largestFiles(); q != nil && !e.Follows() {
		drain = []Fix{{sprintf("Have %s consumed, whose files take %s; see what is on it", title(q), human.Bytes(q.FileBytes)), e.shell.Keelq("queue summary", operand(q.Name)...)}}
	}
	var free []Fix
	if e.Log.Files.Reusable.Extents+e.Log.SecondariesInUse > 0 {
		free = append(free, Fix{"Give back the extents that are kept for reuse", e.shell.mqsc("RESET QMGR TYPE(REDUCELOG)")})
	}
	if held := e.heldBesidesUndo(); held.Extents > 0 && e.Group == nil {
		free = append(free, Fix{sprintf("Take media images, to free up to %s of log", human.Bytes(held.Bytes)), e.shell.Keelq("image")})
	}
	// Two filesystems of just the same size count as one only if both are as full.
	if apart := e.DataDisk.FreeBytes - e.LogDisk.FreeBytes; e.DataDisk.TotalBytes == e.LogDisk.TotalBytes && max(apart, -apart) <= e.DataDisk.TotalBytes/100 {
		return e.checkDisk("data and log", e.DataDisk, e.OwnDiskFull(), append(drain, free...))
	}
	return append(e.checkDisk("data", e.DataDisk, e.OwnDiskFull(), drain),
		e.checkDisk("log", e.LogDisk, false, free)...)
}

func (e *exam) checkDisk(of string, disk status.Disk, refused bool, fixes []Fix) []Finding {
	fixes = append(fixes, Fix{"Enlarge the filesystem, or remove others' files from it; delete none of the queue manager's", "df -h " + quote(disk.Path)})
	left := sprintf("%s of %s is free at %s.", human.Bytes(disk.FreeBytes), human.Bytes(disk.TotalBytes), disk.Path)
	const then = " When it is full, puts are refused; gets still work."
	switch seconds := float64(disk.FreeBytes) / disk.Fall; {
	case refused && e.Site.Follows():
		return found(Critical, sprintf("This standby's %s disk is full.", of), left+" It takes nothing more from its source until there is room.", fixes...)
	case refused && e.Follows():
		return found(Critical, sprintf("This replica's %s disk is full.", of), left+" The group refuses puts once the members that have room are no majority.", fixes...)
	case refused:
		return found(Critical, sprintf("The %s disk is full, and puts are refused.", of), left+" Gets still work, and puts resume by themselves.", fixes...)
	case disk.Fall > 0 && seconds < fullSoon.Seconds():
		return found(criticalIf(seconds < fullVerySoon.Seconds()), sprintf("The %s disk will be full in about %s, at %s/s.", of, human.Seconds(seconds), bytes(disk.Fall)), left+then, fixes...)
	case disk.FreeBytes < min(lowDisk, disk.TotalBytes/10):
		return found(Warning, sprintf("The %s disk is nearly full.", of), left+then, fixes...)
	}
	return nil
}

const (
	// Syncs are slow if leastSlow and a twentieth of them took over slowWrite, or
	// any over verySlowWrite. These are ends of the histogram's buckets.
	slowWrite, verySlowWrite = 0.098304, 1.048576
	leastSlow                = 5
	// stalledWrite is how long a write is under way before nothing is taken to move.
	stalledWrite = 5 * time.Second
)

func (e *exam) slowSyncs() []Finding {
	fixes := []Fix{
		{"See how busy the disk of " + e.LogDisk.Path + " is", "iostat -x 1 5"},
		{"Move the log to a faster disk, or one of its own", e.shell.whileStopped(e.shell.Keelq("log migrate", "--log-path", "/FASTER/DISK"))},
	}
	if e.Group != nil {
		fixes = fixes[:1]
		if !e.Follows() {
			fixes = append(fixes, Fix{"Have another member serve meanwhile", e.shell.Keelq("group hand-over")})
		}
	}
	const detail = "Every persistent put, get and commit waits for one or two log writes."
	if e.Log.Writing > stalledWrite {
		return found(Critical, sprintf("A log write has been under way for %s.", human.Duration(e.Log.Writing)), detail, fixes...)
	}
	writes := e.Log.Recent.WriteSeconds
	if slow := writes.Above(slowWrite); slow >= max(leastSlow, writes.Count/20) || writes.Above(verySlowWrite) > 0 {
		return found(Warning, sprintf("Log syncs are slow: of the last %d, %d took over %s; the median was %s and the slowest %s.",
			writes.Count, slow, human.Seconds(slowWrite), human.Seconds(writes.Quantile(0.5)), human.Seconds(writes.Max)), detail, fixes...)
	}
	return nil
}
