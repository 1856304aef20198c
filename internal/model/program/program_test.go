package program

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
)

func TestAProcessIsSplitIntoWords(t *testing.T) {
	for _, c := range []struct{ applicID, envrData, want string }{
		{`/bin/job`, ``, `["/bin/job" "T"] false 0`},
		{` "/my job" a' 'b ""`, `"it's" &`, `["/my job" "a b" "" "T" "it's"] true 0`},
		{`C:\Progra~1\job.exe&`, ``, `["C:\\Progra~1\\job.exe" "T"] true 0`},
		{`job $HOME`, `'$(x);' ~/y`, `["job" "$HOME" "T" "$(x);" "~/y"] false 2`},
		{``, `job`, `[] false 0`},
		{`job &`, `more`, `move the &`},
		{`job`, `2>&1`, `only a shell`},
		{`job && other`, ``, `only a shell`},
		{`job $(other)`, ``, `only a shell`},
		{`job 'open`, ``, `not closed`},
		{"job '\x00'", ``, `NUL`},
	} {
		command, warnings, err := OfProcess(&object.Def{Kind: object.Process, Attrs: map[string]string{"APPLICID": c.applicID, "ENVRDATA": c.envrData}}, "T")
		if got := fmt.Sprintf("%q %v %d", command.Args, command.Background, len(warnings)); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s and %s give %s, %v; want %s", c.applicID, c.envrData, got, err, c.want)
		}
	}
}

func TestAnInsertAddsNoArgument(t *testing.T) {
	self := t.TempDir()
	service := &object.Def{Kind: object.Service, Attrs: map[string]string{"STARTCMD": "+DIR+", "STARTARG": "-d +TEXT+ 1+1", "STOPCMD": "kill"}}
	inserts := Inserts{"DIR": self, "TEXT": "a 'b'; +DIR+"}
	if c, err := inserts.Command(service, "START"); err != nil || strings.Join(c.Args, "|") != self+"|-d|a 'b'; +DIR+|1+1" {
		t.Errorf("got %q, %v", c.Args, err)
	}
	if _, err := inserts.Command(service, "STOP"); err == nil {
		t.Error("a program was taken without its path")
	}
}
