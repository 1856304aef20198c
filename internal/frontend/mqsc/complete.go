package mqsc

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/keelq/keelq/internal/model/object"
)

// lookupTimeout bounds how long the Tab key waits for the queue manager.
const lookupTimeout = 2 * time.Second

// Complete returns what may replace the last word of typed, which is the
// command so far, and where in typed that word starts.
func Complete(ctx context.Context, exec Executor, typed string) (start int, choices []string) {
	start = wordStart(typed)
	word := typed[start:]
	terms, unfinished := lex(typed[:start])
	if len(terms) > 0 && terms[0].key == "HELP" {
		terms = terms[1:]
	}
	if len(terms) == 0 {
		return start, matching(word, " ", append(supportedVerbs(), "END", "HELP"))
	}
	verb := verbSynonyms.resolve(terms[0].key)
	if len(terms) == 1 {
		for _, f := range forms {
			if f.verb == verb {
				choices = append(choices, matching(word, opener(f.name != noName), []string{f.object})...)
			}
		}
		return start, choices
	}
	f := findForm(verb, objectSynonyms.resolve(terms[1].key))
	if f == nil {
		return start, nil
	}
	settable := f.settable()
	if unfinished == nil {
		for _, keyword := range f.keywords() {
			attr := settable.Find(keyword)
			takesValue := keyword == "WHERE" || (attr != nil && attr.Type != object.Flag)
			choices = append(choices, matching(word, opener(takesValue), []string{keyword})...)
		}
		return start, choices
	}
	open := terms[len(terms)-1]
	attr := settable.Find(keywordSynonyms.resolve(open.key))
	switch {
	case open.key == "WHERE" && len(open.values) == 0:
		return start, matching(word, " ", f.shows.Names())
	case len(terms) == 2, open.key == "LIKE":
		return start, objectNames(ctx, exec, f.object, word)
	case attr != nil && attr.Name == "TOPICOBJ":
		return start, objectNames(ctx, exec, "TOPIC", word)
	case attr != nil && attr.Type == object.Name:
		return start, objectNames(ctx, exec, "QUEUE", word)
	case attr != nil:
		return start, matching(word, ") ", attr.Keywords)
	}
	return start, nil
}

// wordStart finds the last word, which is all of a quoted value still open.
func wordStart(typed string) (start int) {
	quoted := false
	for i, c := range typed {
		if quoted = quoted != (c == '\''); !quoted && (c == '(' || c == ')' || isSeparator(c)) {
			start = i + len(string(c))
		}
	}
	return start
}

func opener(takesValue bool) string {
	if takesValue {
		return "("
	}
	return " "
}

// matching returns the keywords that word starts, in lower case if word is.
func matching(word, suffix string, keywords []string) (choices []string) {
	for _, keyword := range keywords {
		if strings.HasPrefix(keyword, strings.ToUpper(word)) {
			if strings.ContainsFunc(word, unicode.IsLower) {
				keyword = strings.ToLower(keyword)
			}
			choices = append(choices, keyword+suffix)
		}
	}
	return choices
}

// objectNames asks the queue manager. An unquoted word finds the names that
// start with it as typed and as MQSC would fold it.
func objectNames(ctx context.Context, exec Executor, objectType, word string) (choices []string) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	prefix, quoted := strings.CutPrefix(word, "'")
	prefixes := []string{strings.ReplaceAll(prefix, "''", "'")}
	if !quoted {
		prefixes = slices.Compact([]string{strings.ToUpper(prefix), prefix})
	}
	for _, prefix := range prefixes {
		result, err := exec(ctx, Command{Text: "DISPLAY " + objectType + "(" + quote(prefix+"*") + ")"})
		if err != nil {
			return nil // the next command will report it
		}
		for _, o := range result.Objects {
			name := o.Name
			if quoted || strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789./_%") != "" {
				name = quote(name)
			}
			choices = append(choices, name+") ")
		}
	}
	return choices
}
