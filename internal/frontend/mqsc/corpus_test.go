package mqsc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	channels "github.com/keelq/keelq/internal/frontend/channel"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/program"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit/repo"
)

// The only causes for which a real script may fail.
const (
	needsClusters = "it needs clusters"
	needsObjects  = "it needs another script's objects"
	needsProgram  = "it needs a program that is not there"
	isMistaken    = "it has a mistake of its own"
)

const (
	noReceiver = "KLQ8001E DEFINE CHANNEL of type CLUSRCVR"
	noSender   = "KLQ8001E DEFINE CHANNEL of type CLUSSDR"
)

// exceptions has, by the end of a file's name, the id and part of the message of each of its failures, in order.
var exceptions = map[string]struct {
	cause    string
	failures []string
}{
	"__static-uc.mqsc":       {needsClusters, []string{noReceiver}},
	"__UniCluster.mqsc":      {needsClusters, []string{noReceiver}},
	"__Gateway1.MQSC":        {needsClusters, []string{noReceiver, noSender}},
	"__Gateway2.MQSC":        {needsClusters, []string{noReceiver, noSender}},
	"__monitoring-auth.mqsc": {needsObjects, []string{"AMQ8147E AUTHINFO DEV.AUTHINFO"}},
	"__clearq.mqsc":          {needsObjects, slices.Repeat([]string{"AMQ8147E QLOCAL"}, 43)},
	"__mq_prometheus.mqsc":   {needsProgram, replacesService("MQPROMETHEUS")},
	"__mq_otel.mqsc":         {needsProgram, replacesService("MQOTEL")},
	"__mqtt.mqsc":            {needsProgram, []string{"AMQ8135E SYSTEM.MQXR.SERVICE"}},
	"__openldap.mqsc":        {isMistaken, []string{"AMQ8405I FAILEDDLAY is not a keyword"}},
	"__brown-config.mqsc":    {isMistaken, []string{"AMQ8405I # is not a command"}},
}

// replacesService is for a script that stops and deletes a service before it defines and starts it.
func replacesService(name string) []string {
	return []string{"AMQ8147E SERVICE " + name, "AMQ8147E SERVICE " + name, "AMQ8135E " + name}
}

func TestRealScripts(t *testing.T) {
	var paths []string
	for _, folder := range []string{"mqsc", "estates"} {
		more, _ := filepath.Glob(filepath.Join(repo.Corpus(t, folder), "*"))
		paths = append(paths, more...)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			q, script := startSealed(t), scriptIn(t, path)
			var failures []Result
			out, code := runScript(q.exec, script, Options{NoEcho: true, Observe: func(_ Command, r Result) {
				if r.Outcome != OK {
					failures = append(failures, r)
				}
			}})
			excepted := exceptions[path[strings.LastIndex(path, "__"):]]
			if !slices.EqualFunc(failures, excepted.failures, isFailure) || (code == ExitOK) != (excepted.cause == "") {
				t.Fatalf("exit code %d, and want the failures %q:\n%.6000s", code, excepted.failures, out)
			}
			dump := checkReloads(t, q)
			for _, match := range definition.FindAllStringSubmatch(script, -1) {
				name := match[2]
				if match[1] == "" {
					name = strings.ToUpper(name)
				}
				if !strings.HasPrefix(name, "SYSTEM.") && !strings.Contains(dump, "('"+name+"')") && (excepted.cause != needsClusters || !strings.Contains(strings.ToUpper(match[0]), "CHANNEL")) {
					t.Errorf("the dump lacks %s", name)
				}
			}
		})
	}
}

func isFailure(r Result, want string) bool {
	id, text, _ := strings.Cut(want, " ")
	return r.ID == id && strings.Contains(r.Message, text)
}

