// Package ini reads and rewrites files in the dialect of IBM MQ's qm.ini:
//
//	# a comment
//	Log:
//	   LogPrimaryFiles = 3   ; a comment
//
// Names match in any letter case. Stanzas and keys may repeat. The package
// knows no key's meaning.
package ini

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/textfile"
)

// Limits, in bytes.
const (
	MaxFileSize = 1 << 20
	MaxLineSize = 8 << 10
)

// File is a parsed file that remembers its comments and layout. The zero File
// is empty.
type File struct {
	Path  string // for errors
	lines []line
	crlf  bool
}

// Setting is one Key=Value line.
type Setting struct {
	Stanza string // "" before the first stanza
	Key    string
	Value  string
	Line   int
	// StanzaLine is where its stanza was opened, which tells apart those of one name.
	StanzaLine int
}

// Error is a fault at a place in a file.
type Error struct {
	Path    string
	Line    int
	Problem string // and what to do
}

func (e *Error) Error() string { return fmt.Sprintf("%s, line %d: %s", e.Path, e.Line, e.Problem) }

type line struct {
	text   string
	stanza string // that the line is in, or opens
	header bool
	key    string
	value  string
	// text[start:end] is the value as written, quotes included.
	start, end int
}

// Parse reads a file, whose comments may hold any bytes. A fault in the text is an
// *Error, and comes with the lines before it.
func Parse(path string, r io.Reader) (*File, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(textfile.WithLF(textfile.NewReader(bytes.NewReader(raw))))
	if err != nil {
		return nil, err
	}
	// The text may be the longer, and is what a rewrite must be able to read back.
	if max(len(raw), len(text)) > MaxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes; check that it is an ini file", path, MaxFileSize)
	}
	f := &File{Path: path, crlf: bytes.ContainsRune(raw, '\r')}
	stanza := ""
	for text := range strings.Lines(string(text)) {
		l, err := parseLine(strings.TrimPrefix(strings.TrimSuffix(text, "\n"), textfile.Mark), stanza)
		if err != nil {
			return f, &Error{Path: path, Line: len(f.lines) + 1, Problem: err.Error()}
		}
		f.lines, stanza = append(f.lines, l), l.stanza
	}
	return f, nil
}

// dosEnd is what some Windows tools put at the end of a file.
const dosEnd = '\x1a'

func isBlank(c rune) bool { return unicode.IsSpace(c) || c == dosEnd }

func isNameChar(c rune) bool {
	return unicode.IsLetter(c) || unicode.IsDigit(c) || c == '_' || c == '.' || c == '-'
}

func isName(s string) bool { return s != "" && strings.TrimLeftFunc(s, isNameChar) == "" }

func isEmptyOrComment(s string) bool {
	s = strings.TrimLeftFunc(s, isBlank)
	return s == "" || s[0] == '#' || s[0] == ';'
}

func parseLine(text, stanza string) (line, error) {
	l := line{text: text, stanza: stanza}
	if len(text) > MaxLineSize {
		return l, fmt.Errorf("the line is longer than the limit of %d bytes; shorten it", MaxLineSize)
	}
	if isEmptyOrComment(text) {
		return l, nil
	}
	content := strings.TrimLeftFunc(text, isBlank)
	rest := strings.TrimLeftFunc(content, isNameChar)
	name := content[:len(content)-len(rest)]
	rest = strings.TrimLeftFunc(rest, isBlank)
	switch {
	case name != "" && strings.HasPrefix(rest, "="):
		l.key = name
		return l, l.parseValue(len(text) - len(rest) + 1)
	case name != "" && strings.HasPrefix(rest, ":") && isEmptyOrComment(rest[1:]):
		l.stanza, l.header = name, true
		return l, nil
	case textfile.IndexNotText(content) >= 0:
		return l, fmt.Errorf("%.60q is %w", content, textfile.ErrNotText)
	case name != "" && strings.HasPrefix(rest, ":"):
		return l, fmt.Errorf("%.60q has text after the colon; a stanza's name stands alone on its line, and a setting is Key=Value", content)
	case content[0] == '[':
		return l, fmt.Errorf("%.60q is not how a stanza begins; write \"Log:\" for [Log]", content)
	}
	return l, fmt.Errorf("%.60q is neither a stanza (Name:) nor a setting (Key=Value); correct it, or start the line with # to make it a comment", content)
}

// parseValue reads what follows the equals sign, which ends at offset from.
func (l *line) parseValue(from int) error {
	written := l.text[from:]
	l.start = len(l.text) - len(strings.TrimLeftFunc(written, isBlank))
	if inner, ok := unquote(l.text[l.start:]); ok {
		l.value, l.end = inner, l.start+len(inner)+2
	} else if l.value = strings.TrimFunc(written[:commentStart(written)], isBlank); l.value == "" {
		l.start, l.end = from, from
	} else {
		l.end = l.start + len(l.value)
	}
	if textfile.IndexNotText(l.value) >= 0 {
		return fmt.Errorf("the value of %s is %w", l.key, textfile.ErrNotText)
	}
	if strings.ContainsFunc(l.value, func(c rune) bool { return unicode.IsControl(c) && c != '\t' }) {
		return fmt.Errorf("the value of %s holds a control character; type it again", l.key)
	}
	return nil
}

// unquote takes quotes off only if they enclose the whole value. Nothing is
// escaped inside them, since Windows paths are full of backslashes.
func unquote(s string) (inner string, ok bool) {
	if s == "" || s[0] != '"' && s[0] != '\'' {
		return "", false
	}
	inner, rest, closed := strings.Cut(s[1:], s[:1])
	return inner, closed && isEmptyOrComment(rest)
}

// commentStart finds a # or ; with a blank beside it. Without one it is part of
// the value: cutting a path short would send the log to another folder.
func commentStart(s string) int {
	afterBlank := false
	for i, c := range s {
		next, size := utf8.DecodeRuneInString(s[i+1:])
		if c == '#' && afterBlank || c == ';' && (afterBlank || size == 0 || isBlank(next)) {
			return i
		}
		afterBlank = isBlank(c)
	}
	return len(s)
}

// Settings yields every setting, in the file's order.
func (f *File) Settings() iter.Seq[Setting] {
	return func(yield func(Setting) bool) {
		opened := 0
		for i, l := range f.lines {
			if l.header {
				opened = i + 1
			}
			if l.key != "" && !yield(Setting{Stanza: l.stanza, Key: l.key, Value: l.value, Line: i + 1, StanzaLine: opened}) {
				return
			}
		}
	}
}

// Lookup returns the last setting of a key, which is the one in effect.
func (f *File) Lookup(stanza, key string) (found Setting, ok bool) {
	for s := range f.Settings() {
		if strings.EqualFold(s.Stanza, stanza) && strings.EqualFold(s.Key, key) {
			found, ok = s, true
		}
	}
	return found, ok
}
