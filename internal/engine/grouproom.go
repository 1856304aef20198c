package engine

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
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

// groupRoom is what a member knows of the reserves of its group.
type groupRoom struct {
	// marks has totalPut as of some entries, oldest first.
	marks []putMark
	told  int64 // totalPut at the last Room
	news  atomic.Bool

	expected int64 // the active member's Wants

	others []otherRoom
	needed int // how many of them make a majority
	// held is the most that a put has lately asked of them in vain.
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

// totalPut is the reserve that all persistent puts of this run would take.
func (m *Manager) totalPut() int64 {
	return inRuns(m.state.Put.Bytes + m.state.Put.Messages*checkpoint.MessageOverhead)
}

// markPuts follows the applying of a batch.
func (m *Manager) markPuts() {
	g, total, size := &m.group.room, m.totalPut(), m.reserveSize()
	if n := len(g.marks); total-g.marks[n-1].total >= size/marksPerReserve {
		g.marks = append(g.marks[max(n+1-maxPutMarks, 0):], putMark{m.state.Index, total})
	}
	if total-g.told > size/8 {
		m.announceRoom()
	}
}

// announceRoom spares the active member waiting for this replica's next ping.
func (m *Manager) announceRoom() {
	if m.group.following {
		m.group.room.news.Store(true)
		m.cfg.Replicator.RoomChanged()
	}
}

// RoomIsNews reports, once, that the other members should be given Room now. It never waits.
func (m *Manager) RoomIsNews() bool { return m.group.room.news.Load() && m.group.room.news.Swap(false) }

// Room is for the other members.
func (m *Manager) Room() Room {
	m.mu.Lock()
	defer m.unlock()
	g, r, full := &m.group.room, &m.diskSpace.reserve, m.diskSpace.full != nil
	m.prepareForExpected()
	g.told = m.totalPut()
	room := Room{
		Index: m.state.Index, Free: r.left - r.loan - inRuns(m.tailBytes()) - m.reserveForMoves(), Most: math.MaxInt64,
		ForMoves: m.reserveForMoves() - m.reserveForPadding(), Wants: inRuns(m.claimed.persistent),
		Full: full, Overrun: full && m.keeper.failure != nil,
	}
	if r.refusal != nil && time.Since(r.triedAt) < retryDelay {
		room.Most = max(room.Free, m.reserveSize()-m.reserveForMoves())
	}
	if time.Since(g.heldAt) < retryDelay {
		room.Wants = max(room.Wants, g.held+m.reserveSize()/marksPerReserve) // by which a limit can be too low
	}
	return room
}

// Expect has a replica make and keep room for what the active member wants.
func (m *Manager) Expect(wants int64) {
	m.mu.Lock()
	defer m.unlock()
	if m.group.following {
		m.group.room.expected = wants
		m.prepareForExpected()
	}
}

func (m *Manager) prepareForExpected() {
	if m.group.room.expected > 0 && m.diskSpace.full == nil && !m.keeper.running {
		_ = m.reserveHolds(m.unflushed() + m.reserveForMoves()) // Room tells the outcome
	}
}

// SetOthersRoom takes the last Room of other members, by name. Puts must fit in needed of them.
func (m *Manager) SetOthersRoom(rooms map[string]Room, needed int) {
	m.mu.Lock()
	defer m.unlock()
	g := &m.group.room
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
	m.broadcast()
}

// roomOnOthers admits that many bytes of messages to the reserves of a majority.
func (a *admission) roomOnOthers(bytes int64) error {
	m, g := a.m, &a.m.group.room
	if g.needed <= 0 {
		return nil
	}
	wants, toBackout := inRuns(m.claimed.persistent+bytes), a.moving && !a.sameQueue
	total, fit := m.totalPut()+wants, 0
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
	a.holdForOthers(wants, slow)
	return errNotYet
}

func (o *otherRoom) takes(total int64, toBackout bool) bool {
	if toBackout {
		return total <= o.limit+o.ForMoves
	}
	return total <= o.limit && !o.Full
}

func (a *admission) holdForOthers(wants int64, slow []string) {
	m, g := a.m, &a.m.group.room
	if lapsed := time.Since(g.heldAt) >= retryDelay; lapsed || wants > g.held {
		g.held, g.heldAt = wants, time.Now()
		g.news.Store(true)
		m.cfg.Replicator.RoomChanged()
	} else if wants == g.held {
		g.heldAt = time.Now()
	}
	if !a.waitingSince.IsZero() && time.Since(a.waitingSince) >= retryDelay {
		slices.Sort(slow)
		m.reportRarely("others slow", errlog.Entry{
			ID: "AMQ7466W", Text: fmt.Sprintf("Messages arrive faster than member %s can move them to the queue files.", strings.Join(slow, " or ")),
			Explanation: "Producers are being slowed down, so that a majority could drain its queues if its disks filled. Nothing is lost.",
			Action:      "Check the error log and the data disk there.",
		})
	}
}
