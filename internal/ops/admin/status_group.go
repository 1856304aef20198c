package admin

import (
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/roster"
)

// Instance is a member of a group in the words of IBM's Native HA, as dspmq spells them.
type Instance struct {
	roster.MemberStatus
	// HARole is Active, Replica or Unknown.
	HARole string
	// HAStatus is Normal, Checking, Synchronizing, Rebasing, Disk full, Disconnected or Unknown.
	HAStatus string
	// WithActive says that both it and an active member are in touch.
	WithActive bool
	// Ready says that it could take over.
	Ready bool
	// AckLSN, SyncTime, AltDate and AltTime are blank if they are not known.
	AckLSN, SyncTime, AltDate, AltTime string
}

var haStatuses = map[roster.Condition]string{
	roster.Unknown: "Unknown", roster.EmptySeat: "Unknown", roster.Unreachable: "Disconnected", roster.CatchingUp: "Rebasing",
	roster.Damaged: "Checking", roster.DiskFull: "Disk full", roster.Waiting: "Unknown", roster.Lagging: "Synchronizing", roster.InSync: "Normal",
}

// InstanceOf describes one of g's members.
func InstanceOf(g *roster.Status, m roster.MemberStatus) Instance {
	i := Instance{MemberStatus: m, HARole: "Unknown", HAStatus: haStatuses[g.Condition(m)], Ready: m.InSync && g.Quorum}
	i.WithActive = m.Reachable && m.Role != roster.Joining && g.Active != "" && g.Quorum
	if i.WithActive && m.Role == roster.Active {
		i.HARole = "Active"
	} else if i.WithActive {
		i.HARole = "Replica"
	}
	if m.Index > 0 {
		i.AckLSN = LSN(m.Index)
	}
	if !m.LastHeard.IsZero() {
		i.AltDate, i.AltTime = date(m.LastHeard), clock(m.LastHeard)
	}
	if i.Ready {
		i.SyncTime = m.LastHeard.UTC().Format(microseconds)
	}
	return i
}

const microseconds = time.DateOnly + "T15:04:05.000000Z"

// LSN writes the index of a log entry in four parts of 16 bits.
func LSN(n uint64) string {
	return fmt.Sprintf("<%d:%d:%d:%d>", n>>48, uint16(n>>32), uint16(n>>16), uint16(n))
}

// Quorum is the members that are in sync, over all members.
func Quorum(g *roster.Status) string { return fmt.Sprintf("%d/%d", g.InSync(), len(g.Members)) }

// GroupLSN is blank while the member is joining.
func GroupLSN(g *roster.Status) string {
	if g.Role == roster.Joining {
		return ""
	}
	return LSN(g.Committed())
}

// GroupStatus is IBM's GRSTATUS.
func GroupStatus(g *roster.Status) string {
	if g.Active != "" && g.Quorum {
		return "Normal"
	}
	return "Unknown"
}

// memberColumn is blank for a standalone queue manager.
func memberColumn(name, help string, get func(*roster.Status) string) column[qmgrRow] {
	return textColumn(name, help, func(s qmgrRow) string {
		if s.Group == nil {
			return ""
		}
		return get(s.Group)
	})
}

var membershipColumns = columns[qmgrRow]{
	memberColumn("INSTANCE", "The member's name, in a group", func(g *roster.Status) string { return g.Node }),
	memberColumn("QUORUM", "Members that are in sync, over all members", Quorum),
	memberColumn("GRPLSN", "Sequence number of the group's last committed entry", GroupLSN),
	memberColumn("GRPNAME", "The group's id", func(g *roster.Status) string { return g.Group }),
	textColumn("GRPROLE", "LIVE in a group, and otherwise NOTCONFIG", func(s qmgrRow) string {
		if s.Group == nil {
			return "NOTCONFIG"
		}
		return "LIVE"
	}),
}

var instanceColumns = columns[*Instance]{
	textColumn("INSTANCE", "The member's name", func(i *Instance) string { return i.Name }),
	textColumn("NHATYPE", "Native HA: INSTANCE or GROUP", func(*Instance) string { return "INSTANCE" }),
	textColumn("ROLE", "Native HA: ACTIVE, REPLICA, or UNKNOWN if it is not in touch with an active member", func(i *Instance) string { return strings.ToUpper(i.HARole) }),
	textColumn("ACKLSN", "Native HA: sequence number of the last entry that it is known to have", func(i *Instance) string { return i.AckLSN }),
	numberColumn("BACKLOG", "Native HA: committed log entries that it lacks (IBM counts KB)", func(i *Instance) uint64 { return i.Lag }),
	textColumn("CONNACTV", "Native HA: whether it and an active member can be reached", func(i *Instance) string { return yesNo(i.WithActive) }),
	textColumn("HASTATUS", "Native HA: NORMAL, SYNCHRONIZING (it lags), REBASING (it has no vote yet), CHECKING (a queue awaits repair), DISKFULL, DISCONNECTED or UNKNOWN",
		func(i *Instance) string { return strings.ToUpper(strings.ReplaceAll(i.HAStatus, " ", "")) }),
	textColumn("INSYNC", "Native HA: whether it could take over", func(i *Instance) string { return yesNo(i.Ready) }),
	textColumn("REPLADDR", "Native HA: the host(port) at which the other members reach it", func(i *Instance) string {
		host, port, _ := net.SplitHostPort(i.Address)
		return host + "(" + port + ")"
	}),
	textColumn("SYNCTIME", "Native HA: when it was last heard from, if it is in sync", func(i *Instance) string { return i.SyncTime }),
}

var groupColumns = columns[*roster.Status]{
	textColumn("GRPNAME", "The group's id", func(g *roster.Status) string { return g.Group }),
	textColumn("NHATYPE", "", func(*roster.Status) string { return "GROUP" }),
	textColumn("GRPROLE", "LIVE", func(*roster.Status) string { return "LIVE" }),
	textColumn("GRSTATUS", "Native HA: NORMAL while the group has an active member, or UNKNOWN", func(g *roster.Status) string { return strings.ToUpper(GroupStatus(g)) }),
}

// NativeHAFields are those of InstanceStatus and NativeHAGroup.
var NativeHAFields = instanceColumns.fields().With(groupColumns.fields())

// Group describes the group of which the queue manager is a member. It does no I/O.
func (a Reports) Group() (*roster.Status, error) {
	if err := a.Allow(OpStatus); err != nil {
		return nil, err
	}
	if g := a.view().Group(); g != nil {
		return g, nil
	}
	return nil, reason.UnknownObject.Errorf("queue manager %s is not a member of a group; to make it one, start it with --node and --peers", a.Name())
}

// InstanceStatus has a row for each member of the group.
func (a Reports) InstanceStatus(q Query) ([]Object, error) {
	return a.nativeHA(q, func(l *listing, g *roster.Status) {
		for _, m := range g.Members {
			l.add(Object{Type: "NATIVEHA", Name: m.Name}, instanceColumns.of(new(InstanceOf(g, m))))
		}
	})
}

// NativeHAGroup describes the group in one row.
func (a Reports) NativeHAGroup(q Query) ([]Object, error) {
	return a.nativeHA(q, func(l *listing, g *roster.Status) {
		l.add(Object{Type: "NATIVEHA", Name: g.Group}, groupColumns.of(g))
	})
}

func (a Reports) nativeHA(q Query, addRows func(*listing, *roster.Status)) ([]Object, error) {
	return a.list(q, NativeHAFields, operationNeeds[OpStatus], func(l *listing) error {
		g, err := a.Group()
		if err == nil {
			addRows(l, g)
		}
		return err
	})
}
