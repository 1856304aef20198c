package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/repo"
)

// runbookStep is a command, and lines that its output must have in that order.
type runbookStep struct {
	command string
	want    []string
}

var consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")

func runbookSteps(section string) (steps []runbookStep) {
	for _, block := range consoleBlock.FindAllStringSubmatch(section, -1) {
		inDocument := false
		for line := range strings.Lines(block[1]) {
			line = strings.TrimSuffix(line, "\n")
			if inDocument {
				steps[len(steps)-1].command += "\n" + line
				inDocument = line != "END"
			} else if command, ok := strings.CutPrefix(line, "$ "); ok {
				steps, inDocument = append(steps, runbookStep{command: command}), strings.HasSuffix(command, "<<'END'")
			} else {
				steps[len(steps)-1].want = append(steps[len(steps)-1].want, line)
			}
		}
	}
	return steps
}

// TestRunbooks runs each section of the manual's page in a folder of its own.
func TestRunbooks(t *testing.T) {
	needShell(t)
	page, err := os.ReadFile(repo.Path("docs/guides/runbooks.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, section := range strings.Split(string(page), "\n## ")[1:] {
		title, _, _ := strings.Cut(section, "\n")
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			drill(t, section)
		})
	}
}

func TestReplicationPage(t *testing.T) { drillPage(t, "docs/guides/replication.md") }

func TestStandbyPage(t *testing.T) {
	t.Parallel()
	drillPage(t, "docs/guides/standby.md")
}

func TestTwoSitesPage(t *testing.T) {
	t.Parallel()
	drillPage(t, "docs/guides/two-sites.md")
}

func drillPage(t *testing.T, path string) {
	needShell(t)
	page, err := os.ReadFile(repo.Path(path))
	if err != nil {
		t.Fatal(err)
	}
	drill(t, string(page))
}

func needShell(t *testing.T) {
	for _, tool := range []string{"sh", "perl", "awk"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip("the runbooks need " + tool)
		}
	}
}

// fixedAddress has its port after a colon or, as in CONNAME, in brackets.
var fixedAddress = regexp.MustCompile(`127\.0\.0\.1[:(]\d{4}\b`)

// drill runs the commands in text, with a free port for each that it names.
func drill(t *testing.T, text string) {
	free := map[string]string{}
	dir, steps := t.TempDir(), runbookSteps(fixedAddress.ReplaceAllStringFunc(text, func(address string) string {
		host, port := address[:len(address)-4], address[len(address)-4:]
		if free[port] == "" {
			_, free[port], _ = strings.Cut(testkit.FreeAddress(t), ":")
		}
		return host + free[port]
	}))
	if len(steps) == 0 {
		t.Fatal("it has no commands")
	}
	t.Cleanup(func() {
		shell(dir, `for qm in */qmgrs/*; do keelq stop --immediate --home "${qm%%/*}" "${qm##*/}"; done`)
	})
	for _, step := range steps {
		step.run(t, dir)
	}
}

func (s runbookStep) run(t *testing.T, dir string) {
	// The only liberty taken: free ports, and small extents.
	output := shell(dir, strings.Replace(s.command, "keelq create", "keelq create --amqp :0 --http :0 --max-log-file-size 1MiB", 1))
	pattern := ""
	for _, line := range s.want {
		pattern += "^" + strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*") + `\n(?s:.*)`
	}
	const failure = "[exit code"
	if !regexp.MustCompile("(?m)"+pattern).MatchString(output) || strings.Contains(output, failure) != strings.Contains(strings.Join(s.want, ""), failure) {
		t.Fatalf("$ %s\n%swant:\n%s", s.command, output, strings.Join(s.want, "\n"))
	}
}

func shell(dir, command string) string {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "KEELQ_HOME="+filepath.Join(dir, "home"), "GORACE=atexit_sleep_ms=0")
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Sprintf("%s[exit code %d]\n", output, cmd.ProcessState.ExitCode())
	}
	return string(output)
}
