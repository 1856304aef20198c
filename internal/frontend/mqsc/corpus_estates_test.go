package mqsc

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit/repo"
)

var (
	// estateDefinition finds the commands that matter here without the parser under test.
	estateDefinition = regexp.MustCompile(`(?i)^\s*(?:def|define|alter)\s+(?:(qremote|qr|process|pro|service)\s*\(|` +
		`(channel|chl)\s*\(.*\bchltype\s*\(\s*(?:sdr|rcvr|svr|rqstr)\s*\)|(qlocal|ql)\s*\(.*\b(?:usage\s*\(\s*xmitq|initq|streamq))`)
	// estateCommand must be understood. It may fail for want of its object, or of a daemon.
	estateCommand = regexp.MustCompile(`(?i)^\s*(start|stop|delete)\s+(channel|service)\b`)
	definedName   = regexp.MustCompile(`\(\s*('?)([^')]+)`)

	// embeddedScript is a block of MQSC in a Kubernetes ConfigMap.
	embeddedScript = regexp.MustCompile(`(?m)^  \S+\.mqsc: \|.*\n((?:(?:    .*)?\n)*(?:    .*)?)`)
	templateMarkup = regexp.MustCompile(`(?s)\{#.*?#\}|\{%.*?%\}|\{\{.*?\}\}`)
)

// scriptIn returns the MQSC of a file, as its deployment would give it to runmqsc.
func scriptIn(t *testing.T, path string) string {
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	switch text := string(b); filepath.Ext(path) {
	case ".yaml":
		var script strings.Builder
		for _, block := range embeddedScript.FindAllStringSubmatch(text, -1) {
			script.WriteString(strings.ReplaceAll("\n"+block[1], "\n    ", "\n"))
		}
		return script.String()
	case ".j2", ".tpl":
		return templateMarkup.ReplaceAllStringFunc(text, fillIn)
	default:
		return text
	}
}

func fillIn(markup string) string {
	switch name := strings.Trim(markup, "{} ."); {
	case !strings.HasPrefix(markup, "{{"):
		return ""
	case name == "tls_cipher":
		return "ANY_TLS13_OR_HIGHER"
	case strings.HasPrefix(name, "tls_peer"):
		return "CN=" + name
	default:
		return strings.ToUpper(strings.ReplaceAll(name, "_", ""))
	}
}

// The scripts name real hosts and programs. The queue manager here has no daemon, so it dials and starts nothing.
func TestRealScriptsDefineTheirEstates(t *testing.T) {
	found := map[string]int{}
	for _, folder := range []string{"estates", "mqsc"} {
		paths, _ := filepath.Glob(filepath.Join(repo.Corpus(t, folder), "*"))
		for _, path := range paths {
			script := scriptIn(t, path)
			if !slices.ContainsFunc(readAll(t, script), func(c Command) bool { return estateDefinition.MatchString(c.Text) }) {
				continue
			}
			t.Run(filepath.Base(path), func(t *testing.T) {
				q := start(t)
				checkDumped(t, q, defineEstate(t, q, script, found))
			})
		}
	}
	for _, kind := range []string{"CHANNEL", "QREMOTE", "PROCESS", "SERVICE", "QLOCAL"} {
		if found[kind] == 0 {
			t.Errorf("no script has defined a %s", kind)
		}
	}
}

// defineEstate runs the script, and returns its objects as KIND('name'). It counts them in found.
func defineEstate(t *testing.T, q *testQMgr, script string, found map[string]int) (objects []string) {
	short := map[string]string{"QR": "QREMOTE", "PRO": "PROCESS", "CHL": "CHANNEL", "QL": "QLOCAL"}
	runScript(func(ctx context.Context, c Command) (Result, error) {
		r, err := q.exec(ctx, c)
		if estateCommand.MatchString(c.Text) && r.Outcome != OK && r.Outcome != Failed && !strings.Contains(r.Text, "is embedded") {
			t.Errorf("%s\n%s", c.Text, r.Text)
		}
		if match := estateDefinition.FindStringSubmatch(c.Text); match != nil {
			if r.Outcome != OK || len(r.Skipped) > 0 {
				t.Errorf("%s\n%s", c.Text, r.Text)
			}
			kind, name := strings.ToUpper(strings.Join(match[1:], "")), definedName.FindStringSubmatch(c.Text)
			if kind = cmp.Or(short[kind], kind); name[1] == "" {
				name[2] = strings.ToUpper(name[2])
			}
			found[kind]++
			objects = append(objects, kind+"('"+name[2]+"')")
		}
		return r, err
	}, script, Options{})
	return objects
}

// checkDumped fails unless the dump has the objects, and makes a new queue manager the same as q.
func checkDumped(t *testing.T, q *testQMgr, objects []string) {
	var dump strings.Builder
	if err := Dump(q.admin, &dump, DumpOptions{}); err != nil {
		t.Fatal(err)
	}
	for _, o := range objects {
		if !strings.Contains(dump.String(), "DEFINE "+o) {
			t.Errorf("the dump lacks %s:\n%s", o, &dump)
		}
	}
	rebuilt := start(t)
	rebuilt.must(t, dump.String())
	want := definitionsOf(t, q)
	for _, o := range want {
		if o.Attrs["LDAPPWD"] == object.Hidden {
			o.Attrs["LDAPPWD"] = "" // no dump has it
		}
	}
	checkSameDefinitions(t, definitionsOf(t, rebuilt), want)
}
