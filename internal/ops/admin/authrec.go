package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// AuthRecRequest names the authority records of some users and groups for one profile.
type AuthRecRequest struct {
	ObjectType string   `json:"objectType"`
	Profile    string   `json:"profile,omitempty"` // ignored for the queue manager
	Principals []string `json:"principals,omitempty"`
	Groups     []string `json:"groups,omitempty"`
	// Add and Remove are rights, such as PUT or ALLMQI, for SetAuthRec.
	Add    []string `json:"add,omitempty"`
	Remove []string `json:"remove,omitempty"`
	// IgnoreState lets DeleteAuthRec succeed if there is no such record.
	IgnoreState bool `json:"ignoreState,omitempty"`
}

// Check reports what is wrong with the request, which needs no queue manager.
func (r AuthRecRequest) Check() error {
	_, _, _, err := r.parse()
	return err
}

func (r AuthRecRequest) parse() (records []auth.Record, add, remove auth.Rights, err error) {
	for i, name := range slices.Concat(r.Principals, r.Groups) {
		record, err := auth.NewRecord(r.ObjectType, r.Profile, auth.Entity{Name: name, Group: i >= len(r.Principals)})
		if err != nil {
			return nil, 0, 0, err
		}
		records = append(records, record)
	}
	if records == nil {
		return nil, 0, 0, reason.OptionsError.Errorf("an authority record is for a user or a group; add PRINCIPAL('name') or GROUP('name')")
	}
	if add, err = auth.ParseRights(r.Add); err != nil {
		return nil, 0, 0, err
	}
	if stray := r.strayRights(records[0].Type); stray != 0 && stray == add {
		return nil, 0, 0, reason.OptionsError.Errorf("%v is no right on a %s; leave it out, or give another OBJTYPE", stray, records[0].Type)
	}
	remove, err = auth.ParseRights(r.Remove)
	return records, records[0].Type.Of(add), remove, err
}

// strayRights are those that are added by name, and mean nothing on the type.
func (r AuthRecRequest) strayRights(t auth.Type) auth.Rights {
	named, _ := auth.ParseRights(slices.DeleteFunc(slices.Clone(r.Add), func(keyword string) bool { return strings.HasPrefix(strings.ToUpper(keyword), "ALL") }))
	return named &^ t.Of(named)
}

// asStored finds each record of the class profile under all the spellings in which it is stored.
func (a Security) asStored(records []auth.Record) (stored []auth.Record) {
	for _, r := range records {
		before := len(stored)
		for _, spelling := range auth.ClassSpellings {
			if other := (auth.Record{Type: r.Type, Profile: spelling, Entity: r.Entity}); r.Profile == auth.Class && a.m.Object(object.AuthRec, other.ObjectName()) != nil {
				stored = append(stored, other)
			}
		}
		if len(stored) == before {
			stored = append(stored, r)
		}
	}
	return stored
}

// SetAuthRec removes and then adds rights, durably and with effect on open
// connections. A record without rights stays, and hides less specific ones.
func (a Security) SetAuthRec(ctx context.Context, r AuthRecRequest) (Change, error) {
	if err := a.Allow(OpSecurity); err != nil {
		return Change{}, err
	}
	records, add, remove, err := r.parse()
	if err != nil {
		return Change{}, err
	}
	for _, record := range a.asStored(records) {
		if err := a.changeRecord(ctx, record, add, remove); err != nil {
			return Change{}, err
		}
		a.Record(fmt.Sprintf("SET AUTHREC %s AUTHRMV(%v) AUTHADD(%v)", record.Selector(), record.Type.Of(remove), add))
	}
	warnings, t := a.recordWarnings(records), records[0].Type
	if stray := r.strayRights(t); stray != 0 {
		warnings = append(warnings, fmt.Sprintf("%v is no right on a %s, and was left out", stray, t))
	}
	if idle := add &^ auth.Create; idle != 0 && strings.EqualFold(records[0].Profile, auth.Class) {
		warnings = append(warnings, fmt.Sprintf("the profile %s grants only CRT, so %v has no effect there; give another PROFILE, or none for the queue manager", auth.Class, idle))
	}
	if add&auth.Create != 0 && (t == auth.Process || t == auth.Service) {
		warnings = append(warnings, "CRT allows nothing on a process or a service: only an --admin user may choose a program to run")
	}
	change := Change{Warnings: warnings}
	for _, name := range r.Principals {
		if add&auth.Connect != 0 {
			change.Settled = append(change.Settled, mayNotConnect(name))
		}
	}
	return change, nil
}

