package mqsc

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// excerptChars is how much of a line is shown on either side of a fault.
const excerptChars = 70

type syntaxError struct {
	at   int // byte offset in the command's text
	what string
}

func errorAt(at int, format string, args ...any) *syntaxError {
	return &syntaxError{at, fmt.Sprintf(format, args...)}
}

// unknownWord is the error for a word that is none of known.
func unknownWord(at int, word, role string, known []string) *syntaxError {
	err := errorAt(at, "%.40s is not %s", word, role)
	if near := nearest(word, known); near != "" {
		err.what += "; did you mean " + near + "?"
	}
	return err
}

// result reports the error with its place in c's source.
func (e *syntaxError) result(c Command) Result {
	source := SourceLine{Number: max(c.Line, 1), Text: c.Text}
	for _, l := range c.Source {
		if l.Offset <= e.at {
			source = l
		}
	}
	at := min(max(source.Skip+e.at-source.Offset, 0), len(source.Text))
	before, after := []rune(source.Text[:at]), []rune(source.Text[at:])
	r := report(SyntaxError, "AMQ8405I", "Syntax error at line %d, column %d: %s", source.Number, len(before)+1, e.what)
	if source.Text != "" {
		shown := func(chars []rune) string { return visible(strings.ReplaceAll(string(chars), "\t", " ")) }
		left := shown(before[max(len(before)-excerptChars, 0):])
		right := shown(after[:min(len(after), excerptChars)])
		r.Text += fmt.Sprintf("   %s%s\n   %*s^\n", left, right, utf8.RuneCountInString(left), "")
	}
	return r
}

// nearest returns the known word that word most likely stands for, if any.
func nearest(word string, known []string) string {
	const longestKeyword = 16
	if len(word) > 2*longestKeyword {
		return ""
	}
	best, bestDistance := "", max(len(word)/3, 1)+1
	for _, candidate := range slices.Sorted(slices.Values(known)) {
		distance := editDistance(word, candidate)
		if len(word) >= 3 && strings.HasPrefix(candidate, word) {
			distance = 1
		}
		if distance < bestDistance || (distance == bestDistance && best != "" && len(candidate) > len(best)) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
