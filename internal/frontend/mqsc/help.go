package mqsc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/model/object"
)

// help answers "?", "HELP", and either with a verb, an object type and a
// keyword before or after it: "HELP DEFINE QLOCAL", "DEFINE QLOCAL(A) ?".
func help(terms []term) (text string, asked bool) {
	switch last := len(terms) - 1; {
	case terms[0].key == "?" || terms[0].key == "HELP":
		terms = terms[1:]
	case terms[last].key == "?":
		terms = terms[:min(last, 2)]
	default:
		return "", false
	}
	words := make([]string, 3)
	for i := range min(len(terms), len(words)) {
		words[i] = terms[i].key
	}
	verb, objectType := verbSynonyms.resolve(words[0]), objectSynonyms.resolve(words[1])
	if f := findForm(verb, objectType); f != nil {
		return formHelp(f, keywordSynonyms.resolve(words[2])), true
	}
	var b strings.Builder
	b.WriteString("AMQ8426I: These commands are supported.\n")
	all := objectsOf(verb, nil) == nil
	for _, f := range forms {
		if all || f.verb == verb {
			fmt.Fprintf(&b, "%s%-28s%s\n", indent, f.usage(), f.help)
		}
	}
	fmt.Fprintf(&b, "%s%-28s%s\n", indent, "HELP DEFINE QLOCAL", "Lists a command's keywords")
	fmt.Fprintf(&b, "%s%-28s%s\n", indent, "END", "Leaves MQSC")
	return b.String(), true
}

func (f *form) usage() string {
	return f.String() + map[nameRule]string{exactName: "(name)", genericName: "(name*)", profileName: "(profile)", topicString: "(string)"}[f.name]
}

// formHelp describes one keyword if the form has it, and otherwise all.
func formHelp(f *form, keyword string) string {
	settable := f.settable()
	attrs := settable.With(f.shows)
	if attr := findKeyword(keyword, attrs.Find); attr != nil {
		attrs = []*object.Attr{attr}
	}
	var b strings.Builder
	fmt.Fprintf(&b, "AMQ8427I: %s: %s.\n", f.usage(), f.help)
	var inert []string
	for _, attr := range attrs {
		if attr.Effect != object.Acts && attr.Effect != object.ReadOnly && len(attrs) > 1 {
			inert = append(inert, attr.Name)
			continue
		}
		fmt.Fprintf(&b, "%s%-11s%s.", indent, attr.Name, effectText(attr))
		if slices.Contains(settable, attr) && attr.Type != object.Flag {
			fmt.Fprintf(&b, " Takes %s.", attr.Range())
		}
		b.WriteString("\n")
	}
	if len(inert) > 0 {
		fmt.Fprintf(&b, "%sWithout effect, or refused: %s.\n", indent, strings.Join(inert, " "))
	}
	if f.shows != nil && len(attrs) > 1 {
		fmt.Fprintf(&b, "%sALL shows everything; WHERE(attribute EQ value) filters, as do NE, LT, LE, GT, GE, LK and NL.\n", indent)
	}
	return b.String()
}

func effectText(attr *object.Attr) string {
	return map[object.Effect]string{
		object.Kept: "No effect: ", object.Warned: "No effect: ", object.Refused: "Refused: ",
	}[attr.Effect] + attr.Help
}
