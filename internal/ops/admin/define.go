package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
)

// ErrNeedsLinearLog matches the refusal of an attribute that a circular log cannot honour.
var ErrNeedsLinearLog = errors.New("needs a linear log")

// DefineRequest asks for a new object.
type DefineRequest struct {
	Kind object.Kind `json:"type"`
	Name string      `json:"name"`
	// Attrs holds values by MQSC keyword. Those left out come from Like, or else
	// from the kind's SYSTEM.DEFAULT object.
	Attrs map[string]string `json:"attributes,omitempty"`
	Like  string            `json:"like,omitempty"`
	// Replace allows the name to exist. A queue keeps its messages.
	Replace bool `json:"replace,omitempty"`
}

// Define creates an object, durably.
func (a *Admin) Define(ctx context.Context, r DefineRequest) (Change, error) {
	if r.Kind.Template() == "" {
		return Change{}, notDefinable(r.Kind)
	}
	if a.repeatsStandIn(r) {
		return Change{Warnings: []string{standInWarning}}, cmp.Or(a.Ping(), a.mayBegin("DEFINE", r.Kind, r.Name, nil))
	}
	return a.change(ctx, "DEFINE", r.Kind, r.Name, r.Attrs, func(old *object.Def) (*object.Def, error) {
		if old != nil && !r.Replace {
			advice := "add REPLACE, or use ALTER"
			if old.Kind != r.Kind {
				advice = "delete it first, or choose another name"
			}
			return nil, reason.ObjectExists.Errorf("%v %s already exists; %s", old.Kind, r.Name, advice)
		}
		switch r.Kind {
		case object.Channel:
			return a.subtypeTemplate(r, "a channel needs a CHLTYPE", object.ShippedChannel)
		case object.AuthInfo:
			return a.subtypeTemplate(r, "an AUTHINFO object needs an AUTHTYPE", object.NewAuthInfo)
		}
		base, err := a.template(r.Kind, r.Like)
		if err == nil && r.Kind == object.QLocal {
			// How a queue came to be is neither inherited nor replaced.
			origin := "PREDEFINED"
			if old != nil {
				origin = old.Text("DEFTYPE")
			}
			base = base.With(map[string]string{"DEFTYPE": origin})
		}
		return base, err
	})
}

func (a *Admin) template(kind object.Kind, like string) (*object.Def, error) {
	if like != "" {
		if err := a.require(a.namedNeed(auth.Display, kind, like)); err != nil {
			return nil, err
		}
		return a.expect(kind, like, a.lookup(kind, like))
	}
	if def := a.m.Object(kind, kind.Template()); def != nil && def.Kind == kind {
		return def, nil
	}
	return &object.Def{Kind: kind}, nil // the template has been deleted
}

// subtypeTemplate is template for a kind whose CHLTYPE or AUTHTYPE chooses it. shipped gives a subtype's default object.
func (a *Admin) subtypeTemplate(r DefineRequest, missing string, shipped func(subtype string) *object.Def) (*object.Def, error) {
	attrs, _, err := Check(r.Kind, r.Attrs)
	if err != nil {
		return nil, err
	}
	attr := r.Kind.SubtypeAttr()
	subtype := attrs[attr]
	if r.Like != "" {
		like, err := a.template(r.Kind, r.Like)
		if err == nil && subtype != "" && like.Text(attr) != subtype {
			return nil, reason.ObjectTypeError.Errorf("%s has %s(%s), so a new %s cannot be LIKE it; name one of the same type", r.Like, attr, like.Text(attr), subtype)
		}
		return like, err
	}
	if subtype == "" {
		return nil, reason.OptionsError.Errorf("%s; give %s", missing, object.Lookup(r.Kind, attr).Range())
	}
	template := shipped(subtype)
	if def := a.m.Object(r.Kind, template.Name); def != nil && def.Text(attr) == subtype {
		return def, nil
	}
	return template, nil
}

// expect checks that found, which has that name or is nil, is of that kind.
func (a *caller) expect(kind object.Kind, name string, found *object.Def) (*object.Def, error) {
	switch {
	case found == nil:
		return nil, reason.UnknownObject.Errorf("%v %s does not exist on %s; check the name", kind, name, a.Name())
	case found.Kind != kind:
		return nil, reason.ObjectTypeError.Errorf("%s is a %v, not a %v", name, found.Kind, kind)
	}
	return found, nil
}

func notDefinable(kind object.Kind) error {
	return reason.ObjectTypeError.Errorf("a %v cannot be defined or deleted; give one of %v", kind, object.Kinds[1:])
}

// AlterRequest asks for some attributes to change.
type AlterRequest struct {
	Kind  object.Kind       `json:"type"`
	Name  string            `json:"name,omitempty"` // ignored for the queue manager
	Attrs map[string]string `json:"attributes"`
}

// Alter changes the attributes named, durably: all of them or none.
func (a *Admin) Alter(ctx context.Context, r AlterRequest) (Change, error) {
	if r.Kind == object.QMgr {
		r.Name = ""
	}
	return a.change(ctx, "ALTER", r.Kind, r.Name, r.Attrs, func(old *object.Def) (*object.Def, error) {
		return a.expect(r.Kind, r.Name, cmp.Or(old, a.standIn(r.Kind, r.Name)))
	})
}

