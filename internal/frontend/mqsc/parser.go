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

// form is the grammar of one verb on one object type, and what it does.
type form struct {
	verb, object string
	help         string
	name         nameRule
	// sets is the kind whose attributes the command takes, if any.
	sets object.Kind
	// options are the command's own keywords, such as REPLACE and LIKE.
	options admin.Fields
	// shows are what a DISPLAY can select and filter on; groups name several at once.
	shows  admin.Fields
	groups map[string][]string
	// lacks are keywords that are valid in IBM MQ and not supported.
	lacks []string
	// lacksAll says why a command of this form is not supported at all, if it is not.
	lacksAll func([]term) string
	// variant, if not nil, returns the form that a command has instead of this one, or nil.
	variant func([]term) *form
	// lists are the options that take several values.
	lists []string
	// check finds the faults that need no queue manager, besides those of attributes.
	check func(*statement) error
	run   func(context.Context, *admin.Admin, *statement) (Result, error)
}

type nameRule uint8

const (
	noName nameRule = iota
	exactName
	genericName
	anyOrNoName
	profileName // may have * anywhere
	topicString // may be empty, and longer than a name
)

func (f *form) String() string { return f.verb + " " + f.object }

// statement is a command that fits its form.
type statement struct {
	*form
	objectName string
	folded     bool // the name was changed by folding
	attrs      map[string]string
	given      map[string]string // options
	listed     map[string][]string
	selected   []string
	chose, all bool // it named attributes to show; one was ALL
	where      *admin.Filter
	lacking    []string
	ignored    []string // warnings of foreign keywords
	seen       map[string]bool
}

// parse returns the statement in c or, if there is none to run, the result.
func parse(c Command) (*statement, Result) {
	s, refusal := parseWithLacking(c)
	if s != nil && len(s.lacking) > 0 {
		return nil, unsupported("%s on %s. Run the command without that", strings.Join(s.lacking, ", "), s.form)
	}
	return s, refusal
}

// parseWithLacking also returns a statement that has keywords which keelq lacks.
func parseWithLacking(c Command) (*statement, Result) {
	if c.Fault != "" {
		return nil, errorAt(len(c.Text), "%s", c.Fault).result(c)
	}
	if len(c.Text) > MaxCommandBytes {
		return nil, errorAt(0, "the command is longer than %d bytes", MaxCommandBytes).result(Command{Line: c.Line})
	}
	terms, err := lex(c.Text)
	if err != nil {
		return nil, err.result(c)
	}
	terms = objectSecond(terms)
	verb, objectType, err := parseHead(terms, len(c.Text))
	if err != nil {
		return nil, err.result(c)
	}
	if s := onIdleObject(verb, objectType, terms[1]); s != nil {
		return s, Result{}
	}
	f := findForm(verb, objectType)
	if f != nil && f.variant != nil {
		f = cmp.Or(f.variant(terms), f)
	}
	switch {
	case f == nil && verb != "DISPLAY" && slices.Contains(securityObjects, objectType):
		return nil, unsupported("%s %s: %s. This security rule is not in force", verb, objectType, whyLacking(verb, objectType))
	case f == nil:
		return nil, unsupported("%s %s: %s. Nothing was done", verb, objectType, whyLacking(verb, objectType))
	case objectType == "LISTENER" && !terms[1].parens && len(terms) > 2 && slices.Contains(insteadOfListener, terms[2].key):
		return nil, unsupported("%s with %s in place of a name. Nothing was done", f, terms[2].key)
	case f.lacksAll != nil && f.lacksAll(terms) != "":
		return nil, unsupported("%s %s. Nothing was done", f, f.lacksAll(terms))
	}
	s := &statement{form: f, attrs: map[string]string{}, given: map[string]string{}, seen: map[string]bool{}}
	err = s.parseName(terms[1])
	for i := 2; err == nil && i < len(terms); i++ {
		err = s.parseTerm(terms[i])
	}
	if err != nil {
		return nil, err.result(c)
	}
	return s, Result{}
}

// objectSecond undoes the order in which z/OS writes its definitions: DEFINE NOREPLACE QLOCAL(A).
func objectSecond(terms []term) []term {
	if len(terms) > 2 && strings.TrimPrefix(terms[1].key, "NO") == "REPLACE" {
		terms[1], terms[2] = terms[2], terms[1]
	}
	return terms
}