func (a Security) changeRecord(ctx context.Context, r auth.Record, add, remove auth.Rights) error {
	return a.m.Define(ctx, object.AuthRec, r.ObjectName(), func(old *object.Def) (map[string]string, error) {
		if r.Rights = add; old != nil {
			r.Rights |= auth.ReadRecord(old).Rights &^ remove
		}
		return r.Attrs(), nil
	})
}

func (a Security) recordWarnings(records []auth.Record) (warnings []string) {
	if t := records[0].Type; !t.Exists() {
		return []string{fmt.Sprintf("the record is stored but has no effect: there are no objects of type %s", t)}
	}
	if !a.m.Directory().LoginRequired() {
		warnings = []string{nobodyLogsIn}
	} else if !a.knowsEveryone() {
		return nil
	}
	for _, r := range records {
		switch name := r.Entity.Name; {
		case !r.Entity.Group && a.m.Object(object.User, name) == nil:
			warnings = append(warnings, noUserYet(name))
		case r.Entity.Group && !slices.ContainsFunc(a.m.Objects(object.User), func(d *object.Def) bool { return slices.Contains(auth.ReadUser(d).Groups, name) }):
			warnings = append(warnings, noMemberYet(name))
		}
	}
	return warnings
}

const nobodyLogsIn = "nobody has to log in until there is a user, so authority records limit only the clients that a channel or a rule gives an MCAUSER; add a user with: keelq user add NAME"

// settledByDirectory are the records' warnings that no longer hold once CONNAUTH names a directory.
func (a Security) settledByDirectory() (settled []string) {
	if a.m.Directory().Policy().LDAP == nil || !a.allows(operationNeeds[OpSecurity]) {
		return nil
	}
	for _, r := range a.records() {
		settled = append(settled, nobodyLogsIn, noUserYet(r.Entity.Name), noMemberYet(r.Entity.Name))
	}
	slices.Sort(settled)
	return slices.Compact(settled)
}

func noMemberYet(name string) string {
	return fmt.Sprintf("no user is in group %s yet; the record is kept for one of exactly that name", name)
}

func noUserYet(name string) string {
	return fmt.Sprintf("there is no user %s yet; this will apply to one that is added with exactly that name", name)
}

// DeleteAuthRec deletes records, so that less specific ones apply again.
func (a Security) DeleteAuthRec(ctx context.Context, r AuthRecRequest) error {
	if err := a.Allow(OpSecurity); err != nil {
		return err
	}
	records, _, _, err := r.parse()
	if err != nil {
		return err
	}
	records = a.asStored(records)
	for _, record := range records {
		if !r.IgnoreState && a.m.Object(object.AuthRec, record.ObjectName()) == nil {
			return reason.UnknownObject.Errorf("there is no authority record with %s; DISPLAY AUTHREC lists them", record.Selector())
		}
	}
	for _, record := range records {
		if err := a.m.Delete(ctx, object.AuthRec, record.ObjectName(), false); err == nil {
			a.Record("DELETE AUTHREC " + record.Selector())
		} else if !errors.Is(err, reason.UnknownObject) {
			return err
		}
	}
	return nil
}

// deleteRecordsOf follows the deletion of an object. It does nothing for a client
// that may not manage records, who could otherwise be rid of one that limits it.
func (a Security) deleteRecordsOf(ctx context.Context, def *object.Def) error {
	if def.Kind == object.Sub || a.client != nil && !a.m.Directory().Allows(a.client.Subject(), operationNeeds[OpSecurity]) {
		return nil
	}
	return a.deleteRecords(ctx, a.m.Directory().RecordsOf(objectNeed(auth.Delete, def).Type, def.Name))
}

// deleteRecords does not mind one that has gone meanwhile.
func (a Security) deleteRecords(ctx context.Context, records []auth.Record) error {
	for _, r := range records {
		if err := a.m.Delete(ctx, object.AuthRec, r.ObjectName(), false); err != nil && !errors.Is(err, reason.UnknownObject) {
			return err
		}
	}
	return nil
}

