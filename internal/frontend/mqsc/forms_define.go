package mqsc

import (
	"cmp"
	"context"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

// definable is a kind of object, with the ids of its messages.
type definable struct {
	kind                      object.Kind
	what, noun                string // in help, and in results
	created, altered, deleted string
}

var (
	likeOption    = &object.Attr{Name: "LIKE", Type: object.Name, Help: "The object that gives the attributes left out"}
	replaceOption = flagOption("REPLACE", "Replaces an existing definition, keeping its messages")
	forceOption   = flagOption("FORCE", "Accepted; a change never waits for the object to be closed")
	purgeOption   = flagOption("PURGE", "Deletes the messages too")
)

func definitionForms() []*form {
	qmgr := definable{kind: object.QMgr, what: "the queue manager", noun: "Queue manager", altered: "AMQ8005I"}.alterForm()
	qmgr.name = noName
	all := []*form{qmgr}
	for _, d := range []definable{
		{object.QLocal, "a queue", "Queue", "AMQ8006I", "AMQ8008I", "AMQ8007I"},
		{object.QAlias, "another name for a queue or topic", "Queue", "AMQ8006I", "AMQ8008I", "AMQ8007I"},
		{object.QModel, "a model for dynamic queues", "Queue", "AMQ8006I", "AMQ8008I", "AMQ8007I"},
		{object.QRemote, "a name for a queue elsewhere, or for a queue manager", "Queue", "AMQ8006I", "AMQ8008I", "AMQ8007I"},
		{object.Topic, "a topic", "Topic", "AMQ8690I", "AMQ8691I", "AMQ8692I"},
		{object.NameList, "a list of names", "Namelist", "AMQ8552I", "AMQ8551I", "AMQ8553I"},
		{object.Sub, "a durable subscription", "Subscription", "AMQ8094I", "AMQ8097I", "AMQ8095I"},
	} {
		all = append(all, d.defineForm(), d.alterForm(), d.deleteForm())
	}
	return all
}

func (d definable) defineForm() *form {
	return &form{
		verb: "DEFINE", object: d.kind.String(), name: exactName, help: "Creates " + d.what,
		sets: d.kind, options: admin.Fields{likeOption, replaceOption},
		run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
			change, err := a.Define(ctx, admin.DefineRequest{
				Kind: d.kind, Name: s.objectName, Attrs: s.attrs, Like: s.given["LIKE"], Replace: s.given["REPLACE"] == "YES",
			})
			return done(d.created, d.noun+" created", err, change.Warnings...)
		},
	}
}

func (d definable) alterForm() *form {
	return &form{
		verb: "ALTER", object: d.kind.String(), name: exactName, help: "Changes " + d.what,
		sets: d.kind, options: admin.Fields{forceOption}, lacks: []string{"LIKE"},
		run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
			change, err := a.Alter(ctx, admin.AlterRequest{Kind: d.kind, Name: s.objectName, Attrs: s.attrs})
			return done(d.altered, d.noun+" changed", err, change.Warnings...)
		},
	}
}

func (d definable) deleteForm() *form {
	options := admin.Fields{
		keywordOption("IGNSTATE", "NO YES", "YES succeeds if there is no such object"),
		keywordOption("AUTHREC", "YES NO", "NO keeps the authority records whose profile is exactly this name"),
	}
	if d.kind == object.QLocal {
		options = append(options, purgeOption)
	}
	return &form{
		verb: "DELETE", object: d.kind.String(), name: exactName, help: "Deletes " + d.what, options: options,
		run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
			change, err := a.Delete(ctx, admin.DeleteRequest{
				Kind: d.kind, Name: s.objectName, Purge: s.given["PURGE"] == "YES", IgnoreState: s.given["IGNSTATE"] == "YES",
				KeepAuthRecs: s.given["AUTHREC"] == "NO",
			})
			return done(d.deleted, d.noun+" deleted", err, change.Warnings...)
		},
	}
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
			verb: "START", object: "LISTENER", name: anyOrNoName, help: "Opens a listener's port", options: ignoreState, lacks: insteadOfName["LISTENER"],
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				address, change, err := a.Listeners().StartListener(request(s))
				return done("AMQ8021I", "Listener started, for AMQP on "+address, err, change.Warnings...)
			},
		},
		{
			verb: "STOP", object: "LISTENER", name: exactName, help: "Closes a listener's port; its connections stay open", options: ignoreState, lacks: insteadOfName["LISTENER"],
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				change, err := a.Listeners().StopListener(request(s))
				return done("AMQ8706I", "Listener stopped", err, change.Warnings...)
			},
		},
		{
			verb: "DISPLAY", object: "LSSTATUS", name: genericName, help: "Shows the listeners that are running",
			shows: admin.ListenerStatusFields,
			run: view{
				id: "AMQ8631I", title: "Listener status details", nameKey: "LISTENER", untyped: true,
				brief: []string{"IPADDR", "PORT", "STATUS"}, list: listing(admin.Reports.ListenerStatus),
			}.run,
		},
	}
}
