// Package roster describes a replicated queue manager: who its members are, what
// each must remember, and how they are doing. Package replica runs one.
package roster

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/keelq/keelq/internal/base/wire"
)

// ID tells one group from all others, those of the same name included.
type ID [16]byte

func (id ID) String() string { return fmt.Sprintf("%x", id[:6]) }

// MaxMembers bounds a group.
const MaxMembers = 7

// Peer is a member as an operator names it.
type Peer struct {
	Name    string
	Address string // of its port for the other members
}

const maxNameBytes = 48

// Check refuses a name that would need quoting anywhere, or an address that cannot be dialled.
func (p Peer) Check() error {
	if err := CheckName(p.Name); err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(p.Address)
	if n, _ := strconv.ParseUint(port, 10, 16); err != nil || host == "" || n == 0 || strconv.FormatUint(n, 10) != port || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("member %s has the address %q; give the host and port at which the others reach it, like 10.0.0.1:9414", p.Name, p.Address)
	}
	return nil
}

// CheckName checks a member's name.
func CheckName(name string) error {
	odd := func(c byte) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.'
	}
	if name == "" || len(name) > maxNameBytes || slices.ContainsFunc([]byte(name), odd) {
		return fmt.Errorf("%q cannot be the name of a member; use 1 to %d letters, digits, dots, hyphens and underscores", name, maxNameBytes)
	}
	return nil
}

// CheckPeers checks the list with which the member called node is started.
func CheckPeers(node string, peers []Peer) error {
	if len(peers) < 3 || len(peers) > MaxMembers {
		return fmt.Errorf("%d members are listed; list three or five (%d at most), this one included", len(peers), MaxMembers)
	}
	for i, p := range peers {
		if err := p.Check(); err != nil {
			return err
		}
		for _, other := range peers[:i] {
			if other.Name == p.Name || other.Address == p.Address {
				return fmt.Errorf("members %s=%s and %s=%s share a name or an address; give each its own", other.Name, other.Address, p.Name, p.Address)
			}
		}
	}
	if node == "" {
		return errors.New("this member has no name; say which of the list it is")
	} else if !slices.ContainsFunc(peers, func(p Peer) bool { return p.Name == node }) {
		return fmt.Errorf("this member, %q, is not in the list of members; add it, or correct its name", node)
	}
	return nil
}

// Member is a seat in a group.
type Member struct {
	Peer
	// ID names the data that fill the seat, and is 0 while none do. A member that has
	// lost its data comes back under a new one, so its old votes cannot count twice.
	ID    uint64
	Voter bool
}

// Membership never changes once it has been made.
type Membership struct {
	Group   ID
	Version uint64 // rises by one with each change
	// Level is the group's format level, which every member can read; see record.LevelOf.
	Level int
	// Forming is set until all the first members vote. Nothing is served until then.
	Forming bool
	Members []Member
}

// Named returns the member with that name.
func (m *Membership) Named(name string) (Member, bool) {
	return m.find(func(member Member) bool { return member.Name == name })
}

// WithID returns the member with that id.
func (m *Membership) WithID(id uint64) (Member, bool) {
	return m.find(func(member Member) bool { return member.ID == id && id != 0 })
}

func (m *Membership) find(matches func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(m.Members, matches); i >= 0 {
		return m.Members[i], true
	}
	return Member{}, false
}

// Voters counts them.
func (m *Membership) Voters() (n int) {
	for _, member := range m.Members {
		if member.Voter {
			n++
		}
	}
	return n
}

// With returns the next version, in which member has the seat of its name.
func (m *Membership) With(member Member) *Membership {
	next := m.next()
	if i := slices.IndexFunc(next.Members, func(old Member) bool { return old.Name == member.Name }); i >= 0 {
		next.Members[i] = member
	} else {
		next.Members = append(next.Members, member)
	}
	return next.settled()
}

// Without returns the next version, which has no seat of that name.
func (m *Membership) Without(name string) *Membership {
	next := m.next()
	next.Members = slices.DeleteFunc(next.Members, func(old Member) bool { return old.Name == name })
	return next.settled()
}

// AtLevel returns the next version, which has that format level.
func (m *Membership) AtLevel(level int) *Membership {
	next := m.next()
	next.Level = level
	return next
}

func (m *Membership) next() *Membership {
	return &Membership{Group: m.Group, Version: m.Version + 1, Level: m.Level, Forming: m.Forming, Members: slices.Clone(m.Members)}
}

func (m *Membership) settled() *Membership {
	m.Forming = m.Forming && m.Voters() < len(m.Members)
	return m
}

// Append appends the stored form. The level is stored ahead of it, where a release that
// cannot read the rest finds it.
//
//	| group 16 | version | forming 1 | count | name, address, id, voter 1 ... |
func (m *Membership) Append(b []byte) []byte {
	b = wire.AppendBool(wire.AppendUvarints(append(b, m.Group[:]...), m.Version), m.Forming)
	b = wire.AppendUvarints(b, uint64(len(m.Members)))
	for _, member := range m.Members {
		b = wire.AppendBytes(wire.AppendBytes(b, member.Name), member.Address)
		b = wire.AppendBool(wire.AppendUvarints(b, member.ID), member.Voter)
	}
	return b
}

// ReadMembership reads what Append wrote.
func ReadMembership(r *wire.Reader, level int) *Membership {
	m := &Membership{Level: level}
	copy(m.Group[:], r.Take(uint64(len(m.Group))))
	m.Version, m.Forming = r.Uvarint(), r.Bool()
	for range r.Count(4) {
		m.Members = append(m.Members, Member{Peer{r.Text(), r.Text()}, r.Uvarint(), r.Bool()})
	}
	return m
}
