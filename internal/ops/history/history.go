// Package history answers questions about the past of a queue manager, from its log and its
// archive. Its results can be sent as JSON, and their field names are public.
package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	past "github.com/keelq/keelq/internal/storage/history"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Progress is told how many extents have been looked at. It may be nil.
type Progress func(done, total int)

// Witness is whatever knows of the past: a queue manager that runs, the files of one that does not, or an archive.
type Witness struct {
	FS vfs.FS
	// Open gives the log and the archive.
	Open func() (sources []past.Source, release func(), err error)
	// Def returns an object's present definition, or nil. Find searches the queues. An archive has neither.
	Def  func(object.ID) *object.Def
	Find func(ctx context.Context, s *past.Subject, most int) (engine.Found, error)
}

// Of is the witness for a queue manager that runs.
func Of(m *engine.Manager) Witness {
	return Witness{FS: m.Status().Config.FS, Open: m.Recovery().History, Def: m.ObjectWithID, Find: m.Recovery().Find}
}

// attempts bounds how often a reader begins again because the log has moved on.
const attempts = 8

// Read passes fn the history up to now. It holds no extent, so if fn gives wal.ErrReleased it is
// called again, with what is left.
func (w Witness) Read(ctx context.Context, progress Progress, fn func(*past.Log) error) error {
	var holes []uint64
	for range attempts {
		if err := w.readOnce(ctx, progress, &holes, fn); !errors.Is(err, wal.ErrReleased) {
			return err
		}
	}
	return reason.ResourceProblem.Errorf("the log is being reused faster than it can be read; try again, or keep more of it with a linear log")
}

func (w Witness) readOnce(ctx context.Context, progress Progress, holes *[]uint64, fn func(*past.Log) error) error {
	sources, release, err := w.Open()
	if err != nil {
		return err
	}
	defer release()
	log, err := past.Open(ctx, w.FS, progress, sources...)
	if err != nil {
		return err
	}
	// An extent that went to the archive during the opening is in neither list, so a hole counts only if it stays.
	if found := holesIn(log, sources[0].Committed); sources[0].Running && found != nil && !slices.Equal(found, *holes) {
		*holes = found
		return wal.ErrReleased
	}
	return fn(log)
}

// holesIn lists the entries after which some are missing.
func holesIn(log *past.Log, last uint64) (after []uint64) {
	for _, gap := range log.Gaps {
		after = append(after, gap.After.Index)
	}
	if log.Last.Index < last {
		after = append(after, log.Last.Index)
	}
	return after
}

// TimeLayout is RFC 3339 with the milliseconds that entries have.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// Point is an entry of the log. Its time is zero if it is not known.
type Point struct {
	Index uint64    `json:"index"`
	Time  time.Time `json:"time,omitzero"`
}

// PointOf is p for people and programs.
func PointOf(p past.Point) Point { return Point{p.Index, timeOf(p.Time)} }

func timeOf(milliseconds int64) time.Time {
	if milliseconds == 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds)
}

func (p Point) String() string {
	if p.Time.IsZero() {
		return fmt.Sprintf("entry %d", p.Index)
	}
	return fmt.Sprintf("entry %d (%s)", p.Index, p.Time.Format(TimeLayout))
}

// Reach says how much of the past could be seen.
type Reach struct {
	// First and Last are absent if there is no entry.
	First Point `json:"first,omitzero"`
	Last  Point `json:"last,omitzero"`
	// Whole means that First is the queue manager's very first entry.
	Whole bool  `json:"whole"`
	Gaps  []Gap `json:"gaps,omitempty"`
	// Unexplained is the last entry from before format level 2. Up to there, the log shows only arrivals, and names nobody.
	Unexplained Point `json:"unexplained,omitzero"`
	// OtherLog means that the archive has extents of another log too, which were not read.
	OtherLog bool `json:"otherLog,omitempty"`
}

// Gap stands for the entries that are missing between two. Either is absent if the log is damaged at that end.
type Gap struct {
	After  Point  `json:"after,omitzero"`
	Before Point  `json:"before,omitzero"`
	Cause  string `json:"cause"`
}

func (g Gap) String() string {
	if g.After.Index == 0 {
		return "the log's beginning cannot be read: " + g.Cause
	} else if g.Before.Index == 0 {
		return fmt.Sprintf("what follows %v cannot be read: %s", g.After, g.Cause)
	}
	return fmt.Sprintf("there is a gap between %v and %v: %s", g.After, g.Before, g.Cause)
}

// ReachOf leaves out the gaps that end before a time, which may be zero.
func ReachOf(log *past.Log, since time.Time) Reach {
	r := Reach{First: PointOf(log.First), Last: PointOf(log.Last), Whole: log.First.Index == 1, Unexplained: PointOf(log.Unexplained), OtherLog: log.Foreign}
	for _, g := range log.Gaps {
		gap := Gap{PointOf(g.After), PointOf(g.Before), g.Path + " is missing; copy it back"}
		if g.Fault != nil {
			gap.Cause = g.Fault.Error()
		} else if g.Path == "" {
			gap.Cause = "neither this log nor this archive has had those entries; in a group, another member's may"
		}
		if g.Before.Time == 0 || !gap.Before.Time.Before(since) {
			r.Gaps = append(r.Gaps, gap)
		}
	}
	return r
}
