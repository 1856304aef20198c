package advice

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// rig is a queue manager on a simulated disk and clock.
type rig struct {
	*enginetest.Rig
	earlier int // entries in the error log from before the last start
}

func trial(t *testing.T, tune func(*engine.Config), run func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: enginetest.Prepare(t)}
		if tune != nil {
			tune(&r.Config)
		}
		r.start()
		defer func() { r.Disk.SetHook(nil) }()
		run(r)
	})
}

func (r *rig) start() {
	r.Helper()
	r.earlier = len(r.ErrorLog.Find(""))
	r.Must(r.Open())
	r.Session = testkit.Must(r.Connect(engine.Client{Application: "billing", User: "ann", PID: 4000}))
}

// warned reports whether the error log has that id since the last start.
func (r *rig) warned(id string) bool {
	synctest.Wait()
	return slices.ContainsFunc(r.ErrorLog.Find("")[r.earlier:], func(e errlog.Entry) bool { return e.ID == id })
}

func body(size int) *message.Message {
	return enginetest.Build(message.Fields{Body: make([]byte, size)})
}

func (r *rig) producer(queue string) *engine.Producer {
	r.Helper()
	p, err := r.Session.OpenProducer(context.Background(), queue)
	r.Must(err)
	return p
}

// try puts n messages, each after the last is durable.
func (r *rig) try(queue string, n, size int) error {
	p := r.producer(queue)
	defer p.Close()
	for range n {
		if err := enginetest.Send(p, body(size)); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) put(queue string, n, size int) {
	r.Helper()
	r.Must(r.try(queue, n, size))
}

// churn writes that much log, at a pace that checkpoints keep up with, and leaves nothing behind.
func (r *rig) churn(bytes int) {
	r.Helper()
	for range bytes / 32_000 {
		r.put("CHURN", 1, 32_000)
		r.Must(r.Clear(context.Background(), "CHURN"))
		synctest.Wait()
	}
}

func (r *rig) checkpoint() {
	r.Helper()
	r.Checkpoint()
	synctest.Wait()
}

func (r *rig) mqsc(command string) {
	r.Helper()
	var out strings.Builder
	code := mqsc.Run(context.Background(), strings.NewReader(command), &out, mqsc.NewExecutor(admin.New(r.Manager)), mqsc.Options{})
	if code != 0 {
		r.Fatalf("%s:\n%s", command, &out)
	}
}

// shell runs a command in a real shell, where keelq only prints its arguments and
// then its input, one to a line.
func shell(t testing.TB, command string) []string {
	t.Helper()
	out, err := exec.Command("sh", "-c", `keelq() { printf '%s\n' "$@"; cat; }; `+command).Output()
	if err != nil {
		t.Fatalf("%s: %v", command, err)
	}
	return strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
}

// apply does what a fix that pipes into keelq mqsc would do.
func (r *rig) apply(command string) {
	r.Helper()
	words := shell(r.TB, command)
	if len(words) != 4 || !slices.Equal(words[:3], []string{"mqsc", "-m", "QM1"}) {
		r.Fatalf("%s runs %q", command, words)
	}
	r.mqsc(words[3])
}

func (r *rig) diagnose() Diagnosis {
	synctest.Wait()
	return Diagnose(context.Background(), status.Of(r.Manager))
}

// finds wants a finding of that check whose summary has all those texts.
func (r *rig) finds(check string, severity Severity, texts ...string) Finding {
	r.Helper()
	d := r.diagnose()
	for _, f := range d.Findings {
		lacks := func(text string) bool { return !strings.Contains(f.Summary, text) }
		if f.Check == check && f.Severity == severity && !slices.ContainsFunc(texts, lacks) && len(f.Fixes) > 0 && d.Status.ExitCode() >= severity.ExitCode() {
			r.Logf("%+v", f)
			return f
		}
	}
	r.Fatalf("no %s %s finding with %q in %+v", severity, check, texts, d)
	return Finding{}
}

func (r *rig) healthy() {
	r.Helper()
	if d := r.diagnose(); d.Status != OK || len(d.Findings) > 0 {
		r.Fatalf("not healthy: %+v", d.Findings)
	}
}
