package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/object"
)

// standIn returns the stand-in of that kind and name, unless an object has taken its place.
func (a *caller) standIn(kind object.Kind, name string) *object.Def {
	def := object.StandIn(kind, name)
	if def == nil || def.Kind != kind || a.m.Object(kind, name) != nil {
		return nil
	}
	def = def.With(nil)
	def.Created = a.m.Object(object.QMgr, "").Created
	def.Altered = def.Created
	return def
}

// lookup returns the object with that name, or else its stand-in, or nil.
func (a *caller) lookup(kind object.Kind, name string) *object.Def {
	if def := a.m.Object(kind, name); def != nil {
		return def
	}
	return a.standIn(kind, name)
}

// store makes a stand-in an object like any other. It does nothing for any other name.
func (a *caller) store(ctx context.Context, kind object.Kind, name string) error {
	standIn := a.standIn(kind, name)
	if standIn == nil {
		return nil
	}
	return a.m.Define(ctx, kind, name, func(old *object.Def) (map[string]string, error) {
		if old != nil {
			return old.Attrs, nil
		}
		return standIn.Attrs, nil
	})
}

// storeQueuesOf stores the stand-ins to which the attributes would have messages sent.
func (a *caller) storeQueuesOf(ctx context.Context, verb string, kind object.Kind, name string, attrs map[string]string) error {
	for _, attr := range [...]string{"BOQNAME", "DEADQ", "DEFXMITQ", "DEST", "INITQ", "STREAMQ", "TARGET", "XMITQ"} {
		if a.standIn(object.QLocal, attrs[attr]) == nil {
			continue
		}
		if err := a.mayBegin(verb, kind, name, a.m.Object(kind, name)); err != nil {
			return err
		} else if err := a.store(ctx, object.QLocal, attrs[attr]); err != nil {
			return err
		}
	}
	return nil
}

// repeatsStandIn reports whether a request only says again what IBM MQ ships, as every dump does.
func (a *caller) repeatsStandIn(r DefineRequest) bool {
	standIn := a.standIn(r.Kind, r.Name)
	if standIn == nil || !r.Replace || r.Like != "" {
		return false
	}
	attrs, _, err := Check(r.Kind, r.Attrs)
	for name, value := range attrs {
		if !object.IsAsShipped(standIn, name, value) {
			return false
		}
	}
	return err == nil
}

const standInWarning = "this is a default object of IBM MQ, for which keelq stands in; it is not stored or listed until it is altered or used"

// warnOfOwnObject says what a replacement takes from the objects that keelq relies on, and an alteration
// of the queue manager from its dead letters. IBM's event and initiation queues are smaller too, but large enough.
func warnOfOwnObject(verb string, old, def *object.Def, change *Change) {
	if def.Kind == object.QMgr && old.Text("DEADQ") != "" && def.Text("DEADQ") == "" {
		change.Warnings = append(change.Warnings, "the queue manager no longer has a dead-letter queue; to have it back: ALTER QMGR DEADQ('"+old.Text("DEADQ")+"')")
	}
	if verb != "DEFINE" || !strings.HasPrefix(def.Name, "SYSTEM.") {
		return
	}
	shipped := append(object.Defaults(), object.NewStatisticsQueue())
	i := slices.IndexFunc(shipped, func(d *object.Def) bool { return d.Kind == def.Kind && d.Name == def.Name })
	lost := func(attrs ...string) (settings string) {
		for _, attr := range attrs {
			if was := shipped[i].Text(attr); def.Text(attr) != was && (old == nil || old.Text(attr) == was) {
				settings += fmt.Sprintf(" %s(%s)", attr, was)
			}
		}
		return settings
	}
	var settings, effect string
	switch {
	case i < 0:
	case def.Name == object.DeadLetterQueue:
		settings, effect = lost("CAPEXPRY", "MAXDEPTH", "MAXFSIZE", "MAXMSGL"), "a dead letter that does not fit stays on its own queue"
	case def.Name == object.StatisticsQueue:
		settings, effect = lost("CAPEXPRY", "MAXDEPTH", "MAXFSIZE"), "statistics that nobody reads may fill it"
	case def.Name == def.Kind.Template() && def.Kind.Namespace() == object.QLocal && lost("DEFPSIST") != "":
		change.Warnings = append(change.Warnings, "new queues now get DEFPSIST(NO), as in IBM MQ, and then lose at a restart the messages that do not ask to persist")
	}
	if settings != "" {
		change.Warnings = append(change.Warnings, fmt.Sprintf("it has lost keelq's limits, so %s; to have them back: ALTER QLOCAL(%s)%s", effect, def.Name, settings))
	}
}
