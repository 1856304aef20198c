package advice

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/wal"
)

// group is all that the checks of a group look at. They need no open queue manager.
type group struct {
	*roster.Status
	shell Shell
}

func (g group) examine(d *Diagnosis) {
	d.Add("quorum", g.quorum()...)
	if g.Role != roster.Joining {
		d.Add("members", g.members()...)
		d.Add("voters", g.evenVoters()...)
	}
}

// on gives the shell of a member's host, whose home is known only if it is this one.
func (g group) on(m roster.MemberStatus) Shell {
	if m.Name == g.Node {
		return g.shell
	}
	return Shell{QMgr: g.shell.QMgr}
}

// waiting is what the member says that it waits for, as a sentence to append.
func (g group) waiting() string {
	if g.Waiting == "" {
		return ""
	}
	return " " + sentence(human.Printable(g.Waiting))
}

func (g group) follow() Fix { return Fix{"See how far it has come", g.shell.Keelq("group status")} }

func (g group) start(m roster.MemberStatus) Fix {
	return Fix{sprintf("On the host of %s, start it, or restore the network to %s", m.Name, m.Address), g.on(m).Keelq("start")}
}

func (g group) startEmpty(m roster.MemberStatus) string {
	var peers []string
	for _, peer := range g.Members {
		peers = append(peers, peer.Name+"="+peer.Address)
	}
	return g.on(m).Keelq("run", "--node", m.Name, "--peers", strings.Join(peers, ","))
}

func (g group) quorum() []Finding {
	switch {
	case g.Role == roster.Joining:
		return found(Warning, sprintf("Member %s is joining its group.", g.Node), "It has none of the queues yet, and no vote."+g.waiting(), g.follow())
	case g.Founding():
		return found(Critical, "The group is being founded.", "Nothing is served until all its first members vote."+g.waiting(), g.follow())
	case !g.Quorum:
		var fixes []Fix
		for _, m := range g.Members {
			if g.Condition(m) == roster.Unreachable && m.Role != roster.Learner {
				fixes = append(fixes, g.start(m))
			}
		}
		return found(Critical, sprintf("Member %s has no quorum: it reaches %d of the %d voters, itself included.", g.Node, g.Reachable, g.Voters),
			"Nothing is served without a majority. If only this member is cut off, the others go on without it."+g.waiting(),
			append(fixes, Fix{"If a majority is lost for good, read how to go on from one member, which can lose messages", "keelq group dissolve --help"})...)
	case g.Active == "":
		return found(Critical, "The group has no active member.", "Nothing is served until it has one. An election takes a second or two."+g.waiting(), g.follow())
	}
	return nil
}

func (g group) members() (findings []Finding) {
	for _, m := range g.Members {
		for _, f := range g.member(m) {
			f.Object = m.Name
			findings = append(findings, f)
		}
	}
	return findings
}

