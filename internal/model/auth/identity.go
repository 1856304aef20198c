package auth

import (
	"slices"
	"strings"
	"unicode"
)

// Proof is how a client has shown who it is.
type Proof uint8

// The kinds of proof.
const (
	Unproved Proof = iota
	ByPassword
	ByCertificate
	ByToken
)

func (p Proof) String() string { return [...]string{"none", "password", "certificate", "token"}[p] }

// Identity is what a login yields. If it is Unproved, User is only what the client calls itself.
type Identity struct {
	User  string
	Proof Proof
	// Outside is nil for one of keelq's own users.
	Outside *Outside
}

// Outside is what a directory or an issuer has said of a principal. It is shared: never change one.
type Outside struct {
	// AuthInfo names the directory's object, and is empty for an issuer. A directory's
	// names ignore case, so its Aliases and Groups have been through Fold.
	AuthInfo string
	// Aliases are all the names of a directory's entry: the short one, its DN and so on.
	Aliases []string
	// Groups has each of its groups, by all of that group's names.
	Groups [][]string
}

// Equal reports whether both give the same rights, in whatever order their groups came. Either may be nil.
func (o *Outside) Equal(other *Outside) bool {
	if o == nil || other == nil {
		return o == other
	}
	sorted := func(groups [][]string) [][]string { return slices.SortedFunc(slices.Values(groups), slices.Compare) }
	return o.AuthInfo == other.AuthInfo && slices.Equal(o.Aliases, other.Aliases) && slices.EqualFunc(sorted(o.Groups), sorted(other.Groups), slices.Equal)
}

func (o *Outside) ignoresCase() bool { return o != nil && o.AuthInfo != "" }

// Is reports whether a name in a rule or a definition means this user, who may have several.
func (i Identity) Is(name string) bool {
	if !i.Outside.ignoresCase() {
		return name == i.User
	}
	return slices.Contains(i.Outside.Aliases, Fold(name))
}

// Fold gives one spelling to the names that a directory takes for the same. They may differ
// in case, in the length of a run of blanks, and in the blanks around a DN's commas and equals signs.
func Fold(name string) string {
	name = strings.Map(func(c rune) rune {
		if unicode.SimpleFold(c) == c { // such as a dotless i, which must not pass for an i
			return c
		}
		return unicode.ToLower(unicode.ToUpper(c))
	}, name)
	if !strings.Contains(name, " ") {
		return name
	}
	if name = strings.Join(strings.Fields(name), " "); strings.Contains(name, "=") {
		return dnBlanks.Replace(name)
	}
	return name
}

var dnBlanks = strings.NewReplacer(" , ", ",", ", ", ",", " ,", ",", " = ", "=", "= ", "=", " =", "=")
