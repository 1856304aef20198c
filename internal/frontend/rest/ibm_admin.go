package rest

import (
	"cmp"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

// ibmAdminRoutes are in every version, although IBM's later ones have dropped queue and channel.
func ibmAdminRoutes(base string) []Route {
	const qmgr = "/admin/qmgr/{qmgr}"
	return []Route{
		{Method: "GET", Pattern: base + "/admin/installation", parameters: "attributes", serve: showIBMInstallation},
		{Method: "GET", Pattern: base + "/admin/installation/{name}", parameters: "attributes", serve: showIBMInstallation},
		{Method: "GET", Pattern: base + "/admin/qmgr", parameters: "attributes status state", serve: showIBMQMgr},
		{Method: "GET", Pattern: base + qmgr, parameters: "attributes status state", serve: onThisQMgr(showIBMQMgr)},
		{Method: "GET", Pattern: base + qmgr + "/queue", parameters: "attributes status applicationHandle name type filter", serve: onThisQMgr(ibmQueues.list)},
		{Method: "GET", Pattern: base + qmgr + "/queue/{name}", parameters: "attributes status applicationHandle filter", serve: onThisQMgr(ibmQueues.list)},
		{Method: "GET", Pattern: base + qmgr + "/channel", parameters: "attributes status name type filter", serve: onThisQMgr(ibmChannels.list)},
		{Method: "GET", Pattern: base + qmgr + "/channel/{name}", parameters: "attributes status filter", serve: onThisQMgr(ibmChannels.list)},
	}
}

func showIBMInstallation(c *call) error {
	attrs := c.askedFor("attributes", ibmInstallationAttrs)
	rows, err := c.admin().Reports().QMgrStatus(attrs.query("", admin.QMgrStatusFields))
	if err = cmp.Or(c.malformed, err); err != nil {
		return err
	} else if name := c.name(); name != "" && name != admin.Product {
		return refuse(http.StatusNotFound, "there is no installation %.60q; the only one is %s", name, admin.Product)
	}
	platform := "unix"
	if runtime.GOOS == "windows" {
		platform = "windows"
	}
	installation := attrs.render(rows[0], map[string]any{"name": admin.Product, "platform": platform, "version": admin.IBMRelease})
	return c.json(http.StatusOK, map[string]any{"installation": []any{installation}})
}

func showIBMQMgr(c *call) error {
	attrs := slices.Concat(c.askedFor("attributes", ibmQMgrAttrs), c.askedFor("status", ibmQMgrStatus), ibmAttrs{ibmQMgrState})
	wanted := c.query.Get("state")
	if wanted != "" && !slices.Contains(ibmQMgrStates, wanted) {
		c.reject("state is %.40q; give one of %s", wanted, strings.Join(ibmQMgrStates, ", "))
	}
	rows, err := c.admin().Reports().QMgrStatus(attrs.query("", admin.QMgrStatusFields))
	if err = cmp.Or(c.malformed, err); err != nil {
		return err
	}
	found := []any{}
	if qmgr := attrs.render(rows[0], map[string]any{"name": rows[0].Name}); wanted == "" || wanted == qmgr["state"] {
		found = append(found, qmgr)
	}
	return c.json(http.StatusOK, map[string]any{"qmgr": found})
}

// ibmObjects is the resource of queues or of channels.
type ibmObjects struct {
	noun  string
	kinds []object.Kind
	// types has IBM's word for each type of row that the resource has, and missing its types that keelq lacks.
	types   map[string]string
	missing []string
	attrs   ibmAttrs
	parts   []ibmPart
}

// ibmPart is a status that may be asked for with an object. Its attributes' paths begin with its key.
type ibmPart struct {
	key, parameter string
	many           bool
	attrs          ibmAttrs
	fields         admin.Fields
	list           func(admin.Reports, admin.Query) ([]admin.Object, error)
}

// names returns the name by which to list, and which of the rows found are then wanted.
func (r *ibmObjects) names(c *call) (listed string, wanted func(name string) bool) {
	if exact := c.name(); exact != "" {
		return exact, func(name string) bool { return name == exact }
	}
	pattern := cmp.Or(c.query.Get("name"), "*")
	if strings.Count(pattern, "*") > 1 {
		c.reject("name is %.80q; give at most one *", pattern)
	}
	if listed = pattern; strings.Contains(pattern, "*") {
		listed = pattern[:strings.Index(pattern, "*")+1]
	}
	return listed, func(name string) bool { return matchIBMName(pattern, name) }
}

func (r *ibmObjects) typeOf(row admin.Object) string {
	chltype, _ := row.Attrs["CHLTYPE"].(string)
	return r.types[cmp.Or(chltype, row.Type)]
}

func (r *ibmObjects) list(c *call) error {
	all, offered := r.attrs, map[string]ibmAttrs{}
	for _, p := range r.parts {
		all, offered[p.parameter] = slices.Concat(all, p.attrs), slices.Concat(offered[p.parameter], p.attrs)
	}
	var statuses ibmAttrs
	for parameter, attrs := range offered {
		statuses = append(statuses, c.askedFor(parameter, attrs)...)
	}
	attrs, filter, wantedType := c.askedFor("attributes", r.attrs).withUnasked(r.attrs), c.filter(all), cmp.Or(c.query.Get("type"), "all")
	if types := slices.Concat([]string{"all"}, slices.Sorted(maps.Values(r.types)), r.missing); !slices.Contains(types, wantedType) {
		c.reject("type is %.40q; give one of %s", wantedType, strings.Join(types, ", "))
	}
	name, wanted := r.names(c)
	if c.malformed != nil {
		return c.malformed
	}

	// As in IBM's API, what is filtered on is shown.
	attrs = append(attrs, filter.among(r.attrs)...)
	rows, err := c.admin().List(r.kinds, append(attrs, plain("", "CHLTYPE")).query(name, admin.FieldsOf(r.kinds...)))
	if err != nil {
		return err
	}
	rows = slices.DeleteFunc(rows, func(row admin.Object) bool {
		return !wanted(row.Name) || r.typeOf(row) == "" || wantedType != "all" && wantedType != r.typeOf(row)
	})
	if len(rows) == 0 && c.name() != "" {
		return reason.UnknownObject.Errorf("queue manager %s has no %s %.300q of a type that this API shows; names are case-sensitive", c.manager.Name(), r.noun, c.name())
	} else if rows, err = filter.passing(rows, r.attrs); err != nil {
		return err
	}
	found := make([]map[string]any, len(rows))
	for i, row := range rows {
		found[i] = attrs.render(row, map[string]any{"name": row.Name, "type": r.typeOf(row)})
	}
	for _, p := range r.parts {
		if found, err = p.addTo(found, c.admin().Reports(), name, statuses.under(p.key), filter); err != nil {
			return err
		}
	}
	return c.json(http.StatusOK, map[string]any{r.noun: found})
}

// addTo gives the objects this status. If the filter is on it, it leaves those that have one which matches.
func (p *ibmPart) addTo(objects []map[string]any, reports admin.Reports, name string, asked ibmAttrs, filter *ibmFilter) ([]map[string]any, error) {
	filtered := filter.among(p.attrs)
	if len(asked)+len(filtered) == 0 {
		return objects, nil
	}
	attrs := slices.Concat(asked, filtered).withUnasked(p.attrs)
	rows, err := p.list(reports, attrs.query(name, p.fields))
	if err == nil {
		rows, err = filter.passing(rows, p.attrs)
	}
	byName := map[any][]any{}
	for _, row := range rows {
		byName[row.Name] = append(byName[row.Name], attrs.render(row, map[string]any{p.key: map[string]any{}})[p.key])
	}
	for _, o := range objects {
		if statuses := byName[o["name"]]; p.many {
			o[p.key] = append([]any{}, statuses...)
		} else if statuses != nil {
			o[p.key] = statuses[0]
		}
	}
	return slices.DeleteFunc(objects, func(o map[string]any) bool { return len(filtered) > 0 && byName[o["name"]] == nil }), err
}
