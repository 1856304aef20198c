// Package meter counts and times what the engine does. Its users record under the
// engine's lock, where they hold it anyway, and pass it the time.
package meter

import (
	"math"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
)

// Counters count from the start of the queue manager.
type Counters struct {
	Puts, Gets         uint64 // committed
	Commits, Rollbacks uint64 // of transactions that had work
	Expired            uint64
	Duplicates         uint64 // puts that a duplicate window confirmed without storing
	LostEvents         uint64 // event and statistics messages that their queues could not take

	PutBytes, PersistentPuts, PersistentGets uint64
	NonPersistentPutBytes                    uint64
	Browses                                  stats.ByPersistence

	Publications, PublishedCopies uint64 // accepted, whether or not they are then committed
	NonDurablesMade               uint64 // subscriptions
}

// Meter has the measurements of the whole queue manager.
type Meter struct {
	Started time.Time
	Counters
	Measures
	DataFree, LogFree stats.Trend
	LogUse            Average // per cent of the primaries
	Topics            Topics

	nonDurables Level
	logRate     stats.Peak
	troubles    stats.Recent[Troubles]
}

// Measures is the part that a report copies whole.
type Measures struct {
	WriteBytes, WriteCommits                        stats.Histogram
	Commit, BufferWait, RoomWait, Checkpoint, Image stats.Times
	Peaks                                           stats.Peaks
}

// Troubles are what a diagnosis wants the recent part of.
type Troubles struct {
	Write               stats.Times
	WrittenBytes        int64
	Overruns, Rollbacks uint64
	LogWait             time.Duration // of the puts that were first in line for room in the log
}

// Troubles returns the totals to add to.
func (m *Meter) Troubles(now time.Time) *Troubles {
	totals, _ := m.troubles.At(now.Sub(m.Started))
	return totals
}

// Reading is a copy of the measurements.
type Reading struct {
	Started time.Time
	Counters
	Measures
	// Earlier is what Troubles was one or two stats.RecentPeriod ago.
	Troubles, Earlier Troubles
	// LogInUse is the per cent of the primaries that a restart would need, and LogUtilization
	// its rolling average. Above 100, secondaries are in use.
	LogInUse, LogUtilization int
	// How fast the disks' free space is falling, in bytes a second.
	DataDiskFall, LogDiskFall float64
	NonDurables               Marks
}

func (m *Meter) Read(now time.Time) Reading {
	totals, earlier := m.troubles.At(now.Sub(m.Started))
	m.Peaks.LogBytesPerSecond = m.logRate.PerSecond()
	return Reading{
		Started: m.Started, Counters: m.Counters, Measures: m.Measures, Troubles: *totals, Earlier: *earlier,
		LogInUse: int(m.LogUse.last), LogUtilization: int(math.Round(m.LogUse.mean)), DataDiskFall: m.DataFree.Fall(), LogDiskFall: m.LogFree.Fall(),
		NonDurables: m.nonDurables.read(now.Sub(m.Started)),
	}
}

func (m *Meter) CountPut(size uint32, persistent bool) {
	m.Puts++
	if m.PutBytes += uint64(size); persistent {
		m.PersistentPuts++
	} else {
		m.NonPersistentPutBytes += uint64(size)
	}
}

// CountNonDurable takes 1 for such a subscription that begins, and -1 for one that ends.
func (m *Meter) CountNonDurable(n int, now time.Time) {
	m.NonDurablesMade += uint64(max(n, 0))
	m.nonDurables.Add(n, now.Sub(m.Started))
}

func (m *Meter) CountLogWrite(bytes int64, took time.Duration, commits int64, now time.Time) {
	t := m.Troubles(now)
	t.Write.Add(took)
	t.WrittenBytes += bytes
	m.WriteBytes.Add(bytes)
	m.WriteCommits.Add(commits)
	m.logRate.Add(now.Sub(m.Started), bytes)
}

// Average is taken over time, so it needs samples only where a level changes course.
type Average struct {
	at         time.Time
	last, mean float64
}

// averagePeriod is its time constant.
const averagePeriod = 30 * time.Second

func (a *Average) Sample(level float64, now time.Time) {
	if a.at.IsZero() {
		a.mean = level
	} else {
		// Work comes in bursts, so most of a long gap was spent at the new level.
		elapsed := now.Sub(a.at).Seconds()
		between := level + (a.last-level)/(2+elapsed)
		a.mean += (between - a.mean) * (1 - math.Exp(-elapsed/averagePeriod.Seconds()))
	}
	a.at, a.last = now, level
}
