package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// Object is one row of a listing: a definition, a status or a connection.
type Object struct {
	Type string `json:"type"`
	Name string `json:"name"`
	// Temporary marks a definition that ends with the connection that made it.
	Temporary bool `json:"temporary,omitempty"`
	// Attrs holds, by MQSC keyword, an int64 for a number and otherwise a string.
	Attrs map[string]any `json:"attributes,omitempty"`
}

// Query selects the rows and columns of a listing.
type Query struct {
	// Name is exact, or generic if it ends in *. Empty matches every name.
	Name  string  `json:"name,omitempty"`
	Where *Filter `json:"where,omitempty"`
	// Attrs are the attributes wanted: all of them if nil.
	Attrs []string `json:"attributes"`
}

// Filter is MQSC's WHERE. A row that lacks the attribute does not match.
type Filter struct {
	Attr  string `json:"attribute"`
	Op    string `json:"operator"` // one of Operators
	Value string `json:"value"`
}

// Operators are those of a Filter. LK and NL are "like" and "not like" a generic value.
var Operators = append([]string{"EQ", "NE", "LT", "LE", "GT", "GE", "LK", "NL"}, listOperators...)

// listOperators ask whether a list contains or excludes an item; with G, a generic one.
var listOperators = []string{"CT", "EX", "CTG", "EXG"}

// otherKeywords are those that IBM's scripts filter on, and a field's own list lacks.
var otherKeywords = map[string][]string{"CHLTYPE": {"CLNTCONN", "CLUSRCVR", "CLUSSDR", "MQTT"}, "DEFTYPE": {"SHAREDYN"}, "UNCOM": {"YES"}}

// Fields are the attributes that a listing has.
type Fields []*object.Attr

// FieldsOf lists the attributes that any of the kinds has.
func FieldsOf(kinds ...object.Kind) Fields {
	var fields Fields
	for _, kind := range kinds {
		fields = fields.With(object.Attrs(kind))
	}
	return fields
}

// With adds those of more whose names are new.
func (f Fields) With(more Fields) Fields {
	return slices.Concat(f, slices.DeleteFunc(slices.Clone(more), func(a *object.Attr) bool { return f.Find(a.Name) != nil }))
}

// Find returns the field of that name, or nil.
func (f Fields) Find(name string) *object.Attr {
	if i := slices.IndexFunc(f, func(a *object.Attr) bool { return a.Name == name }); i >= 0 {
		return f[i]
	}
	return nil
}

// Names lists the fields' names.
func (f Fields) Names() []string {
	names := make([]string, len(f))
	for i, field := range f {
		names[i] = field.Name
	}
	return names
}

// MatchName reports whether name is the one, or among the ones, that pattern names.
func MatchName(pattern, name string) bool {
	if prefix, generic := strings.CutSuffix(pattern, "*"); generic {
		return strings.HasPrefix(name, prefix)
	}
	return pattern == name
}

// Check reports why the filter makes no sense on these fields, if it does not.
func (f Filter) Check(fields Fields) error {
	field := fields.Find(f.Attr)
	if field == nil {
		return fmt.Errorf("there is no attribute %.40q to filter on", f.Attr)
	}
	if !slices.Contains(Operators, f.Op) {
		return fmt.Errorf("%.40q is not an operator; give one of %s", f.Op, strings.Join(Operators, ", "))
	}
	if slices.Contains(listOperators, f.Op) && !field.List {
		return fmt.Errorf("%s looks in a list, and %s is not one; use EQ or LK", f.Op, f.Attr)
	}
	if field.Type == object.String || field.Type == object.Name {
		return nil
	}
	if f.Op == "LK" || f.Op == "NL" {
		return fmt.Errorf("%s compares only text, and %s is not text", f.Op, f.Attr)
	}
	if _, err := strconv.ParseInt(f.Value, 10, 64); err == nil && field.Type == object.Number {
		return nil
	}
	if !slices.Contains(field.Keywords, f.Value) && !slices.Contains(otherKeywords[f.Attr], f.Value) {
		return fmt.Errorf("%s is never %.40q; give %s", f.Attr, f.Value, strings.Join(choices(field), " or "))
	}
	if f.Op != "EQ" && f.Op != "NE" {
		return fmt.Errorf("%s is a keyword, so compare it with EQ or NE", f.Value)
	}
	return nil
}

