package admin

import (
	"context"
	"fmt"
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

// warnOfOwnObject says what a replacement takes from one of the objects that keelq relies on, and
// an alteration of the queue manager from its dead letters. IBM's have other limits.
func warnOfOwnObject(verb string, old, def *object.Def, change *Change) {
	if def.Kind == object.QMgr && old.Text("DEADQ") != "" && def.Text("DEADQ") == "" {
		change.Warnings = append(change.Warnings, "the queue manager no longer has a dead-letter queue; to have it back: ALTER QMGR DEADQ('"+old.Text("DEADQ")+"')")
	}
	if verb != "DEFINE" || !strings.HasPrefix(def.Name, "SYSTEM.") {
		return
	}
	for _, shipped := range append(object.Defaults(), object.NewStatisticsQueue()) {
		if shipped.Kind != def.Kind || shipped.Name != def.Name || def.Kind == object.Topic {
			continue
		}
		var changes []string
		for _, name := range strings.Fields("CAPEXPRY DEFPSIST MAXDEPTH MAXFSIZE MAXMSGL NPMCLASS") {
			if was := shipped.Text(name); def.Text(name) != was && (old == nil || old.Text(name) == was) {
				changes = append(changes, fmt.Sprintf("%s (%s, not %s)", name, def.Text(name), was))
			}
		}
		if changes != nil {
			change.Warnings = append(change.Warnings, "this is one of keelq's own objects, and now has another "+strings.Join(changes, ", "))
		}
	}
}
