package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/chlauth"
	"github.com/keelq/keelq/internal/model/object"
)

// A rule can give any user's rights to its author, so no lesser right will do.
var rulesNeed = auth.Need{Admin: "manage channel authentication rules"}

// RuleRequest is a SET CHLAUTH.
type RuleRequest struct {
	Profile string `json:"profile"`
	Type    string `json:"type"`
	// Action is ADD if it is empty.
	Action string `json:"action,omitempty"`
	// Attrs are by MQSC keyword.
	Attrs map[string]string `json:"attributes,omitempty"`
	// Users and Addresses are USERLIST and ADDRLIST.
	Users     []string `json:"users,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}

// Check reports what is wrong with the request, which needs no queue manager.
func (r RuleRequest) Check() error {
	_, err := r.edit()
	return err
}

func (r RuleRequest) edit() (chlauth.Edit, error) {
	attrs := map[string]string{}
	maps.Copy(attrs, r.Attrs)
	attrs["TYPE"] = r.Type
	for keyword, list := range map[string][]string{"USERLIST": r.Users, "ADDRLIST": r.Addresses} {
		if list != nil {
			attrs[keyword] = strings.Join(list, chlauth.Separator)
		}
	}
	return chlauth.NewEdit(r.Action, r.Profile, attrs)
}

// Set adds, replaces or removes rules, durably. They judge the connections that start from then on.
func (a Rules) Set(ctx context.Context, r RuleRequest) (change Change, err error) {
	if err := a.require(rulesNeed); err != nil {
		return Change{}, err
	}
	edit, err := r.edit()
	if err != nil {
		return Change{}, err
	}
	targets := []*chlauth.Rule{edit.Given}
	if edit.Action == chlauth.RemoveAll {
		// The strongest go last, so that meanwhile each caller is judged either as before or as after.
		targets = slices.DeleteFunc(a.index().All(), func(old *chlauth.Rule) bool { return old.Profile != edit.Given.Profile || old.Type != edit.Given.Type })
		slices.Reverse(targets)
	}
	shut := a.watchDoor()
	for i, target := range targets {
		surprise, err := a.apply(ctx, edit, target.ObjectName())
		if err != nil && i > 0 {
			a.Record(fmt.Sprintf("%v, which removed only %d of %d rules", edit, i, len(targets)))
		}
		if err != nil {
			return Change{}, err
		}
		if surprise != "" {
			change.Warnings = append(change.Warnings, surprise)
		}
	}
	a.Record(edit.String())
	if edit.Action == chlauth.Add || edit.Action == chlauth.Replace {
		change.Warnings = append(change.Warnings, a.warningsOf(edit.Given)...)
	}
	return Change{append(change.Warnings, shut()...)}, nil
}

func (a Rules) index() *chlauth.Index { return a.m.Channels().Rules() }

func (a Rules) apply(ctx context.Context, edit chlauth.Edit, name string) (surprise string, err error) {
	err = a.m.Define(a.acting(ctx), object.ChlAuth, name, func(def *object.Def) (_ map[string]string, err error) {
		var rule *chlauth.Rule
		if def != nil {
			rule = chlauth.Read(def)
		}
		if rule, surprise, err = edit.Apply(rule); err != nil {
			return nil, err
		} else if rule == nil {
			return nil, engine.ErrRemove
		}
		return rule.Def().Attrs, nil
	})
	return surprise, err
}

func (a Rules) warningsOf(r *chlauth.Rule) (warnings []string) {
	if !a.index().Enabled() {
		warnings = append(warnings, "the rule is kept, but is not in force under CHLAUTH(DISABLED); to apply the rules, run ALTER QMGR CHLAUTH(ENABLED)")
	}
	// MQSC folds a name without quotes, and a rule for BOB does not stop bob.
	for _, name := range r.Users() {
		if lower := strings.ToLower(name); a.m.Object(object.User, name) == nil && a.m.Object(object.User, lower) != nil {
			warnings = append(warnings, fmt.Sprintf("the rule names %s, which is not the user %s; put a name in single quotes to keep its case", name, lower))
		}
	}
	return warnings
}

// All lists every rule, the strongest first.
func (a Rules) All() ([]*chlauth.Rule, error) {
	if err := a.require(rulesNeed); err != nil {
		return nil, err
	}
	return a.index().All(), nil
}

// RuleQuery says how the name of a Query selects rules.
type RuleQuery struct {
	// Type is ALL if it is empty.
	Type string
	// Match is GENERIC, if empty too, for the profiles that the name matches as a pattern; EXACT for
	// that very profile; or ALL for those that cover a channel which the name could mean.
	Match string
}

func (w RuleQuery) selector(name string) (func(*chlauth.Rule) bool, error) {
	ofName, known := map[string]func(*chlauth.Rule) bool{
		"GENERIC": func(r *chlauth.Rule) bool { return chlauth.Match(name, r.Profile) },
		"EXACT":   func(r *chlauth.Rule) bool { return r.Profile == name },
		"ALL":     func(r *chlauth.Rule) bool { return r.Overlaps(name) },
	}[strings.ToUpper(cmp.Or(w.Match, "GENERIC"))]
	switch {
	case !known:
		return nil, reason.OptionsError.Errorf("MATCH cannot be %.40q; give GENERIC, EXACT or ALL", w.Match)
	case w.Type == "" || strings.EqualFold(w.Type, "ALL"):
		return ofName, nil
	}
	t, err := chlauth.ParseType(w.Type)
	return func(r *chlauth.Rule) bool { return r.Type == t && ofName(r) }, err
}

// List has a row, named after its profile, for each rule that both queries select. The strongest come first.
func (a Rules) List(which RuleQuery, q Query) ([]Object, error) {
	return a.list(q, RuleFields, rulesNeed, func(l *listing) error {
		selects, err := which.selector(l.Name)
		if err != nil {
			return err
		}
		for _, r := range a.index().All() {
			if selects(r) {
				addRule(l, r)
			}
		}
		return nil
	})
}

// RuleFields are those of a rule, in the order in which IBM MQ shows them.
var RuleFields = append(slices.Clone(Fields(chlauth.Attrs)),
	&object.Attr{Name: "ALTDATE", Help: "Date of the last change", Effect: object.ReadOnly},
	&object.Attr{Name: "ALTTIME", Help: "Time of the last change", Effect: object.ReadOnly},
)

func addRule(l *listing, r *chlauth.Rule) {
	l.add(Object{Type: "CHLAUTH", Name: r.Profile}, func(attr string) any {
		switch {
		case attr == "ALTDATE":
			return date(time.UnixMilli(r.Altered))
		case attr == "ALTTIME":
			return clock(time.UnixMilli(r.Altered))
		case r.Has(attr):
			return strings.ReplaceAll(r.Text(attr), chlauth.Separator, ",")
		}
		return nil
	})
}
