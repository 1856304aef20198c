package chlauth

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"sync"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// Caller is what rules can know of whoever starts a channel.
type Caller struct {
	Channel string
	Address netip.Addr
	// User is a client's, and matches no USERMAP unless it has been proved.
	User auth.Identity
	// Partner is the name of a queue manager, and empty for a client.
	Partner string
	// Certificate has been verified, or is nil.
	Certificate *x509.Certificate
}

// Verdict is what the rules say at one step of admitting a caller.
type Verdict struct {
	// Rule is the one that applies, or nil. It never has Warn.
	Rule *Rule
	// Warnings would have refused the caller but for WARN(YES).
	Warnings []*Rule
}

// Refuses reports whether Rule keeps the caller out.
func (v Verdict) Refuses() bool { return v.Rule != nil && v.Rule.Source == NoAccess }

// Index follows the definitions of rules. It is safe for concurrent use, and its zero value has
// no rules. Under CHLAUTH(DISABLED) every verdict is empty.
type Index struct {
	mu       sync.RWMutex
	disabled bool
	byID     map[object.ID]*Rule
	// shelves are in no order, so that a rule is added in constant time: only matches are sorted.
	shelves map[shelf][]*Rule
	// shapes counts the rules of each. A caller is looked up once for each shape, of which there are few.
	shapes map[Type]map[shape]int
}

// shelf is what a caller must have exactly for a rule to be worth a look.
type shelf struct {
	Type
	shape
	start, end string // of the channel's name
	user       string // folded
	network    [8]uint16
}

// shape has the lengths of a profile before its first asterisk and after its last, and the number
// of single parts with which an address begins.
type shape struct{ starts, ends, parts int }

func shelfOf(r *Rule) shelf {
	s := shelf{Type: r.Type, start: r.profile[0], user: auth.Fold(r.ClientUser)}
	if last := len(r.profile) - 1; last > 0 {
		s.end = r.profile[last]
	}
	s.starts, s.ends = len(s.start), len(s.end)
	for ; s.parts < len(r.address) && r.address[s.parts].low == r.address[s.parts].high; s.parts++ {
		s.network[s.parts] = r.address[s.parts].low
	}
	return s
}

// Define takes in a new or changed definition of any kind.
func (x *Index) Define(def *object.Def) {
	switch def.Kind {
	case object.QMgr:
		x.mu.Lock()
		defer x.mu.Unlock()
		x.disabled = def.Text("CHLAUTH") == "DISABLED"
	case object.ChlAuth:
		r := Read(def)
		x.mu.Lock()
		defer x.mu.Unlock()
		if x.byID == nil {
			x.byID, x.shelves, x.shapes = map[object.ID]*Rule{}, map[shelf][]*Rule{}, map[Type]map[shape]int{}
		}
		x.remove(def.ID)
		s := shelfOf(r)
		x.byID[def.ID], x.shelves[s] = r, append(x.shelves[s], r)
		if x.shapes[r.Type] == nil {
			x.shapes[r.Type] = map[shape]int{}
		}
		x.shapes[r.Type][s.shape]++
	}
}

// Delete forgets an object of any kind.
func (x *Index) Delete(id object.ID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.remove(id)
}

func (x *Index) remove(id object.ID) {
	r := x.byID[id]
	if r == nil {
		return
	}
	delete(x.byID, id)
	s := shelfOf(r)
	if x.shapes[r.Type][s.shape]--; x.shapes[r.Type][s.shape] == 0 {
		delete(x.shapes[r.Type], s.shape)
	}
	rules := x.shelves[s]
	last := len(rules) - 1
	rules[slices.Index(rules, r)], rules[last] = rules[last], nil
	if x.shelves[s] = rules[:last]; last == 0 {
		delete(x.shelves, s)
	}
}

// Enabled is the queue manager's CHLAUTH.
func (x *Index) Enabled() bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return !x.disabled
}

// All lists the rules in their order of precedence, even while they are disabled.
func (x *Index) All() []*Rule { return x.Select(func(*Rule) bool { return true }) }

