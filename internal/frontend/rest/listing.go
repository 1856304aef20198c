package rest

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/ops/admin"
)

// lister is a listing of package admin.
type lister func(*admin.Admin, admin.Query) ([]admin.Object, error)

func report(list func(admin.Reports, admin.Query) ([]admin.Object, error)) lister {
	return func(a *admin.Admin, q admin.Query) ([]admin.Object, error) { return list(a.Reports(), q) }
}

type page struct {
	Items []admin.Object `json:"items"`
	// Total counts the rows of all pages.
	Total int `json:"total"`
	// Next is the after of the next page, if there is one.
	Next string `json:"next,omitempty"`
}

// place is where a row sorts. A page starts after a place, not at a count, so rows
// that come and go meanwhile make it neither repeat nor miss others.
type place struct {
	Number int64  `json:"n,omitempty"`
	Text   string `json:"t,omitempty"`
	Name   string `json:"r"`
	// Twin numbers the rows that are alike in all of the above, such as handles.
	Twin int `json:"i,omitempty"`
}

type placedRow struct {
	place
	admin.Object
}

// listing is what the parameters ask of a list.
type listing struct {
	query      admin.Query
	search     string
	hideSystem bool
	sortBy     string
	descending bool
	limit      int
	after      *place
}

func (c *call) attributes() []string {
	if !c.query.Has("attributes") {
		return nil
	}
	return strings.Split(strings.ToUpper(c.query.Get("attributes")), ",")
}

func (c *call) listing() (*listing, error) {
	l := &listing{
		query:  admin.Query{Name: c.query.Get("name"), Attrs: c.attributes()},
		search: strings.ToLower(c.query.Get("search")), hideSystem: c.query.Get("system") == "false",
		limit: int(c.number("limit", defaultPage, 1, maxPage)),
	}
	if l.sortBy, l.descending = strings.CutPrefix(strings.ToUpper(c.query.Get("sort")), "-"); l.sortBy == "NAME" {
		l.sortBy = ""
	}
	if where := c.query.Get("where"); where != "" {
		terms := strings.SplitN(where, " ", 3)
		if len(terms) < 3 {
			return nil, badRequest("where is %.60q; give an attribute, an operator and a value, as in CURDEPTH GT 0", where)
		}
		l.query.Where = &admin.Filter{Attr: strings.ToUpper(terms[0]), Op: strings.ToUpper(terms[1]), Value: terms[2]}
	}
	if after := c.query.Get("after"); after != "" {
		if b, err := base64.RawURLEncoding.DecodeString(after); err != nil || json.Unmarshal(b, &l.after) != nil {
			return nil, badRequest("after is %.40q; give the next of the page before", after)
		}
	}
	return l, c.malformed
}

func (l *listing) compare(a, b place) int {
	order := cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Text, b.Text))
	byName := cmp.Compare(a.Name, b.Name)
	if l.descending && l.sortBy == "" {
		byName = -byName
	} else if l.descending {
		order = -order
	}
	return cmp.Or(order, byName, cmp.Compare(a.Twin, b.Twin))
}

// hides is true of SYSTEM objects, but not of one that holds messages: a dead
// letter must not go unseen.
func (l *listing) hides(o admin.Object) bool {
	depth, _ := o.Attrs["CURDEPTH"].(int64)
	return l.hideSystem && depth == 0 && strings.HasPrefix(o.Name, "SYSTEM.") ||
		l.search != "" && !strings.Contains(strings.ToLower(o.Name), l.search)
}

// page lists with at least these attributes, and cuts out the page.
func (l *listing) page(a *admin.Admin, list lister, attrs []string) (page, error) {
	query := l.query
	if query.Attrs = attrs; attrs != nil && l.sortBy != "" && !slices.Contains(attrs, l.sortBy) {
		query.Attrs = append(slices.Clone(attrs), l.sortBy)
	}
	objects, err := list(a, query)
	if err != nil {
		return page{}, err
	}
	if attrs == nil && l.sortBy != "" && len(objects) > 0 && !slices.ContainsFunc(objects, func(o admin.Object) bool { return o.Attrs[l.sortBy] != nil }) {
		return page{}, badRequest("there is no attribute %.40q to sort by; give one that the rows have", l.sortBy)
	}
	rows, twins := make([]placedRow, 0, len(objects)), make(map[place]int, len(objects))
	for _, o := range slices.DeleteFunc(objects, l.hides) {
		p := place{Name: o.Name}
		p.Number, _ = o.Attrs[l.sortBy].(int64)
		p.Text, _ = o.Attrs[l.sortBy].(string)
		twins[p]++
		p.Twin = twins[p] - 1
		rows = append(rows, placedRow{p, o})
	}
	result := page{Items: []admin.Object{}, Total: len(rows)}
	rows = slices.DeleteFunc(rows, func(r placedRow) bool { return l.after != nil && l.compare(r.place, *l.after) <= 0 })
	slices.SortFunc(rows, func(a, b placedRow) int { return l.compare(a.place, b.place) })
	if len(rows) > l.limit {
		rows = rows[:l.limit]
		last, err := json.Marshal(rows[l.limit-1].place)
		if err != nil {
			return page{}, err
		}
		result.Next = base64.RawURLEncoding.EncodeToString(last)
	}
	for _, r := range rows {
		result.Items = append(result.Items, r.Object)
	}
	return result, nil
}

func paged(list lister) func(*call) error {
	return func(c *call) error {
		l, err := c.listing()
		if err != nil {
			return err
		}
		return c.result(l.page(c.admin(), list, l.query.Attrs))
	}
}

// pagedByDepth is for queues and subscriptions, which may be very many. It gets the
// attributes of one page only, since a message's age may take a read of the disk.
func pagedByDepth(list lister) func(*call) error {
	return func(c *call) error {
		l, err := c.listing()
		if err != nil {
			return err
		}
		a := c.admin()
		result, err := l.page(a, list, []string{"CURDEPTH"})
		if err != nil {
			return err
		}
		onPage := make([]string, len(result.Items))
		for i, o := range result.Items {
			onPage[i] = o.Name
		}
		result.Items = result.Items[:0]
		for _, name := range onPage {
			o, err := exactly(a, list, name, l.query.Attrs)
			if err != nil {
				return err
			}
			if o != nil {
				result.Items = append(result.Items, *o)
			}
		}
		return c.json(http.StatusOK, result)
	}
}

// exactly returns the row of that name, even if it ends in *, or nil.
func exactly(a *admin.Admin, list lister, name string, attrs []string) (*admin.Object, error) {
	objects, err := list(a, admin.Query{Name: name, Attrs: attrs})
	if i := slices.IndexFunc(objects, func(o admin.Object) bool { return o.Name == name }); i >= 0 {
		return &objects[i], nil
	}
	return nil, err
}

// one answers with the row of that name.
func (c *call) one(what, name string, list lister) error {
	o, err := exactly(c.admin(), list, name, c.attributes())
	if err == nil && o == nil {
		err = c.unknown(what, name)
	}
	return c.result(o, err)
}
