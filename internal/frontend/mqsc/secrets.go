package mqsc

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/keelq/keelq/internal/model/object"
)

// Secrets are found without the lexer, since a command that is wrong or misspelt is echoed too.
// A URL in CONNAME counts as one, since it may have a password.
var (
	secretKeyword = regexp.MustCompile(`(?i)(?:^|[\s,()'])(?:(?:(?:ldap)?(?:pass|pas+w[a-z]*|pw)|[a-z]*pwd)(?:[\s,]*\(|\s*=|\s+')|(?:password|ldappwd)\s|conname\s*\(\s*'?\w+://)`)
	// wholeSecret follows the opening parenthesis. After anything else, all the rest is hidden.
	wholeSecret = regexp.MustCompile(`^(\s*(?:[eE]?'(?:[^']|'')*'|[^\s'()]*)\s*)\)(?:[\s,;+-]|$)`)
)

// spans are the parts of a command's text that hold secrets, in order.
type spans [][2]int

func secretsIn(text string) (found spans) {
	for at := 0; ; {
		keyword := secretKeyword.FindStringIndex(text[at:])
		if keyword == nil {
			return found
		}
		from := at + keyword[1]
		value := wholeSecret.FindStringSubmatch(text[from:])
		if value == nil || text[from-1] != '(' {
			return append(found, [2]int{from, len(text)})
		}
		if at = from + len(value[1]); strings.Trim(value[1], " '") != "" {
			found = append(found, [2]int{from, at})
		}
	}
}

func (s spans) cover(at int) bool {
	return slices.ContainsFunc(s, func(span [2]int) bool { return span[0] <= at && at < span[1] })
}

// hide is for a piece that stands at that place in the command's text. What comes before first is not of the text.
func (s spans) hide(piece string, at, first int) string {
	for _, span := range slices.Backward(s) {
		if from, to := max(span[0], at, first)-at, min(span[1]-at, len(piece)); from < to {
			piece = piece[:from] + object.Hidden + piece[to:]
		}
	}
	return piece
}

// HideSecrets returns a command as it may be shown or kept.
func HideSecrets(text string) string { return secretsIn(text).hide(text, 0, 0) }

// These keep the cost of a line from growing with the command.
const (
	keywordReach   = 64
	maxSecretLines = 16 // beyond it, all the rest is hidden
)

// shown is the command's next line without its secrets, which may have begun on an earlier one.
func (j *joiner) shown(source string) string {
	if j.secretLines > maxSecretLines {
		return object.Hidden
	}
	earlier, part := j.text.String()[j.scanned:], source
	if j.skipBlanks {
		part = strings.TrimLeftFunc(part, unicode.IsSpace)
	}
	found, end := secretsIn(earlier+part), len(earlier)+len(part)
	if j.secretLines++; !found.cover(end - 1) {
		j.scanned, j.secretLines = j.scanned+max(min(end-keywordReach, len(earlier)), 0), 0
	}
	return found.hide(source, end-len(source), len(earlier))
}