// change sets attrs on top of what base returns for the present definition.
func (a *Admin) change(ctx context.Context, verb string, kind object.Kind, name string, attrs map[string]string, base func(old *object.Def) (*object.Def, error)) (Change, error) {
	attrs, change, err := Check(kind, attrs)
	if err != nil {
		return Change{}, err
	}
	if err := a.storeQueuesOf(ctx, verb, kind, name, attrs); err != nil {
		return Change{}, err
	}
	door := func(c Change) Change { return c }
	if kind == object.QMgr || kind == object.Channel || kind == object.AuthInfo {
		door = a.watchDoor()
	}
	err = a.m.Define(ctx, kind, name, func(old *object.Def) (map[string]string, error) {
		if err := a.mayBegin(verb, kind, name, old); err != nil {
			return nil, err
		}
		from, err := base(old)
		if err != nil {
			return nil, err
		}
		def := from.With(attrs)
		def.Name = name
		switch kind {
		case object.QMgr:
			err = cmp.Or(a.checkLogType(attrs), a.Logins().checkConnAuth(old, def, &change), a.Rules().maySwitch(old, def))
		case object.AuthInfo:
			def, err = a.Logins().resolveAuthInfo(old, def, attrs, &change)
		case object.Topic:
			err = a.checkTopic(old, def)
		case object.Listener:
			err = a.Listeners().checkListener(verb, def, &change)
		case object.Channel:
			def, err = a.resolveChannel(verb, old, def, attrs, &change)
		case object.Process:
			err = checkProgram(def, &change)
		case object.Service:
			err = checkProgram(def, &change)
			a.Services().warnOfService(old, def, &change)
		case object.NameList:
			def, err = resolveNameList(def)
		case object.Sub:
			def, err = a.resolveSub(old, def, attrs)
		}
		if err == nil {
			err = a.mayBecome(old, def)
		}
		if err == nil {
			err = a.checkRoutes(old, def, attrs, &change)
		}
		if err != nil {
			return nil, err
		}
		warnOfOwnObject(verb, old, def, &change)
		return def.Attrs, nil
	})
	if err != nil {
		return Change{}, err
	}
	a.Record(describe(verb, kind, name, attrs))
	change.Warnings = append(change.Warnings, a.stillDemanded(kind, attrs)...)
	if kind == object.QMgr && attrs["CHLAUTH"] == "ENABLED" {
		change.Settled = []string{ruleNotInForce}
	}
	if attrs["CONNAUTH"] != "" || kind == object.AuthInfo {
		change.Settled = append(change.Settled, a.Security().settledByDirectory()...)
	}
	return door(change), nil
}

func (a *Admin) checkLogType(attrs map[string]string) error {
	if attrs["LOGGEREV"] != "ENABLED" {
		return nil
	}
	if kind := a.view().QMgr().Log.Type; kind != home.Linear {
		return reason.OptionsError.Errorf("LOGGEREV(ENABLED) %w, and that of %s is %s; leave it out", ErrNeedsLinearLog, a.Name(), strings.ToLower(kind))
	}
	return nil
}

// DeleteRequest asks for an object to be removed.
type DeleteRequest struct {
	Kind        object.Kind `json:"type"`
	Name        string      `json:"name"`
	Purge       bool        `json:"purge,omitempty"`       // delete a queue that holds messages
	IgnoreState bool        `json:"ignoreState,omitempty"` // succeed if there is no such object
	// KeepAuthRecs keeps the authority records whose profile is exactly this name.
	KeepAuthRecs bool `json:"keepAuthRecs,omitempty"`
}

// Delete removes an object that is not open, durably. As in IBM MQ, a managed
// subscription takes its messages with it; a warning counts them.
func (a *Admin) Delete(ctx context.Context, r DeleteRequest) (Change, error) {
	if r.Kind.Template() == "" {
		return Change{}, notDefinable(r.Kind)
	}
	if err := a.Ping(); err != nil {
		return Change{}, err
	}
	if err := a.require(a.namedNeed(auth.Delete, r.Kind, r.Name)); err != nil {
		return Change{}, err
	}
	if _, running := a.Listeners().runningListener(r.Name); running && r.Kind == object.Listener {
		return Change{}, reason.ObjectInUse.Errorf("listener %s is running; stop it first with STOP LISTENER", r.Name)
	}
	if _, running := a.Services().runningServer(a.m.Object(r.Kind, r.Name)); running {
		return Change{}, reason.ObjectInUse.Errorf("service %s is running; stop it first with STOP SERVICE", r.Name)
	}
	if err := cmp.Or(a.Channels().mayUncover(r), a.Channels().checkChannelAtRest(r)); err != nil {
		return Change{}, err
	}
	if err := a.Logins().checkNotInForce(r); err != nil {
		return Change{}, err
	}
	if a.standIn(r.Kind, r.Name) != nil {
		return Change{Warnings: []string{standInWarning}}, nil
	}
	var change Change
	def, err := a.expect(r.Kind, r.Name, a.m.Object(r.Kind, r.Name))
	if err == nil {
		if q, _ := a.view().Queue(def.ID); r.Kind == object.Sub && q.Depth > 0 {
			change.Warnings = []string{fmt.Sprintf("the messages that the subscription held were discarded: %d", q.Depth)}
		}
		if r.Kind == object.Channel && r.Name == object.DefaultClientChannel {
			change.Warnings = []string{"clients that name no channel are still admitted, as by a new " + r.Name + ", and the next start defines it again; to shut it, define it and use STOP CHANNEL"}
		}
		err = a.m.Delete(a.acting(ctx), r.Kind, r.Name, r.Purge || r.Kind == object.Sub)
	}
	switch {
	case err == nil:
		a.Record(describe("DELETE", r.Kind, r.Name, nil))
		if !r.KeepAuthRecs {
			err = a.Security().deleteRecordsOf(ctx, def)
		}
		return change, err
	case r.IgnoreState && errors.Is(err, reason.UnknownObject):
		return Change{}, nil
	}
	return Change{}, err
}
