package mqsc

import (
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
		{object.Topic, "a topic", "Topic", "AMQ8690I", "AMQ8691I", "AMQ8692I"},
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
			result, err := done(d.created, d.noun+" created", err)
			return result.withWarnings(change.Warnings), err
		},
	}
}

func (d definable) alterForm() *form {
	return &form{
		verb: "ALTER", object: d.kind.String(), name: exactName, help: "Changes " + d.what,
		sets: d.kind, options: admin.Fields{forceOption},
		run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
			change, err := a.Alter(ctx, admin.AlterRequest{Kind: d.kind, Name: s.objectName, Attrs: s.attrs})
			result, err := done(d.altered, d.noun+" changed", err)
			return result.withWarnings(change.Warnings), err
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
			result, err := done(d.deleted, d.noun+" deleted", err)
			return result.withWarnings(change.Warnings), err
		},
	}
}