func parseHead(terms []term, end int) (verb, objectType string, err *syntaxError) {
	if len(terms) == 0 {
		return "", "", errorAt(0, "there is no command")
	}
	verb = verbSynonyms.resolve(terms[0].key)
	objects, known := ibmCommands[verb]
	if len(terms) > 1 && slices.Contains(strings.Fields(zOSCommands[verb]), objectSynonyms.resolve(terms[1].key)) {
		return verb, objectSynonyms.resolve(terms[1].key), nil
	}
	if strings.HasPrefix(verb, "#") {
		return "", "", errorAt(terms[0].at, "# is not a command; a comment starts with *")
	} else if !known {
		return "", "", unknownWord(terms[0].at, verb, "a command", slices.Concat(verbs(), endWords))
	}
	if len(terms) == 1 || terms[0].parens {
		return "", "", errorAt(min(terms[0].at+len(terms[0].key), end), "%s needs a type of object: %s", verb, strings.Join(objectsOf(verb, objects), ", "))
	}
	if objectType = objectSynonyms.resolve(terms[1].key); !slices.Contains(objects, objectType) {
		err = unknownWord(terms[1].at, objectType, "a type of object for "+verb, objects)
		if nearest(objectType, objects) == "" {
			err.what += "; give one of " + strings.Join(objectsOf(verb, objects), ", ")
		}
		return "", "", err
	}
	return verb, objectType, nil
}

func (s *statement) parseName(t term) *syntaxError {
	if s.name == noName {
		if t.parens {
			return errorAt(t.at, "%s takes no name", s.form)
		}
		return nil
	}
	if s.name == anyOrNoName && !t.parens {
		return nil
	}
	if s.name == topicString && len(t.values) == 1 {
		s.objectName, s.folded = t.values[0].meant(), t.values[0].folded
		return nil
	}
	if len(t.values) == 0 {
		return errorAt(t.at, "%s needs a name in parentheses", s.form)
	}
	if len(t.values) > 1 {
		return errorAt(t.values[1].at, "%s takes one name; put a name with blanks or commas in single quotes", s.form)
	}
	v := t.values[0]
	if err := object.CheckName(v.text); err != nil {
		return errorAt(v.at, "%s", reason.Text(err))
	}
	// In quotes, a * that cannot be generic is part of the name.
	if star := strings.IndexByte(v.text, '*'); star >= 0 && !v.quoted && s.name != profileName {
		if s.name == exactName {
			return errorAt(v.at, "%s takes an exact name, not a generic one", s.form)
		}
		if star < len(v.text)-1 {
			return errorAt(v.at, "a generic name has one *, at its end")
		}
	}
	s.objectName, s.folded = v.text, v.folded
	return nil
}

func (s *statement) parseTerm(t term) *syntaxError {
	t.key = keywordSynonyms.resolve(t.key)
	if s.shows != nil {
		if t.key == "WHERE" {
			return s.parseWhere(t)
		}
		if names := s.selection(t.key); names != nil && !t.parens {
			s.selected = slices.Compact(slices.Sorted(slices.Values(append(s.selected, names...))))
			s.chose = true
			s.all = s.all || t.key == "ALL"
			return nil
		}
	}
	if attr := findKeyword(t.key, s.options.Find); attr != nil {
		if slices.Contains(s.lists, attr.Name) {
			return s.assignList(attr, t)
		}
		return s.assign(s.given, attr, t)
	}
	if attr := findKeyword(t.key, func(name string) *object.Attr { return object.Lookup(s.sets, name) }); attr != nil {
		return s.assign(s.attrs, attr, t)
	}
	if slices.Contains(s.lacks, t.key) {
		s.lacking = append(s.lacking, t.key)
		return nil
	}
	if s.takeForeign(t) {
		return nil
	}
	if s.selection(t.key) != nil {
		return errorAt(t.at, "%s takes no value here; to filter, write WHERE(%[1]s EQ value)", t.key)
	}
	return unknownWord(t.at, t.key, "a keyword of "+s.String(), s.keywords())
}

// selection is what a bare keyword of a DISPLAY selects, or nil.
func (f *form) selection(key string) []string {
	switch {
	case key == "ALL" && f.shows != nil:
		return f.shows.Names()
	case f.shows.Find(key) != nil, f.isBlank(key):
		return []string{key}
	}
	return f.groups[key]
}

// findKeyword also finds a flag by its negative, such as NOSHARE.
func findKeyword(key string, find func(string) *object.Attr) *object.Attr {
	if attr := find(key); attr != nil {
		return attr
	}
	if attr := find(strings.TrimPrefix(key, "NO")); attr != nil && attr.Type == object.Flag {
		return attr
	}
	return nil
}

func (s *statement) once(name string, at int) *syntaxError {
	if s.seen[name] {
		return errorAt(at, "%s is given twice", name)
	}
	s.seen[name] = true
	return nil
}

