package rest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

// ibmAttr is an attribute of one of IBM's admin resources.
type ibmAttr struct {
	// path has the JSON objects that lead to it, as in storage.maximumDepth.
	path string
	// from are the MQSC fields that it is made of: none if keelq has no value for it.
	from []string
	// convert is given their values, and returns nil to leave it out.
	convert func(values []any) any
	// always marks one that is given without being asked for.
	always bool
	// on, if it is not 0, is the only kind of object that has it.
	on object.Kind
}

type ibmAttrs []ibmAttr

func plain(path, field string) ibmAttr {
	return ibmAttr{path: path, from: []string{field}, convert: func(v []any) any { return v[0] }}
}

// counted gives zero for the keyword that stands for none, and leaves out a blank.
func counted(path, field, none string) ibmAttr {
	return ibmAttr{path: path, from: []string{field}, convert: func(v []any) any {
		if _, isNumber := v[0].(int64); isNumber {
			return v[0]
		} else if v[0] == none && none != "" {
			return int64(0)
		}
		return nil
	}}
}

func boolean(path, field, whenTrue string) ibmAttr {
	return ibmAttr{path: path, from: []string{field}, convert: func(v []any) any { return v[0] == whenTrue }}
}

// worded takes pairs of an MQSC keyword and IBM's word for it. Any other keyword is put in lower case.
func worded(path, field string, pairs ...string) ibmAttr {
	return ibmAttr{path: path, from: []string{field}, convert: func(v []any) any {
		if i := slices.Index(pairs, fmt.Sprint(v[0])); i >= 0 && i%2 == 0 {
			return pairs[i+1]
		}
		return strings.ToLower(fmt.Sprint(v[0]))
	}}
}

// stamped is blank for what has not happened.
func stamped(path, date, clock string) ibmAttr {
	return ibmAttr{path: path, from: []string{date, clock}, convert: func(v []any) any {
		t, err := time.ParseInLocation("2006-01-02 15.04.05", fmt.Sprintf("%v %v", v[0], v[1]), time.Local)
		if err != nil {
			return ""
		}
		return t.UTC().Format("2006-01-02T15:04:05.000Z")
	}}
}

// valueless are IBM's attributes that may be asked for, and are never given.
func valueless(paths string) (attrs ibmAttrs) {
	for _, path := range strings.Fields(paths) {
		attrs = append(attrs, ibmAttr{path: path})
	}
	return attrs
}

func (a ibmAttr) unasked() ibmAttr {
	a.always = true
	return a
}

// of is nil if the row lacks the attribute.
func (a ibmAttr) of(row admin.Object) any {
	values := make([]any, len(a.from))
	for i, field := range a.from {
		if values[i] = row.Attrs[field]; values[i] == nil {
			return nil
		}
	}
	if a.convert == nil || a.on != 0 && a.on.String() != row.Type {
		return nil
	}
	return a.convert(values)
}

func (as ibmAttrs) under(path string) ibmAttrs {
	return slices.DeleteFunc(slices.Clone(as), func(a ibmAttr) bool {
		return path != "*" && a.path != path && !strings.HasPrefix(a.path, path+".")
	})
}

// query asks for just what the attributes are made of, since some fields cost a read of the disk.
func (as ibmAttrs) query(name string, known admin.Fields) admin.Query {
	q := admin.Query{Name: name, Attrs: []string{}}
	for _, a := range as {
		q.Attrs = append(q.Attrs, a.from...)
	}
	q.Attrs = slices.DeleteFunc(q.Attrs, func(field string) bool { return known.Find(field) == nil })
	return q
}

// render puts a row's attributes into an object, and returns that.
func (as ibmAttrs) render(row admin.Object, into map[string]any) map[string]any {
	for _, a := range as {
		value := a.of(row)
		if value == nil {
			continue
		}
		at, names := into, strings.Split(a.path, ".")
		for _, name := range names[:len(names)-1] {
			inner, exists := at[name].(map[string]any)
			if !exists {
				inner = map[string]any{}
				at[name] = inner
			}
			at = inner
		}
		at[names[len(names)-1]] = value
	}
	return into
}

