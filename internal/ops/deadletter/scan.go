package deadletter

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode"

	"github.com/keelq/keelq/internal/base/textfile"
)

// entry is a control entry or a rule, with its continuation lines joined.
type entry struct {
	text  string
	first int   // line
	lines []int // of each byte of text
}

// entries yields those of a table. unfinished is set for a last one that asks for another line.
func entries(table string) iter.Seq2[entry, bool] {
	return func(yield func(e entry, unfinished bool) bool) {
		var e entry
		var text []byte
		var continued byte
		for i, line := range strings.Split(table, "\n") {
			if bare := strings.TrimSpace(line); bare == "" || line[0] == '*' || bare[0] == '*' && continued == 0 {
				continue
			}
			if continued == 0 {
				e, text = entry{first: i + 1}, nil
			}
			if line = strings.TrimRightFunc(line, unicode.IsSpace); continued != '-' {
				line = strings.TrimLeftFunc(line, unicode.IsSpace)
			}
			if continued = line[len(line)-1]; continued == '+' || continued == '-' {
				line = line[:len(line)-1]
			} else {
				continued = 0
			}
			for text = append(text, line...); len(e.lines) < len(text); {
				e.lines = append(e.lines, i+1)
			}
			if continued == 0 {
				if e.text = string(text); !yield(e, false) {
					return
				}
			}
		}
		if continued != 0 {
			e.text = string(text)
			yield(e, true)
		}
	}
}

// item is a keyword with its value.
type item struct {
	line    int
	keyword string // in upper case
	value   string // in upper case unless it was quoted, and with no blanks at its end
}

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// items splits an entry. After a fault it returns those before it.
func (e entry) items() (items []item, _ *Fault) {
	if i := textfile.IndexNotText(e.text); i >= 0 {
		return nil, &Fault{e.lines[i], "this is " + textfile.ErrNotText.Error()}
	}
	for rest := e.text; ; {
		if rest = strings.TrimLeftFunc(rest, isSeparator); rest == "" {
			return items, nil
		}
		line := e.lines[len(e.text)-len(rest)]
		after := strings.TrimLeftFunc(rest, unicode.IsLetter)
		keyword := strings.ToUpper(rest[:len(rest)-len(after)])
		after, opened := strings.CutPrefix(strings.TrimLeftFunc(after, unicode.IsSpace), "(")
		if keyword == "" || !opened {
			return items, &Fault{line, fmt.Sprintf("%.40q is no keyword with a value; write KEYWORD(value), and begin a comment with * on a line of its own", rest)}
		}
		value, after, err := cutValue(after)
		if err != nil {
			return items, &Fault{line, fmt.Sprintf("%.40s %v", keyword, err)}
		}
		items, rest = append(items, item{line, keyword, value}), after
	}
}

var errNoValue = errors.New("has no value; give one, or ' ' for a blank")

// cutValue reads a value and the parenthesis that closes it.
func cutValue(text string) (value, rest string, _ error) {
	text = strings.TrimLeftFunc(text, unicode.IsSpace)
	rest, quoted := strings.CutPrefix(text, "'")
	for more := quoted; more; {
		part, after, closed := strings.Cut(rest, "'")
		if !closed {
			return "", "", errors.New("has a quote that is not closed; add the ', or end the line with + to go on")
		}
		if rest, more = strings.CutPrefix(after, "'"); more {
			part += "'"
		}
		value += part
	}
	if !quoted {
		rest = strings.TrimLeftFunc(text, func(r rune) bool { return !isSeparator(r) && !strings.ContainsRune(`()'"‘’“”`, r) })
		value = strings.ToUpper(text[:len(text)-len(rest)])
	}
	rest, closed := strings.CutPrefix(strings.TrimLeftFunc(rest, unicode.IsSpace), ")")
	switch {
	case !closed:
		return "", "", errors.New("needs one value and then ')'; put a value with blanks, commas or parentheses in plain single quotes")
	case value == "":
		return "", "", errNoValue
	}
	return strings.TrimRight(value, " "), rest, nil
}
