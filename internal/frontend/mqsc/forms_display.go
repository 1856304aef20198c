package mqsc

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

var queueKinds = []object.Kind{object.QLocal, object.QModel, object.QAlias, object.QRemote}

// view is how a DISPLAY finds and shows its rows.
type view struct {
	id, title string // the line before each row
	noneID    string // the message when there is no row
	nameKey   string // the keyword under which a row's name is shown
	untyped   bool   // rows are shown without TYPE
	unsorted  bool   // attributes are shown in the order of the form's fields
	// brief is shown when the command selects nothing. An exact name shows
	// everything instead, unless alwaysBrief.
	brief       []string
	alwaysBrief bool
	always      []string // shown whatever is selected
	list        lister
}

type lister func(*admin.Admin, *statement, admin.Query) ([]admin.Object, error)

func displayForms() []*form {
	queues := definitions("QUEUE", "Shows queues of every type", queueView, queueKinds...)
	queues.options = append(queues.options, keywordOption("TYPE", "ALL QLOCAL QALIAS QMODEL QREMOTE QCLUSTER", "The type of queue to show"))
	qmgr := definitions("QMGR", "Shows the queue manager's attributes", qmgrView, object.QMgr)
	qmgr.name, qmgr.run = noName, displayQMgr
	qmgr.groups = qmgrGroups(qmgr.shows)
	topics := definitions("TOPIC", "Shows topics", view{id: "AMQ8633I", title: "Topic details", nameKey: "TOPIC", brief: []string{"TYPE"}, untyped: true}, object.Topic)
	topics.options = append(topics.options, keywordOption("TYPE", "ALL LOCAL CLUSTER", "Topics are always local, so CLUSTER finds none"))
	subs := definitions("SUB", "Shows subscriptions", view{id: "AMQ8096I", title: "Subscription details", nameKey: "SUB", brief: []string{"SUBID"}, untyped: true}, object.Sub)
	subs.groups = map[string][]string{"SUMMARY": strings.Fields("DEST DESTCLAS DURABLE SUBID TOPICSTR")}
	subs.name, subs.options = anyOrNoName, subOptions.With(admin.Fields{keywordOption("DISTYPE", "RESOLVED DEFINED", "Accepted")})
	return append(slices.Concat(statusForms(), clusterForms()), queues, qmgr, topics, subs,
		definitions("NAMELIST", "Shows lists of names", view{id: "AMQ8550I", title: "Namelist details", nameKey: "NAMELIST", untyped: true}, object.NameList),
		definitions("QLOCAL", "Shows local queues", queueView, object.QLocal),
		definitions("QALIAS", "Shows alias queues", queueView, object.QAlias),
		definitions("QREMOTE", "Shows remote queues and queue manager aliases", queueView, object.QRemote),
		definitions("QMODEL", "Shows model queues", queueView, object.QModel),
	)
}

var queueView = view{id: "AMQ8409I", title: "Queue details", nameKey: "QUEUE"}

// definitions is the form that shows objects of some kinds.
func definitions(objectType, help string, v view, kinds ...object.Kind) *form {
	v.list = listDefinitions(kinds...)
	f := &form{
		verb: "DISPLAY", object: objectType, name: genericName, help: help, run: v.run,
		shows: admin.FieldsOf(kinds...), groups: map[string][]string{"TYPE": {}},
	}
	if f.shows.Find("CLUSTER") != nil {
		f.options = admin.Fields{nameOption("CLUSTER", "Shows only those with this CLUSTER")}
	}
	if f.shows.Find("CLUSNL") != nil {
		f.options = append(f.options, nameOption("CLUSNL", "Shows only those with this CLUSNL"))
	}
	if f.shows.Find("TARGTYPE") != nil {
		f.options = append(f.options, keywordOption("TARGTYPE", "QUEUE TOPIC", "Shows only the aliases with this TARGTYPE"))
	}
	return f
}

func listDefinitions(kinds ...object.Kind) lister {
	return chosenByOptions(func(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
		objects, err := a.List(kinds, q)
		if wanted := s.given["TYPE"]; strings.HasPrefix(wanted, "Q") || wanted == "CLUSTER" {
			objects = slices.DeleteFunc(objects, func(o admin.Object) bool { return o.Type != wanted })
		}
		return objects, err
	})
}

var subOptions = admin.Fields{
	keywordOption("DURABLE", "ALL YES NO", "Shows only the durable ones, or only the others"), nameOption("SUBID", "Shows only the one with this identifier"),
	keywordOption("SUBTYPE", "USER ALL PROXY ADMIN API", "None is a PROXY; ADMIN and API are not supported"),
}

