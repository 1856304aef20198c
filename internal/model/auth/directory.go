package auth

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// Subject is whoever asks for something.
type Subject struct {
	// User has logged in, or is empty.
	User    string
	Address string
	// Trusted subjects have every right.
	Trusted bool
	// Outside is nil if User is one of keelq's own.
	Outside *Outside
	// Assigned says that User is an MCAUSER. Login is then who the client has proved to be, if anybody.
	Assigned bool
	Login    Identity
	// MadeAdmin says that a map has made it an administrator, under a name that was no user's.
	MadeAdmin bool
}

func (s Subject) String() string {
	who := "an anonymous client"
	switch {
	case s.Trusted:
		return strings.TrimSpace("the local owner " + s.User)
	case s.Assigned && s.Login.Proof != Unproved:
		who = fmt.Sprintf("user %s as %s", s.Login.User, s.User)
	case s.Assigned:
		who += " as " + s.User
	case s.User != "":
		who = "user " + s.User
	}
	if s.Address != "" {
		who += " at " + s.Address
	}
	return who
}

// Directory indexes the definitions that rights depend on. It is safe for
// concurrent use, and never blocks.
type Directory struct {
	// Refused is for all that turn clients away.
	Refused Tally

	refusals errlog.Limiter
	sources  Sources

	mu       sync.RWMutex
	defs     map[object.ID]*object.Def
	accounts map[string]*account
	grants   map[holder]*grants
	topics   map[string]string // object names, by topic string
	// For a directory, which ignores case: the users, and the holders of records, by their folded names.
	userSpellings   spellings[string]
	holderSpellings spellings[holder]
	connAuth        string
	authInfos       map[string]*object.Def
	policy          Policy
	memory          atomic.Pointer[ldapMemory] // nil until it is needed
}

type account struct {
	User
	entities []Entity
	outside  *Outside
	// proven is a keyed hash of the password, once a login has shown it. A changed
	// user gets a new account, so it never outlives the password.
	proven atomic.Pointer[[]byte]
}

type holder struct {
	Entity
	Type
}

// grants are one entity's records for one type.
type grants struct {
	rights  map[string]Rights
	generic genericProfiles
}

// NewDirectory returns an empty directory. report must not block.
func NewDirectory(report func(errlog.Entry), sources Sources) *Directory {
	return &Directory{
		refusals: errlog.Limiter{Report: report}, sources: sources,
		userSpellings: spellings[string]{}, holderSpellings: spellings[holder]{}, authInfos: map[string]*object.Def{}, policy: PolicyOf("", nil),
		defs: map[object.ID]*object.Def{}, accounts: map[string]*account{}, grants: map[holder]*grants{}, topics: map[string]string{},
	}
}

// Concerns reports whether a definition of that kind can change anyone's rights.
func Concerns(kind object.Kind) bool {
	return kind == object.User || kind == object.AuthRec || kind == object.Topic || kind == object.AuthInfo || kind == object.QMgr
}

// Define takes in a new or changed definition of any kind.
func (d *Directory) Define(def *object.Def) {
	if !Concerns(def.Kind) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.defs[def.ID] = def
	switch def.Kind {
	case object.User:
		a := &account{User: ReadUser(def), entities: []Entity{{Name: def.Name}}}
		for _, group := range a.Groups {
			a.entities = append(a.entities, Entity{group, true})
		}
		d.accounts[def.Name] = a
		d.userSpellings.add(Fold(def.Name), def.Name)
	case object.QMgr:
		d.connAuth = strings.TrimSpace(def.Text("CONNAUTH"))
		d.review()
	case object.AuthInfo:
		d.authInfos[def.Name] = def
		d.review()
	case object.AuthRec:
		r := ReadRecord(def)
		g := d.grants[holder{r.Entity, r.Type}]
		if g == nil {
			g = &grants{rights: map[string]Rights{}, generic: genericProfiles{}}
			d.grants[holder{r.Entity, r.Type}] = g
			d.holderSpellings.add(holder{r.Entity.folded(), r.Type}, holder{r.Entity, r.Type})
			if isQualified(r.Entity.Name) {
				d.forget()
			}
		}
		if g.rights[r.Profile] = r.Rights; isGeneric(r.Profile) {
			g.generic.add(r.Profile)
		}
	case object.Topic:
		if topic := def.Text("TOPICSTR"); topic != "" {
			d.topics[topic] = def.Name
		}
	}
}

