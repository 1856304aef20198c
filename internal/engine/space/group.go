package space

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/storage/checkpoint"
)

// Room is what a member tells the others of its reserve. A replica cannot refuse an
// entry, and gets wait behind any that it cannot take. So the active member admits a
// put only if it fits in the reserves of a majority.
type Room struct {
	// Free is for the puts that follow entry Index, and ForMoves what moves to backout
	// queues may take besides. Most is what Free can become by waiting.
	Index                uint64
	Free, ForMoves, Most int64
	// Wants is what the active member has admitted or is holding back, and has not applied.
	Wants int64
	Full  bool
	// Overrun says that its checkpoints fail on a full disk, so that it cannot go on for long.
	Overrun bool
}

// Group is what a member knows of the reserves of its group. A standalone queue manager
// is never told of any, and so admits all.
type Group struct {
	load *Load
	disk *Disk

	// marks has totalPut as of some entries, oldest first.
	marks []putMark
	told  int64 // totalPut at the last Room

	others []otherRoom
	needed int // how many of them make a majority
	// othersFull answers puts that would stall the members which it names.
	othersFull error
	// moved is what backout moves may have left in the reserves of those members.
	moved int64
	// held is the most that a put has lately asked of the others in vain.
	held   int64
	heldAt time.Time
}

type putMark struct {
	index uint64
	total int64
}

type otherRoom struct {
	Room
	name string
	// limit is the totalPut that fills it, which is far below 0 if it is too far behind to tell.
	limit int64
}

const (
	marksPerReserve = 64
	maxPutMarks     = 4 * marksPerReserve
)

// totalPut is the reserve that all persistent puts since the start would take.
func (g *Group) totalPut() int64 {
	put := g.load.view.State.Put
	return inRuns(put.Bytes + put.Messages*checkpoint.MessageOverhead)
}

// Applied follows a batch of entries.
func (g *Group) Applied() {
	total, size := g.totalPut(), g.disk.ReserveSize()
	if n := len(g.marks); total-g.marks[n-1].total >= size/marksPerReserve {
		g.marks = append(g.marks[max(n+1-maxPutMarks, 0):], putMark{g.load.view.State.Index, total})
	}
	if total-g.told > size/8 {
		g.load.announceRoom()
	}
}

// Room is for the other members.
func (g *Group) Room(now time.Time) Room {
	d, l := g.disk, g.load
	g.Expect(d.expected, now)
	g.told = g.totalPut()
	room := Room{
		Index: l.view.State.Index, Free: d.left - d.loan - inRuns(l.tailBytes()) - d.forMoves(), Most: math.MaxInt64,
		ForMoves: d.forMoves() - d.forPadding(), Wants: inRuns(l.claimed.Persistent),
		Full: d.full != nil, Overrun: d.full != nil && l.view.Checkpoints().Failure != nil,
	}
	if d.refusal != nil && now.Sub(d.triedAt) < RetryDelay {
		room.Most = max(room.Free, d.ReserveSize()-d.forMoves())
	}
	if now.Sub(g.heldAt) < RetryDelay {
		room.Wants = max(room.Wants, g.held+d.ReserveSize()/marksPerReserve) // by which a limit can be too low
	}
	return room
}

// Expect has a replica make and keep room for what the active member wants.
func (g *Group) Expect(wants int64, now time.Time) {
	d := g.disk
	if d.expected = wants; wants > 0 && d.full == nil && !g.load.view.Checkpoints().Running {
		_ = d.holds(d.needed(), now) // Room tells the outcome
	}
}

// SetOthers takes the last Room of other members, by name. Puts must fit in needed of them.
func (g *Group) SetOthers(rooms map[string]Room, needed int) {
	g.others, g.needed = g.others[:0], needed
	for name, room := range rooms {
		other := otherRoom{Room: room, name: name, limit: math.MinInt64 / 2}
		for _, mark := range slices.Backward(g.marks) {
			if mark.index <= room.Index {
				other.limit = mark.total + room.Free
				break
			}
		}
		g.others = append(g.others, other)
	}
	g.load.signals.Changed()
}

