package space

import (
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// Disk sees to it that all that is admitted but not yet in a queue file fits in the
// reserve: a file whose space is claimed in advance, and in which a checkpoint writes
// if the disk is full.
type Disk struct {
	load *Load

	left     int64 // of the reserve
	loan     int64 // the part of left that the running checkpoint may compact into
	wanted   int64 // what a waiting put needs left to be
	expected int64 // on a replica, what the active member has admitted
	// The last attempt to grow the reserve, for that need. For a while after it the reserve
	// is not trimmed, and its refusal, if any, answers those who need as much.
	triedAt  time.Time
	triedFor int64
	refusal  error

	full error // answers puts; nil while there is space
	// metFull is set if the last checkpoint ran out of space, as a quota can make it do
	// while the disk shows plenty.
	metFull bool

	data, log  vfs.Space // as last seen
	warned     [2]bool
	nextLook   time.Time // the earliest
	lookWanted bool
}

const (
	lookInterval = time.Second
	// Puts are refused below minFreeBytes, and a warning given below warnFreeBytes; on a
	// small disk, below 2% and 10% of it.
	minFreeBytes  = 32 << 20
	warnFreeBytes = 4 << 30
)

// Full is what puts are told, while the disk has no space.
func (d *Disk) Full() error { return d.full }

// LogFree is the free space on the log's disk, as last seen.
func (d *Disk) LogFree() int64 { return d.log.Free }

// LogIsShort reports whether a checkpoint and the next extents could bring the log's disk to where puts are refused.
func (d *Disk) LogIsShort() bool {
	return d.log.Free < min(minFreeBytes+2*d.ReserveSize()+2*d.load.limits.ExtentSize, d.log.Total/3)
}

// ReserveSize is the reserve's usual size.
func (d *Disk) ReserveSize() int64 { return min(max(d.load.limits.Primary, 1<<20), 256<<20) }

// forMoves is the end of the reserve, which is only for messages on their way to a backout
// queue. Nothing else can lodge there, so draining that queue always frees it.
func (d *Disk) forMoves() int64 { return d.ReserveSize() / 4 }

// forPadding is left even by those, since each checkpoint begins on a new page.
func (d *Disk) forPadding() int64 { return d.ReserveSize() / 16 }

// unflushed bounds what checkpoints will have to write for all that is admitted.
func (d *Disk) unflushed() int64 {
	return inRuns(d.load.tailBytes()+d.load.claimed.Persistent) + d.expected
}

// needed is the least that the reserve must have left.
func (d *Disk) needed() int64 { return d.unflushed() + d.forMoves() }

// spare is the free space above that at which puts are refused.
func (d *Disk) spare() int64 { return d.data.Free - min(minFreeBytes, d.data.Total/50) }

// holds gives nil if the reserve has that much left, ErrNotYet if room is being made, or
// why there will be none.
func (d *Disk) holds(need int64, now time.Time) error {
	switch view := &d.load.view; {
	case need <= d.left-d.loan:
		return nil
	case d.full != nil:
		return ErrNotYet // until the loan is back
	case view.State.Persistent.Bytes+view.Backlog().Bytes > d.left/8:
		return d.load.awaitCheckpoint()
	case d.refusal != nil && need >= d.triedFor && now.Sub(d.triedAt) < RetryDelay:
		return d.refusal
	}
	d.wanted = max(d.wanted, need)
	d.load.signals.WorkWanted()
	return ErrNotYet
}

// GrowthWanted reports whether a put is waiting for the reserve to grow.
func (d *Disk) GrowthWanted() bool { return d.wanted > 0 }

// Growth is an attempt at that. It is not to be made if Size is below Need.
type Growth struct{ Need, Size int64 }

// PlanGrowth makes room for a message or a transaction larger than the reserve. That must
// leave the disk room for their queue files, or one large put would shut out all others.
func (d *Disk) PlanGrowth() Growth {
	if need := d.wanted; need > d.ReserveSize() {
		return Growth{need, min(need+need/4, d.left+d.spare()-need)}
	}
	return Growth{d.wanted, d.ReserveSize()}
}

// Grew keeps the next look from trimming the reserve again.
func (d *Disk) Grew(g Growth, now time.Time) { d.triedAt, d.triedFor, d.refusal = now, g.Need, nil }

// EndGrowth takes the attempt's outcome, after that look.
func (d *Disk) EndGrowth(g Growth, err error) {
	if err != nil && g.Need > d.ReserveSize() {
		d.refusal = reason.QueueSpace.Errorf("the disk that holds %s has %s free, but this put and those in open transactions take %s, counting a copy for each subscription, and need that twice for a moment (%w); send less at a time, or free some space",
			d.load.limits.DataDir, human.Bytes(d.data.Free), human.Bytes(g.Need-d.forMoves()), err)
	} else if err != nil {
		d.setFull(err)
	}
	d.wanted = 0 // whoever has asked meanwhile sees this outcome first
	d.load.signals.Changed()
}

// RunsWritten takes what a checkpoint has left of the reserve, and ends its loan.
func (d *Disk) RunsWritten(left int64) { d.left, d.loan = left, 0 }

// CheckpointMetFull says whether the last checkpoint ran out of space.
func (d *Disk) CheckpointMetFull(met bool) { d.metFull = met }

// WantLook asks for a look at the disks, unless there was one a moment ago.
func (d *Disk) WantLook(now time.Time) {
	if !now.Before(d.nextLook) {
		d.DemandLook()
	}
}

// DemandLook asks for a look, however recent the last.
func (d *Disk) DemandLook() {
	d.lookWanted = true
	d.load.signals.WorkWanted()
}

// LookWanted is true from when one is asked for until the look has ended.
func (d *Disk) LookWanted() bool { return d.lookWanted }

// NextLook is when a full disk is to be looked at again; zero if it is not full.
func (d *Disk) NextLook() time.Time {
	if d.full == nil {
		return time.Time{}
	}
	return d.nextLook
}

// BeginLook returns the size to which the reserve is to be trimmed, if it is larger than needed.
func (d *Disk) BeginLook(now time.Time) (keep int64, trim bool) {
	keep = max(d.ReserveSize(), d.needed()*5/4)
	if trim = d.left > keep && now.Sub(d.triedAt) >= RetryDelay; trim {
		d.left = keep
	}
	return keep, trim
}

// Look is what has been found. Err is set if the disks could not be measured.
type Look struct {
	ReserveLeft int64
	Data, Log   vfs.Space
	Err         error
}

// EndLook reports whether the disk is full.
func (d *Disk) EndLook(found Look, now time.Time) (full bool) {
	limits, signals := &d.load.limits, &d.load.signals
	d.left, d.lookWanted, d.nextLook = found.ReserveLeft, false, now.Add(lookInterval)
	d.load.announceRoom()
	if found.Err == nil {
		d.data, d.log = found.Data, found.Log
		signals.Meter.DataFree.Add(now.Sub(signals.Meter.Started), d.data.Free)
		signals.Meter.LogFree.Add(now.Sub(signals.Meter.Started), d.log.Free)
		signals.Changed()
		d.warnIfLow(&d.warned[0], limits.DataDir, d.data)
		if d.log.Total != d.data.Total || !d.warned[0] { // or else they may be one disk
			d.warnIfLow(&d.warned[1], limits.LogDir, d.log)
		}
	}
	if d.metFull || d.spare() < 0 {
		d.setFull(fmt.Errorf("%d KiB are free", d.data.Free>>10))
	} else if d.full != nil {
		d.full = nil
		signals.Errors.Rarely("disk free", errlog.Entry{ID: "KLQ0004I", Text: "The disk that holds " + limits.DataDir + " has space again, and puts are accepted."})
	}
	return d.full != nil
}

func (d *Disk) warnIfLow(warned *bool, dir string, space vfs.Space) {
	// On a very small disk, one checkpoint could leap over the last tenth.
	low := space.Free < max(min(warnFreeBytes, space.Total/10), min(2*d.ReserveSize(), space.Total/3))
	if low && !*warned {
		d.load.signals.Errors.Rarely("disk low "+dir, errlog.Entry{
			ID: "KLQ0002W", Text: fmt.Sprintf("The disk that holds %s has %d MiB free, of %d MiB.", dir, space.Free>>20, space.Total>>20),
			Explanation: "Puts will be refused when it is full.",
			Action:      "Drain the deepest queues, or add space.",
		})
	}
	*warned = low
}

func (d *Disk) setFull(cause error) {
	d.full = reason.QueueSpace.Errorf("the disk that holds %s is full (%w); get messages or free some space, and puts resume by themselves", d.load.limits.DataDir, cause)
	d.load.signals.Errors.Rarely("disk full", errlog.Entry{
		ID: "KLQ0003E", Text: fmt.Sprintf("The disk that holds %s is full: %v.", d.load.limits.DataDir, cause),
		Explanation: "Puts are refused with reason 2056. Gets, commits, commands and restart still work, and puts resume when there is space.",
		Action:      "Drain the deepest queues, or add space. Delete none of the queue manager's files.",
	})
	d.load.signals.Changed()
}
