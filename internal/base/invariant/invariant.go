// Package invariant checks what only a bug in keelq can make false. Damage on disk is not
// such a thing: it is reported as an error in every build.
//
// The checks run only in a build with the tag "invariants", which the simulation uses.
// Write them as follows, so that the compiler drops them and their arguments otherwise:
//
//	if invariant.Enabled {
//		invariant.Check(applied <= durable, "applied %d, but only %d is durable", applied, durable)
//	}
package invariant

import "fmt"

// Violation is what Check panics with.
type Violation string

func (v Violation) Error() string { return "broken invariant: " + string(v) }

// Check panics unless ok is true.
func Check(ok bool, format string, args ...any) {
	if !ok {
		panic(Violation(fmt.Sprintf(format, args...)))
	}
}
