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

// compare puts the more specific first. From the left, a character beats the end, and the end
// beats an asterisk.
func (g glob) compare(h glob) int {
	longer := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	return cmp.Or(slices.CompareFunc(g, h, longer), slices.Compare(g, h))
}
