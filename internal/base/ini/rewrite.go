package ini

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const defaultIndent = "   "

// Set gives a key a value. It changes the line in effect, or adds one to the
// stanza, or adds the stanza. Every other line and every comment stays.
func (f *File) Set(stanza, key, value string) error {
	if s, ok := f.Lookup(stanza, key); ok {
		old := f.lines[s.Line-1]
		l, err := compose(old.stanza, old.text[:old.start], value, old.text[old.end:])
		if err != nil {
			return fmt.Errorf("%s: %s %w", f.Path, key, err)
		}
		f.lines[s.Line-1] = l
		return nil
	}
	if !isName(stanza) || !isName(key) || len(stanza) >= MaxLineSize {
		return fmt.Errorf("%s: cannot set %.60q in stanza %.60q; names are letters, digits, '.', '-' and '_'", f.Path, key, stanza)
	}
	at, indent := f.stanzaEnd(stanza)
	l, err := compose(stanza, indent+key+"=", value, "")
	switch {
	case err != nil:
		return fmt.Errorf("%s: %s %w", f.Path, key, err)
	case at == 0:
		f.lines = append(f.lines, line{text: stanza + ":", stanza: stanza, header: true}, l)
	default:
		l.stanza = f.lines[at-1].stanza
		f.lines = slices.Insert(f.lines, at, l)
	}
	return nil
}

// stanzaEnd returns the number of the stanza's last line that is not a comment,
// or 0 if there is no such stanza, and the indentation of its settings.
func (f *File) stanzaEnd(stanza string) (number int, indent string) {
	indent = defaultIndent
	for i, l := range f.lines {
		if !strings.EqualFold(l.stanza, stanza) || !l.header && l.key == "" {
			continue
		}
		number = i + 1
		if !l.header {
			indent = strings.TrimSuffix(l.text, strings.TrimLeftFunc(l.text, isBlank))
		}
	}
	return number, indent
}

// compose makes a line that reads back as value, quoting it only if it must.
func compose(stanza, before, value, after string) (line, error) {
	if after != "" && after[0] != ' ' && after[0] != '\t' {
		after = " " + after
	}
	if utf8.ValidString(value) && !strings.ContainsAny(value, "\r\n") {
		for _, quote := range []string{"", `"`, `'`} {
			if l, err := parseLine(before+quote+value+quote+after, stanza); err == nil && l.value == value {
				return l, nil
			}
		}
	}
	return line{}, fmt.Errorf("cannot be set to %.60q; a value is one line of printable text, within %d bytes, with at most one kind of quote", value, MaxLineSize)
}

// Bytes returns the file as UTF-8, with the line ends that it came with.
func (f *File) Bytes() []byte {
	var out []byte
	for _, l := range f.lines {
		out = append(out, l.text...)
		if f.crlf {
			out = append(out, '\r')
		}
		out = append(out, '\n')
	}
	return out
}
