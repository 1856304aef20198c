// Package chlauth holds channel authentication rules, and finds those that apply to a caller.
// It only matches: it does no I/O, and decides nothing about logins or rights.
package chlauth

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// Type says what a rule matches.
type Type string

// The types of rule.
const (
	SSLPeerMap Type = "SSLPEERMAP"
	UserMap    Type = "USERMAP"
	QMgrMap    Type = "QMGRMAP"
	AddressMap Type = "ADDRESSMAP"
	BlockUser  Type = "BLOCKUSER"
	BlockAddr  Type = "BLOCKADDR"
)

// Types has the maps first, in their order of precedence.
var Types = []Type{SSLPeerMap, UserMap, QMgrMap, AddressMap, BlockUser, BlockAddr}

// MatchesProof reports whether a map of this type goes by who a caller has proved to be.
func (t Type) MatchesProof() bool { return t == UserMap || t == SSLPeerMap }

// Source is a USERSRC: what a map does with a caller.
type Source string

// The sources. Every BLOCKUSER and BLOCKADDR rule has NoAccess.
const (
	// Mapped gives the caller the rights of the rule's MCAUser.
	Mapped Source = "MAP"
	// Channel changes no user.
	Channel  Source = "CHANNEL"
	NoAccess Source = "NOACCESS"
)

// Check is a CHCKCLNT: whether a map demands a password of a client.
type Check string

// The demands.
const (
	AsQMgr           Check = "ASQMGR"
	RequiredOfAdmins Check = "REQDADM"
	Required         Check = "REQUIRED"
)

// Admins stands in a USERLIST for every privileged user.
const Admins = "*MQADMIN"

// Rule is one CHLAUTH record. It is never changed.
type Rule struct {
	Type Type
	// ClientUser is the CLNTUSER of a USERMAP.
	ClientUser string

	Profile string
	Source  Source
	MCAUser string
	Check   Check
	// Warn makes a rule with NoAccess report a caller that it would refuse.
	Warn bool
	// Altered is in Unix milliseconds.
	Altered int64

	attrs            map[string]string
	profile, partner glob
	address          addresses
	subject, issuer  DN
	users            []string
	blocked          []addresses
}

// New checks a rule that is given by MQSC keyword. The items of a list are separated by Separator.
func New(profile string, attrs map[string]string) (*Rule, error) {
	r, err := identify(profile, attrs)
	if err == nil {
		err = r.checkEffect()
	}
	return r, err
}

// identify is New for a rule that is only to be found, so need not say what it does.
func identify(profile string, attrs map[string]string) (*Rule, error) {
	tidied, err := tidy(profile, attrs)
	if err != nil {
		return nil, err
	}
	r, err := parse(tidied)
	if err != nil {
		return nil, reason.OptionsError.Errorf("%w", err)
	}
	return r, nil
}

// Read is the reverse of Def.
func Read(def *object.Def) *Rule {
	r, _ := parse(def.Attrs) // New has checked it
	r.Altered = def.Altered
	return r
}

func parse(attrs map[string]string) (*Rule, error) {
	r := &Rule{
		Type: Type(attrs["TYPE"]), Profile: attrs["CHLAUTH"], ClientUser: attrs["CLNTUSER"], MCAUser: attrs["MCAUSER"], Warn: attrs["WARN"] == "YES",
		attrs: attrs, profile: parseGlob(attrs["CHLAUTH"]), partner: parseGlob(attrs["QMNAME"]), users: items(attrs["USERLIST"]),
	}
	r.Source, r.Check = Source(r.Text("USERSRC")), Check(r.Text("CHCKCLNT"))
	if r.Type.List() != "" {
		r.Source = NoAccess
	}
	var badAddress, badSubject, badIssuer error
	r.address, badAddress = parseAddresses(cmp.Or(attrs["ADDRESS"], "*"))
	r.subject, badSubject = ParseDN("SSLPEER", attrs["SSLPEER"])
	r.issuer, badIssuer = ParseDN("SSLCERTI", attrs["SSLCERTI"])
	for _, text := range items(attrs["ADDRLIST"]) {
		a, err := parseAddresses(text)
		r.blocked, badAddress = append(r.blocked, a), cmp.Or(badAddress, err)
	}
	return r, cmp.Or(badAddress, badSubject, badIssuer)
}

