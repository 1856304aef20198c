// Package admission makes the one decision on a network client, for every front end: whether
// its channel lets it in, and with whose rights. It does no I/O and reads no clock.
package admission

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// Gate judges clients by the definitions in a catalog.
type Gate struct {
	catalog   *catalog.Catalog
	directory *auth.Directory
	log       errlog.Limiter
	// halted has the channels whose STOP is not in the log, as on a full disk.
	halted map[object.ID]bool
}

// New returns a gate that tells report of its refusals.
func New(c *catalog.Catalog, d *auth.Directory, report func(errlog.Entry)) *Gate {
	return &Gate{catalog: c, directory: d, log: errlog.Limiter{Report: report}, halted: map[object.ID]bool{}}
}

var shippedDefault = object.ShippedChannel(object.AMQP)

// Channel returns the client channel of that name, or nil. There is always a default one, although it
// can be deleted, and a group cannot store it before all its members have been upgraded.
func (g *Gate) Channel(name string) *object.Def {
	if def := g.catalog.Def(object.Channel, name); def != nil && def.ChannelType().ForClients {
		return def
	} else if name == object.DefaultClientChannel {
		return shippedDefault
	}
	return nil
}

// InAnotherCase is the channel whose name differs from that only by case, unless one has that very name.
func (g *Gate) InAnotherCase(name string) (other string) {
	if name == "" || g.catalog.Def(object.Channel, name) != nil {
		return ""
	}
	for def := range g.catalog.Defs(object.Channel) {
		if strings.EqualFold(def.Name, name) {
			other = max(other, def.Name)
		}
	}
	return other
}

// SetHalted stops a channel whatever its definition remembers, or no longer does.
func (g *Gate) SetHalted(id object.ID, halted bool) {
	if delete(g.halted, id); halted {
		g.halted[id] = true
	}
}

// IsStopped reports whether an operator has shut the channel.
func (g *Gate) IsStopped(def *object.Def) bool {
	return g.halted[def.ID] || def.Text(object.ChannelState) == object.ChannelStopped
}

// Decision is what becomes of a client.
type Decision struct {
	// Client has its final user, as far as the decision went.
	Client Client
	// These are the rules' verdicts on its address, on the caller, and on its final user.
	Address, Map, Block chlauth.Verdict
	// Err is nil if it is admitted.
	Err error

	hint  string       // ends the error log's description of the client
	entry errlog.Entry // for a refusal that neither a verdict nor the directory reports
}

// Admit returns the client with its final user, and logs a refusal. One that has no channel, or
// that has been admitted already, comes back as it is.
func (g *Gate) Admit(c Client) (Client, error) {
	if c.Channel == "" || c.admitted {
		return c, nil
	}
	d := g.decide(c, g.directory.Authorize)
	if d.Err != nil && c.Channel == object.DefaultClientChannel {
		g.pointToChannel(&d)
	}
	if d.Err != nil || d.Map.Warnings != nil || d.Block.Warnings != nil {
		g.report(&d)
	}
	d.Client.admitted = d.Err == nil
	return d.Client, d.Err
}

// Try is Admit that logs nothing, for a client that is only imagined.
func (g *Gate) Try(c Client) Decision { return g.decide(c, g.directory.Check) }

func (g *Gate) decide(c Client, authorize func(auth.Subject, auth.Need) error) Decision {
	d, def := Decision{Client: c}, g.Channel(c.Channel)
	if (def == nil || !c.Settling) && !g.isOpen(&d, def) {
		return d
	}
	if id, problem, remedy := channel.TLSOf(def).RefusesClient(c.TLS); problem != "" {
		return d.refused(id, reason.NotAuthorized, problem, remedy)
	}
	if !g.consultRules(&d, chlauth.Caller{Channel: c.Channel, User: c.Login}) {
		return d.blocked(cmp.Or(d.Address.Rule, d.Map.Rule))
	}
	rule, policy := cmp.Or(d.Map.Rule, &chlauth.Rule{}), g.directory.Policy()
	d.Client = g.withFinalUser(c, def.Text("MCAUSER"), policy.Adopt, rule)
	subject := d.Client.Subject()
	if subject.Assigned && channel.AdmitsNobody(subject.User) {
		return d.refused("KLQ0800E", reason.NotAuthorized, fmt.Sprintf("its MCAUSER is %s, which admits nobody", subject.User),
			"use another channel, or have an administrator give this client a user with SET CHLAUTH and USERSRC(MAP)")
	}
	privileged := g.directory.IsAdmin(subject)
	if proof := c.Login.Proof; proof != auth.ByPassword && proof != auth.ByToken && demandsPassword(policy, rule, privileged) {
		remedy := "connect with a user name and password"
		if !g.directory.LoginRequired() {
			remedy = "there are no users yet, so add one with keelq user add NAME, and " + remedy
		}
		return d.refused("AMQ5540E", reason.NotAuthorized, "CHCKCLNT demands a password or a token, and none has been checked", remedy)
	}
	if subject.User != "" {
		d.Block = g.catalog.Rules.BlockedUser(c.Channel, auth.Identity{User: subject.User, Outside: subject.Outside}, privileged)
	}
	if d.Block.Refuses() {
		return d.blocked(d.Block.Rule)
	}
	if d.Client.Login.Proof == auth.Unproved && c.Certificate() != nil && g.directory.LoginRequired() {
		return d.refused("KLQ0815E", reason.NotAuthorized, "it has not logged in, and no SSLPEERMAP of this channel maps its certificate",
			"use the channel that the certificate is for, map it on this one with SET CHLAUTH, or send a password")
	}
	// This is also what demands proof, whichever user the client has been given.
	d.Err = authorize(subject, auth.Need{})
	return d
}