func choices(field *object.Attr) []string {
	if field.Type == object.Number {
		return append([]string{"a number"}, field.Keywords...)
	}
	return field.Keywords
}

func (f Filter) matches(field *object.Attr, value any) bool {
	var order int
	switch value := value.(type) {
	case int64:
		wanted, err := strconv.ParseInt(f.Value, 10, 64)
		if err != nil { // YES stands for any count
			return (f.Op == "EQ") == (f.Value == "YES")
		}
		order = cmp.Compare(value, wanted)
	case string:
		switch f.Op {
		case "LK", "NL":
			return MatchName(f.Value, value) == (f.Op == "LK")
		case "CT", "EX":
			return slices.Contains(strings.Split(value, ","), f.Value) == (f.Op == "CT")
		case "CTG", "EXG":
			return slices.ContainsFunc(strings.Split(value, ","), func(item string) bool { return MatchName(f.Value, item) }) == (f.Op == "CTG")
		}
		if field.Type == object.Number && value != f.Value { // a keyword or a blank has no order
			return f.Op == "NE"
		}
		order = strings.Compare(value, f.Value)
	default:
		return false
	}
	switch {
	case order < 0:
		return f.Op == "NE" || f.Op == "LT" || f.Op == "LE"
	case order > 0:
		return f.Op == "NE" || f.Op == "GT" || f.Op == "GE"
	}
	return f.Op == "EQ" || f.Op == "LE" || f.Op == "GE"
}

// listing gathers the rows that a query selects.
type listing struct {
	Query
	fields Fields
	rows   []Object
}

// list checks the client's rights and the query, and returns what it selects of the rows that fill offers.
func (a *caller) list(q Query, fields Fields, need auth.Need, fill func(*listing) error) ([]Object, error) {
	if err := a.Ping(); err != nil {
		return nil, err
	}
	if err := a.require(need); err != nil {
		return nil, err
	}
	for _, name := range q.Attrs {
		if fields.Find(name) == nil {
			return nil, reason.OptionsError.Errorf("there is no attribute %.40q to list; give any of %s", name, strings.Join(fields.Names(), ", "))
		}
	}
	if q.Where != nil {
		if err := q.Where.Check(fields); err != nil {
			return nil, reason.OptionsError.Errorf("%w", err)
		}
	}
	if q.Attrs == nil {
		q.Attrs = fields.Names()
	}
	q.Name = cmp.Or(q.Name, "*")
	l := &listing{Query: q, fields: fields}
	if err := fill(l); err != nil {
		return nil, err
	}
	return l.rows, nil
}

// listObjects is list with a call of fill for each object that q names and the client may see.
func (a *caller) listObjects(q Query, fields Fields, kinds []object.Kind, fill func(*listing, *object.Def)) ([]Object, error) {
	return a.list(q, fields, operationNeeds[OpConnect], func(l *listing) error {
		defs, err := a.visible(l.Name, kinds...)
		for _, def := range defs {
			fill(l, def)
		}
		return err
	})
}

// add offers a row whose name matches. value gives nil for an attribute that
// the row lacks, and is asked only for those that the query needs.
func (l *listing) add(row Object, value func(attr string) any) {
	if w := l.Where; w != nil && !w.matches(l.fields.Find(w.Attr), value(w.Attr)) {
		return
	}
	row.Attrs = make(map[string]any, len(l.Attrs))
	for _, attr := range l.Attrs {
		if v := value(attr); v != nil {
			row.Attrs[attr] = v
		}
	}
	l.rows = append(l.rows, row)
}
