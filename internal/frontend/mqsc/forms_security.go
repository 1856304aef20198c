package mqsc

import (
	"cmp"
	"context"
	"strings"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/ops/admin"
)

func securityForms() []*form {
	rights := strings.Join(auth.RightKeywords(), " ")
	whose := admin.Fields{
		keywordOption("OBJTYPE", strings.Join(auth.Types, " "), "The type of object"),
		nameOption("PRINCIPAL", "A user"), nameOption("GROUP", "A group"), nameOption("SERVCOMP", "Accepted"),
	}
	record := whose.With(admin.Fields{nameOption("PROFILE", "An object's name, or a generic one with ?, * and **")})
	lists := []string{"PRINCIPAL", "GROUP", "AUTHADD", "AUTHRMV"}
	check := func(s *statement) error { return authRecRequest(s).Check() }
	return []*form{
		{
			verb: "SET", object: "AUTHREC", help: "Gives rights to users and groups, or takes them away", lists: lists, check: check,
			options: record.With(admin.Fields{keywordOption("AUTHADD", rights, "The rights to give"), keywordOption("AUTHRMV", rights, "The rights to take away first")}),
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				change, err := a.Security().SetAuthRec(ctx, authRecRequest(s))
				return changed("AMQ8862I", "Authority record set", change, err)
			},
		},
		{
			verb: "DELETE", object: "AUTHREC", help: "Deletes an authority record", lists: lists, check: check,
			options: record.With(admin.Fields{keywordOption("IGNSTATE", "NO YES", "YES succeeds if there is no such record")}),
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				return done("AMQ8863I", "Authority record deleted", a.Security().DeleteAuthRec(ctx, authRecRequest(s)))
			},
		},
		{
			verb: "DISPLAY", object: "AUTHREC", help: "Shows authority records", shows: admin.AuthRecFields,
			options: record.With(admin.Fields{keywordOption("MATCH", "PROFILE EXACT MEMBERSHIP", "EXACT leaves out the generic profiles that cover PROFILE; MEMBERSHIP adds the user's groups")}),
			run:     view{id: "AMQ8864I", title: "Authority record details", noneID: "AMQ8459I", nameKey: "PROFILE", untyped: true, list: listAuthRecs}.run,
		},
		{
			verb: "DISPLAY", object: "ENTAUTH", help: "Shows all that a user or group may do to one object", shows: admin.AuthRecFields,
			options: whose.With(admin.Fields{nameOption("OBJNAME", "The object")}), lists: lists, check: check,
			run: displayEntAuth,
		},
		{
			verb: "REFRESH", object: "SECURITY", name: anyOrNoName, help: "Forgets what a directory has said, and tells how clients log in",
			options: admin.Fields{keywordOption("TYPE", "AUTHSERV CONNAUTH SSL CLASSES", "SSL reads the TLS files now")},
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				inForce, change, err := a.Logins().Refresh(s.given["TYPE"] == "SSL")
				return changed("AMQ8560I", "Security refreshed; "+inForce, change, err)
			},
		},
	}
}

func authRecRequest(s *statement) admin.AuthRecRequest {
	return admin.AuthRecRequest{
		ObjectType: s.given["OBJTYPE"], Profile: cmp.Or(s.given["PROFILE"], s.given["OBJNAME"]), IgnoreState: s.given["IGNSTATE"] == "YES",
		Principals: s.listed["PRINCIPAL"], Groups: s.listed["GROUP"], Add: s.listed["AUTHADD"], Remove: s.listed["AUTHRMV"],
	}
}

func displayEntAuth(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	r, err := view{
		id: "AMQ8866I", title: "Entity authority details", nameKey: "OBJNAME", untyped: true,
		list: func(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
			return a.Security().EntityRights(ctx, authRecRequest(s), q)
		},
	}.run(ctx, a, s)
	if err != nil {
		return r, err
	}
	return r.withWarnings(a.Security().EntityWarnings(authRecRequest(s))), nil
}

func listAuthRecs(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
	return a.Security().AuthRecs(admin.AuthRecQuery{
		ObjectType: s.given["OBJTYPE"], Profile: s.given["PROFILE"], Principal: s.given["PRINCIPAL"], Group: s.given["GROUP"],
		Exact: s.given["MATCH"] == "EXACT", Membership: s.given["MATCH"] == "MEMBERSHIP",
	}, q)
}