// consultRules reports whether the caller may go on. The port has judged its address already, unless
// the connection is older than the rule or than the end of the restart.
func (g *Gate) consultRules(d *Decision, caller chlauth.Caller) bool {
	caller.Address, caller.Certificate = chlauth.AddressOf(d.Client.Address), d.Client.Certificate()
	if d.Address = g.catalog.Rules.BlockedAddress(caller.Address); d.Address.Refuses() {
		return false
	}
	d.Map = g.catalog.Rules.Map(caller)
	return !d.Map.Refuses()
}

// isOpen refuses all that do not even get to be judged.
func (g *Gate) isOpen(d *Decision, def *object.Def) bool {
	switch {
	case def == nil:
		*d = d.refused("AMQ9519E", reason.UnknownChannel, "there is no such SVRCONN or AMQP channel on "+g.catalog.Name, "check the name and its case")
	case g.IsStopped(def):
		*d = d.refused("KLQ0801E", reason.ChannelNotAvailable, "it is STOPPED", fmt.Sprintf("an operator can open it with START CHANNEL('%s')", def.Name))
	case def.Int("MAXINST") == 0 || def.Int("MAXINSTC") == 0:
		d.checkRoom(def, Count{})
	}
	return d.Err == nil
}

// withFinalUser takes the strongest of the channel's MCAUSER, the user who has logged in, and a map.
// An MCAUSER that is there to shut the channel yields only to a map.
func (g *Gate) withFinalUser(c Client, mcaUser string, adopt bool, rule *chlauth.Rule) Client {
	proved := c.Login.Proof != auth.Unproved
	switch {
	case g.assigns(rule):
		return g.withMappedUser(c, rule)
	// Scripts give a channel to mqm to switch checks off, which must not make everyone an administrator.
	case rule.Source == chlauth.Mapped, mcaUser == "", g.directory.MeansAdministrator(mcaUser), proved && adopt && !channel.AdmitsNobody(mcaUser):
		return c
	}
	return c.assignedTo(mcaUser)
}

// assigns reports whether a map changes its caller's user.
func (g *Gate) assigns(rule *chlauth.Rule) bool {
	return rule.Source == chlauth.Mapped && (rule.Type.MatchesProof() || !g.directory.MeansAdministrator(rule.MCAUser))
}

// withMappedUser takes a certificate that the rule has matched as proof.
func (g *Gate) withMappedUser(c Client, rule *chlauth.Rule) Client {
	if c.Login.Proof == auth.Unproved && rule.Type == chlauth.SSLPeerMap {
		c.Login = auth.Identity{User: c.SubjectName(), Proof: auth.ByCertificate, Outside: &auth.Outside{}}
	}
	c.madeAdmin = g.directory.MeansAdministrator(rule.MCAUser)
	return c.assignedTo(rule.MCAUser)
}

func demandsPassword(policy auth.Policy, rule *chlauth.Rule, privileged bool) bool {
	return policy.CheckClient == auth.CheckRequired || rule.Check == chlauth.Required ||
		privileged && (policy.CheckClient == auth.CheckAdmins || rule.Check == chlauth.RequiredOfAdmins)
}

// Count is how many instances a channel has, and how many of those are from one client's address.
type Count struct{ All, FromHost int }

// Seat lets an admitted client have one more instance of its channel, and returns that channel.
func (g *Gate) Seat(c Client, have Count) (*object.Def, error) {
	d, def := Decision{Client: c}, g.Channel(c.Channel)
	if g.isOpen(&d, def) {
		d.checkRoom(def, have)
	}
	if d.Err != nil {
		g.report(&d)
	}
	return def, d.Err
}

func (d *Decision) checkRoom(def *object.Def, have Count) {
	const remedy = "close a connection, or raise the limit with ALTER CHANNEL"
	if most := def.Int("MAXINST"); int64(have.All) >= most {
		*d = d.refused("AMQ9489E", reason.ChannelNotAvailable, fmt.Sprintf("it has reached MAXINST(%d)", most), remedy)
	} else if most := def.Int("MAXINSTC"); int64(have.FromHost) >= most {
		*d = d.refused("AMQ9490E", reason.ChannelNotAvailable, fmt.Sprintf("it has reached MAXINSTC(%d) for that address", most), remedy)
	}
}
