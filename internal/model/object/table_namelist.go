package object

import "strings"

// MaxNames is how many a NAMELIST holds.
const MaxNames = 256

// Names lists those of a NAMELIST.
func Names(list *Def) []string {
	return strings.FieldsFunc(list.Text("NAMES"), func(c rune) bool { return c == ',' })
}

func nameListRows() []Attr {
	return on([]Kind{NameList},
		text("DESCR", 64).acts("A description, for people"),
		text("NAMES", MaxNames*(MaxNameBytes+1)).acts("Up to 256 names, with commas between them, for programs to read").list(),
		number("NAMCOUNT", "0", 0, MaxNames).readOnly("How many names it has"),
	)
}
