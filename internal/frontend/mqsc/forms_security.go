package mqsc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

func nameOption(name, help string) *object.Attr {
	return &object.Attr{Name: name, Type: object.Name, Help: help}
}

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
				change, err := a.SetAuthRec(ctx, authRecRequest(s))
				result, err := done("AMQ8862I", "Authority record set", err)
				return result.withWarnings(change.Warnings), err
			},
		},
		{
			verb: "DELETE", object: "AUTHREC", help: "Deletes an authority record", lists: lists, check: check,
			options: record.With(admin.Fields{keywordOption("IGNSTATE", "NO YES", "YES succeeds if there is no such record")}),
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				return done("AMQ8863I", "Authority record deleted", a.DeleteAuthRec(ctx, authRecRequest(s)))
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
			run: view{
				id: "AMQ8866I", title: "Entity authority details", nameKey: "OBJNAME", untyped: true,
				list: func(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
					return a.EntityRights(authRecRequest(s), q)
				},
			}.run,
		},
		{
			verb: "REFRESH", object: "SECURITY", name: anyOrNoName, help: "Checks the TLS files; users and rights need no refreshing",
			options: admin.Fields{keywordOption("TYPE", "AUTHSERV CONNAUTH SSL CLASSES", "SSL reads the TLS files now")},
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				return done("AMQ8560I", "Security refreshed", a.RefreshSecurity(s.given["TYPE"] == "SSL"))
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

func listAuthRecs(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
	return a.AuthRecs(admin.AuthRecQuery{
		ObjectType: s.given["OBJTYPE"], Profile: s.given["PROFILE"], Principal: s.given["PRINCIPAL"], Group: s.given["GROUP"],
		Exact: s.given["MATCH"] == "EXACT", Membership: s.given["MATCH"] == "MEMBERSHIP",
	}, q)
}

// assignList takes a keyword that has several values, or is given several times.
func (s *statement) assignList(attr *object.Attr, t term) *syntaxError {
	if len(t.values) == 0 {
		return errorAt(t.at, "%s needs one or more values in parentheses: %s", attr.Name, attr.Range())
	}
	if s.listed == nil {
		s.listed = map[string][]string{}
	}
	for _, v := range t.values {
		one := term{key: t.key, at: t.at, parens: true, values: []value{v}}
		delete(s.seen, attr.Name)
		if err := s.assign(s.given, attr, one); err != nil {
			return err
		}
		s.listed[attr.Name] = append(s.listed[attr.Name], s.given[attr.Name])
	}
	return nil
}

func listenerForms() []*form {
	d := definable{object.Listener, "a port for AMQP clients", "Listener", "AMQ8626I", "AMQ8623I", "AMQ8628I"}
	ignoreState := admin.Fields{keywordOption("IGNSTATE", "NO YES", "YES succeeds quietly if there is nothing to do")}
	request := func(s *statement) admin.ListenerRequest {
		return admin.ListenerRequest{Name: cmp.Or(s.objectName, object.DefaultListener), IgnoreState: s.given["IGNSTATE"] == "YES"}
	}
	return []*form{
		d.defineForm(), d.alterForm(), d.deleteForm(),
		definitions("LISTENER", "Shows listeners", view{id: "AMQ8630I", title: "Listener details", nameKey: "LISTENER", untyped: true}, object.Listener),
		{
			verb: "START", object: "LISTENER", name: anyOrNoName, help: "Opens a listener's port", options: ignoreState,
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				address, change, err := a.StartListener(request(s))
				result, err := done("AMQ8021I", "Listener started, for AMQP on "+address, err)
				return result.withWarnings(change.Warnings), err
			},
		},
		{
			verb: "STOP", object: "LISTENER", name: exactName, help: "Closes a listener's port; its connections stay open", options: ignoreState,
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				change, err := a.StopListener(request(s))
				result, err := done("AMQ8706I", "Listener stopped", err)
				return result.withWarnings(change.Warnings), err
			},
		},
		{
			verb: "DISPLAY", object: "LSSTATUS", name: genericName, help: "Shows the listeners that are running",
			shows: admin.ListenerStatusFields, lacks: []string{"BACKLOG", "PID"},
			run: view{
				id: "AMQ8631I", title: "Listener status details", nameKey: "LISTENER", untyped: true,
				brief: []string{"IPADDR", "PORT", "STATUS"}, list: listing((*admin.Admin).ListenerStatus),
			}.run,
		},
	}
}

// dumpRecords writes each record so that it is the same whatever it was before.
// Users are left out, since their verifiers must not be shown.
func (d dumper) dumpRecords(a *admin.Admin, name string) (count int, err error) {
	records, err := a.Records()
	if errors.Is(err, reason.NotAuthorized) {
		fmt.Fprintln(d.out, "* Only an administrator's dump has the authority records, and every object.")
		return 0, nil
	}
	for _, r := range records {
		if admin.MatchName(cmp.Or(name, "*"), r.Profile) {
			fmt.Fprintf(d.out, "SET AUTHREC %s AUTHRMV(ALL,CRT) AUTHADD(%v)\n", r.Selector(), r.Rights)
			count++
		}
	}
	return count, err
}
