package replica

import (
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
)

func TestAGroupGainsTheNewSystemObjectsWithItsLevel(t *testing.T) {
	inOldGroup(t, func(r *rig, upgrade func(string)) {
		_, m := r.active()
		for _, def := range object.AddedDefaults() { // which a founder of the first release would not have had
			testkit.Check(r, m.Delete(r.Context(), def.Kind, def.Name, false))
		}
		want := func(present bool) {
			r.level()
			for _, name := range r.names {
				m, _ := r.member(name).Manager()
				for _, def := range object.AddedDefaults() {
					if (m.Object(def.Kind, def.Name) != nil) != present {
						r.Fatalf("that %s has %s is not %v", name, def.Name, present)
					}
				}
			}
		}
		upgrade("a")
		upgrade("b")
		r.wantLevel(1, "c")
		want(false)
		upgrade("c")
		r.wantLevel(2)
		want(true)
	})
}

func TestAnOldGroupRefusesDelaysAndRoutesUntilItsLevelRises(t *testing.T) {
	inOldGroup(t, func(r *rig, upgrade func(string)) {
		want := func(code reason.Code) {
			_, m := r.active()
			for _, d := range []object.Def{
				{Kind: object.QLocal, Name: "PATIENT", Attrs: map[string]string{"BODELAY": "1"}},
				{Kind: object.Sub, Name: "PATIENT", Attrs: map[string]string{"TOPICSTR": "t", "BODELAY": "1"}},
				{Kind: object.QModel, Name: "STREAMING", Attrs: map[string]string{"STREAMQ": "COPIES"}},
				{Kind: object.QRemote, Name: "FAR"},
				{Kind: object.Sub, Name: "THERE", Attrs: map[string]string{"TOPICSTR": "t", "DEST": "IN", "DESTQMGR": "QM2"}},
				{Kind: object.QMgr, Attrs: map[string]string{"MAXHOPS": "3"}},
			} {
				err := m.Define(r.Context(), d.Kind, d.Name, func(*object.Def) (map[string]string, error) { return d.Attrs, nil })
				if (err == nil) != (code == 0) || err != nil && reason.Of(err) != code {
					r.Errorf("%v %s: %v", d.Kind, d.Name, err)
				}
			}
		}
		upgrade("a")
		upgrade("b")
		want(reason.NotSupported)
		upgrade("c")
		r.wantLevel(2)
		want(0)
	})
}
