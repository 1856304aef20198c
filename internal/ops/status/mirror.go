package status

import (
	"time"

	"github.com/keelq/keelq/internal/storage/mirror"
)

// Mirror describes a mirrored log.
type Mirror struct {
	// Healthy says that both copies are current.
	Healthy bool `json:"healthy"`
	// Copies has the log's own folder, and then the mirror's.
	Copies []LogCopy `json:"copies"`
	// OneDisk says that both are on the same filesystem.
	OneDisk bool `json:"oneDisk,omitempty"`
	// Failures counts the times that a copy was dropped, and Repairs the frames and files that one took from the other.
	Failures uint64 `json:"failures"`
	Repairs  uint64 `json:"repairs"`
}

// LogCopy is one of a mirrored log's folders. Its disk has sizes only while it is current.
type LogCopy struct {
	Disk
	State string    `json:"state"` // of mirror.State
	Since time.Time `json:"since"` // when it became current, or ceased to be
	Fault string    `json:"fault,omitempty"`
	// RebuiltPercent is how far a rebuild has come.
	RebuiltPercent int `json:"rebuiltPercent,omitempty"`
}

// IsCurrent reports whether it has all confirmed work.
func (c *LogCopy) IsCurrent() bool { return c.State == string(mirror.Current) }

// IsRebuilding reports whether it is on its way to that.
func (c *LogCopy) IsRebuilding() bool { return c.State == string(mirror.Rebuilding) }

// describeMirror returns nil for a log that has none.
func describeMirror(s mirror.Status) *Mirror {
	if len(s.Copies) == 0 {
		return nil
	}
	m := &Mirror{Healthy: s.Err() == nil, OneDisk: s.OneDisk && s.Err() == nil, Failures: s.Failures, Repairs: s.Repairs}
	for _, c := range s.Copies {
		m.Copies = append(m.Copies, LogCopy{
			Disk:  Disk{Path: c.Dir, FreeBytes: c.Space.Free, TotalBytes: c.Space.Total},
			State: string(c.State), Since: c.Since, Fault: c.Fault, RebuiltPercent: int(100 * c.Copied / max(c.ToCopy, 1)),
		})
	}
	return m
}
