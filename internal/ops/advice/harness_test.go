package advice

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/status"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// rig is a queue manager on a simulated disk and clock, with a log of 3+2 extents of 256 KiB.
type rig struct {
	*testing.T
	m      *engine.Manager
	s      *engine.Session
	disk   *simdisk.Disk
	config engine.Config

	mu   sync.Mutex
	said []string // the ids in the error log, since the start
}

func trial(t *testing.T, tune func(*engine.Config), run func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, disk: simdisk.New(1)}
		r.config = engine.Config{Name: "QM1", FS: r.disk, DataDir: "/data", LogDir: "/log/active", LogFilePages: 64, AutoCreateQueues: true}
		r.config.Report = func(e errlog.Entry) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.said = append(r.said, e.ID)
		}
		if tune != nil {
			tune(&r.config)
		}
		r.start()
		defer func() {
			r.disk.SetHook(nil)
			_ = r.m.Close(context.Background())
		}()
		run(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start() {
	r.Helper()
	var err error
	r.said = nil
	r.m, err = engine.Open(context.Background(), r.config)
	r.must(err)
	r.s, err = r.m.Connect(engine.Client{Application: "billing", User: "ann", PID: 4000})
	r.must(err)
}

func (r *rig) warned(id string) bool {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.said, id)
}

func body(size int) *message.Message {
	m, err := message.Build(&message.Fields{Body: make([]byte, size)})
	if err != nil {
		panic(err)
	}
	return &m
}

func (r *rig) producer(queue string) *engine.Producer {
	r.Helper()
	p, err := r.s.OpenProducer(context.Background(), queue)
	r.must(err)
	return p
}

// try puts n messages, each after the last is durable.
func (r *rig) try(queue string, n, size int) error {
	p, done := r.producer(queue), make(chan error, 1)
	defer p.Close()
	for range n {
		err := p.Put(context.Background(), body(size), func(err error) { done <- err })
		if err == nil {
			err = <-done
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) put(queue string, n, size int) {
	r.Helper()
	r.must(r.try(queue, n, size))
}

// churn writes that much log, at a pace that checkpoints keep up with, and leaves nothing behind.
func (r *rig) churn(bytes int) {
	r.Helper()
	for range bytes / 32_000 {
		r.put("CHURN", 1, 32_000)
		r.must(r.m.Clear(context.Background(), "CHURN"))
		synctest.Wait()
	}
}

func (r *rig) checkpoint() {
	r.Helper()
	r.must(r.m.Checkpoint(context.Background()))
	synctest.Wait()
}

// when has fault decide on each operation of that kind below dir.
func (r *rig) when(kind simdisk.OpKind, dir string, fault func() error) {
	r.disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == kind && strings.HasPrefix(op.Path, dir) {
			return fault()
		}
		return nil
	})
}

func (r *rig) syncsTake(dir string, d time.Duration) {
	r.when(simdisk.OpSync, dir, func() error { time.Sleep(d); return nil })
}

func (r *rig) mqsc(command string) {
	r.Helper()
	var out strings.Builder
	code := mqsc.Run(context.Background(), strings.NewReader(command), &out, mqsc.NewExecutor(admin.New(r.m)), mqsc.Options{})
	if code != 0 {
		r.Fatalf("%s:\n%s", command, &out)
	}
}

// shell runs a command in a real shell, where keelq only prints its arguments and
// then its input, one to a line.
func shell(t *testing.T, command string) []string {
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
	words := shell(r.T, command)
	if len(words) != 4 || !slices.Equal(words[:3], []string{"mqsc", "-m", "QM1"}) {
		r.Fatalf("%s runs %q", command, words)
	}
	r.mqsc(words[3])
}

func (r *rig) diagnose() Diagnosis {
	synctest.Wait()
	return Diagnose(context.Background(), status.Of(r.m))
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
