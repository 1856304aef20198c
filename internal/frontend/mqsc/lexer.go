package mqsc

import (
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/object"
)

// term is a keyword, with the values in the parentheses that may follow it.
type term struct {
	key    string // in upper case
	at     int    // byte offset in the command's text
	parens bool
	values []value
}

type value struct {
	text    string // folded to upper case unless quoted
	at      int
	quoted  bool
	folded  bool // folding changed it
	escaped bool // written as E'...', so every character is meant
}

type lexer struct {
	text string
	at   int
}

// lex splits a command into terms. After an error it returns those before it,
// with the unfinished one last.
func lex(text string) ([]term, *syntaxError) {
	l := lexer{text: text}
	var terms []term
	for {
		l.skip(isSeparator)
		switch l.peek() {
		case endOfText:
			return terms, nil
		case ';':
			l.skip(func(c rune) bool { return c == ';' || isSeparator(c) })
			if c := l.peek(); c != endOfText && c != '*' {
				return terms, errorAt(l.at, "text follows the semicolon; start each command on a line of its own")
			}
			return terms, nil
		case '(', ')', '\'':
			return terms, errorAt(l.at, "%c stands where a keyword should", l.peek())
		}
		t := term{at: l.at}
		t.key = strings.ToUpper(l.skip(isWordChar))
		if strings.HasPrefix(t.key, "*") {
			return terms, errorAt(t.at, "* starts a comment only in column 1")
		}
		var err *syntaxError
		if l.skip(isSeparator); l.peek() == '(' {
			t.parens = true
			t.values, err = l.values()
		}
		if terms = append(terms, t); err != nil {
			return terms, err
		}
	}
}

const endOfText = -1

func (l *lexer) peek() rune {
	if l.at == len(l.text) {
		return endOfText
	}
	c, _ := utf8.DecodeRuneInString(l.text[l.at:])
	return c
}

// skip passes the characters that match, and returns them.
func (l *lexer) skip(match func(rune) bool) string {
	start := l.at
	l.at = len(l.text) - len(strings.TrimLeftFunc(l.text[start:], match))
	return l.text[start:l.at]
}

func isSeparator(c rune) bool { return c == ',' || unicode.IsSpace(c) }

func isWordChar(c rune) bool { return !isSeparator(c) && !strings.ContainsRune("()';", c) }

// values reads from an opening parenthesis to its closing one.
func (l *lexer) values() ([]value, *syntaxError) {
	open := l.at
	l.at++
	var values []value
	for {
		l.skip(isSeparator)
		v := value{at: l.at}
		var err *syntaxError
		switch c := l.peek(); {
		case c == ')':
			l.at++
			return values, nil
		case c == endOfText || c == ';':
			return values, errorAt(open, "this parenthesis is never closed")
		case c == '(':
			return values, errorAt(l.at, "a parenthesis opens inside another; close the first, or put the value in single quotes")
		case c == '\'':
			v.quoted = true
			v.text, err = l.quoted()
		case (c == 'E' || c == 'e') && strings.HasPrefix(l.text[l.at+1:], "'"):
			l.at++
			v.quoted, v.escaped = true, true
			if v.text, err = l.quoted(); err == nil {
				v.text, err = unescape(v.text, v.at)
			}
		case strings.ContainsRune("\"‘’“”", c):
			return values, errorAt(l.at, "%c is not a quote in MQSC; use plain single quotes", c)
		default:
			word := l.skip(isWordChar)
			v.text = strings.ToUpper(word)
			v.folded = v.text != word
		}
		if err != nil {
			return values, err
		}
		values = append(values, v)
	}
}

func (l *lexer) quoted() (string, *syntaxError) {
	open := l.at
	for {
		n := strings.IndexByte(l.text[l.at+1:], '\'')
		if n < 0 {
			return "", errorAt(open, "this quote is never closed; a quote inside a value is written twice")
		}
		if l.at += n + 2; l.peek() != '\'' {
			return strings.ReplaceAll(l.text[open+1:l.at-1], "''", "'"), nil
		}
	}
}

func unescape(s string, at int) (string, *syntaxError) {
	var text []byte
	for s != "" {
		c, multibyte, rest, err := strconv.UnquoteChar(s, 0)
		switch {
		case err != nil:
			return "", errorAt(at, `this value has a bad escape; use \\, \n, \r, \t, \xNN, \uNNNN or \UNNNNNNNN`)
		case multibyte:
			text = utf8.AppendRune(text, c)
		default:
			text = append(text, byte(c))
		}
		s = rest
	}
	return string(text), nil
}

// quote writes any text as a value, on one line, that reads back the same.
// Plain quotes cannot hold a line end, and in them blanks alone mean "empty".
func quote(s string) string {
	if s == "" {
		return "' '"
	}
	prefix := ""
	if !object.Printable(s) || strings.TrimSpace(s) == "" {
		prefix, s = "E", visible(strings.ReplaceAll(s, `\`, `\\`))
	}
	return prefix + "'" + strings.ReplaceAll(s, "'", "''") + "'"
}

// visible spells out whatever in s could break a line or steer a terminal.
func visible(s string) string { return errlog.Escape(s, math.MaxInt) }