// chosenByOptions leaves the rows that have the values of options such as DURABLE(YES).
func chosenByOptions(list lister) lister {
	return func(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
		if subType := s.given["SUBTYPE"]; subType == "ADMIN" || subType == "API" {
			return nil, reason.NotSupported.Errorf("SUBTYPE(%s), since keelq does not record how a subscription was made; leave it out", subType)
		}
		chosen := slices.DeleteFunc([]string{"CLUSNL", "CLUSTER", "DURABLE", "SUBID", "TARGTYPE", "TRPTYPE"}, func(option string) bool {
			return s.given[option] == "" || s.options.Find(option).Type == object.Keyword && s.given[option] == "ALL"
		})
		if q.Attrs != nil {
			q.Attrs = append(q.Attrs, chosen...)
		}
		rows, err := list(a, s, q)
		return slices.DeleteFunc(rows, func(o admin.Object) bool {
			return s.given["SUBTYPE"] == "PROXY" || slices.ContainsFunc(chosen, func(option string) bool {
				value, _ := o.Attrs[option].(string)
				return value == "" || !admin.MatchName(s.given[option], value)
			})
		}), err
	}
}

var qmgrView = view{id: "AMQ8408I", title: "Queue manager details", nameKey: "QMNAME", untyped: true, list: listDefinitions(object.QMgr)}

// displayQMgr lets nobody take IBM's levels for the product. It says so in the title, since scripts count lines and columns.
func displayQMgr(ctx context.Context, a *admin.Admin, s *statement) (Result, error) {
	v := qmgrView
	if !s.chose || slices.Contains(s.selected, "VERSION") || slices.Contains(s.selected, "CMDLEVEL") {
		v.title += "; this is keelq, which follows the commands of the IBM MQ release shown"
	}
	return v.run(ctx, a, s)
}

func (v view) run(_ context.Context, a *admin.Admin, s *statement) (Result, error) {
	objects, err := v.list(a, s, admin.Query{Name: s.objectName, Where: s.where, Attrs: slices.DeleteFunc(v.columns(s), s.isBlank)})
	if err != nil {
		return Result{}, err
	}
	if len(objects) == 0 {
		what := s.object + "(" + quote(s.objectName) + ")"
		if s.objectName == "" {
			what = s.object
		}
		if rowType := s.given["TYPE"]; rowType != "" {
			what += " TYPE(" + rowType + ")"
		}
		if s.where != nil {
			what += " and its WHERE condition"
		}
		r := report(Failed, cmp.Or(v.noneID, "AMQ8147E"), "Nothing matches %s%s", what, caseHint(s))
		r.Reason = reason.UnknownObject
		return r, nil
	}
	return v.show(objects, s), nil
}

func (v view) show(objects []admin.Object, s *statement) Result {
	r := report(OK, v.id, "%s", v.title)
	for _, o := range objects {
		for _, name := range s.selected {
			if s.isBlank(name) {
				o.Attrs[name] = ""
			}
		}
		r.rows = append(r.rows, v.row(o))
		r.shown = append(r.shown, r.Text+inColumns(v.items(o, s.shows)))
	}
	r.Text, r.Objects = strings.Join(r.shown, ""), objects
	return r
}

// caseHint explains the commonest reason for not finding an object.
func caseHint(s *statement) string {
	if s.folded {
		return "; a name is taken in upper case unless it is in single quotes"
	}
	return ""
}

// columns is nil for all attributes.
func (v view) columns(s *statement) []string {
	columns := append(append([]string{}, v.always...), s.selected...)
	if !s.chose {
		if !v.alwaysBrief && !strings.HasSuffix(s.objectName, "*") {
			return nil
		}
		columns = append(columns, v.brief...)
	}
	if s.where != nil {
		columns = append(columns, s.where.Attr)
	}
	return columns
}

func (v view) row(o admin.Object) map[string]any {
	row := map[string]any{}
	maps.Copy(row, o.Attrs)
	if row[v.nameKey] = o.Name; !v.untyped {
		row["TYPE"] = o.Type
	}
	return row
}

func (v view) items(o admin.Object, fields admin.Fields) []string {
	items := []string{item(v.nameKey, o.Name, nil)}
	if !v.untyped {
		items = append(items, item("TYPE", o.Type, nil))
	}
	names := slices.Sorted(maps.Keys(o.Attrs))
	if v.unsorted {
		names = slices.DeleteFunc(fields.Names(), func(name string) bool { return o.Attrs[name] == nil })
	}
	for _, name := range names {
		if name != v.nameKey {
			items = append(items, item(name, o.Attrs[name], fields.Find(name)))
		}
	}
	return items
}
