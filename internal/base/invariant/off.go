//go:build !invariants

package invariant

// Enabled says whether this build has the tag "invariants".
const Enabled = false
