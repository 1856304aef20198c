package mqsc

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/ops/admin"
)

// What is not about security is cut short.
const maxWarningGroups, maxSubjectsListed = 40, 3

// warningGroup is a warning that some commands of a script have had, but for the names in it.
type warningGroup struct {
	// Text is that of the first command, which is at Line.
	Text     string `json:"warning"`
	Security bool   `json:"security,omitempty"`
	Commands int    `json:"commands"`
	Line     int    `json:"line"`
	// Subjects are the objects, and the names that differ.
	Subjects []string `json:"subjects,omitempty"`

	cases  []*warningCase
	listed map[string]*warningCase
}

// warningCase is a group's warning about one subject.
type warningCase struct {
	text, subject  string
	line, commands int
	// settled says that a later command has put it right.
	settled bool
}

// warningSummary gathers the warnings of a script.
type warningSummary struct {
	groups []*warningGroup
	byText map[string]*warningGroup
	// awaited has the cases that a later command may settle: by the type and name of a missing object, and by text.
	awaited map[[2]string][]*warningCase
}

// referenceTypes has the keywords whose object a dump may define later, with the types that it can have.
var referenceTypes = map[string][]string{"CONNAUTH": {"AUTHINFO"}, "DEST": queueTypes, "STREAMQ": queueTypes}

var queueTypes = []string{"QLOCAL", "QALIAS", "QREMOTE"}

func newWarningSummary() *warningSummary {
	return &warningSummary{byText: map[string]*warningGroup{}, awaited: map[[2]string][]*warningCase{}}
}

func (w *warningSummary) add(c Command, r Result) {
	for _, text := range r.Settled {
		w.settle([2]string{"", text})
	}
	if len(r.Warnings)+len(w.awaited) == 0 {
		return
	}
	terms, _ := lex(HideSecrets(c.Text))
	if terms = objectSecond(terms); len(terms) < 2 { // a secret has hidden the rest
		terms = make([]term, 2)
	}
	onSecurity := slices.Contains(securityObjects, objectSynonyms.resolve(terms[1].key))
	if name := terms[1].values; r.Outcome == OK && len(name) == 1 && verbSynonyms.resolve(terms[0].key) == "DEFINE" {
		w.settle([2]string{objectSynonyms.resolve(terms[1].key), name[0].text})
	}
	for _, text := range r.Warnings {
		pattern, subject := splitWarning(text, terms)
		g := w.byText[pattern]
		if g == nil {
			g = &warningGroup{listed: map[string]*warningCase{}}
			w.groups, w.byText[pattern] = append(w.groups, g), g
		}
		g.Security = g.Security || onSecurity || strings.HasPrefix(text, admin.AboutSecurity)
		if old := g.listed[subject]; old == nil || old.settled {
			g.listed[subject] = &warningCase{text: text, subject: subject, line: c.Line}
			g.cases = append(g.cases, g.listed[subject])
			w.await(g.listed[subject], terms)
		}
		g.listed[subject].commands++
	}
}

// await notes what would settle a case.
func (w *warningSummary) await(c *warningCase, terms []term) {
	note := func(key ...string) { w.awaited[[2]string(key)] = append(w.awaited[[2]string(key)], c) }
	if note("", c.text); !strings.Contains(c.text, "does not exist") && !strings.Contains(c.text, "there is no such") {
		return
	}
	for _, t := range terms {
		for _, objectType := range referenceTypes[t.key] {
			if len(t.values) == 1 && slices.Contains(strings.Fields(c.subject), t.values[0].text) {
				note(objectType, t.values[0].text)
			}
		}
	}
}

func (w *warningSummary) settle(key [2]string) {
	for _, c := range w.awaited[key] {
		c.settled = true
	}
	delete(w.awaited, key)
}

// splitWarning takes the command's own names out of a warning. They are its subject.
func splitWarning(text string, terms []term) (pattern, subject string) {
	var names []string
	isName := map[string]bool{}
	if object := terms[1].values; len(object) == 1 {
		names, isName[object[0].text] = []string{object[0].text}, true
	}
	for _, t := range terms {
		for _, v := range t.values {
			isName[v.text] = isName[v.text] || v.quoted || referenceTypes[t.key] != nil
		}
	}
	words := strings.Fields(text)
	for i, word := range words {
		if _, quoted, found := strings.Cut(word, "('"); found && slices.Contains(names, strings.TrimRight(quoted, "'),;:")) {
			words[i] = "" // in a command that it advises
		}
		if word = strings.Trim(word, ",;:'"); word != "" && isName[word] {
			if words[i] = ""; !slices.Contains(names, word) {
				names = append(names, word)
			}
		}
	}
	return strings.Join(words, " "), strings.Join(names, " with ")
}

// sorted has those about security first, and none that is no longer true.
func (w *warningSummary) sorted() []*warningGroup {
	for _, g := range w.groups {
		for _, c := range slices.DeleteFunc(g.cases, func(c *warningCase) bool { return c.settled }) {
			g.Text, g.Line, g.Commands = cmp.Or(g.Text, c.text), cmp.Or(g.Line, c.line), g.Commands+c.commands
			if c.subject != "" {
				g.Subjects = append(g.Subjects, c.subject)
			}
		}
	}
	w.groups = slices.DeleteFunc(w.groups, func(g *warningGroup) bool { return g.Commands == 0 })
	rank := map[bool]int{true: 0, false: 1}
	slices.SortStableFunc(w.groups, func(a, b *warningGroup) int { return cmp.Compare(rank[a.Security], rank[b.Security]) })
	return w.groups
}

// printWarnings says no more than the warnings themselves if the script had one command.
func printWarnings(out io.Writer, groups []*warningGroup, commands int) {
	if len(groups) > 0 && commands > 1 {
		fmt.Fprintln(out, "Summary of warnings, with any about security first:")
	}
	ordinary := 0
	for i, g := range groups {
		subjects := g.Subjects
		if !g.Security {
			if ordinary++; ordinary > maxWarningGroups {
				fmt.Fprintf(out, "%s: And %d more, which --json lists.\n", idWarning, len(groups)-i)
				return
			}
			subjects = subjects[:min(len(subjects), maxSubjectsListed)]
		}
		fmt.Fprint(out, warningLine(g.Text))
		if commands == 1 {
			continue
		}
		where := fmt.Sprintf("line %d", g.Line)
		if g.Commands > 1 {
			where = fmt.Sprintf("%d times, from %s", g.Commands, where)
		}
		if len(subjects) > 0 {
			where += ": " + visible(strings.Join(subjects, ", "))
		}
		if more := len(g.Subjects) - len(subjects); more > 0 {
			where += fmt.Sprintf(" and %d more", more)
		}
		fmt.Fprintf(out, "%s%s\n", indent, where)
	}
}
