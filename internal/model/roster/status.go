package roster

import (
	"slices"
	"time"
)

// Role is what a member does now.
type Role string

// The roles.
const (
	Active  Role = "active"  // serves clients
	Replica Role = "replica" // follows the log, and votes
	Learner Role = "learner" // is catching up, and has no vote yet
	Joining Role = "joining" // has none of the group's data yet
)

// Status is a group as one member sees it. Its JSON is public.
type Status struct {
	Node  string `json:"node"`
	Role  Role   `json:"role"`
	Group string `json:"group,omitempty"` // empty while joining
	Term  uint64 `json:"term"`            // rises with each election
	Index uint64 `json:"index"`           // of the last entry that this member has applied
	// FormatLevel says which records and manifests the group may write. It is 0 while joining.
	FormatLevel int `json:"formatLevel,omitempty"`
	// Active names the member that serves; empty if none is known to.
	Active string `json:"active,omitempty"`
	// Quorum says that a majority of the Voters are Reachable, this one included, and
	// that the group has been founded.
	Quorum    bool `json:"quorum"`
	Voters    int  `json:"voters"`
	Reachable int  `json:"reachable"`
	// Waiting says what the member is waiting for, and what to do; empty if all is well.
	Waiting string         `json:"waiting,omitempty"`
	Members []MemberStatus `json:"members"`

	// Since the process started: how often this member has become active, and has
	// been sent a copy of the queues.
	Takeovers uint64 `json:"takeovers"`
	Snapshots uint64 `json:"snapshots"`
}

// MemberStatus is what was last heard from a member.
type MemberStatus struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Role    Role   `json:"role"`
	// AMQP and HTTP are where it serves clients, if known.
	AMQP string `json:"amqp,omitempty"`
	HTTP string `json:"http,omitempty"`

	Reachable bool      `json:"reachable"`
	LastHeard time.Time `json:"lastHeard,omitzero"`
	Index     uint64    `json:"index"`
	// Lag is the number of committed entries that it lacks.
	Lag uint64 `json:"lag"`
	// Backlog is how many bytes of this member's log it lacks, or -1 if the log no longer reaches back to them.
	// SentBytes counts the entries that this member has sent it.
	Backlog     int64   `json:"-"`
	MeanBacklog float64 `json:"-"` // of the last few seconds
	SentBytes   uint64  `json:"-"`
	// InSync says that it is reachable, votes, and is at most about a second behind.
	InSync   bool `json:"inSync"`
	Damaged  bool `json:"damaged,omitempty"` // it has a queue that awaits repair
	DiskFull bool `json:"diskFull,omitempty"`
	// MaxFormatLevel is the highest that its release can read, or 0 if it has not said.
	MaxFormatLevel int `json:"maxFormatLevel,omitempty"`
}

// ActiveMember returns the member that serves, if one is known to.
func (s *Status) ActiveMember() (MemberStatus, bool) {
	for _, m := range s.Members {
		if m.Name == s.Active {
			return m, true
		}
	}
	return MemberStatus{}, false
}

// NextLevel returns the format level above the group's, if any member can read that, and
// the members that hold the group back: those that cannot read it, and those that are not
// there to say so. Otherwise it returns 0.
func (s *Status) NextLevel() (level int, heldBackBy []string) {
	if !slices.ContainsFunc(s.Members, func(m MemberStatus) bool { return m.MaxFormatLevel > s.FormatLevel }) {
		return 0, nil
	}
	for _, m := range s.Members {
		if !m.Reachable || m.MaxFormatLevel <= s.FormatLevel {
			heldBackBy = append(heldBackBy, m.Name)
		}
	}
	return s.FormatLevel + 1, heldBackBy
}
