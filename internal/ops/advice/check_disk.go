package advice

import (
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	// A disk is low below a tenth of its size and lowDisk, as the error log has it.
	lowDisk = 4 << 30
	// It is filling if it would be full in fullSoon, and critically so in fullVerySoon.
	fullSoon, fullVerySoon = 4 * time.Hour, 15 * time.Minute
)

func (p *patient) diskSpace() []Finding {
	var drain []Fix
	if q := p.largestFiles(); q != nil && !p.follows() {
		drain = []Fix{{sprintf("Have %s consumed, whose files take %s; see what is on it", title(q), human.Bytes(q.FileBytes)), p.shell.Keelq("queue summary", operand(q.Def.Name)...)}}
	}
	var free []Fix
	if p.Log.Reusable.Extents+p.Log.SecondariesInUse > 0 {
		free = append(free, Fix{"Give back the extents that are kept for reuse", p.shell.mqsc("RESET QMGR TYPE(REDUCELOG)")})
	}
	if p.Log.Held.Extents > 0 && p.group == nil {
		free = append(free, Fix{sprintf("Take media images, to free up to %s of log", human.Bytes(p.Log.Held.Bytes)), p.shell.Keelq("image")})
	}
	refused := p.PutsRefused
	if p.group != nil && !p.group.Self().DiskFull {
		refused = nil // any that are refused are for another member's disk
	}
	// Two filesystems of just the same size count as one only if both are as full.
	if apart := p.DataDisk.Free - p.LogDisk.Free; p.DataDisk.Total == p.LogDisk.Total && max(apart, -apart) <= p.DataDisk.Total/100 {
		return p.checkDisk("data and log", p.Config.DataDir, p.DataDisk, p.DataDiskFall, refused, append(drain, free...))
	}
	return append(p.checkDisk("data", p.Config.DataDir, p.DataDisk, p.DataDiskFall, refused, drain),
		p.checkDisk("log", p.Config.LogDir, p.LogDisk, p.LogDiskFall, nil, free)...)
}

func (p *patient) checkDisk(of, dir string, space vfs.Space, fall float64, refused error, fixes []Fix) []Finding {
	fixes = append(fixes, Fix{"Enlarge the filesystem, or remove others' files from it; delete none of the queue manager's", "df -h " + quote(dir)})
	left := sprintf("%s of %s is free at %s.", human.Bytes(space.Free), human.Bytes(space.Total), dir)
	const then = " When it is full, puts are refused; gets still work."
	switch seconds := float64(space.Free) / fall; {
	case refused != nil && p.follows():
		return found(Critical, sprintf("This replica's %s disk is full.", of), left+" The group refuses puts once the members that have room are no majority.", fixes...)
	case refused != nil:
		return found(Critical, sprintf("The %s disk is full, and puts are refused.", of), left+" Gets still work, and puts resume by themselves.", fixes...)
	case fall > 0 && seconds < fullSoon.Seconds():
		return found(criticalIf(seconds < fullVerySoon.Seconds()), sprintf("The %s disk will be full in about %s, at %s/s.", of, human.Seconds(seconds), bytes(fall)), left+then, fixes...)
	case space.Free < min(lowDisk, space.Total/10):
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

func (p *patient) slowSyncs() []Finding {
	fixes := []Fix{
		{"See how busy the disk of " + p.Config.LogDir + " is", "iostat -x 1 5"},
		{"Move the log to a faster disk, or one of its own", p.shell.whileStopped(p.shell.Keelq("log migrate", "--log-path", "/FASTER/DISK"))},
	}
	if p.group != nil {
		fixes = fixes[:1]
		if !p.follows() {
			fixes = append(fixes, Fix{"Have another member serve meanwhile", p.shell.Keelq("group hand-over")})
		}
	}
	const detail = "Every persistent put, get and commit waits for one or two log writes."
	if since := p.Log.WritingSince; !since.IsZero() && time.Since(since) > stalledWrite {
		return found(Critical, sprintf("A log write has been under way for %s.", human.Duration(time.Since(since))), detail, fixes...)
	}
	writes := p.WriteSeconds
	if slow := writes.Above(slowWrite); slow >= max(leastSlow, writes.Count/20) || writes.Above(verySlowWrite) > 0 {
		return found(Warning, sprintf("Log syncs are slow: of the last %d, %d took over %s; the median was %s and the slowest %s.",
			writes.Count, slow, human.Seconds(slowWrite), human.Seconds(writes.Quantile(0.5)), human.Seconds(writes.Max)), detail, fixes...)
	}
	return nil
}
