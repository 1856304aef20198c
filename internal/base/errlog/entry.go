// Package errlog has the entries of the queue manager's error log. Package errorfile writes them.
package errlog

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Entry is one thing that an operator should know.
type Entry struct {
	// ID is IBM's message id where there is one, as in "AMQ7469W". Its last
	// letter is the severity: I, W, E or S.
	ID          string
	Text        string // what happened, and where
	Explanation string
	Action      string // what to do
}

// MaxField bounds each part of an entry, in bytes as written.
const MaxField = 4 << 10

// String is the entry's id and text, as one line that is safe on a terminal.
func (e Entry) String() string { return Printable(e.ID) + ": " + Printable(e.Text) }

// Level is INFO, WARNING or ERROR.
func (e Entry) Level() string {
	switch {
	case strings.HasSuffix(e.ID, "I"):
		return "INFO"
	case strings.HasSuffix(e.ID, "W"):
		return "WARNING"
	}
	return "ERROR"
}

// Printable is Escape for a field of an entry.
func Printable(s string) string { return Escape(s, MaxField) }

// Escape spells out whatever could end a line, drive a terminal or hide text, and stops after about limit bytes.
func Escape(s string, limit int) string {
	var out strings.Builder
	for len(s) > 0 {
		if out.Len() >= limit {
			fmt.Fprintf(&out, "... (%d more bytes)", len(s))
			break
		}
		c, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(c) && (c != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(s[:size]), `"`))
		}
		s = s[size:]
	}
	return out.String()
}