// AuthRecQuery selects authority records. An empty field selects all.
type AuthRecQuery struct {
	ObjectType string `json:"objectType,omitempty"`
	// Profile selects the records with that profile and, unless Exact, the generic
	// ones that cover an object of that name.
	Profile string `json:"profile,omitempty"`
	Exact   bool   `json:"exact,omitempty"`
	// Principal selects a user's own records and, with Membership, its groups'.
	Principal  string `json:"principal,omitempty"`
	Membership bool   `json:"membership,omitempty"`
	Group      string `json:"group,omitempty"`
}

var authRecColumns = columns[auth.Record]{
	textColumn("ENTITY", "The user or group", func(r auth.Record) string { return r.Entity.Name }),
	textColumn("ENTTYPE", "PRINCIPAL or GROUP", func(r auth.Record) string { return r.Entity.Keyword() }),
	textColumn("OBJTYPE", "The type of object", func(r auth.Record) string { return string(r.Type) }),
	textColumn("AUTHLIST", "The rights", func(r auth.Record) string { return r.Rights.String() }),
}

// AuthRecFields are those of AuthRecs and EntityRights.
var AuthRecFields = authRecColumns.fields()

// AuthRecs has a row, named after its profile, for each record that both queries select.
func (a Security) AuthRecs(which AuthRecQuery, q Query) ([]Object, error) {
	return a.list(q, AuthRecFields, operationNeeds[OpSecurity], func(l *listing) error {
		entities := []auth.Entity{{Name: which.Principal}, {Name: which.Group, Group: true}}
		if def := a.m.Object(object.User, which.Principal); def != nil && which.Membership {
			for _, group := range auth.ReadUser(def).Groups {
				entities = append(entities, auth.Entity{Name: group, Group: true})
			}
		}
		for _, r := range a.records() {
			ofType := which.ObjectType == "" || strings.EqualFold(which.ObjectType, string(r.Type))
			ofEntity := which.Principal+which.Group == "" || slices.Contains(entities, r.Entity)
			ofProfile := which.Profile == "" || which.Profile == r.Profile || strings.EqualFold(which.Profile, auth.Class) && strings.EqualFold(r.Profile, auth.Class) ||
				r.Profile == auth.Self && r.Type == auth.QMgr && which.ObjectType != "" ||
				!which.Exact && auth.MatchProfile(r.Profile, which.Profile)
			if ofType && ofEntity && ofProfile && MatchName(l.Name, r.Profile) {
				l.add(Object{Type: "AUTHREC", Name: r.Profile}, authRecColumns.of(r))
			}
		}
		return nil
	})
}

// Records lists every authority record, by type, profile and entity.
func (a Security) Records() ([]auth.Record, error) {
	if err := a.Allow(OpSecurity); err != nil {
		return nil, err
	}
	return a.records(), nil
}

func (a Security) records() (records []auth.Record) {
	for _, def := range a.m.Objects(object.AuthRec) {
		records = append(records, auth.ReadRecord(def))
	}
	slices.SortFunc(records, func(a, b auth.Record) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Profile, b.Profile), cmp.Compare(a.Entity.Name, b.Entity.Name), cmp.Compare(a.Entity.Keyword(), b.Entity.Keyword()))
	})
	return records
}

// EntityWarnings say what EntityRights leaves out.
func (a Security) EntityWarnings(r AuthRecRequest) (warnings []string) {
	if a.m.Directory().Policy().LDAP != nil && r.Groups != nil {
		warnings = append(warnings, "a group is not looked up in the directory, so this has only the records for exactly that name; ask about one of its members")
	}
	if a.m.Login().TakesTokens() && slices.ContainsFunc(r.Principals, func(name string) bool { return a.m.Object(object.User, name) == nil }) {
		warnings = append(warnings, "this leaves out what a login gets through the groups in its token")
	}
	return warnings
}

// EntityRights has a row for each entity of r, with all that it may do to the
// object that r.Profile names.
func (a Security) EntityRights(ctx context.Context, r AuthRecRequest, q Query) ([]Object, error) {
	return a.list(q, AuthRecFields, operationNeeds[OpSecurity], func(l *listing) error {
		records, _, _, err := r.parse()
		for _, record := range records {
			if record.Rights, err = a.m.Login().RightsOf(ctx, record.Entity, record.Type, record.Profile); err != nil {
				return err
			}
			l.add(Object{Type: "ENTAUTH", Name: record.Profile}, authRecColumns.of(record))
		}
		return err
	})
}
