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
	listed   map[string]bool
	// settled counts the Subjects whose missing object the script has gone on to define.
	settled int
}

// warningSummary gathers the warnings of a script.
type warningSummary struct {
	groups []*warningGroup
	byText map[string]*warningGroup
	// awaited has, by type and name, the objects that warnings have named and a later command may define.
	awaited map[[2]string][]awaiting
}

// awaiting is a subject of a group.
type awaiting struct {
	*warningGroup
	subject int
}

// referenceTypes has the keywords whose object a dump may define later, with the types that it can have.
var referenceTypes = map[string][]string{"CONNAUTH": {"AUTHINFO"}, "DEST": queueTypes, "STREAMQ": queueTypes}

var queueTypes = []string{"QLOCAL", "QALIAS", "QREMOTE"}

func newWarningSummary() *warningSummary {
	return &warningSummary{byText: map[string]*warningGroup{}, awaited: map[[2]string][]awaiting{}}
}

func (w *warningSummary) add(c Command, r Result) {
	if len(r.Warnings)+len(w.awaited) == 0 {
		return
	}
	terms, _ := lex(HideSecrets(c.Text))
	if terms = objectSecond(terms); len(terms) < 2 { // a secret has hidden the rest
		terms = make([]term, 2)
	}
	onSecurity := slices.Contains(securityObjects, objectSynonyms.resolve(terms[1].key))
	if name := terms[1].values; r.Outcome == OK && len(name) == 1 && verbSynonyms.resolve(terms[0].key) == "DEFINE" {
		defined := [2]string{objectSynonyms.resolve(terms[1].key), name[0].text}
		for _, a := range w.awaited[defined] {
			a.Subjects[a.subject] += fmt.Sprintf(" (line %d then defines it)", c.Line)
			a.settled++
		}
		delete(w.awaited, defined)
	}
	for _, text := range r.Warnings {
		pattern, subject := splitWarning(text, terms)
		g := w.byText[pattern]
		if g == nil {
			g = &warningGroup{Text: text, Line: c.Line, listed: map[string]bool{}}
			w.groups, w.byText[pattern] = append(w.groups, g), g
		}
		g.Security = g.Security || onSecurity || strings.HasPrefix(text, admin.AboutSecurity)
		if g.Commands++; subject != "" && !g.listed[subject] {
			g.Subjects, g.listed[subject] = append(g.Subjects, subject), true
			if strings.Contains(text, "does not exist") || strings.Contains(text, "there is no such") {
				w.await(g, subject, terms)
			}
		}
	}
}

// await notes the objects to which a group's newest subject refers.
func (w *warningSummary) await(g *warningGroup, subject string, terms []term) {
	for _, t := range terms {
		for _, objectType := range referenceTypes[t.key] {
			if len(t.values) == 1 && slices.Contains(strings.Fields(subject), t.values[0].text) {
				key := [2]string{objectType, t.values[0].text}
				w.awaited[key] = append(w.awaited[key], awaiting{g, len(g.Subjects) - 1})
			}
		}
	}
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
	w.groups = slices.DeleteFunc(w.groups, func(g *warningGroup) bool { return g.settled > 0 && g.settled == len(g.Subjects) })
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
