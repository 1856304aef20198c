package chlauth

import (
	"crypto/x509"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/keelq/keelq/internal/model/object"
)

// Caller is what rules can know of whoever starts a channel.
type Caller struct {
	Channel string
	Address netip.Addr
	// User is the name that a client has proved, for USERMAP. Partner is the name of a queue
	// manager, for QMGRMAP. An empty one matches no rule.
	User, Partner string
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
}

// shelf is what a caller must have exactly for a rule to be worth a look.
type shelf struct {
	stem string // the profile, up to its first asterisk
	Type
	user string
}

func shelfOf(r *Rule) shelf { return shelf{r.profile[0], r.Type, r.ClientUser} }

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
			x.byID, x.shelves = map[object.ID]*Rule{}, map[shelf][]*Rule{}
		}
		x.remove(def.ID)
		x.byID[def.ID], x.shelves[shelfOf(r)] = r, append(x.shelves[shelfOf(r)], r)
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
func (x *Index) All() []*Rule {
	x.mu.RLock()
	rules := slices.Collect(maps.Values(x.byID))
	x.mu.RUnlock()
	slices.SortFunc(rules, Compare)
	return rules
}

// BlockedAddress judges a connection by the BLOCKADDR rule.
func (x *Index) BlockedAddress(address netip.Addr) Verdict {
	return verdictOf(x.find("", "", []Type{BlockAddr}, func(r *Rule) bool {
		p := partsOf(address)
		return slices.ContainsFunc(r.blocked, func(a addresses) bool { return a.matches(p) })
	}))
}

// Map finds the one map that applies.
func (x *Index) Map(c Caller) Verdict {
	types := append(make([]Type, 0, 4), AddressMap, UserMap)
	if c.Partner != "" {
		types = append(types, QMgrMap)
	}
	var subject, issuer *values
	if c.Certificate != nil {
		types, subject, issuer = append(types, SSLPeerMap), subjectOf(c.Certificate), valuesOf(c.Certificate.Issuer)
	}
	p := partsOf(c.Address)
	return verdictOf(x.find(c.Channel, c.User, types, func(r *Rule) bool {
		switch {
		case !r.address.matches(p):
			return false
		case r.Type == SSLPeerMap:
			return r.subject.matches(subject) && (r.issuer == nil || r.issuer.matches(issuer))
		}
		return r.Type != QMgrMap || r.partner.matches(c.Partner)
	}))
}

// BlockedUser judges a client's final user by the BLOCKUSER rule with the most specific profile.
// If that only warns of the user, the next one is asked.
func (x *Index) BlockedUser(channel, user string, privileged bool) Verdict {
	rules := x.find(channel, "", []Type{BlockUser}, func(*Rule) bool { return true })
	spares := func(r *Rule) bool {
		return !slices.Contains(r.users, user) && (!privileged || !slices.Contains(r.users, Admins))
	}
	if i := slices.IndexFunc(rules, spares); i >= 0 {
		rules = rules[:i]
	}
	return verdictOf(rules)
}

// find returns the rules for a channel that match, the strongest first.
func (x *Index) find(channel, user string, types []Type, matches func(*Rule) bool) (found []*Rule) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if x.disabled || len(x.byID) == 0 {
		return nil
	}
	for _, t := range types {
		s := shelf{Type: t}
		if t == UserMap {
			s.user = user
		}
		for end := range len(channel) + 1 {
			s.stem = channel[:end]
			for _, r := range x.shelves[s] {
				if matches(r) && r.Covers(channel) {
					found = append(found, r)
				}
			}
		}
	}
	slices.SortFunc(found, Compare)
	return found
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
