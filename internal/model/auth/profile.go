package auth

import (
	"cmp"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// A profile is a name whose qualifiers are divided by dots. In a qualifier, ?
// stands for one character and * for any number. A qualifier that is ** stands
// for any number of qualifiers, none included.

// Self is the one profile of the queue manager.
const Self = "self"

// Class is the profile whose CRT covers every name of its type. It grants nothing else.
const Class = "@class"

// ClassSpellings has Class as it may be stored: the first release kept it as it was written.
var ClassSpellings = [...]string{Class, "@CLASS"}

func isClass(profile string) bool { return slices.Contains(ClassSpellings[:], profile) }

func checkProfile(profile string) error {
	if err := object.CheckName(profile); err != nil {
		return err
	}
	if n := strings.Count(profile, "**"); n > 1 || n == 1 && !slices.Contains(strings.Split(profile, "."), "**") {
		return reason.ObjectNameError.Errorf("the profile %s is not valid; ** may stand once, as a whole qualifier, as in 'APP.**'", profile)
	}
	return nil
}

func isGeneric(profile string) bool { return strings.ContainsAny(profile, "*?") }

// MatchProfile reports whether the profile covers an object's name.
func MatchProfile(profile, name string) bool {
	return match(strings.Split(profile, "."), strings.Split(name, "."), "**", func(pattern, qualifier string) bool {
		return match([]rune(pattern), []rune(qualifier), '*', func(p, c rune) bool { return p == '?' || p == c })
	})
}

// match lets the element many stand for any sequence. It goes back only to the
// latest one, so no pattern can make it slow.
func match[T comparable](pattern, text []T, many T, one func(p, t T) bool) bool {
	p, t, lastMany, resume := 0, 0, -1, 0
	for t < len(text) {
		switch {
		case p < len(pattern) && pattern[p] == many:
			lastMany, resume = p, t
			p++
		case p < len(pattern) && one(pattern[p], text[t]):
			p, t = p+1, t+1
		case lastMany >= 0:
			resume++
			p, t = lastMany+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(e T) bool { return e != many })
}

// genericProfiles files each under its stem, the most specific first, so that a name is
// compared only with those that begin as it does.
type genericProfiles map[string][]string

// stem is how all the names that a profile covers begin. It leaves out a last dot, since A.** covers A.
func stem(profile string) string {
	if i := strings.IndexAny(profile, "*?"); i >= 0 {
		profile = profile[:i]
	}
	return strings.TrimSuffix(profile, ".")
}

func (g genericProfiles) add(profile string) {
	key := stem(profile)
	if i, found := slices.BinarySearchFunc(g[key], profile, bySpecificity); !found {
		g[key] = slices.Insert(g[key], i, profile)
	}
}

func (g genericProfiles) remove(profile string) {
	key := stem(profile)
	if g[key] = slices.DeleteFunc(g[key], func(other string) bool { return other == profile }); len(g[key]) == 0 {
		delete(g, key)
	}
}

// best returns the most specific that covers the name.
func (g genericProfiles) best(name string) (best string, found bool) {
	for end := len(name); end >= 0 && len(g) > 0; end-- {
		alike := g[name[:end]]
		if i := slices.IndexFunc(alike, func(profile string) bool { return MatchProfile(profile, name) }); i >= 0 && (!found || bySpecificity(alike[i], best) < 0) {
			best, found = alike[i], true
		}
	}
	return best, found
}

// bySpecificity orders generic profiles, the most specific first. They are read
// from the left, and the first place where they differ in kind decides.
func bySpecificity(a, b string) int {
	for x, y := []rune(a), []rune(b); len(x) > 0 || len(y) > 0; x, y = x[1:], y[1:] {
		if order := cmp.Compare(vagueness(string(x)), vagueness(string(y))); order != 0 {
			return order
		}
	}
	return strings.Compare(a, b)
}

// vagueness ranks the start of what is left of a profile. A last .** may cover nothing, so it
// comes just after the end.
func vagueness(rest string) int {
	switch {
	case rest == "":
		return 2
	case rest == ".**":
		return 3
	case strings.HasPrefix(rest, "**"):
		return 5
	case rest[0] == '*':
		return 4
	case rest[0] == '?':
		return 1
	}
	return 0
}
