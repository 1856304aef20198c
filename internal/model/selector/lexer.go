package selector

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
)

type tokenKind uint8

const (
	tokenEnd      tokenKind = iota
	tokenReserved           // a keyword, in upper case, or punctuation
	tokenName
	tokenString
	tokenNumber
)

type token struct {
	kind       tokenKind
	text       string // without quotes
	start, end int    // byte offsets in the selector
}

var keywords = map[string]bool{
	"AND": true, "OR": true, "NOT": true, "BETWEEN": true, "LIKE": true, "ESCAPE": true,
	"IN": true, "IS": true, "NULL": true, "TRUE": true, "FALSE": true,
}

// numberPattern is Java's numeric literals.
var numberPattern = regexp.MustCompile(`^(?i:0x[0-9a-f]+l?|[0-9]+l|([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?[fd]?)`)

// lexer holds one token of lookahead. After the first error that is always tokenEnd.
type lexer struct {
	text  string
	token token
	err   error
}

func (l *lexer) failAt(offset int, format string, args ...any) {
	if l.err == nil {
		place := "at its end"
		if offset < len(l.text) {
			place = fmt.Sprintf("at character %d (%.20q)", utf8.RuneCountInString(l.text[:offset])+1, l.text[offset:])
		}
		l.err = reason.SelectorSyntax.Errorf("the selector is wrong %s: %s", place, fmt.Sprintf(format, args...))
	}
	l.token = token{start: len(l.text), end: len(l.text)}
}

// advance returns the current token and reads the next.
func (l *lexer) advance() token {
	current := l.token
	rest := strings.TrimLeftFunc(l.text[current.end:], unicode.IsSpace)
	start := len(l.text) - len(rest)
	kind, text, size, problem := scan(rest)
	l.token = token{kind, text, start, start + size}
	if problem != "" {
		l.failAt(start, "%s", problem)
	}
	return current
}

// accept passes the current token if it is that keyword or punctuation.
func (l *lexer) accept(reserved string) bool {
	if l.token.kind != tokenReserved || l.token.text != reserved {
		return false
	}
	l.advance()
	return true
}

func (l *lexer) expect(reserved string) {
	if !l.accept(reserved) {
		l.failAt(l.token.start, "expected %s", reserved)
	}
}

func startsName(r rune) bool { return unicode.In(r, unicode.L, unicode.Nl, unicode.Sc, unicode.Pc) }

func continuesName(r rune) bool {
	return startsName(r) || unicode.In(r, unicode.Nd, unicode.Mn, unicode.Mc)
}

// scan reads the token that s starts with.
func scan(s string) (kind tokenKind, text string, size int, problem string) {
	switch first, _ := utf8.DecodeRuneInString(s); {
	case s == "":
		return tokenEnd, "", 0, ""
	case first == '\'':
		return scanQuoted(s, tokenString)
	case first == '"':
		return scanQuoted(s, tokenName)
	case startsName(first):
		name := s[:len(s)-len(strings.TrimLeftFunc(s, continuesName))]
		// Equal lengths keep out letters, such as "ı", whose upper case is ASCII.
		if upper := strings.ToUpper(name); keywords[upper] && len(upper) == len(name) {
			return tokenReserved, upper, len(name), ""
		}
		return tokenName, name, len(name), ""
	case strings.HasPrefix(s, "<>"), strings.HasPrefix(s, "<="), strings.HasPrefix(s, ">="):
		return tokenReserved, s[:2], 2, ""
	case strings.ContainsRune("=<>+-*/(),", first):
		return tokenReserved, s[:1], 1, ""
	case strings.HasPrefix(s, "!="):
		return 0, "", 0, "write <> for not equal"
	}
	number := numberPattern.FindString(s)
	if number == "" {
		return 0, "", 0, "this character is not allowed here; put a string in single quotes, and an unusual name in double quotes"
	}
	if next, _ := utf8.DecodeRuneInString(s[len(number):]); continuesName(next) || next == '.' {
		return 0, "", 0, "this is not a number"
	}
	return tokenNumber, number, len(number), ""
}

// scanQuoted reads up to the closing quote; a doubled quote stands for itself.
func scanQuoted(s string, kind tokenKind) (_ tokenKind, text string, size int, problem string) {
	quote := s[:1]
	for size = 1; ; size++ {
		length := strings.Index(s[size:], quote)
		if length < 0 {
			return 0, "", 0, "the quote is never closed"
		}
		if size += length + 1; !strings.HasPrefix(s[size:], quote) {
			break
		}
	}
	if !utf8.ValidString(s[:size]) {
		return 0, "", 0, "the quoted text is not UTF-8"
	}
	return kind, strings.ReplaceAll(s[1:size-1], quote+quote, quote), size, ""
}
