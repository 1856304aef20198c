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
		"definitions": definitionTable(),
		"commands":    commandTable(),
		"unsupported": unsupportedTable(),
		"QMGR":        attributeTable(object.QMgr),
		"queues":      attributeTable(queueKinds...),
		"TOPIC":       attributeTable(object.Topic),
		"SUB":         attributeTable(object.Sub),
		"LISTENER":    attributeTable(object.Listener),
		"CHANNEL":     attributeTable(object.Channel),
		"PROCESS":     attributeTable(object.Process),
		"SERVICE":     attributeTable(object.Service),
		"AUTHINFO":    attributeTable(object.AuthInfo),
		"NAMELIST":    attributeTable(object.NameList),
		"dates":       dateTable(),
		"kept":        keptTable(),
		"warned":      missingTable(object.Warned),
		"refused":     missingTable(object.Refused),
		"status":      statusTable(),
		"blank":       blankTable(),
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

// collated gathers items under the keys that they share, in the order in which the keys first appear.
type collated[K comparable] struct {
	keys  []K
	items map[K][]string
}

func (c *collated[K]) add(key K, item string) {
	if c.items == nil {
		c.items = map[K][]string{}
	}
	if c.items[key] == nil {
		c.keys = append(c.keys, key)
	}
	c.items[key] = append(c.items[key], item)
}

func (c *collated[K]) list(key K) string { return strings.Join(c.items[key], ", ") }

// isOnDefinitions reports whether the command defines, alters, deletes or displays one type of object.
func isOnDefinitions(f *form) bool {
	return slices.Contains([]string{"DEFINE", "ALTER", "DELETE", "DISPLAY"}, f.verb) &&
		slices.ContainsFunc(object.Kinds, func(kind object.Kind) bool { return kind.String() == f.object })
}

func definitionTable() string {
	type row struct{ verb, options string }
	var objects collated[row]
	for _, f := range forms {
		if isOnDefinitions(f) {
			objects.add(row{f.verb, strings.Join(f.options.Names(), ", ")}, f.object)
		}
	}
	table := tableHead("Verb", "Types of object", "Options")
	for _, r := range objects.keys {
		table += tableRow(r.verb, objects.list(r), r.options)
	}
	return table
}

func commandTable() string {
	table := tableHead("Command", "What it does", "Options")
	for _, f := range forms {
		if !isOnDefinitions(f) {
			table += tableRow("`"+f.usage()+"`", f.help, strings.Join(f.options.Names(), ", "))
		}
	}
	return table
}

// inverted gathers the keys that have the same items, under the list of those items.
func inverted(c collated[string]) (keys collated[string]) {
	for _, key := range c.keys {
		keys.add(c.list(key), key)
	}
	return keys
}

func twoColumns(left, right string, c collated[string]) string {
	table := tableHead(left, right)
	for _, key := range c.keys {
		table += tableRow(key, c.list(key))
	}
	return table
}

