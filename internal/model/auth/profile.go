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

// bySpecificity orders generic profiles, the most specific first. They are read
// from the left, and the first place where they differ in kind decides.
func bySpecificity(a, b string) int {
	for x, y := []rune(a), []rune(b); len(x) > 0 || len(y) > 0; x, y = x[1:], y[1:] {
		if order := cmp.Compare(vagueness(x, y), vagueness(y, x)); order != 0 {
			return order
		}
	}
	return strings.Compare(a, b)
}

// vagueness ranks the start of what is left of a profile.
func vagueness(rest, other []rune) int {
	switch text := string(rest); {
	case strings.HasPrefix(text, "**"), text == ".**" && len(other) == 0:
		return 4
	case text == "":
		return 2
	case rest[0] == '*':
		return 3
	case rest[0] == '?':
		return 1
	}
	return 0
}
