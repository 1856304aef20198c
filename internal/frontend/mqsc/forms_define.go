package mqsc

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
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
	sub := definable{object.Sub, "a durable subscription", "Subscription", "AMQ8094I", "AMQ8097I", "AMQ8095I"}
	all := []*form{qmgr, sub.defineForm(), orBySubID(sub.alterForm()), orBySubID(sub.deleteForm())}
	for _, d := range []definable{
		{object.QLocal, "a queue", "Queue", "AMQ8006I", "AMQ8008I", "AMQ8007I"},
		{object.QAlias, "another name for a queue or topic", "Queue", "AMQ8006I", "AMQ8008I", "AMQ8007I"},
		{object.QModel, "a model for dynamic queues", "Queue", "AMQ8006I", "AMQ8008I", "AMQ8007I"},
		{object.QRemote, "a name for a queue elsewhere, or for a queue manager", "Queue", "AMQ8006I", "AMQ8008I", "AMQ8007I"},
		{object.Topic, "a topic", "Topic", "AMQ8690I", "AMQ8691I", "AMQ8692I"},
		{object.NameList, "a list of names", "Namelist", "AMQ8552I", "AMQ8551I", "AMQ8553I"},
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
			return changed(d.created, d.noun+" created", change, err)
		},
	}
}

func (d definable) alterForm() *form {
	return &form{
		verb: "ALTER", object: d.kind.String(), name: exactName, help: "Changes " + d.what,
		sets: d.kind, options: admin.Fields{forceOption}, lacks: []string{"LIKE"},
		run: func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
			change, err := a.Alter(ctx, admin.AlterRequest{Kind: d.kind, Name: s.objectName, Attrs: s.attrs})
			return changed(d.altered, d.noun+" changed", change, err)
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
			return changed(d.deleted, d.noun+" deleted", change, err)
		},
	}
}

// orBySubID lets SUBID stand for the name of a subscription.
func orBySubID(byName *form) *form {
	byID := *byName
	byID.name, byID.options = noName, byName.options.With(admin.Fields{subOptions.Find("SUBID")})
	byID.run = func(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
		subs, err := a.List([]object.Kind{object.Sub}, admin.Query{Where: &admin.Filter{Attr: "SUBID", Op: "EQ", Value: s.given["SUBID"]}, Attrs: []string{}})
		switch {
		case err != nil:
			return Result{}, err
		case len(subs) == 0 && s.given["IGNSTATE"] == "YES":
			return done(idNothingToDo, "There is no such subscription", nil)
		case len(subs) == 0:
			return Result{}, reason.UnknownObject.Errorf("no subscription has the SUBID %.48q; DISPLAY SUB(*) lists them", s.given["SUBID"])
		}
		s.objectName = subs[0].Name
		return byName.run(ctx, a, s)
	}
	byName.variant = func(terms []term) *form {
		if slices.ContainsFunc(terms[2:], func(t term) bool { return t.key == "SUBID" }) && !terms[1].parens {
			return &byID
		}
		return nil
	}
	return byName
}

func listenerForms() []*form {
	d := definable{object.Listener, "a port for AMQP clients", "Listener", "AMQ8626I", "AMQ8623I", "AMQ8628I"}
	ignoreState := admin.Fields{keywordOption("IGNSTATE", "NO YES", "YES succeeds quietly if there is nothing to do")}
	request := func(s *statement) admin.ListenerRequest {
		return admin.ListenerRequest{Name: cmp.Or(s.objectName, object.DefaultListener), IgnoreState: s.given["IGNSTATE"] == "YES"}
	}
	display := definitions("LISTENER", "Shows listeners", view{id: "AMQ8630I", title: "Listener details", nameKey: "LISTENER", untyped: true}, object.Listener)
	transports := strings.Join(display.shows.Find("TRPTYPE").Keywords, " ")
	display.options = admin.Fields{keywordOption("TRPTYPE", "ALL "+transports, "Shows only those with this TRPTYPE")}
	return []*form{
		d.defineForm(), d.alterForm(), d.deleteForm(),
		display,
		{
			verb: "START", object: "LISTENER", name: anyOrNoName, help: "Opens a listener's port", options: ignoreState, lacks: insteadOfListener,
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				address, change, err := a.Listeners().StartListener(request(s))
				return changed("AMQ8021I", "Listener started, for AMQP on "+address, change, err)
			},
		},
		{
			verb: "STOP", object: "LISTENER", name: exactName, help: "Closes a listener's port; its connections stay open", options: ignoreState, lacks: insteadOfListener,
			run: func(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
				change, err := a.Listeners().StopListener(request(s))
				return changed("AMQ8706I", "Listener stopped", change, err)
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
