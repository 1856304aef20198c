// Package program turns the text of a PROCESS or a SERVICE into a program and its arguments.
// No shell ever sees that text, so what only a shell could mean is refused.
package program

import (
	"fmt"
	"strings"
	"unicode"
)

const scriptAdvice = "put that in a script and name the script, or quote it to pass it as it is"

// words is one attribute, split.
type words struct {
	list       []string
	background bool     // it ended in &
	warnings   []string // of what a shell would have replaced
}

// split parts text at blanks. Single and double quotes keep a word together, and a backslash is
// an ordinary character, as in a path on Windows.
func split(attribute, text string) (w words, _ error) {
	var word strings.Builder
	var quote rune
	inWord, replaced := false, rune(0)
	end := func() {
		if inWord {
			w.list, inWord = append(w.list, word.String()), false
			word.Reset()
		}
	}
	text = strings.TrimSpace(text)
	for i, c := range text {
		switch {
		case c == 0:
			return words{}, fmt.Errorf("%s has a NUL character, which no program can be given; remove it", attribute)
		case c == quote:
			quote = 0
		case quote != 0:
			word.WriteRune(c)
		case c == '\'' || c == '"':
			quote, inWord = c, true
		case unicode.IsSpace(c):
			end()
		case c == '&' && i == len(text)-1:
			w.background = true
		case strings.ContainsRune("|&;<>`", c) || strings.HasPrefix(text[i:], "$("):
			return words{}, fmt.Errorf("%s has %q, which only a shell understands, and nothing goes through a shell; %s", attribute, c, scriptAdvice)
		default:
			if strings.ContainsRune("$*?", c) || c == '~' && !inWord {
				replaced = c
			}
			word.WriteRune(c)
			inWord = true
		}
	}
	if quote != 0 {
		return words{}, fmt.Errorf("%s has a %c that is not closed; add the other", attribute, quote)
	}
	if end(); replaced != 0 {
		w.warnings = []string{fmt.Sprintf("the %q in %s is not replaced, since nothing goes through a shell; %s", replaced, attribute, scriptAdvice)}
	}
	return w, nil
}
