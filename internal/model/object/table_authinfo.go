package object

import "slices"

// The values of AUTHTYPE.
const (
	IDPWOS   = "IDPWOS"
	IDPWLDAP = "IDPWLDAP"
	CRLLDAP  = "CRLLDAP"
	OCSP     = "OCSP"
)

// Each AUTHTYPE has a default object, whose name is AuthInfoPrefix and the type.
const (
	AuthInfoPrefix  = "SYSTEM.DEFAULT.AUTHINFO."
	DefaultAuthInfo = AuthInfoPrefix + IDPWOS
)

// NewAuthInfo returns a type's default object. That of IDPWOS is in force on a new
// queue manager, so unlike IBM MQ's it demands nothing and delays nobody.
func NewAuthInfo(authType string) *Def {
	attrs := map[string]string{"AUTHTYPE": authType}
	if authType == IDPWLDAP {
		attrs["CHCKCLNT"], attrs["FAILDLAY"] = "REQUIRED", "1"
	}
	return (&Def{Kind: AuthInfo, Name: AuthInfoPrefix + authType}).With(attrs)
}

func authInfoRows() []Attr {
	of := func(types []string, rows ...Attr) []Attr {
		for i := range rows {
			rows[i].Subtypes = types
		}
		return on([]Kind{AuthInfo}, rows...)
	}
	const demands = "OPTIONAL NONE REQUIRED REQDADM"
	return slices.Concat(
		of(nil,
			oneOf("AUTHTYPE", "IDPWOS IDPWLDAP CRLLDAP OCSP").acts("IDPWOS is keelq's own users, and IDPWLDAP a directory as well. The others are only stored"),
			text("DESCR", 64).acts("A description, for people"),
		),
		of([]string{IDPWOS, IDPWLDAP},
			oneOf("ADOPTCTX", "YES NO").acts("Whether the user who logged in counts before a channel's MCAUSER"),
			oneOf("CHCKCLNT", demands).acts("REQUIRED demands a password or token of every client, and REQDADM of administrators"),
			oneOf("CHCKLOCL", demands).warned("the local keelq command and an embedding program never log in", "NONE"),
			number("FAILDLAY", "0", 0, 60).acts("Seconds before a wrong password is answered"),
		),
		of([]string{IDPWOS}, oneOf("AUTHENMD", "OS PAM").warned("passwords are checked against keelq's own users, not by PAM")),
		of([]string{IDPWLDAP, CRLLDAP},
			text("CONNAME", 264).acts("The directory: host(port), or several with commas, tried in turn").aims(),
			text("LDAPUSER", 1024).acts("The DN as which it searches. If blank, it searches anonymously").aims(),
			text("LDAPPWD", 1024).acts("That DN's password, which is never shown").secret(),
		),
		of([]string{IDPWLDAP},
			oneOf("SECCOMM", "NO YES ANON").acts("YES and ANON use TLS, and YES offers the queue manager's certificate").aims(),
			text("BASEDNU", 1024).acts("The DN below which users are found"),
			text("CLASSUSR", 128).acts("Users' object class. If blank, inetOrgPerson"),
			text("SHORTUSR", 256).acts("The attribute that gives a user's name in keelq"),
			text("USRFIELD", 128).acts("The attribute that has the name with which a user logs in. If blank, SHORTUSR"),
			oneOf("AUTHORMD", "OS SEARCHGRP SEARCHUSR SRCHGRPSN").acts("Whether groups list members' DNs (SEARCHGRP) or short names (SRCHGRPSN), or users list groups (SEARCHUSR). OS reads no groups"),
			text("BASEDNG", 1024).acts("The DN below which groups are found"),
			text("CLASSGRP", 128).acts("Groups' object class. If blank, groupOfNames"),
			text("GRPFIELD", 128).acts("The attribute that gives a group's name. If blank, cn"),
			text("FINDGRP", 1024).acts("The attribute that AUTHORMD reads. If blank, member, memberUid or memberOf"),
			oneOf("NESTGRP", "NO YES").acts("Whether a user is also in the groups that its groups are in"),
			text("ADMINGRP", 255).acts("The group whose members are administrators").own(),
		),
		of([]string{OCSP}, text("OCSPURL", 256).kept("The responder, which is never asked")),
	)
}
