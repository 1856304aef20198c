package mqsc

import (
	"context"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

// forms holds every supported command.
var forms = sortedForms(definitionForms(), displayForms(), securityForms(), authInfoForms(), ruleForms(), listenerForms(), channelForms(), programForms(), controlForms(), logForms())

func sortedForms(lists ...[]*form) []*form {
	all := slices.Concat(lists...)
	for _, f := range all {
		f.addDocumented()
	}
	slices.SortFunc(all, func(a, b *form) int { return strings.Compare(a.String(), b.String()) })
	return all
}

func findForm(verb, objectType string) *form {
	if i := slices.IndexFunc(forms, func(f *form) bool { return f.verb == verb && f.object == objectType }); i >= 0 {
		return forms[i]
	}
	return nil
}

// objectsOf lists the object types that verb supports, if it has any.
func objectsOf(verb string, otherwise []string) (objects []string) {
	for _, f := range forms {
		if f.verb == verb {
			objects = append(objects, f.object)
		}
	}
	if objects == nil {
		return otherwise
	}
	return objects
}

func supportedVerbs() []string {
	return slices.DeleteFunc(verbs(), func(verb string) bool { return objectsOf(verb, nil) == nil })
}

func flagOption(name, help string) *object.Attr {
	return &object.Attr{Name: name, Type: object.Flag, Keywords: []string{"YES", "NO"}, Help: help}
}

func keywordOption(name, keywords, help string) *object.Attr {
	return &object.Attr{Name: name, Type: object.Keyword, Keywords: strings.Fields(keywords), Help: help}
}

func nameOption(name, help string) *object.Attr {
	return &object.Attr{Name: name, Type: object.Name, Help: help}
}

// done is the result of a command that has nothing to show.
func done(id, text string, err error) (Result, error) { return changed(id, text, admin.Change{}, err) }

func changed(id, text string, change admin.Change, err error) (Result, error) {
	if err != nil {
		return Result{}, err
	}
	r := report(OK, id, "%s", text).withWarnings(change.Warnings)
	r.Settled = change.Settled
	return r, nil
}

func controlForms() []*form {
	return []*form{
		{
			verb: "CLEAR", object: "QLOCAL", name: exactName, help: "Removes every message from a queue that is not open",
			run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
				return done("AMQ8022I", "Queue cleared", a.Clear(ctx, s.objectName))
			},
		},
		{
			verb: "RESET", object: "QSTATS", name: genericName, help: "Shows queues' HIQDEPTH, MSGSIN and MSGSOUT for the RESETINT seconds since the last reset, and resets them",
			run: view{
				id: idQueueStatistics, title: "Queue statistics", nameKey: "QSTATS", untyped: true,
				list: func(a *admin.Admin, _ *statement, q admin.Query) ([]admin.Object, error) {
					return a.ResetQueueStatistics(q.Name)
				},
			}.run,
		},
		{
			verb: "PING", object: "QMGR", help: "Checks that the queue manager answers",
			run: func(_ context.Context, a *admin.Admin, _ *statement) (Result, error) {
				return done("AMQ8415I", "The queue manager answers", a.Ping())
			},
		},
		{
			verb: "REFRESH", object: "QMGR", help: "Is never needed: messages expire on time, and there are no proxy subscriptions or configuration events",
			options: admin.Fields{
				keywordOption("TYPE", "CONFIGEV EXPIRY PROXYSUB EARLY", "CONFIGEV draws a warning"),
				nameOption("OBJECT", "Accepted"), nameOption("NAME", "Accepted"), nameOption("INCLINT", "Accepted"),
			},
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				var warnings []string
				if s.given["TYPE"] == "CONFIGEV" {
					warnings = []string{"REFRESH QMGR TYPE(CONFIGEV) has no effect: these event messages are not written"}
				}
				return changed(idNothingToDo, "Nothing needs to be refreshed", admin.Change{Warnings: warnings}, a.Ping())
			},
		},
		{
			verb: "STOP", object: "CONN", name: exactName, help: "Ends a connection and rolls back its transactions",
			options: admin.Fields{keywordOption("IGNSTATE", "NO YES", "YES succeeds if the connection has gone")},
			lacks:   []string{"EXTCONN"},
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				request := admin.StopConnRequest{ID: s.objectName, IgnoreState: s.given["IGNSTATE"] == "YES"}
				return done("AMQ8457I", "Connection stopped", a.StopConn(request))
			},
		},
	}
}