// Select is All for the rules that are wanted. wanted must not call the index.
func (x *Index) Select(wanted func(*Rule) bool) (rules []*Rule) {
	x.mu.RLock()
	for _, r := range x.byID {
		if wanted(r) {
			rules = append(rules, r)
		}
	}
	x.mu.RUnlock()
	slices.SortFunc(rules, Compare)
	return rules
}

// LeavesUnmapped reports whether, from some address, a caller whom no rule names may use the channel as it is.
func (x *Index) LeavesUnmapped(channel string) bool {
	if !x.Enabled() {
		return true
	}
	for _, r := range x.Select(func(r *Rule) bool { return r.Type == AddressMap && !r.Warn && r.profile.matches(channel) }) {
		if r.Source == Channel || r.address == nil {
			return r.Source == Channel
		}
	}
	return true
}

// BlockedAddress judges a connection by the BLOCKADDR rule.
func (x *Index) BlockedAddress(address netip.Addr) Verdict {
	return verdictOf(x.find("", nil, []shelf{{Type: BlockAddr}}, func(r *Rule) bool {
		p := partsOf(address)
		return slices.ContainsFunc(r.blocked, func(a addresses) bool { return a.matches(p) })
	}))
}

// Map finds the one map that applies.
func (x *Index) Map(c Caller) Verdict {
	kinds := append(make([]shelf, 0, 4), shelf{Type: AddressMap})
	if c.Partner != "" {
		kinds = append(kinds, shelf{Type: QMgrMap})
	} else if c.User.Proof != auth.Unproved {
		kinds = append(kinds, shelf{Type: UserMap, user: auth.Fold(c.User.User)})
		if outside := c.User.Outside; outside != nil {
			for _, alias := range outside.Aliases {
				kinds = append(kinds, shelf{Type: UserMap, user: alias})
			}
		}
	}
	var subject, issuer *values
	if c.Certificate != nil {
		kinds, subject, issuer = append(kinds, shelf{Type: SSLPeerMap}), subjectOf(c.Certificate), valuesOf(c.Certificate.Issuer)
	}
	return verdictOf(x.find(c.Channel, partsOf(c.Address), kinds, func(r *Rule) bool {
		switch r.Type {
		case UserMap:
			return c.User.Is(r.ClientUser)
		case SSLPeerMap:
			return r.subject.matches(subject) && (r.issuer == nil || r.issuer.matches(issuer))
		case QMgrMap:
			return r.partner.matches(c.Partner)
		default:
			return true
		}
	}))
}

// BlockedUser judges a client's final user by the BLOCKUSER rule with the most specific profile.
// If that only warns of the user, the next one is asked.
func (x *Index) BlockedUser(channel string, user auth.Identity, privileged bool) Verdict {
	rules := x.find(channel, nil, []shelf{{Type: BlockUser}}, func(*Rule) bool { return true })
	spares := func(r *Rule) bool {
		return !slices.ContainsFunc(r.users, func(name string) bool { return user.Is(name) || privileged && name == Admins })
	}
	if i := slices.IndexFunc(rules, spares); i >= 0 {
		rules = rules[:i]
	}
	return verdictOf(rules)
}

// find returns the rules that match, the strongest first. Each of kinds has only its Type and user.
func (x *Index) find(channel string, address parts, kinds []shelf, matches func(*Rule) bool) (found []*Rule) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if x.disabled {
		return nil
	}
	for _, kind := range kinds {
		for shape := range x.shapes[kind.Type] {
			if shape.starts+shape.ends > len(channel) || shape.parts > len(address) {
				continue
			}
			s := kind
			s.shape, s.start, s.end = shape, channel[:shape.starts], channel[len(channel)-shape.ends:]
			copy(s.network[:], address[:shape.parts])
			for _, r := range x.shelves[s] {
				if r.address.matches(address) && r.profile.matches(channel) && matches(r) {
					found = append(found, r)
				}
			}
		}
	}
	slices.SortFunc(found, Compare)
	return slices.Compact(found) // a user may give one name twice
}

func verdictOf(matches []*Rule) (v Verdict) {
	for _, r := range matches {
		if !r.Warn {
			v.Rule = r
			break
		}
		v.Warnings = append(v.Warnings, r)
	}
	return v
}
