package chlauth

import (
	"cmp"
	"slices"
	"strings"
)

// glob is a pattern, as the pieces of text between its asterisks. It has at least one.
type glob []string

func parseGlob(pattern string) glob { return strings.Split(pattern, "*") }

func (g glob) matches(text string) bool {
	last := len(g) - 1
	if last == 0 {
		return text == g[0]
	}
	text, ok := strings.CutSuffix(text, g[last])
	if ok {
		text, ok = strings.CutPrefix(text, g[0])
	}
	for i := 1; ok && i < last; i++ {
		_, text, ok = strings.Cut(text, g[i])
	}
	return ok
}

// Match reports whether a pattern, which may have * anywhere, matches the text.
func Match(pattern, text string) bool { return parseGlob(pattern).matches(text) }

// overlaps reports whether some text matches both.
func (g glob) overlaps(h glob) bool {
	switch {
	case len(g) == 1:
		return h.matches(g[0])
	case len(h) == 1:
		return g.matches(h[0])
	}
	either := func(has func(s, part string) bool, a, b string) bool { return has(a, b) || has(b, a) }
	return either(strings.HasPrefix, g[0], h[0]) && either(strings.HasSuffix, g[len(g)-1], h[len(h)-1])
}

// compare puts the more specific first: one without an asterisk, and then, from the left, a
// character before the end, and the end before an asterisk.
func (g glob) compare(h glob) int {
	longer := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	return cmp.Or(firstIf(len(g) == 1, len(h) == 1), slices.CompareFunc(g, h, longer), slices.Compare(g, h))
}
