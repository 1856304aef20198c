package mqsc

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit/repo"
)

var manual = repo.Path("docs/reference/mqsc.md")

var generatedPart = regexp.MustCompile(`(?s)<!-- generated: ([^>]+) -->\n.*?<!-- end -->`)

func TestManualFollowsTheTables(t *testing.T) {
	page, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	parts := map[string]string{
		"commands":    commandTable(),
		"unsupported": unsupportedTable(),
		"QMGR":        attributeTable(object.QMgr),
		"queues":      attributeTable(queueKinds...),
		"TOPIC":       attributeTable(object.Topic),
		"SUB":         attributeTable(object.Sub),
		"LISTENER":    attributeTable(object.Listener),
		"kept":        keptTable(),
		"warned":      missingTable(object.Warned),
		"refused":     missingTable(object.Refused),
		"status":      statusTable(),
	}
	want := generatedPart.ReplaceAllStringFunc(string(page), func(old string) string {
		name := generatedPart.FindStringSubmatch(old)[1]
		defer delete(parts, name)
		return "<!-- generated: " + name + " -->\n" + parts[name] + "<!-- end -->"
	})
	for name := range parts {
		t.Errorf("the manual has no place for the table %q", name)
	}
	compareOrUpdate(t, manual, string(page), want)
}

func tableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func tableHead(cells ...string) string {
	return tableRow(cells...) + "|" + strings.Repeat("---|", len(cells)) + "\n"
}

func commandTable() string {
	table := tableHead("Command", "Does", "Options")
	for _, f := range forms {
		table += tableRow("`"+f.usage()+"`", f.help, strings.Join(f.options.Names(), ", "))
	}
	return table
}

func unsupportedTable() string {
	table := tableHead("Verb", "Types of object")
	for _, verb := range verbs() {
		missing := slices.DeleteFunc(slices.Clone(ibmCommands[verb]), func(o string) bool { return findForm(verb, o) != nil })
		if len(missing) > 0 {
			table += tableRow(verb, strings.Join(missing, ", "))
		}
	}
	return table
}

// rowsOf lists the table's rows that any of the kinds has, with one of the effects.
func rowsOf(kinds []object.Kind, effects ...object.Effect) (rows []*object.Attr) {
	for _, kind := range kinds {
		for _, attr := range object.Attrs(kind) {
			if slices.Contains(effects, attr.Effect) && !slices.Contains(rows, attr) {
				rows = append(rows, attr)
			}
		}
	}
	slices.SortStableFunc(rows, func(a, b *object.Attr) int { return strings.Compare(a.Name, b.Name) })
	return rows
}

func kindList(attr *object.Attr, among []object.Kind) string {
	var names []string
	for _, kind := range among {
		if slices.Contains(attr.Kinds, kind) {
			names = append(names, kind.String())
		}
	}
	return strings.Join(names, ", ")
}

func attributeTable(kinds ...object.Kind) string {
	withKinds := func(cell string, cells ...string) []string {
		if len(kinds) > 1 {
			return slices.Insert(cells, 1, cell)
		}
		return cells
	}
	table := tableHead(withKinds("On", "Attribute", "Values", "Default", "Meaning")...)
	for _, attr := range slices.Concat(rowsOf(kinds, object.Acts), rowsOf(kinds, object.ReadOnly)) {
		name, values, initial := attr.Name, attr.Range(), attr.Default
		if attr.Own {
			name += " †"
		}
		if attr.Type == object.Flag {
			values, initial = attr.Name+" or NO"+attr.Name, bareFlag(attr.Name, initial)
		}
		if attr.Effect == object.ReadOnly {
			values, initial = "read-only", ""
		}
		table += tableRow(withKinds(kindList(attr, kinds), name, values, initial, attr.Help)...)
	}
	return table
}

func keptTable() string {
	table := tableHead("On", "Attributes")
	for _, kind := range object.Kinds {
		table += tableRow(kind.String(), strings.Join(admin.Fields(rowsOf([]object.Kind{kind}, object.Kept)).Names(), ", "))
	}
	return table
}

func missingTable(effect object.Effect) string {
	table := tableHead("Attribute", "On", "Unless", "Because")
	for _, attr := range rowsOf(object.Kinds, effect) {
		harmless := append([]string{attr.Default}, attr.Harmless...)
		for i, value := range harmless {
			switch {
			case value == "":
				harmless[i] = "blank"
			case attr.Type == object.Flag:
				harmless[i] = bareFlag(attr.Name, value)
			case len(value) > 1 && strings.Trim(value, "0") == "":
				harmless[i] = "zeros"
			}
		}
		table += tableRow(attr.Name, kindList(attr, object.Kinds), strings.Join(harmless, ", "), attr.Help)
	}
	return table
}

func statusTable() string {
	var tables string
	for _, f := range statusForms() {
		tables += "\n### " + f.String() + "\n\n" + tableHead("Field", "Meaning")
		for _, field := range f.shows {
			tables += tableRow(field.Name, field.Help)
		}
		if len(f.lacks) > 0 {
			tables += "\nNot supported: " + strings.Join(f.lacks, ", ") + ".\n"
		}
	}
	return tables
}
