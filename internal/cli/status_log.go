package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/wal"
)

func logText(r *control.Report) string {
	l := &r.Log
	if l.Type == home.Syncpoint {
		return fmt.Sprintf("syncpoint, two files of %s; %d%% in use; writing %s", formatBytes(l.ExtentBytes), l.InUsePercent, l.CurrentExtent)
	}
	kind := strings.ToLower(l.Type)
	if l.Management != "" {
		kind += ", " + l.Management + " management"
	}
	return fmt.Sprintf("%s; %d%% of the primaries (%d x %s) in use, and %d of %d secondaries; writing %s",
		kind, l.InUsePercent, l.Primaries, formatBytes(l.ExtentBytes), l.SecondariesInUse, l.Secondaries, l.CurrentExtent)
}

// maxStatusHolders is how many of the oldest holders of the log are named.
const maxStatusHolders = 5

// holdersText answers "what is holding my log?", oldest first, and says what would free it.
func holdersText(r *control.Report) string {
	var lines []string
	l := &r.Log
	if l.UnneededBytes > 0 {
		lines = append(lines, fmt.Sprintf("manual management: %s before %s is needed for nothing, and may be removed", formatBytes(l.UnneededBytes), l.OldestNeeded))
	}
	if l.ArchiveExtent != "" {
		lines = append(lines, fmt.Sprintf("archiving, from %s: %s", l.ArchiveExtent, formatBytes(l.ArchiveBytes)))
	}
	for i, h := range l.Holders {
		if i == maxStatusHolders {
			lines = append(lines, fmt.Sprintf("and %d more", len(l.Holders)-i))
			break
		}
		who := strings.TrimSpace(h.Kind + " " + h.Name)
		switch h.Kind {
		case wal.Media.String():
			who = "media recovery (" + h.Name + ")"
		case wal.Undo.String():
			who = "undo (" + h.Name + ")"
		case wal.Replica.String():
			who = "other members"
		case wal.Transaction.String(), wal.Archiving.String():
			who = h.Name
		}
		lines = append(lines, fmt.Sprintf("%s, from %s: %s", who, h.Extent, formatBytes(h.Bytes)))
	}
	return strings.Join(lines, "\n\t")
}

// archiveText is empty if there is no archive.
func archiveText(lagSeconds *float64) string {
	switch {
	case lagSeconds == nil:
		return ""
	case *lagSeconds == 0:
		return "up to date"
	}
	return human.Duration(time.Duration(*lagSeconds*float64(time.Second))) + " behind"
}

func writerText(member string) string {
	if member == "" {
		return ""
	}
	return ", written by " + human.Printable(member)
}

// backupText is empty if no backup is known.
func backupText(last time.Time) string {
	if last.IsZero() {
		return ""
	}
	return formatAge(last) + " ago"
}

// mirrorText is empty if the log has no mirror.
func mirrorText(m *status.Mirror) string {
	if m == nil {
		return ""
	}
	var copies []string
	for _, c := range m.Copies {
		text := c.Path + " is " + c.State
		if c.IsRebuilding() {
			text += fmt.Sprintf(" (%d%%)", c.RebuiltPercent)
		} else if !c.IsCurrent() {
			text = c.Path + " has FAILED"
		}
		copies = append(copies, text)
	}
	if m.OneDisk {
		copies = append(copies, "both are on one disk")
	}
	return strings.Join(copies, "; ")
}