func TestAWholeDumpLoadsTwice(t *testing.T) {
	q, script := startSealed(t), strings.ReplaceAll(repo.Read(t, "internal/frontend/mqsc/testdata/windows.mqsc"), "\n", "\r\n")
	shipped := len(definitionsOf(t, q))
	out, code := runScript(q.exec, script, Options{NoEcho: true})
	_, summary, _ := strings.Cut(out, "Summary of warnings")
	if code != ExitOK || strings.Count(out, idWarning) != strings.Count(summary, idWarning) {
		t.Fatalf("exit code %d:\n%s", code, out)
	}
	const golden = "testdata/windows.summary"
	stored, _ := os.ReadFile(golden)
	compareOrUpdate(t, golden, string(stored), "Summary of warnings"+summary)
	if added, own := len(definitionsOf(t, q))-shipped, strings.Count(script, "\nDEFINE ")-len(systemDefinition.FindAllString(script, -1)); added != own {
		t.Errorf("%d objects were added, and the script has %d of its own", added, own)
	}
	first := checkReloads(t, q)
	if q.must(t, script); checkReloads(t, q) != first {
		t.Error("loading it again has changed the definitions")
	}
	if _, code := runScript(nil, script, Options{VerifyOnly: true}); code != ExitOK {
		t.Errorf("checking it gives exit code %d", code)
	}
}

// checkReloads fails unless q's dump makes a new queue manager that has the same dump, and returns that.
func checkReloads(t *testing.T, q *testQMgr) string {
	t.Helper()
	dumpOf := func(q *testQMgr) string {
		var dump strings.Builder
		if err := Dump(q.admin, &dump, DumpOptions{}); err != nil {
			t.Fatal(err)
		}
		return attributeComment.ReplaceAllString(dump.String(), "")
	}
	dump, rebuilt := dumpOf(q), startSealed(t)
	rebuilt.must(t, dump)
	if again := dumpOf(rebuilt); again != dump {
		t.Errorf("the dump\n%.6000s\nreloads as\n%.6000s", dump, again)
	}
	return dump
}

// startSealed returns a queue manager that takes the commands of a daemon, but opens no port, reaches
// no host and runs no program: the scripts name real ones.
func startSealed(t *testing.T) *testQMgr {
	q := open(t, func(c *engine.Config) { c.FS, c.Network = simdisk.New(1), noPorts{} })
	q.manager.RunServicesWith(noPrograms{})
	supervisor := channels.New(q.manager, channels.Options{Dial: func(context.Context, channel.Address, bool) (net.Conn, error) {
		return nil, errors.New("this test dials nothing")
	}})
	t.Cleanup(supervisor.Close)
	return q
}

type noPorts struct{ engine.Network }

func (noPorts) StartListener(def *object.Def) (engine.ListenerStatus, error) {
	return engine.ListenerStatus{Def: def, IP: "127.0.0.1", Port: int(def.Int("PORT"))}, nil
}
func (noPorts) StopListener(string) bool            { return false }
func (noPorts) Listeners() []engine.ListenerStatus  { return nil }
func (noPorts) Certificates() (own, authority bool) { return false, false }
func (noPorts) ReloadCertificates() error           { return nil }

type noPrograms struct{}

func (noPrograms) Refusal() error { return reason.NotAuthorized.Errorf("services are not allowed") }
func (p noPrograms) Start(def *object.Def) error {
	return fmt.Errorf("%s: %w", def.Name, p.Refusal())
}
func (p noPrograms) Stop(*object.Def) (bool, error) { return false, p.Refusal() }
func (noPrograms) Status(object.ID) program.Status  { return program.Status{} }

var (
	// definition finds a script's objects without the parser under test.
	definition       = regexp.MustCompile(`(?im)^\s*def(?:ine)?\s+(?:q[a-z]+|chl|channel|topic|sub|namelist|listener|pro[a-z]*|service)\s*\(\s*('?)([^')]+)`)
	systemDefinition = regexp.MustCompile(`\nDEFINE \w+\('SYSTEM\.`)
	// attributeComment has a date, an id or the place of a password.
	attributeComment = regexp.MustCompile(`(?m)^\*  .* \+\n`)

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
	case name == "ChckClnt":
		return "REQUIRED"
	case name == "tls_cipher":
		return "ANY_TLS13_OR_HIGHER"
	case strings.HasPrefix(name, "tls_peer"):
		return "CN=" + name
	default:
		return strings.ToUpper(strings.ReplaceAll(name, "_", ""))
	}
}
