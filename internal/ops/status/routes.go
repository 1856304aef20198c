package status

import (
	"cmp"
	"slices"

	"github.com/keelq/keelq/internal/engine"
)

// RouteFaults lists, by name, the definitions that may be seen and that lead nowhere.
func (v View) RouteFaults() []engine.RouteFault {
	faults := slices.DeleteFunc(v.m.Routes().Faults(), func(f engine.RouteFault) bool { return !v.sees(f.Def) })
	slices.SortFunc(faults, func(a, b engine.RouteFault) int { return cmp.Compare(a.Def.Name, b.Def.Name) })
	return faults
}