// askedFor returns those of all that a parameter such as attributes=storage,general.description names.
func (c *call) askedFor(parameter string, all ibmAttrs) (chosen ibmAttrs) {
	if !c.query.Has(parameter) {
		return nil
	}
	for path := range strings.SplitSeq(c.query.Get(parameter), ",") {
		found := all.under(strings.TrimSpace(path))
		if len(found) == 0 {
			var objects []string
			for _, a := range all {
				objects = append(objects, strings.Split(a.path, ".")[0])
			}
			c.reject("%s names %.80q, which is not an attribute here; give *, or any of %s, or an attribute of one", parameter, path, strings.Join(slices.Compact(slices.Sorted(slices.Values(objects))), ", "))
		}
		chosen = append(chosen, found...)
	}
	return slices.CompactFunc(slices.SortedFunc(slices.Values(chosen), func(a, b ibmAttr) int { return cmp.Compare(a.path, b.path) }), func(a, b ibmAttr) bool { return a.path == b.path })
}

// withUnasked adds those of all that are always given.
func (as ibmAttrs) withUnasked(all ibmAttrs) ibmAttrs {
	return append(slices.DeleteFunc(slices.Clone(all), func(a ibmAttr) bool { return !a.always }), as...)
}

// ibmFilter is filter=attribute:operator:value. The nil one passes everything.
type ibmFilter struct {
	ibmAttr
	orders []int // the results of a comparison that pass
	value  string
}

var ibmOperators = map[string][]int{
	"equalTo": {0}, "notEqualTo": {-1, 1}, "lessThan": {-1}, "greaterThan": {1}, "lessThanOrEqualTo": {-1, 0}, "greaterThanOrEqualTo": {0, 1},
}

func (c *call) filter(all ibmAttrs) *ibmFilter {
	if !c.query.Has("filter") {
		return nil
	}
	parts := strings.SplitN(c.query.Get("filter"), ":", 3)
	i := slices.IndexFunc(all, func(a ibmAttr) bool { return a.path == parts[0] })
	switch {
	case len(parts) < 3 || ibmOperators[parts[1]] == nil:
		c.reject("filter is %.80q; write attribute:operator:value, with equalTo, notEqualTo, lessThan, greaterThan, lessThanOrEqualTo or greaterThanOrEqualTo", c.query.Get("filter"))
	case i < 0 || all[i].from == nil:
		c.reject("there is no attribute %.80q with a value to filter on; attributes=* and status=* show those that there are", parts[0])
	default:
		return &ibmFilter{all[i], ibmOperators[parts[1]], parts[2]}
	}
	return nil
}

// among is the filter's attribute, if it is one of these.
func (f *ibmFilter) among(all ibmAttrs) ibmAttrs {
	if f == nil {
		return nil
	}
	return all.under(f.path)
}

// passing leaves the rows that match, if the filter is on one of their attributes.
func (f *ibmFilter) passing(rows []admin.Object, all ibmAttrs) (passed []admin.Object, _ error) {
	if len(f.among(all)) == 0 {
		return rows, nil
	}
	for _, row := range rows {
		var order int
		switch value := f.of(row).(type) {
		case nil:
			continue
		case int64:
			wanted, err := strconv.ParseInt(f.value, 10, 64)
			if err != nil {
				return nil, badRequest("%s is a number, and %.40q is not; correct the filter", f.path, f.value)
			}
			order = cmp.Compare(value, wanted)
		case bool:
			if !slices.Contains(trueOrFalse, f.value) {
				return nil, badRequest("%s is true or false, and never %.40q; correct the filter", f.path, f.value)
			}
			order = cmp.Compare(strconv.FormatBool(value), f.value)
		case string:
			if !matchIBMName(f.value, value) {
				order = cmp.Compare(value, f.value)
			}
		default:
			return nil, badRequest("%s is a list, which cannot be filtered on; choose another attribute", f.path)
		}
		if slices.Contains(f.orders, order) {
			passed = append(passed, row)
		}
	}
	return passed, nil
}

// matchIBMName lets one *, anywhere, stand for any characters.
func matchIBMName(pattern, name string) bool {
	before, after, generic := strings.Cut(pattern, "*")
	rest, begins := strings.CutPrefix(name, before)
	return pattern == name || generic && begins && strings.HasSuffix(rest, after)
}
