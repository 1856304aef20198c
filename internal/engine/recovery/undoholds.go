package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// undoHolds keeps the log that has the messages of recent purges, for state.UndoTime. Work matters
// more, so it gives way before a disk is full. Each member of a group has its own.
type undoHolds struct {
	*Parts
	images *images
	holds  *holds

	// sources has, by a purge's index, the image that its queue then had. A queue that had
	// none gets one that was never Taken, and says only from where the log is held.
	sources map[uint64]*media.Image
	held    map[uint64]undoHold
	// readers are the undos and replays that are running, by name.
	readers map[string]*logReader

	wakeAt time.Time // for the end of a hold; zero if none is awaited
	cancel func()
}

type undoHold struct {
	holder wal.Holder
	queue  string
	from   wal.Pos
	until  time.Time
}

// logReader holds all of the log that there was when it began.
type logReader struct {
	from  wal.Pos // 0 once it has given way
	users int
}

// holdFor keeps the log for a reader of that name until release. It reports whether there was one already.
func (u *undoHolds) holdFor(name string) (release func(), shared bool) {
	holder, r := wal.Holder{Kind: wal.Undo, Name: name}, u.readers[name]
	if shared = r != nil; !shared {
		r = &logReader{}
		if u.readers[name] = r; u.Config.LogRetention != wal.Manual { // which frees nothing by itself
			r.from = wal.ExtentStart(u.Log.Status().Oldest)
			u.Log.Hold(holder, r.from)
		}
	}
	r.users++
	return func() {
		if r.users--; r.users == 0 {
			delete(u.readers, name)
			u.Log.Release(holder)
		}
	}, shared
}

// purged follows the applying of a clear or a deletion, while the queue's image still holds the log.
func (u *undoHolds) purged(q *queue) {
	if p := u.State.Purges.At(u.State.Index); p != nil && p.Queue == q.Def.ID {
		u.sources[p.Index] = cmp.Or(u.sources[p.Index], q.image, heldFrom(u.holds.oldestNeeded()))
		u.hold(p)
	}
}

func heldFrom(from wal.Pos) *media.Image { return &media.Image{Point: &media.Point{Resume: from}} }

// restore follows the replay, which has told nobody of the purges since the manifest's cut.
func (u *undoHolds) restore(manifest *checkpoint.Manifest) {
	maps.Copy(u.sources, manifest.Media.Purged)
	for _, p := range u.State.Purges.All() {
		image := manifest.Media.Images[p.Queue]
		if p.Queue > manifest.Cut.LastID {
			image = &media.Image{Point: u.images.bare, Taken: u.images.bare.Resume}
		}
		if p.Index > manifest.Cut.Index {
			u.sources[p.Index] = cmp.Or(u.sources[p.Index], image, heldFrom(u.holds.oldestNeeded()))
		}
	}
	oldest := u.Log.Status().Oldest
	for index, image := range u.sources {
		switch p := u.State.Purges.At(index); {
		case image.From().Extent() < oldest: // it has given way already
		case p != nil:
			u.hold(p)
		case index > u.State.Index: // a member applies that entry once it has heard from its group
			u.keep(index, "that is being cleared", time.Now().Add(state.UndoTime))
		}
	}
}

func (u *undoHolds) hold(p *state.Purge) {
	if until := time.UnixMilli(p.Time).Add(state.UndoTime); !p.Undone() && time.Now().Before(until) {
		u.keep(p.Index, p.Name, until)
	} else {
		u.release(p.Index)
	}
}

func (u *undoHolds) keep(index uint64, queue string, until time.Time) {
	if u.Config.LogType() != config.Linear {
		return
	}
	holder := wal.Holder{Kind: wal.Undo, Name: fmt.Sprintf("queue %s, until %s", queue, until.Format(time.TimeOnly)), Object: index}
	from := u.sources[index].From()
	if u.Log.Hold(holder, from); u.held[index].holder != holder {
		u.release(index)
	}
	u.held[index] = undoHold{holder, queue, from, until}
	u.awaitEnd(until)
}

func (u *undoHolds) release(index uint64) {
	if h, ok := u.held[index]; ok {
		delete(u.held, index)
		u.Log.Release(h.holder)
	}
}

func (u *undoHolds) awaitEnd(at time.Time) {
	if earliest(u.wakeAt, at).Equal(u.wakeAt) {
		return
	} else if u.cancel != nil {
		u.cancel()
	}
	u.wakeAt, u.cancel = at, u.Monitor.After(time.Until(at), func() {
		u.wakeAt = time.Time{}
		u.review()
		u.images.strategy.announce()
	})
}

// review ends the holds whose time is up, and those of purges that have been undone.
func (u *undoHolds) review() {
	var next time.Time
	now := time.Now()
	for index, h := range u.held {
		if p := u.State.Purges.At(index); p != nil && p.Undone() || !now.Before(h.until) {
			u.release(index)
		} else {
			next = earliest(next, h.until)
		}
	}
	u.awaitEnd(next)
}

// forManifest forgets the sources that are of no more use, and returns the rest. Those of purges after
// the cut are among them, since the cut's images may already count on those messages' being gone.
func (u *undoHolds) forManifest() map[uint64]*media.Image {
	for index := range u.sources {
		if p := u.State.Purges.At(index); index <= u.State.Index && (p == nil || p.Undone()) {
			delete(u.sources, index)
			u.release(index)
		}
	}
	return maps.Clone(u.sources)
}

// oldest returns the oldest extent that is held, or otherwise if none before that is.
func (u *undoHolds) oldest(otherwise uint64) uint64 {
	for _, h := range u.held {
		otherwise = min(otherwise, h.from.Extent())
	}
	for _, r := range u.readers {
		if r.from != 0 {
			otherwise = min(otherwise, r.from.Extent())
		}
	}
	return otherwise
}

// canGiveWay reports whether they hold an extent that neither a restart nor media recovery needs.
func (u *undoHolds) canGiveWay() bool {
	needed := u.holds.oldestNeeded().Extent()
	return u.oldest(needed) < needed
}

// giveWay ends the holds on the oldest such extent.
func (u *undoHolds) giveWay() {
	oldest, given, among := u.oldest(u.end().Extent()), 0, ""
	for index, h := range u.held {
		if h.from.Extent() == oldest {
			u.release(index)
			given, among = given+1, max(among, h.queue)
		}
	}
	for name, r := range u.readers {
		if r.from != 0 && r.from.Extent() == oldest {
			r.from = 0
			u.Log.Release(wal.Holder{Kind: wal.Undo, Name: name})
		}
	}
	if given == 0 {
		return
	} else if given > 1 {
		among += fmt.Sprintf(" and %d more", given-1)
	}
	u.Errors.Report(errlog.Entry{
		ID: "KLQ0640W", Text: fmt.Sprintf("The log from extent %s on is no longer held for an undo of queue %s, because its disk is short of space.", wal.ExtentName(oldest), among),
		Explanation: "This lets work go on. From now on `keelq undo` can bring those messages back only if the extents have been archived, or are still there.",
		Action:      "Free space on the disk that holds " + u.Config.LogDir + ", or give the queue manager an archive.",
	})
	u.images.strategy.announce()
}
