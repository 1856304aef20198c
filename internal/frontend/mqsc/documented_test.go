package mqsc

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestNoDisplayFailsForADocumentedField(t *testing.T) {
	q := start(t)
	q.must(t, "DEFINE QLOCAL(A)\nDEFINE SUB(A) TOPICSTR('a')\nDEFINE CHANNEL(A) CHLTYPE(RCVR)\n")
	for objectType, fields := range documented {
		f, name := findForm("DISPLAY", objectType), "(*)"
		if f.name == noName {
			name = ""
		} else if objectType == "TPSTATUS" {
			name = "('#')"
		}
		for _, field := range slices.Concat(strings.Fields(fields), slices.Collect(maps.Keys(f.groups))) {
			command := "DISPLAY " + objectType + name + " " + field
			r, err := q.exec(t.Context(), Command{Text: command})
			if err != nil || r.Outcome != OK && !strings.HasPrefix(r.Message, "Nothing matches") {
				t.Errorf("%s: %v %s", command, err, r.Text)
			} else if r.Outcome == OK && f.isBlank(field) && !strings.Contains(r.Text, field+"( )") {
				t.Errorf("%s does not show it blank: %s", command, r.Text)
			}
		}
	}
}