func items(list string) []string {
	return strings.FieldsFunc(list, func(c rune) bool { return string(c) == Separator })
}

// Text is the value of an attribute, or its default.
func (r *Rule) Text(keyword string) string {
	return cmp.Or(r.attrs[keyword], attrByName[keyword].Default)
}

// Has reports whether the attribute means something for a rule of this type and USERSRC.
func (r *Rule) Has(keyword string) bool {
	switch keyword {
	case "TYPE":
		return true
	case "MCAUSER":
		return r.Source == Mapped
	case "WARN":
		return r.Source == NoAccess
	case "CHCKCLNT":
		return r.Source != NoAccess && r.Type != QMgrMap
	}
	return slices.Contains(r.Type.Attrs(), keyword)
}

// Users lists the users that the rule matches or maps to.
func (r *Rule) Users() []string {
	return slices.Concat(r.users, items(r.ClientUser), items(r.MCAUser))
}

// Def is the rule's stored form.
func (r *Rule) Def() *object.Def {
	return &object.Def{Kind: object.ChlAuth, Name: r.ObjectName(), Attrs: r.attrs}
}

// ObjectName is a hash of whom the rule matches, however that was spelled. A profile has one list
// of each type.
func (r *Rule) ObjectName() string {
	text := fmt.Appendf(nil, "%q %s %q %q %t", r.Profile, r.Type, r.ClientUser, r.attrs["QMNAME"], r.attrs["ADDRESS"] != "")
	for _, s := range r.address {
		text = fmt.Appendf(text, " %d-%d", s.low, s.high)
	}
	for i, dn := range []DN{r.subject, r.issuer} {
		for _, c := range dn {
			text = fmt.Appendf(text, " %d%s=%q", i, fields[c.field].name, []string(c.value))
		}
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%X", sum[:16])
}

// String names the rule, in the words that SET CHLAUTH needs to find it.
func (r *Rule) String() string {
	return r.spell("SSLPEER", "SSLCERTI", "CLNTUSER", "QMNAME", "ADDRESS")
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

func (r *Rule) spell(keywords ...string) string {
	text := fmt.Sprintf("CHLAUTH(%s) TYPE(%s)", quote(r.Profile), r.Type)
	for _, keyword := range keywords {
		value := r.attrs[keyword]
		switch {
		case value == "":
			continue
		case keyword == r.Type.List():
			value = strings.ReplaceAll(quote(value), Separator, "','")
		case attrByName[keyword].Type == object.String:
			value = quote(value)
		}
		text += " " + keyword + "(" + value + ")"
	}
	return text
}

// Overlaps reports whether some channel would be matched by both the pattern and the rule's profile.
func (r *Rule) Overlaps(pattern string) bool { return r.profile.overlaps(parseGlob(pattern)) }

// Compare orders rules by IBM MQ's precedence, the strongest first. It is 0 only for two rules
// with one ObjectName.
func Compare(a, b *Rule) int {
	if order := cmp.Or(a.profile.compare(b.profile), cmp.Compare(slices.Index(Types, a.Type), slices.Index(Types, b.Type))); order != 0 {
		return order
	}
	return cmp.Or(
		a.subject.compare(b.subject), a.issuer.compare(b.issuer), cmp.Compare(a.ClientUser, b.ClientUser), a.partner.compare(b.partner),
		a.address.compare(b.address), firstIf(a.attrs["ADDRESS"] != "", b.attrs["ADDRESS"] != ""),
	)
}

// firstIf orders what has some quality before what lacks it.
func firstIf(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
