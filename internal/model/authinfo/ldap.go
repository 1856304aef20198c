// Package authinfo says what the definition of a directory means.
package authinfo

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// The values of AUTHORMD that read groups.
const (
	GroupsListDNs   = "SEARCHGRP"
	GroupsListNames = "SRCHGRPSN"
	UsersListGroups = "SEARCHUSR"
)

// LDAP is what an AUTHINFO object of type IDPWLDAP means.
type LDAP struct {
	Name    string
	Servers []channel.Address
	// OfferCertificate implies TLS.
	TLS, OfferCertificate bool
	BindDN                string
	BindPassword          channel.Secret
	Users, Groups         Subtree
	// LoginAttr has the name with which a user logs in.
	LoginAttr string
	// Method is a value of AUTHORMD, or empty if groups are not read. MemberAttr is what it reads.
	Method, MemberAttr string
	Nested             bool
}

// Subtree is where a directory has its users, or its groups.
type Subtree struct{ Base, Class, NameAttr string }

var attributeName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]*$`)

// IsAttribute reports whether text can stand for an attribute in a filter, which has no way to escape one.
func IsAttribute(text string) bool { return attributeName.MatchString(text) }

// ReadLDAP refuses what no directory could mean. What it returns may still lack something.
func ReadLDAP(def *object.Def) (s LDAP, err error) {
	for _, name := range [...]string{"SHORTUSR", "USRFIELD", "GRPFIELD", "FINDGRP"} {
		if value := def.Text(name); value != "" && !IsAttribute(value) {
			return s, fmt.Errorf("%s cannot be %.40q; give the name of one LDAP attribute, such as uid or member", name, value)
		}
	}
	s = LDAP{
		Name: def.Name, TLS: def.Text("SECCOMM") != "NO", OfferCertificate: def.Text("SECCOMM") == "YES",
		BindDN: def.Text("LDAPUSER"), BindPassword: channel.Secret(def.Text("LDAPPWD")),
		Users:     Subtree{def.Text("BASEDNU"), cmp.Or(def.Text("CLASSUSR"), "inetOrgPerson"), def.Text("SHORTUSR")},
		Groups:    Subtree{def.Text("BASEDNG"), cmp.Or(def.Text("CLASSGRP"), "groupOfNames"), cmp.Or(def.Text("GRPFIELD"), "cn")},
		LoginAttr: cmp.Or(def.Text("USRFIELD"), def.Text("SHORTUSR")), Nested: def.Text("NESTGRP") == "YES",
	}
	usual := map[string]string{GroupsListDNs: "member", GroupsListNames: "memberUid", UsersListGroups: "memberOf"}
	if method := def.Text("AUTHORMD"); usual[method] != "" {
		s.Method, s.MemberAttr = method, cmp.Or(def.Text("FINDGRP"), usual[method])
	}
	port := uint16(389)
	if s.TLS {
		port = 636
	}
	s.Servers, err = channel.ParseConnName(def.Text("CONNAME"), port)
	return s, err
}

// Lacks names an attribute without which nobody can log in, or is empty.
func (s LDAP) Lacks() string {
	switch {
	case len(s.Servers) == 0:
		return "CONNAME"
	case s.Users.NameAttr == "":
		return "SHORTUSR"
	case s.BindDN != "" && s.BindPassword == "":
		return "LDAPPWD"
	case s.Method != "" && s.Groups.Base == "":
		return "BASEDNG"
	}
	return ""
}
