package chlauth

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
)

// Action is what SET CHLAUTH does with the rule that it gives.
type Action string

// The actions.
const (
	Add       Action = "ADD"
	Replace   Action = "REPLACE"
	Remove    Action = "REMOVE"
	RemoveAll Action = "REMOVEALL"
)

// Edit is one SET CHLAUTH, checked.
type Edit struct {
	Action Action
	Given  *Rule
}

// NewEdit takes attributes as New does. No action means Add.
func NewEdit(action, profile string, attrs map[string]string) (e Edit, err error) {
	e.Action = cmp.Or(Action(strings.ToUpper(action)), Add)
	if e.Given, err = identify(profile, attrs); err != nil {
		return e, err
	}
	r := e.Given
	if list := r.Type.List(); e.Action == Replace && list != "" && r.attrs[list] == "" {
		if _, emptied := attrs[list]; emptied {
			e.Action = RemoveAll
		}
	}
	switch e.Action {
	case Add, Replace:
		return e, r.checkEffect()
	case Remove:
		return e, r.checkMatcher()
	case RemoveAll:
		if i := slices.IndexFunc(matchers[r.Type], func(keyword string) bool { return r.attrs[keyword] != "" }); i >= 0 {
			err = reason.OptionsError.Errorf("ACTION(REMOVEALL) removes every %s rule of the profile; leave out %s, or give ACTION(REMOVE)", r.Type, matchers[r.Type][i])
		}
		return e, err
	}
	return e, reason.OptionsError.Errorf("ACTION cannot be %.40q; give ADD, REPLACE, REMOVE or REMOVEALL", action)
}

// String is the edit as a command.
func (e Edit) String() string {
	return "SET " + e.Given.spell(e.Given.Type.Attrs()...) + " ACTION(" + string(e.Action) + ")"
}

// Apply returns what is to stand in place of old, which has the given rule's ObjectName. Either
// may be nil. surprise is what the operator may not expect of that.
func (e Edit) Apply(old *Rule) (next *Rule, surprise string, err error) {
	given, list := e.Given, e.Given.Type.List()
	switch {
	case e.Action == Replace, e.Action == Add && old == nil:
		return given, "", nil
	case e.Action == Remove && old == nil:
		return nil, "", reason.UnknownObject.Errorf("there is no rule %v; DISPLAY CHLAUTH(*) lists them", given)
	case e.Action == Add && list == "":
		return nil, "", reason.ObjectExists.Errorf("there is already a rule %v; add ACTION(REPLACE) to change it", old)
	case e.Action == RemoveAll, list == "":
		return nil, "", nil
	}
	attrs := maps.Clone(old.attrs)
	if e.Action == Add {
		maps.Copy(attrs, given.attrs)
		attrs[list] = strings.Join(slices.Concat(items(old.attrs[list]), given.lackedBy(old)), Separator)
		if attrs["WARN"] = given.Text("WARN"); old.Warn != given.Warn {
			surprise = "a list has one WARN, so all of " + old.String() + " now has WARN(" + attrs["WARN"] + ")"
		}
	} else {
		if absent := given.lackedBy(old); absent != nil {
			surprise = "the list did not have " + strings.Join(absent, ", ") + "; DISPLAY CHLAUTH(*) shows what it has"
		}
		if attrs[list] = strings.Join(old.lackedBy(given), Separator); attrs[list] == "" {
			return nil, surprise, nil
		}
	}
	delete(attrs, "CHLAUTH")
	next, err = New(old.Profile, attrs)
	return next, surprise, err
}

// lackedBy returns the items of r's list that the other's does not have, in any spelling.
func (r *Rule) lackedBy(other *Rule) (lacked []string) {
	for i, item := range items(r.attrs[r.Type.List()]) {
		same := func(a addresses) bool { return slices.Equal(a, r.blocked[i]) }
		if !slices.Contains(other.users, item) && !slices.ContainsFunc(other.blocked, same) {
			lacked = append(lacked, item)
		}
	}
	return lacked
}
