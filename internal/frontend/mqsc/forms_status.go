package mqsc

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/admin"
)

func statusForms() []*form {
	return []*form{
		{
			verb: "DISPLAY", object: "QSTATUS", name: genericName, help: "Shows queues' depth and size, or who has them open",
			options: admin.Fields{
				keywordOption("TYPE", "QUEUE HANDLE", "HANDLE shows each handle that is open on a queue"),
				keywordOption("OPENTYPE", "ALL INPUT OUTPUT", "The handles to show"),
			},
			shows:  admin.QueueStatusFields.With(admin.QueueHandleFields),
			groups: map[string][]string{"MONITOR": strings.Fields("LGETDATE LGETTIME LPUTDATE LPUTTIME MONQ MSGAGE QTIME")},
			run:    displayQueueStatus,
		},
		{
			verb: "DISPLAY", object: "SBSTATUS", name: anyOrNoName, help: "Shows subscriptions' depth and activity",
			shows: admin.SubStatusFields, options: subOptions,
			run: view{
				id: "AMQ8099I", title: "Subscription status details", nameKey: "SUB", untyped: true,
				brief: []string{"SUBID"}, list: chosenByOptions(listing(admin.Reports.SubStatus)),
			}.run,
		},
		{
			verb: "DISPLAY", object: "QMSTATUS", help: "Shows the state of the queue manager and its log, or of its group's members",
			options: admin.Fields{
				keywordOption("TYPE", "QMGR NATIVEHA", "NATIVEHA shows the members of a group"),
				keywordOption("NHATYPE", "INSTANCE GROUP ALL", "With TYPE(NATIVEHA): the members, the group, or both"),
			},
			shows:  admin.QMgrStatusFields.With(admin.NativeHAFields),
			groups: map[string][]string{"LOG": admin.LogStatusFields.Names(), "QMNAME": {}},
			run:    displayQMgrStatus,
		},
		{
			verb: "DISPLAY", object: "CONN", name: genericName, help: "Shows connections, their transactions and their handles",
			options: admin.Fields{keywordOption("TYPE", "CONN HANDLE ALL *", "HANDLE shows each open handle; ALL, connections and their handles")},
			shows:   admin.ConnFields.With(admin.ConnHandleFields),
			run:     displayConn,
		},
		{
			verb: "DISPLAY", object: "APSTATUS", name: genericName, help: "Counts the connections of each application",
			options: admin.Fields{keywordOption("TYPE", "APPL QMGR LOCAL", "QMGR names the queue manager too; LOCAL shows each connection")},
			shows:   admin.ApplicationFields,
			run:     displayApplications,
		},
		channelStatusForm(), topicStatusForm(), pubSubForm(),
	}
}

func listing(list func(admin.Reports, admin.Query) ([]admin.Object, error)) lister {
	return func(a *admin.Admin, _ *statement, q admin.Query) ([]admin.Object, error) { return list(a.Reports(), q) }
}

// narrowed is s with only these fields to show. ALL has selected those of every TYPE, and one
// of another TYPE that was named is blank.
func (s *statement) narrowed(fields admin.Fields) *statement {
	narrow, f := *s, *s.form
	if s.all {
		narrow.selected = append(fields.Names(), slices.DeleteFunc(slices.Clone(s.selected), func(name string) bool { return !s.isBlank(name) })...)
	}
	f.shows, f.lacks = fields, slices.Concat(f.lacks, f.shows.Names())
	narrow.form = &f
	return &narrow
}

func displayQMgrStatus(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	v := view{id: "AMQ8705I", title: "Queue manager status details"}
	which := s.given["NHATYPE"]
	if s.given["TYPE"] != "NATIVEHA" {
		if which != "" {
			return Result{}, reason.OptionsError.Errorf("NHATYPE is for the members of a group; add TYPE(NATIVEHA)")
		}
		v.nameKey, v.untyped, v.always, v.alwaysBrief, v.list = "QMNAME", true, []string{"STATUS"}, true, listing(admin.Reports.QMgrStatus)
		return v.run(ctx, a, s.narrowed(admin.QMgrStatusFields))
	}
	s, v.always = s.narrowed(admin.NativeHAFields), []string{"NHATYPE"}
	members, group := v, v
	members.nameKey, members.list = "INSTANCE", listing(admin.Reports.InstanceStatus)
	group.nameKey, group.list = "GRPNAME", listing(admin.Reports.NativeHAGroup)
	if which == "GROUP" {
		return group.run(ctx, a, s)
	}
	r, err := members.run(ctx, a, s)
	if which != "ALL" || err != nil {
		return r, err
	}
	more, err := group.run(ctx, a, s)
	if len(r.Objects) == 0 {
		return more, err
	} else if len(more.Objects) > 0 {
		r.Text, r.Objects, r.shown = r.Text+more.Text, append(r.Objects, more.Objects...), append(r.shown, more.shown...)
		r.rows = append(r.rows, more.rows...)
	}
	return r, err
}