// Delete forgets an object of any kind.
func (d *Directory) Delete(id object.ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	def := d.defs[id]
	if def == nil {
		return
	}
	delete(d.defs, id)
	switch def.Kind {
	case object.User:
		delete(d.accounts, def.Name)
		d.userSpellings.remove(Fold(def.Name), def.Name)
	case object.AuthInfo:
		delete(d.authInfos, def.Name)
		d.review()
	case object.AuthRec:
		r := ReadRecord(def)
		g := d.grants[holder{r.Entity, r.Type}]
		g.generic.remove(r.Profile)
		if delete(g.rights, r.Profile); len(g.rights) == 0 {
			delete(d.grants, holder{r.Entity, r.Type})
			d.holderSpellings.remove(holder{r.Entity.folded(), r.Type}, holder{r.Entity, r.Type})
		}
	case object.Topic:
		delete(d.topics, def.Text("TOPICSTR"))
	}
}

// IsAdmin reports whether s has every right by being an administrator.
func (d *Directory) IsAdmin(s Subject) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	a, _, _ := d.accountOf(s)
	return a != nil && a.Admin
}

func (d *Directory) account(name string) *account {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.accounts[name]
}

// RecordsOf lists the records that are for exactly that object, in no order.
func (d *Directory) RecordsOf(t Type, name string) (records []Record) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for h, g := range d.grants {
		if rights, ok := g.rights[name]; ok && h.Type == t && !isGeneric(name) {
			records = append(records, Record{t, name, h.Entity, rights})
		}
	}
	return records
}

// RightsOf is what an entity has on an object, a user's groups included.
func (d *Directory) RightsOf(e Entity, t Type, name string) Rights {
	d.mu.RLock()
	defer d.mu.RUnlock()
	a := d.accounts[e.Name]
	if e.Group || a == nil {
		a = &account{entities: []Entity{e}}
	}
	return d.rights(a, t, name)
}

// rights adds up the most specific record of the user and of each of its groups.
func (d *Directory) rights(a *account, t Type, name string) (all Rights) {
	if a.Admin {
		return t.Of(everyRight)
	}
	for _, class := range ClassSpellings {
		all |= d.recorded(a, t, class) & Create
	}
	return all | d.recorded(a, t, name)
}

func (d *Directory) recorded(a *account, t Type, name string) (all Rights) {
	if a.outside != nil {
		return d.outsideRights(a, t, name)
	}
	for _, e := range a.entities {
		if g := d.grants[holder{e, t}]; g != nil {
			if profile, ok := g.best(name); ok {
				all |= g.rights[profile]
			}
		}
	}
	return all
}

// best is the profile of the most specific record that covers the name.
func (g *grants) best(name string) (profile string, found bool) {
	if _, exact := g.rights[name]; exact && !isGeneric(name) || isClass(name) {
		return name, exact
	}
	return g.generic.best(name)
}

// objectsOf lists the objects on which a right meets the need, the nearest first.
// Rights only add up down the topic tree, so whatever a wildcard can match is
// covered by what stands above the wildcard.
func (d *Directory) objectsOf(need Need) (names []string) {
	if !need.Below {
		return []string{need.Name}
	}
	for end := len(need.Name); end > 0; end = strings.LastIndexByte(need.Name[:end], '/') {
		if name, ok := d.topics[need.Name[:end]]; ok {
			names = append(names, name)
		}
	}
	return append(names, object.BaseTopic)
}

func (d *Directory) meets(a *account, need Need) bool {
	if need.Admin != "" {
		return a.Admin
	}
	return need.AnyOf == 0 || slices.ContainsFunc(d.objectsOf(need), func(name string) bool { return d.rights(a, need.Type, name)&need.AnyOf != 0 })
}

