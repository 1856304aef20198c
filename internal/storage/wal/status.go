package wal

import (
	"cmp"
	"slices"
	"time"
)

// Status is a snapshot of the log.
type Status struct {
	Holds   []Hold // oldest first
	Current uint64 // the extent being written
	End     Pos    // all before it is durable
	Oldest  uint64 // the oldest extent on disk

	// Each file is counted once, under the first of these that applies.
	Active     Usage // needed for restart or by a transaction, the current extent included
	Ready      Usage // not yet written
	Held       Usage // needed by any other holder
	Unarchived Usage // waiting to be marked as archived
	Unneeded   Usage // left for the operator, or about to be freed
	Reusable   Usage // R files
	InHand     Usage // being freed, or made ready again

	// Under Archive retention: all complete extents without a mark, held or
	// not, and the oldest of them.
	AwaitingArchive  Usage
	OldestUnarchived uint64

	SecondariesInUse int
	InUse, Room      int64
	WritingSince     time.Time // when the write in progress began; zero if there is none
	TornTail         bool      // Replay dropped an unconfirmed write that it could recognise
	ExtentError      error     // the last failure to make or free an extent, until one is made
	NoteError        error     // of the last write to Config.NotePath
	Failure          error     // why the log has stopped

	Counters
}

// Hold is a row of the table of holders.
type Hold struct {
	Holder
	From Pos
}

// Usage is a number of extents and their size.
type Usage struct {
	Extents int
	Bytes   int64
}

// Counters count from Open.
type Counters struct {
	Writes        uint64 // frames, each with one sync; marks included
	Records       uint64
	LogicalBytes  uint64 // of records, with their headers
	PhysicalBytes uint64 // of frames, with their padding
	WriteTime     time.Duration
	SlowestWrite  time.Duration

	ExtentsCreated, ExtentsReused, ExtentsDeleted uint64
}

func (c *Counters) addWrite(h *frameHeader, records int, took time.Duration) {
	c.Writes++
	c.Records += uint64(records)
	c.LogicalBytes += uint64(h.length)
	c.PhysicalBytes += uint64(h.size())
	c.WriteTime += took
	c.SlowestWrite = max(c.SlowestWrite, took)
}

type lastWrite struct {
	bytes int64
	took  time.Duration
}

// LastWrite describes the write that Hooks.Durable is reporting. Only that hook may call it.
func (l *Log) LastWrite() (bytes int64, took time.Duration) {
	return l.lastWrite.bytes, l.lastWrite.took
}

// Status does no I/O, so it answers while the disk is stalled.
func (l *Log) Status() Status {
	l.mu.Lock()
	s := Status{
		Holds:        make([]Hold, 0, len(l.holds.from)),
		Current:      l.end.Extent(),
		End:          l.end,
		Oldest:       l.extents[0],
		InUse:        l.inUse(),
		WritingSince: l.writingSince,
		TornTail:     l.tail.torn,
		ExtentError:  l.extentError,
		NoteError:    l.noteError,
		Failure:      l.failure,
		Counters:     l.counters,
	}
	if l.phase >= running {
		s.Room, s.SecondariesInUse = max(0, l.room()), int(l.secondariesInUse())
	}
	for h, from := range l.holds.from {
		s.Holds = append(s.Holds, Hold{h, from})
	}
	l.countExtents(&s)
	l.mu.Unlock()

	slices.SortFunc(s.Holds, func(a, b Hold) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return s
}

func (l *Log) countExtents(s *Status) {
	count := func(u *Usage, extents int) {
		u.Extents += extents
		u.Bytes += int64(extents) * l.cfg.extentSize()
	}
	count(&s.Reusable, len(l.reusable))
	count(&s.InHand, l.inHand)
	active, held := l.holds.oldestActive(s.Current), l.holds.oldest(s.Current)
	for _, n := range l.extents {
		unarchived := l.cfg.Retention == Archive && n < s.Current && !l.archived.Has(n)
		if unarchived {
			if s.AwaitingArchive.Extents == 0 {
				s.OldestUnarchived = n
			}
			count(&s.AwaitingArchive, 1)
		}
		switch {
		case n > s.Current:
			count(&s.Ready, 1)
		case n >= active:
			count(&s.Active, 1)
		case n >= held:
			count(&s.Held, 1)
		case unarchived:
			count(&s.Unarchived, 1)
		default:
			count(&s.Unneeded, 1)
		}
	}
}
