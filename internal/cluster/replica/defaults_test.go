package replica

import (
	"testing"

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
