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
	door := a.watchDoor()
	if edit.Action == chlauth.RemoveAll {
		err = a.removeAll(ctx, edit)
	} else {
		change.Warnings, err = a.apply(ctx, edit)
	}
	if err != nil {
		return Change{}, err
	}
	a.Record(edit.String())
	if edit.Action == chlauth.Add || edit.Action == chlauth.Replace {
		change.Warnings = append(change.Warnings, a.warningsOf(edit.Given)...)
	}
	return door(change), nil
}

func (a Rules) index() *chlauth.Index { return a.m.Channels().Rules() }

// maySwitch judges a definition of the queue manager.
func (a Rules) maySwitch(old, def *object.Def) error {
	if old.Text("CHLAUTH") == def.Text("CHLAUTH") {
		return nil
	}
	return a.require(rulesNeed)
}

// removeAll takes the strongest last, so that meanwhile, and after a crash, each caller is judged either as before or as after.
func (a Rules) removeAll(ctx context.Context, edit chlauth.Edit) error {
	targets := func() (names []string) {
		for _, r := range slices.Backward(a.index().Select(func(r *chlauth.Rule) bool { return r.Profile == edit.Given.Profile && r.Type == edit.Given.Type })) {
			names = append(names, r.ObjectName())
		}
		return names
	}
	names := targets()
	err := a.m.Channels().RemoveRules(a.acting(ctx), names)
	if left := len(targets()); err != nil && left < len(names) {
		a.Record(fmt.Sprintf("%v, which left %d of %d rules", edit, left, len(names)))
	}
	return err
}

func (a Rules) apply(ctx context.Context, edit chlauth.Edit) (warnings []string, err error) {
	err = a.m.Define(a.acting(ctx), object.ChlAuth, edit.Given.ObjectName(), func(def *object.Def) (map[string]string, error) {
		var old *chlauth.Rule
		if def != nil {
			old = chlauth.Read(def)
		}
		rule, surprise, err := edit.Apply(old)
		if surprise != "" {
			warnings = []string{surprise}
		}
		if err != nil || rule == nil {
			return nil, cmp.Or(err, engine.ErrRemove)
		}
		return rule.Def().Attrs, nil
	})
	return warnings, err
}

const ruleNotInForce = "the rule is kept, but is not in force under CHLAUTH(DISABLED); to apply the rules, run ALTER QMGR CHLAUTH(ENABLED)"

func (a Rules) warningsOf(r *chlauth.Rule) (warnings []string) {
	switch {
	case !a.m.Directory().MeansAdministrator(r.MCAUser):
		warnings = a.mcaUserWarnings(r.MCAUser)
	case r.Type.MatchesProof():
		warnings = append(warnings, fmt.Sprintf("whoever the rule matches has every right, as %s has in IBM MQ", r.MCAUser))
	default:
		warnings = append(warnings, keepsOwnRights(r.MCAUser))
	}
	if !a.index().Enabled() {
		warnings = append(warnings, ruleNotInForce)
	}
	// MQSC folds a name without quotes, and a rule for BOB does not stop bob.
	for _, name := range r.Users() {
		if lower := strings.ToLower(name); a.m.Object(object.User, name) == nil && a.m.Object(object.User, lower) != nil {
			warnings = append(warnings, fmt.Sprintf("the rule names %s, which is not the user %s; put a name in single quotes to keep its case", name, lower))
		} else if name == r.ClientUser && r.Source != chlauth.NoAccess && a.knowsEveryone() && a.m.Object(object.User, name) == nil {
			warnings = append(warnings, noUserYet(name))
		}
	}
	if other := a.m.Channels().Gate.InAnotherCase(r.Profile); other != "" {
		warnings = append(warnings, fmt.Sprintf("the rule is for %s, which differs only by case from channel %s and does not cover it; put a name in single quotes to keep its case", r.Profile, other))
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
		for _, r := range a.index().Select(selects) {
			addRule(l, r)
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
