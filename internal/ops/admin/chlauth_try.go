package admin

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// TrialRequest is the caller that MATCH(RUNCHECK) imagines.
type TrialRequest struct {
	Channel, Address string
	// User has logged in. Partner is set for a queue manager.
	User, Partner string
	// Subject and Issuer are those of its certificate, if it has one.
	Subject, Issuer string
}

// Trial is what would become of a caller.
type Trial struct {
	// Rules are those that apply, as rows.
	Rules []Object
	// Refusal is empty if the caller would run as User.
	Refusal, User string
	Warnings      []string
}

// Check reports what is wrong with the request, which needs no queue manager.
func (r TrialRequest) Check() error {
	_, err := r.client()
	return err
}

func (r TrialRequest) client() (c engine.Client, err error) {
	address, badAddress := netip.ParseAddr(r.Address)
	switch {
	case strings.Contains(r.Channel+r.User+r.Partner, "*"):
		return c, reason.OptionsError.Errorf("MATCH(RUNCHECK) tries one caller on one channel; give names without *")
	case badAddress != nil:
		return c, reason.OptionsError.Errorf("MATCH(RUNCHECK) needs the caller's IP address, not %.60q; give one, as in ADDRESS('10.1.2.3')", r.Address)
	}
	c = engine.Client{Address: netip.AddrPortFrom(address, 0).String(), TLS: &tls.ConnectionState{HandshakeComplete: true, Version: tls.VersionTLS13}}
	if r.Subject+r.Issuer != "" {
		cert, err := chlauth.Imagine(r.Subject, r.Issuer)
		if err != nil {
			return c, reason.OptionsError.Errorf("%w", err)
		}
		c.TLS.VerifiedChains = [][]*x509.Certificate{{cert}}
	}
	return c, nil
}

// Try puts an imagined caller to the code that admits real ones. q chooses the attributes of the rows.
func (a Rules) Try(r TrialRequest, q Query) (t Trial, err error) {
	t.Rules, err = a.list(q, RuleFields, rulesNeed, func(l *listing) error {
		d, err := a.decide(r)
		if err != nil {
			return err
		}
		if t.User = d.Client.Subject().User; d.Err != nil {
			t.Refusal = reason.Text(d.Err)
		}
		for _, v := range []chlauth.Verdict{d.Address, d.Map, d.Block} {
			for _, rule := range v.Warnings {
				t.Warnings = append(t.Warnings, fmt.Sprintf("the rule %v would refuse the caller, but has WARN(YES)", rule))
			}
			if v.Rule != nil {
				addRule(l, v.Rule)
			}
			if v.Refuses() {
				t.Refusal = fmt.Sprintf("the rule %v keeps it out", v.Rule)
			}
		}
		if def := a.m.Object(object.Channel, r.Channel); def != nil {
			t.Refusal = cmp.Or(t.Refusal, a.view().LacksTLS(def))
		}
		if d.Client.Login.Outside != nil && r.User != "" {
			t.Warnings = append(t.Warnings, "user "+r.User+" is not one of keelq's own users, and was tried without its groups and its other names")
		}
		if !a.index().Enabled() {
			t.Warnings = append(t.Warnings, "no rule applies under CHLAUTH(DISABLED)")
		}
		return nil
	})
	return t, err
}

func (a Rules) decide(r TrialRequest) (d engine.Decision, err error) {
	client, err := r.client()
	if err != nil {
		return d, err
	}
	client = client.LoggedIn(a.identityOf(r.User))
	gate, def := a.m.Channels().Gate, a.m.Object(object.Channel, r.Channel)
	switch {
	case def != nil && def.ChannelType().Answers && r.Partner != "":
		client.Trusted = r.User == "" // IBM MQ's form of the question has no login to judge
		return gate.TryPartner(client, r.Partner, def).Decision, nil
	case def != nil && def.ChannelType().Answers:
		return d, reason.OptionsError.Errorf("channel %s is for queue managers; give QMNAME", r.Channel)
	case def != nil && r.Partner != "":
		return d, reason.OptionsError.Errorf("channel %s is a %s, which no queue manager can call; leave out QMNAME", r.Channel, def.ChannelType().Name)
	}
	client.Channel = r.Channel
	if d = gate.Try(client); errors.Is(d.Err, reason.UnknownChannel) {
		return d, reason.UnknownObject.Errorf("%s has no channel %s that can be called; DISPLAY CHANNEL(*) lists them", a.Name(), r.Channel)
	}
	return d, nil
}

// identityOf is what a login with that name would yield, as far as can be known without asking anybody.
func (a Rules) identityOf(name string) auth.Identity {
	who, directory := auth.Identity{User: name}, a.m.Directory()
	if name == "" || !directory.LoginRequired() {
		return who
	}
	switch who.Proof = auth.ByPassword; {
	case a.m.Object(object.User, name) != nil:
	case directory.Policy().LDAP != nil:
		who.Outside = &auth.Outside{AuthInfo: directory.Policy().LDAP.Name, Aliases: []string{auth.Fold(name)}}
	case a.m.Login().TakesTokens():
		who.Outside = &auth.Outside{}
	}
	return who
}