func unsupportedTable() string {
	var commands collated[string]
	for _, verb := range verbs() {
		for _, o := range ibmCommands[verb] {
			if findForm(verb, o) == nil {
				commands.add(whyLacking(verb, o), verb+" "+o)
			}
		}
	}
	table := tableHead("Commands", "Why not")
	for _, why := range commands.keys {
		table += tableRow(commands.list(why), sentence(why))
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
	if attr.Subtypes != nil && len(among) == 1 {
		return strings.Join(attr.Subtypes, ", ")
	}
	var names []string
	for _, kind := range among {
		if slices.Contains(attr.Kinds, kind) {
			names = append(names, kind.String())
		}
	}
	return strings.Join(names, ", ")
}

// attributeTable has a table for each set of the kinds that has attributes in common, and then the read-only ones.
func attributeTable(kinds ...object.Kind) string {
	var rows collated[string]
	for _, attr := range rowsOf(kinds, object.Acts) {
		values, initial := attr.Range(), attr.Default
		if attr.Type == object.Flag {
			values, initial = attr.Name+" or NO"+attr.Name, bareFlag(attr.Name, initial)
		}
		rows.add(kindList(attr, kinds), tableRow(markedName(attr), values, initial, attr.Help))
	}
	var tables string
	for _, on := range rows.keys {
		if len(rows.keys) > 1 {
			tables += "On " + on + ":\n\n"
		}
		tables += tableHead("Attribute", "Values", "Default", "Meaning") + strings.Join(rows.items[on], "") + "\n"
	}
	var readOnly string
	for _, attr := range slices.DeleteFunc(rowsOf(kinds, object.ReadOnly), isDateOrTime) {
		name := markedName(attr)
		if len(kinds) > 1 {
			name += " (" + kindList(attr, kinds) + ")"
		}
		readOnly += tableRow(name, attr.Help)
	}
	if readOnly != "" {
		tables += tableHead("Read-only attribute", "Meaning") + readOnly
	}
	return strings.TrimRight(tables, "\n") + "\n"
}

func markedName(attr *object.Attr) string {
	if attr.Own {
		return attr.Name + " †"
	}
	return attr.Name
}

func keptTable() string {
	table := tableHead("On", "Attributes")
	for _, kind := range object.Kinds {
		if kept := admin.Fields(rowsOf([]object.Kind{kind}, object.Kept)); len(kept) > 0 {
			table += tableRow(kind.String(), strings.Join(kept.Names(), ", "))
		}
	}
	return table
}

func dateTable() string {
	var kindsOf collated[string]
	for _, attr := range rowsOf(object.Kinds, object.ReadOnly) {
		if isDateOrTime(attr) {
			kindsOf.add(attr.Name, kindList(attr, object.Kinds))
		}
	}
	return twoColumns("On", "Attributes", inverted(kindsOf))
}

func isDateOrTime(attr *object.Attr) bool {
	return slices.Contains([]string{"ALTDATE", "ALTTIME", "CRDATE", "CRTIME"}, attr.Name)
}

func missingTable(effect object.Effect) string {
	type row struct{ on, harmless, reason string }
	var names collated[row]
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
		names.add(row{kindList(attr, object.Kinds), strings.Join(harmless, ", "), attr.Help}, attr.Name)
	}
	table := tableHead("Attributes", "On", "Harmless values", "How keelq differs")
	for _, r := range names.keys {
		table += tableRow(names.list(r), r.on, r.harmless, r.reason)
	}
	return table
}

// statusTable describes a field once, under the first command that shows it.
func statusTable() string {
	type meaning struct{ name, help string }
	describedUnder := map[meaning]string{}
	var tables string
	for _, f := range statusForms() {
		tables += "\n### " + f.String() + "\n\n" + tableHead("Field", "Meaning")
		var shared collated[string]
		for _, field := range f.shows {
			if command, ok := describedUnder[meaning{field.Name, field.Help}]; ok {
				shared.add(command, field.Name)
				continue
			}
			describedUnder[meaning{field.Name, field.Help}] = f.String()
			tables += tableRow(field.Name, field.Help)
		}
		for _, command := range shared.keys {
			tables += tableRow(shared.list(command), "As in "+command)
		}
	}
	return dateThenTime.ReplaceAllString(tables, "| $1, $4 | $2 and time $3 |\n")
}

// dateThenTime matches the row of a date and the next one, if that has its time.
var dateThenTime = regexp.MustCompile(`\| (\w+) \| (.*[Dd]ate) (.*) \|\n\| (\w+(?:TI|TIME)) \| .*[Tt]ime .* \|\n`)

func blankTable() string {
	var blanks collated[string]
	for _, f := range forms {
		for _, name := range f.lacks {
			if f.isBlank(name) {
				blanks.add(f.object, name)
			}
		}
	}
	objects := inverted(blanks)
	table := tableHead("DISPLAY", "Fields that are blank")
	for _, names := range objects.keys {
		table += tableRow(objects.list(names), names)
	}
	return table
}