func displayQueueStatus(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	v := view{id: "AMQ8450I", title: "Queue status details", nameKey: "QUEUE", brief: []string{"CURDEPTH"}, list: listing(admin.Reports.QueueStatus)}
	if s.given["TYPE"] != "HANDLE" {
		return v.run(ctx, a, s.narrowed(admin.QueueStatusFields))
	}
	v.noneID, v.brief, v.list = "AMQ8565E", []string{"APPLTAG", "CONN"}, listing(admin.Reports.QueueHandles)
	if open := s.given["OPENTYPE"]; open == "INPUT" || open == "OUTPUT" {
		v.always = []string{open}
		v.list = func(a *admin.Admin, _ *statement, q admin.Query) ([]admin.Object, error) {
			handles, err := a.Reports().QueueHandles(q)
			return slices.DeleteFunc(handles, func(h admin.Object) bool { return h.Attrs[open] == "NO" }), err
		}
	}
	return v.run(ctx, a, s.narrowed(admin.QueueHandleFields))
}

func displayApplications(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	rowType := cmp.Or(s.given["TYPE"], "APPL")
	return view{
		id: "AMQ8932I", title: "Application status details", nameKey: "APPLNAME", alwaysBrief: true,
		brief: strings.Fields(map[string]string{
			"APPL": "BALANCED CLUSTER COUNT MOVCOUNT", "QMGR": "ACTIVE BALSTATE COUNT MOVCOUNT QMID QMNAME", "LOCAL": "CONNS MOVABLE",
		}[rowType]),
		list: func(a *admin.Admin, _ *statement, q admin.Query) ([]admin.Object, error) {
			return a.Reports().Applications(rowType, q)
		},
	}.run(ctx, a, s)
}

func displayConn(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	v := view{id: "AMQ8276I", title: "Connection details", noneID: "AMQ8461E", nameKey: "CONN", brief: []string{"APPLTAG"}}
	switch s.given["TYPE"] {
	case "HANDLE":
		v.brief, v.list = []string{"OBJNAME", "OBJTYPE"}, listing(admin.Reports.ConnHandles)
		if s.all { // a connection's own fields are shown only if they are named
			s = s.narrowed(admin.ConnHandleFields)
		}
		return v.run(ctx, a, s)
	case "ALL", "*":
		v.brief, v.list = []string{"APPLTAG", "OBJNAME", "OBJTYPE"}, listing(connsWithHandles)
		return v.run(ctx, a, s)
	}
	v.list = listing(admin.Reports.Connections)
	return v.run(ctx, a, s.narrowed(admin.ConnFields))
}

// connsWithHandles follows each connection with its handles. A filter on a
// handle's field leaves the connections that have such a handle.
func connsWithHandles(a admin.Reports, q admin.Query) ([]admin.Object, error) {
	handles, err := a.ConnHandles(q)
	if err != nil {
		return nil, err
	}
	byConn := map[string][]admin.Object{}
	for _, h := range handles {
		maps.DeleteFunc(h.Attrs, func(name string, _ any) bool { return admin.ConnFields.Find(name) != nil })
		byConn[h.Name] = append(byConn[h.Name], h)
	}
	ofHandle := func(name string) bool { return admin.ConnHandleFields.Find(name) != nil }
	byHandle := q.Where != nil && ofHandle(q.Where.Attr)
	if byHandle {
		q.Where = nil
	}
	q.Attrs = slices.DeleteFunc(slices.Clone(q.Attrs), ofHandle)
	conns, err := a.Connections(q)
	var rows []admin.Object
	for _, c := range conns {
		if !byHandle || byConn[c.Name] != nil {
			rows = append(append(rows, c), byConn[c.Name]...)
		}
	}
	return rows, err
}
