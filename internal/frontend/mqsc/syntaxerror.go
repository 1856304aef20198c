package mqsc

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/human"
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
	hidden, start, what := secretsIn(c.Text), source.Offset-source.Skip, e.what
	rest := lexer{text: c.Text, at: min(e.at, len(c.Text))}
	if word := rest.skip(isWordChar); hidden.cover(e.at + max(len(word)-1, 0)) {
		what = "a password is written in single quotes and parentheses, with each quote in it doubled"
	}
	before, after := []rune(hidden.hide(source.Text[:at], start, source.Offset)), []rune(hidden.hide(source.Text[at:], start+at, source.Offset))
	r := report(SyntaxError, "AMQ8405I", "Syntax error at line %d, column %d: %s", source.Number, utf8.RuneCountInString(source.Text[:at])+1, what)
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
		distance := human.EditDistance(word, candidate)
		if len(word) >= 3 && strings.HasPrefix(candidate, word) {
			distance = 1
		}
		if distance < bestDistance || (distance == bestDistance && best != "" && len(candidate) > len(best)) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}