func (g group) member(m roster.MemberStatus) []Finding {
	remove := Fix{"Or take it out of the group", g.shell.Keelq("group remove", operand(m.Name)...)}
	examine := Fix{sprintf("On the host of %s, examine it", m.Name), g.on(m).Keelq("doctor")}
	switch condition := g.Condition(m); {
	case condition == roster.EmptySeat:
		return found(Warning, sprintf("Member %s has a seat, and has not joined.", m.Name), "Until it has, it holds no copy and has no vote.",
			Fix{sprintf("Start it at %s with an empty home, and with its certificate if the others have one", m.Address), g.startEmpty(m)}, remove)
	case condition == roster.Unreachable && g.Quorum: // without one, the group can change nothing
		heard := "since this member started"
		if !m.LastHeard.IsZero() {
			heard = "for " + human.Duration(time.Since(m.LastHeard))
		}
		margin := sprintf("The group can lose %d more and still serve.", g.Margin())
		if g.Margin() == 0 {
			margin = "If one more voter is lost, the group stops serving."
		}
		return found(Warning, sprintf("Member %s, at %s, cannot be reached.", m.Name, m.Address), sprintf("It has not been heard from %s. %s%s", heard, margin, g.waiting()),
			g.start(m), Fix{"If its host is lost, start it on another with an empty home, giving its new address", g.startEmpty(m)}, remove)
	case condition == roster.CatchingUp:
		return found(Warning, sprintf("Member %s is catching up, and has no vote yet.", m.Name), sprintf("Log entries that it lacks: %d. It gets its vote by itself.", m.Lag), g.follow())
	case condition == roster.Damaged && m.Name != g.Node: // its own have a check that names them
		return found(Warning, sprintf("Member %s has a damaged queue.", m.Name), "It is repaired from the other members: at once, unless that one has AutoRecover=No.", examine)
	case condition == roster.DiskFull && m.Name != g.Node:
		if g.withRoom() <= g.Voters/2 {
			return found(Critical, sprintf("The disk of member %s is full, and puts are refused.", m.Name), "The members that have room are no majority. Gets still work, and puts resume by themselves.", examine)
		}
		return found(Warning, sprintf("The disk of member %s is full.", m.Name), "Puts are refused once the members that have room are no majority.", examine)
	case condition == roster.Lagging:
		fixes := []Fix{g.follow()}
		if m.Name != g.Node {
			fixes = append(fixes, examine)
		}
		return found(Warning, sprintf("Member %s lags.", m.Name),
			sprintf("Log entries that it lacks: %d. If that does not fall, its disk or its network is too slow, and commits wait for it once another member is lost.", m.Lag), fixes...)
	}
	return nil
}

// withRoom counts the voters that can be reached, and whose disks are not full.
func (g group) withRoom() int {
	n := g.Reachable
	for _, m := range g.Members {
		if m.DiskFull && m.Reachable && m.Role != roster.Learner {
			n--
		}
	}
	return n
}

func (g group) evenVoters() []Finding {
	// While a seat has no vote, the count is on its way to another.
	if g.Voters%2 == 1 || g.Voters != len(g.Members) {
		return nil
	}
	fixes := []Fix{{"Add a member, giving its name and address", g.shell.Keelq("group add", "NAME=HOST:PORT")}}
	if g.Voters > 2 {
		fixes = append(fixes, Fix{"Or take one out", g.shell.Keelq("group remove", "NAME")})
	}
	return found(Warning, sprintf("The group has an even number of voters, %d.", g.Voters),
		sprintf("It needs %d of them, so it survives the loss of no more than a group of %d does.", g.Voters/2+1, g.Voters-1), fixes...)
}

// keptForMembers reports the log that a member's absence keeps, once that is as much as the primaries.
func (e *exam) keptForMembers() []Finding {
	log := &e.Log.Files
	slowest := slices.MaxFunc(e.Group.Members, func(a, b roster.MemberStatus) int { return cmp.Compare(keptFor(a), keptFor(b)) })
	i := slices.IndexFunc(log.Holds, func(h wal.Hold) bool { return h.Kind == wal.Replica })
	if i < 0 || keptFor(slowest) == 0 {
		return nil
	}
	// On a linear log, media images hold extents too.
	held := log.Held
	if older := int(log.Holds[i].From.Extent() - log.Holds[0].From.Extent()); older > 0 {
		held = wal.Usage{Extents: held.Extents - older, Bytes: held.Bytes - int64(older)*e.Log.ExtentBytes}
	}
	if held.Extents < e.Log.Primaries {
		return nil
	}
	g := group{e.Group, e.shell}
	fix := g.follow()
	if !slowest.Reachable {
		fix = g.start(slowest)
	}
	findings := found(Warning, sprintf("%d extents (%s) of log are kept for member %s.", held.Extents, human.Bytes(held.Bytes), slowest.Name),
		"They never take over a quarter of the free disk. Once they are given up, that member needs a whole copy of the queues.", fix)
	findings[0].Object = slowest.Name
	return findings
}

// keptFor is the number of entries that are kept because m is behind.
func keptFor(m roster.MemberStatus) uint64 {
	if m.InSync || m.Role == roster.Joining {
		return 0
	}
	return m.Lag
}
