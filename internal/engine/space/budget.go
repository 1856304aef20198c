// Package space decides who may use how much of the log, the disk and memory, and names
// the next step when there is too little. It is given the time, does no I/O and never
// releases the lock: package recovery takes the steps, and package commit does the waiting.
//
// It keeps one promise. Whatever has been admitted can be committed and checkpointed with no
// free disk at all, so the log can always be freed and queues can always be drained.
package space

import (
	"cmp"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// ErrNotYet means that there is no room now, but will be or an answer will come.
var ErrNotYet = errors.New("no room yet")

const (
	// RetryDelay is how long a failure to make room stands before the next attempt.
	RetryDelay = time.Second
	// ReclaimDelay is how long space stays dead before a checkpoint is taken for it.
	ReclaimDelay = 2 * time.Second
)

// Limits are the sizes that a Budget divides.
type Limits struct {
	Name, DataDir, LogDir string // for messages

	Layout            Layout
	ExtentSize        int64
	Extents           int   // primary and secondary
	Primary, Total    int64 // the capacity of the primaries, and with the secondaries
	BufferSize        int64
	TailMemory        int64
	CheckpointRecords int
}

// View is all that a Budget sees of the rest of the engine. It changes none of it.
type View struct {
	State *state.State
	Log   interface {
		Room() int64
		Cost(payloadBytes int) int64
	}
	Backlog     func() Backlog
	Checkpoints func() Checkpoints
	Queues      func() (all, damaged int)
	// FullWait is for how long a queue holds senders when it is full.
	FullWait func(queue object.ID) time.Duration
	// BackoutQueuesIdle reports whether they have all been empty since that time.
	BackoutQueuesIdle func(since time.Time) bool
	// Following is true on a member that is not the active one.
	Following func() bool
	// Leased is false on a member that cannot be sure that it is the active one.
	Leased func() bool
}

// Backlog describes the entries between their admission and their effect.
type Backlog struct {
	Writing, Stalled int
	Bytes, Cost      int64   // of those being written: their payloads, and the log counted for them
	WideOps          int     // of those that have ManyCopies
	End              wal.Pos // of all that has been applied
}

// Checkpoints says how they are doing.
type Checkpoints struct {
	Running bool
	Begun   uint64
	Last    time.Time // when the last one ended
	Failure error     // of the last one
}

// Signals are all that a Budget does to the rest of the engine. None of them blocks.
type Signals struct {
	Errors errlog.Sink
	Meter  *meter.Meter
	// WorkWanted wakes whoever takes the steps that make room.
	WorkWanted func()
	// Changed has all who wait for room ask again.
	Changed func()
	// RoomIsNews has the other members told this one's Room.
	RoomIsNews func()
}

// Budget admits work to the log, the disk, the manifest, memory and the other members.
type Budget struct {
	*Load
	Log      *Log
	Disk     *Disk
	Manifest *Manifest
	Group    *Group

	// lines has, for each full queue that holds senders, their places in ascending order.
	lines     map[object.ID][]uint64
	lastPlace uint64
}

func New(limits Limits, view View, signals Signals) *Budget {
	load := &Load{limits: limits, view: view, signals: signals}
	disk := &Disk{load: load}
	return &Budget{
		Load: load, Log: newLog(load), Disk: disk, Manifest: &Manifest{load: load, disk: disk},
		Group: &Group{load: load, disk: disk, marks: []putMark{{index: view.State.Index}}}, lines: map[object.ID][]uint64{},
	}
}

// PutsRefused says why persistent puts are refused, if a disk is full.
func (b *Budget) PutsRefused() error { return cmp.Or(b.Disk.full, b.Group.othersFull) }

// ShouldSpill reports whether non-persistent messages must move to queue files.
func (b *Budget) ShouldSpill() bool {
	return b.VolatileBytes() > b.limits.TailMemory && b.Disk.full == nil
}

// CheckpointWanted reports whether a producer is waiting for one, or soon will be.
func (b *Budget) CheckpointWanted() bool {
	return b.checkpointAwaited || b.view.State.Persistent.Bytes > b.Disk.left/2 && b.Disk.full == nil || b.ShouldSpill()
}

// leastRoomToRest is about what producers at full speed log during a few dozen of a checkpoint's rests.
const leastRoomToRest = 4 << 20

// CheckpointIsLate reports whether work is waiting for the running checkpoint to end, or soon will be.
func (b *Budget) CheckpointIsLate() bool {
	waiting := b.checkpointAwaited || b.Log.HasDemand() || b.Disk.GrowthWanted() || b.Manifest.wanted > 0
	return waiting || b.ShouldSpill() || b.view.Log.Room() < max(b.limits.Primary/4, leastRoomToRest) ||
		b.Disk.needed() > b.Disk.left/8*7 || b.view.State.Persistent.Slots > b.maxSlots()/4*3
}

// BeginCheckpoint returns the part of the reserve that it may compact into, which is what
// nothing admitted needs. On a full disk it might otherwise have no room to begin in.
func (b *Budget) BeginCheckpoint() (loan int64) {
	b.checkpointAwaited = false
	if d := b.Disk; d.full != nil {
		d.loan = max(d.left-d.needed(), 0)
	}
	return b.Disk.loan
}

// Usage is what a status shows of the room.
type Usage struct {
	DataDisk, LogDisk        vfs.Space // as last seen
	PutsRefused              error     // why, if a disk is full
	LogFull                  error     // what puts are told, while the log has no room for them
	PrimaryBytes, TotalBytes int64     // the log's capacity
	ManifestBytes            int64
	// SyncpointBytes is what a syncpoint would take now, and SyncpointLimit the size at which
	// puts are refused. Both are 0 for other types of log.
	SyncpointBytes, SyncpointLimit int64
}

func (b *Budget) Usage(now time.Time) Usage {
	u := Usage{DataDisk: b.Disk.data, LogDisk: b.Disk.log, PutsRefused: b.PutsRefused(), PrimaryBytes: b.limits.Primary, TotalBytes: b.limits.Total, ManifestBytes: b.manifestBytes}
	u.SyncpointBytes, u.SyncpointLimit = b.Log.nextSyncpoint(0)
	// A refusal is not cleared: it is the room that shows whether it still stands.
	if l := b.Log; now.Sub(l.fullUntil) < stats.RecentPeriod && b.view.Log.Room() < l.fullAt {
		u.LogFull = l.full
	}
	return u
}