func (s *statement) assign(into map[string]string, attr *object.Attr, t term) *syntaxError {
	if err := s.once(attr.Name, t.at); err != nil {
		return err
	}
	switch {
	case attr.Effect == object.ReadOnly:
		return errorAt(t.at, "%s is read-only", attr.Name)
	case attr.Type == object.Flag && t.parens:
		return errorAt(t.at, "%s takes no value; write %[1]s or NO%[1]s", attr.Name)
	case attr.Type == object.Flag && t.key == attr.Name:
		into[attr.Name] = "YES"
		return nil
	case attr.Type == object.Flag:
		into[attr.Name] = "NO"
		return nil
	case !t.parens:
		return errorAt(t.at, "%s needs a value in parentheses: %s", attr.Name, attr.Range())
	}
	v := value{at: t.at}
	for i, next := range t.values {
		switch {
		case i == 0:
			v = next
		case attr.List:
			v.text += "," + next.text
		default:
			return errorAt(next.at, "%s takes one value; put text with blanks or commas in single quotes", attr.Name)
		}
	}
	if attr.Name == "TYPE" && s.object == "QUEUE" {
		v.text = objectSynonyms.resolve(v.text)
	}
	if setting := attr.Name + "(" + v.text + ")"; slices.Contains(foreignValues, setting) {
		s.lacking = append(s.lacking, setting)
		return nil
	}
	parsed, err := attr.Parse(v.meant())
	if err != nil {
		if near := nearest(strings.ToUpper(v.text), attr.Keywords); near != "" {
			return errorAt(v.at, "%v; did you mean %s?", err, near)
		}
		return errorAt(v.at, "%v", err)
	}
	into[attr.Name] = parsed
	return nil
}

// meant is the value's text, in which blanks alone mean "empty".
func (v value) meant() string {
	if !v.escaped && strings.TrimSpace(v.text) == "" {
		return ""
	}
	return v.text
}

func (s *statement) parseWhere(t term) *syntaxError {
	if err := s.once(t.key, t.at); err != nil {
		return err
	}
	if len(t.values) != 3 {
		return errorAt(t.at, "WHERE takes one condition, as in WHERE(CURDEPTH GT 0)")
	}
	attr, op, operand := t.values[0], t.values[1], t.values[2]
	filter := admin.Filter{Attr: keywordSynonyms.resolve(attr.text), Op: op.text, Value: operand.meant()}
	switch {
	case s.shows.Find(filter.Attr) == nil && (slices.Contains(s.lacks, filter.Attr) || s.isForeign(filter.Attr)):
		s.lacking = append(s.lacking, filter.Attr)
		return nil
	case filter.Attr == "TYPE" && s.object == "QUEUE" && op.text == "EQ":
		return s.assign(s.given, s.options.Find("TYPE"), term{key: "TYPE", at: attr.at, parens: true, values: []value{operand}})
	case filter.Attr == "TYPE" && s.object == "QUEUE":
		s.lacking = append(s.lacking, "TYPE with "+op.text)
		return nil
	case s.shows.Find(filter.Attr) == nil:
		return unknownWord(attr.at, attr.text, "an attribute of "+s.String(), s.shows.Names())
	}
	if err := filter.Check(s.shows); err != nil {
		return errorAt(op.at, "%v", err)
	}
	s.where = &filter
	return nil
}

// keywords lists what may follow the name.
func (f *form) keywords() []string {
	var words []string
	for _, attr := range f.settable() {
		if words = append(words, attr.Name); attr.Type == object.Flag {
			words = append(words, "NO"+attr.Name)
		}
	}
	if f.shows != nil {
		words = slices.Concat(words, f.shows.Names(), []string{"ALL", "WHERE"})
	}
	for group := range f.groups {
		words = append(words, group)
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// settable lists the options, then the attributes that the command can set.
func (f *form) settable() admin.Fields {
	return f.options.With(slices.DeleteFunc(object.Attrs(f.sets), func(a *object.Attr) bool { return a.Effect == object.ReadOnly }))
}

// assignList takes a keyword that has several values, or is given several times.
func (s *statement) assignList(attr *object.Attr, t term) *syntaxError {
	if len(t.values) == 0 {
		return errorAt(t.at, "%s needs one or more values in parentheses: %s", attr.Name, attr.Range())
	}
	if s.listed == nil {
		s.listed = map[string][]string{}
	}
	for _, v := range t.values {
		one := term{key: t.key, at: t.at, parens: true, values: []value{v}}
		delete(s.seen, attr.Name)
		if err := s.assign(s.given, attr, one); err != nil {
			return err
		}
		s.listed[attr.Name] = append(s.listed[attr.Name], s.given[attr.Name])
	}
	return nil
}
