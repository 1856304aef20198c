package replica

import (
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
)

// shareRoom gives the Manager what the voters in touch have last said of their reserves.
// One of a release that does not say is taken to have room until its disk is full.
func (n *node) shareRoom() {
	members := n.store.members
	rooms, needed := map[string]engine.Room{}, members.Voters()/2
	for _, m := range members.Members {
		switch h := n.heard[m.ID]; {
		case !m.Voter || m.ID == n.self || !n.reachable(m.ID):
		case h.room != nil:
			rooms[m.Name] = *h.room
		default:
			needed--
		}
	}
	n.manager.SetOthersRoom(rooms, needed)
}

func (p *ping) overrun() bool { return p.room != nil && p.room.Overrun }

// leaveIfOverrun hands over from a member that was not among the majority with room.
// It could not free its log, and would have to refuse gets.
func (n *node) leaveIfOverrun() {
	if !n.watch.full || n.role() != roster.Active || !n.manager.Room().Overrun {
		return
	}
	if next, err := n.successor(""); err == nil {
		if h := n.heard[next.ID]; h.room != nil && !h.overrun() {
			_, _ = n.resign(next.Name) // it has just been found fit
		}
	}
}