// Allows is Authorize that records nothing, for choosing what to show.
func (d *Directory) Allows(s Subject, need Need) bool {
	problem, _ := d.refusal(s, need)
	return problem == ""
}

// Check is Authorize that records nothing.
func (d *Directory) Check(s Subject, need Need) error {
	if problem, remedy := d.refusal(s, need); problem != "" {
		return reason.NotAuthorized.Errorf("%s; %s", problem, remedy)
	}
	return nil
}

// Authorize answers reason.NotAuthorized, with the command that would put that
// right, unless s may connect and has what is needed. It records a refusal.
func (d *Directory) Authorize(s Subject, need Need) error {
	problem, remedy := d.refusal(s, need)
	if problem == "" {
		return nil
	}
	d.refusals.Record(s.User+"\n"+host(s.Address)+"\n"+problem, errlog.Entry{
		ID: "AMQ8077W", Text: fmt.Sprintf("Refused %v: %s.", s, problem), Action: "If this should be allowed, " + remedy,
	})
	return reason.NotAuthorized.Errorf("%s; %s", problem, remedy)
}

func (d *Directory) refusal(s Subject, need Need) (problem, remedy string) {
	if s.Trusted {
		return "", ""
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	a, problem, remedy := d.accountOf(s)
	switch {
	case !d.loginRequired() && IsRemote(s.Address):
		return "no user is defined, so only clients on the queue manager's own machine are served", "add a user there with: keelq user add NAME"
	case !d.loginRequired() && !s.Assigned:
		return "", ""
	case s.User == "" && d.policy.Fault != "":
		return d.policy.Fault + ", so every client must log in as one of keelq's own users", "define that object, or alter CONNAUTH"
	case s.User == "":
		return "this queue manager has users, so every client must log in", "connect with a user name and password"
	case a == nil:
		return problem, remedy
	case !d.meets(a, OnQMgr(Connect)):
		need = OnQMgr(Connect)
	case d.meets(a, need):
		return "", ""
	case need.Admin != "":
		return fmt.Sprintf("user %s is not an administrator, and only those may %s", s.User, need.Admin), "use a user that was added with --admin, or the keelq command on the queue manager's machine"
	}
	what := fmt.Sprintf("%s %.255s", strings.ToLower(string(need.Type)), need.Name)
	if need.Type == QMgr {
		what = "the queue manager"
	}
	// Of several rights that would do, the last is the one that is not administrative.
	names := need.AnyOf.names()
	least, _ := ParseRights(names[len(names)-1:])
	grant := Record{need.Type, d.objectsOf(need)[0], Entity{Name: s.User}, least}
	problem = fmt.Sprintf("user %s lacks the right %s on %s", s.User, strings.Join(names, " or "), what)
	if s.Assigned && d.policy.LDAP != nil && d.accounts[s.User] == nil {
		problem += fmt.Sprintf(" (an MCAUSER is not looked up in the directory %s, so its groups there do not count)", d.policy.AuthInfo)
	}
	return problem, d.adviseOn(need, grant)
}

// adviseOn says so where the nearest topic object is the one above every topic.
func (d *Directory) adviseOn(need Need, grant Record) string {
	if !need.Below || grant.Profile != object.BaseTopic {
		return "an administrator can grant it with " + grant.Command()
	}
	why := ""
	if end := strings.LastIndexByte(need.Name, '/'); end >= 0 && d.topics[need.Name[:end+1]] != "" {
		why = fmt.Sprintf("as in IBM MQ, the topic object for %.255s is not above it, since that ends in an empty level; ", need.Name[:end+1])
	}
	return why + "an administrator can define a topic object at or above it and grant the right on that, or grant it on every topic with " + grant.Command()
}

// IsRemote reports whether address is an IP address and port beyond loopback.
func IsRemote(address string) bool {
	ip, err := netip.ParseAddrPort(address)
	return err == nil && !ip.Addr().Unmap().IsLoopback()
}

// host is the part of an address that a client cannot change at will.
func host(address string) string {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return address
	}
	ip := parsed.Addr().Unmap()
	if ip.Is6() {
		return netip.PrefixFrom(ip.WithZone(""), 64).Masked().String()
	}
	return ip.String()
}