// SetOthersFull has puts answered with that error, while it is not nil.
func (g *Group) SetOthersFull(full error) {
	if g.othersFull = full; full != nil {
		g.load.signals.Changed()
	}
}

// Moved counts a move that has been admitted.
func (g *Group) Moved(bytes int) {
	if g.othersFull != nil {
		g.moved += int64(bytes)
	}
}

// othersCanTakeMove keeps moves within what the other members keep for them, since a
// group whose checkpoints fail cannot even log gets. Their reserves are known to be clear of
// moves only once the backout queues have been empty for long enough for a checkpoint.
func (g *Group) othersCanTakeMove(bytes int64, now time.Time) bool {
	// They must also log a whole batch before they answer for any of it, with no secondary.
	most := min(g.disk.forMoves()/2, g.load.limits.ExtentSize/4)
	if g.moved+bytes > most && g.load.view.BackoutQueuesIdle(now.Add(-3*ReclaimDelay)) {
		g.moved = 0
	}
	return g.moved+bytes <= most
}

// admit checks that many bytes of messages against the reserves of a majority.
func (g *Group) admit(r *Request, bytes int64) error {
	if g.needed <= 0 {
		return nil
	}
	wants, toBackout := inRuns(g.load.claimed.Persistent+bytes), r.Purpose == Backout
	total, fit := g.totalPut()+wants, 0
	for i := range g.others {
		if g.others[i].takes(total, toBackout) {
			fit++
		}
	}
	if fit >= g.needed || fit == len(g.others) { // with too few in touch, the member is about to step down
		return nil
	}
	var slow, short []string
	for i := range g.others {
		switch o := &g.others[i]; {
		case o.takes(total, toBackout):
		case o.Full || wants > o.Most:
			short = append(short, o.name)
		default:
			slow = append(slow, o.name)
		}
	}
	if slices.Sort(short); len(short) > 0 && fit+len(slow) < g.needed {
		return reason.QueueSpace.Errorf("the disk of member %s has no room for this put and those in open transactions, and there is no majority without; get messages, send less at a time or free some space there",
			strings.Join(short, " and of "))
	}
	g.hold(r, wants, slow)
	return ErrNotYet
}

func (o *otherRoom) takes(total int64, toBackout bool) bool {
	if toBackout {
		return total <= o.limit+o.ForMoves
	}
	return total <= o.limit && !o.Full
}

func (g *Group) hold(r *Request, wants int64, slow []string) {
	if lapsed := r.Now.Sub(g.heldAt) >= RetryDelay; lapsed || wants > g.held {
		g.held, g.heldAt = wants, r.Now
		g.load.signals.RoomIsNews()
	} else if wants == g.held {
		g.heldAt = r.Now
	}
	if !r.waitingSince.IsZero() && r.Now.Sub(r.waitingSince) >= RetryDelay {
		slices.Sort(slow)
		g.load.signals.Errors.Rarely("others slow", errlog.Entry{
			ID: "AMQ7466W", Text: fmt.Sprintf("Messages arrive faster than member %s can move them to the queue files.", strings.Join(slow, " or ")),
			Explanation: "Producers are being slowed down, so that a majority could drain its queues if its disks filled. Nothing is lost.",
			Action:      "Check the error log and the data disk there.",
		})
	}
}

// SpareLog is how much log may be kept for members that lag, given how much is. Beyond the
// size of the queues, a snapshot is cheaper.
func (g *Group) SpareLog(kept int64) int64 {
	if g.disk.full != nil {
		return 0
	}
	return min(max(2*g.load.limits.Primary, g.load.view.State.Stored.Bytes), (g.disk.log.Free+kept)/4)
}
