package mqsc

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/model/object"
)

const (
	indent    = "   "
	cellWidth = 40
)

// item is an attribute as DISPLAY shows it.
func item(name string, value any, attr *object.Attr) string {
	text := fmt.Sprint(value)
	switch {
	case attr != nil && attr.Type == object.Flag:
		return bareFlag(name, text)
	case text == "":
		text = " "
	}
	return name + "(" + visible(text) + ")"
}

func bareFlag(name, value string) string {
	if value == "NO" {
		return "NO" + name
	}
	return name
}

// inColumns sets items two to a line. One that would fill its cell takes a
// line of its own.
func inColumns(items []string) string {
	var b strings.Builder
	fits := func(s string) bool { return utf8.RuneCountInString(s) < cellWidth }
	for i := 0; i < len(items); i++ {
		if i+1 < len(items) && fits(items[i]) && fits(items[i+1]) {
			fmt.Fprintf(&b, "%s%-*s%s\n", indent, cellWidth, items[i], items[i+1])
			i++
		} else {
			fmt.Fprintf(&b, "%s%s\n", indent, items[i])
		}
	}
	return b.String()
}
