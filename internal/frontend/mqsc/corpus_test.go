package mqsc

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/testkit/repo"
)

// queueDefinition finds a script's queues without the parser under test.
var queueDefinition = regexp.MustCompile(`(?im)^\s*def(?:ine)?\s+(?:ql|qlocal|qa|qalias|qm|qmodel)\s*\(\s*('?)([^')]+)`)

var ofMissingObject = regexp.MustCompile(`^(clear qlocal|STOP SERVICE|DELETE SERVICE|ALTER AUTHINFO\(DEV)`)

func TestRealScripts(t *testing.T) {
	corpus := repo.Corpus(t, "mqsc")
	files, err := os.ReadDir(corpus)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".tpl") {
			continue
		}
		t.Run(file.Name(), func(t *testing.T) {
			script, err := os.ReadFile(filepath.Join(corpus, file.Name()))
			if err != nil {
				t.Fatal(err)
			}
			q := start(t)
			out, code := runScript(func(ctx context.Context, c Command) (Result, error) {
				r, err := q.exec(ctx, c)
				// Two scripts change what another defines, and one stops and deletes its service before it defines it.
				if r.Outcome == Failed && !ofMissingObject.MatchString(c.Text) {
					t.Errorf("%s\n%s", c.Text, r.Text)
				}
				return r, err
			}, string(script), Options{})
			if code == ExitNotRun || !strings.Contains(out, "\nNo commands have a syntax error.\n") {
				t.Errorf("exit code %d:\n%s", code, out)
			}
			for _, match := range queueDefinition.FindAllStringSubmatch(string(script), -1) {
				name := match[2]
				if match[1] == "" {
					name = strings.ToUpper(name)
				}
				if found, err := q.admin.List(object.Kinds, admin.Query{Name: name}); len(found) != 1 {
					t.Errorf("queue %s was not defined: %v", name, err)
				}
			}
		})
	}
}
