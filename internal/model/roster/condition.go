package roster

// Condition is how a member is doing, in the words that operators are shown.
type Condition string

// The conditions. Of several that hold, a member has the first.
const (
	Unknown     Condition = "unknown" // the member that is asked is joining, and knows only its name
	EmptySeat   Condition = "not joined"
	Unreachable Condition = "unreachable"
	CatchingUp  Condition = "catching up"
	Damaged     Condition = "damaged"
	DiskFull    Condition = "disk full"
	Waiting     Condition = "waiting" // for a quorum, without which nobody knows who is behind
	Lagging     Condition = "lagging"
	InSync      Condition = "in sync"
)

// Condition judges one of s.Members.
func (s *Status) Condition(m MemberStatus) Condition {
	switch {
	case s.Role == Joining && m.Name != s.Node:
		return Unknown
	case m.Role == Joining:
		return EmptySeat
	case !m.Reachable:
		return Unreachable
	case m.Role == Learner:
		return CatchingUp
	case m.Damaged:
		return Damaged
	case m.DiskFull:
		return DiskFull
	case !s.Quorum:
		return Waiting
	case !m.InSync:
		return Lagging
	}
	return InSync
}

// Self is the entry of the member that is asked.
func (s *Status) Self() MemberStatus {
	for _, m := range s.Members {
		if m.Name == s.Node {
			return m
		}
	}
	return MemberStatus{Name: s.Node, Role: s.Role, Reachable: true}
}

// Margin is how many more voters can be lost with a majority left. It is negative without one.
func (s *Status) Margin() int { return s.Reachable - (s.Voters/2 + 1) }

// Founding reports whether the group still waits for its first members.
func (s *Status) Founding() bool { return !s.Quorum && s.Margin() >= 0 }

// InSync counts the members that are.
func (s *Status) InSync() (n int) {
	for _, m := range s.Members {
		if m.InSync {
			n++
		}
	}
	return n
}

// Committed is the index of the last entry that any member is known to have applied.
func (s *Status) Committed() uint64 { return s.Index + s.Self().Lag }
