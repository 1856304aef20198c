// Package enginetest runs a queue manager in a test's process, through the engine's
// exported API alone. Its functions return their errors; a Rig's methods end the test.
package enginetest

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

// Config is that of QM1, with a log of 3+2 extents of 256 KiB, and queues that are
// created when they are first used.
func Config(fsys vfs.FS) engine.Config {
	return engine.Config{Name: "QM1", FS: fsys, DataDir: "/data", LogDir: "/log/active", LogFilePages: 64, AutoCreateQueues: true}
}

// InFolder tunes a queue manager to have the engine's own defaults, on the real disk.
func InFolder(dir string) func(*engine.Config) {
	return func(c *engine.Config) {
		*c = engine.Config{Name: "QM1", DataDir: filepath.Join(dir, "data"), LogDir: filepath.Join(dir, "log", "active"), AutoCreateQueues: true}
	}
}

// Rig is a queue manager and a session on it, which a test may stop, crash and start again.
type Rig struct {
	testing.TB
	*engine.Manager
	Session *engine.Session
	// Disk is the one that the next start uses. It is nil if Config.FS is not a simulated disk.
	Disk   *simdisk.Disk
	Config engine.Config
	// ErrorLog is written in the background: call synctest.Wait or Stop before reading it.
	ErrorLog testkit.ErrorLog
}

// Prepare returns a rig that has not started, with Config on a new simulated disk unless
// tune says otherwise. Whatever runs when the test ends is closed.
func Prepare(t testing.TB, tune ...func(*engine.Config)) *Rig {
	r := &Rig{TB: t, Config: Config(simdisk.New(1))}
	r.Config.Report = r.ErrorLog.Report
	for _, change := range tune {
		change(&r.Config)
	}
	r.Disk, _ = r.Config.FS.(*simdisk.Disk)
	t.Cleanup(func() {
		if r.Manager != nil {
			_ = r.Close(context.Background()) // fails after a power cut
		}
	})
	return r
}

// New is Prepare and Start.
func New(t testing.TB, tune ...func(*engine.Config)) *Rig {
	t.Helper()
	r := Prepare(t, tune...)
	r.Start()
	return r
}

// Open is New for a test that wants no session, and no queue that it has not defined.
func Open(t testing.TB, tune ...func(*engine.Config)) *Rig {
	t.Helper()
	noAutoCreate := func(c *engine.Config) { c.AutoCreateQueues = false }
	r := Prepare(t, append([]func(*engine.Config){noAutoCreate}, tune...)...)
	r.Must(r.Open())
	return r
}

// Attach returns a rig for a queue manager that something else has started, and will stop.
func Attach(t testing.TB, m *engine.Manager) *Rig {
	t.Helper()
	r := &Rig{TB: t, Manager: m}
	r.Session = r.NewSession("test")
	return r
}

// Must ends the test if there is an error.
func (r *Rig) Must(err error) {
	r.Helper()
	testkit.Check(r.TB, err)
}

// WantReason ends the test unless the error has that reason code.
func (r *Rig) WantReason(err error, code reason.Code) {
	r.Helper()
	testkit.WantReason(r.TB, err, code)
}

// Open is a start that may fail. It opens no session.
func (r *Rig) Open() error {
	if r.Disk != nil {
		r.Config.FS = r.Disk
	}
	m, err := engine.Open(context.Background(), r.Config)
	if err == nil {
		r.Manager = m
	}
	return err
}

// Start opens the queue manager and its session.
func (r *Rig) Start() {
	r.Helper()
	r.Must(r.Open())
	r.Session = r.NewSession("test")
}

// NewSession connects as that application.
func (r *Rig) NewSession(application string) *engine.Session {
	r.Helper()
	s, err := r.Connect(engine.Client{Application: application})
	r.Must(err)
	return s
}

// Stop ends the queue manager in good order.
func (r *Rig) Stop() {
	r.Helper()
	r.Must(r.Close(context.Background()))
}

// PowerCut ends the queue manager, and leaves a random part of what was not synced.
func (r *Rig) PowerCut() {
	r.Disk = r.Disk.PowerCut()
	_ = r.Close(context.Background())
}

// Restart is Stop and Start.
func (r *Rig) Restart() {
	r.Helper()
	r.Stop()
	r.Start()
}

// Crash is PowerCut and Start.
func (r *Rig) Crash() {
	r.Helper()
	r.PowerCut()
	r.Start()
}

// Checkpoint waits for one.
func (r *Rig) Checkpoint() {
	r.Helper()
	r.Must(r.Manager.Recovery().Checkpoint(context.Background()))
}

// Define takes attributes as "KEY=VALUE", and keeps the others that the object has.
func (r *Rig) Define(kind object.Kind, name string, attributes ...string) {
	r.Helper()
	r.Must(r.Manager.Define(context.Background(), kind, name, func(old *object.Def) (map[string]string, error) {
		attrs := map[string]string{}
		if old != nil {
			maps.Copy(attrs, old.Attrs)
		}
		for _, a := range attributes {
			key, value, _ := strings.Cut(a, "=")
			attrs[key] = value
		}
		return attrs, nil
	}))
}

// Queue returns the status of a queue that exists.
func (r *Rig) Queue(name string) engine.QueueStatus {
	s, _ := r.QueueStatus(r.Object(object.QLocal, name).ID)
	return s
}

// Put commits each body as a message, one after the other.
func (r *Rig) Put(queue string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.Must(Put(r.Session, queue, Text(body)))
	}
}

// Fill puts n messages, and waits only for the last.
func (r *Rig) Fill(queue string, n int, nth func(i int) *message.Message) {
	r.Helper()
	p, err := r.Session.OpenProducer(context.Background(), queue)
	r.Must(err)
	defer p.Close()
	for i := range n - 1 {
		r.Must(p.Put(context.Background(), nth(i), nil))
	}
	r.Must(Send(p, nth(n-1)))
}

// Read is the function Read, on the rig's session.
func (r *Rig) Read(queue string, o engine.ConsumerOptions) []string {
	r.Helper()
	bodies, err := Read(r.Session, queue, o)
	r.Must(err)
	return bodies
}

// Drain removes a queue's messages, and returns their bodies.
func (r *Rig) Drain(queue string) []string {
	r.Helper()
	return r.Read(queue, engine.ConsumerOptions{})
}

// Holds ends the test unless a browse of the queue finds just those bodies.
func (r *Rig) Holds(queue string, want ...string) {
	r.Helper()
	r.Same(r.Read(queue, engine.ConsumerOptions{Browse: true}), want...)
}

// Same ends the test unless the bodies are those wanted.
func (r *Rig) Same(got []string, want ...string) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Fatalf("got %d messages %.30q, want %d %.30q", len(got), got[:min(len(got), 20)], len(want), want[:min(len(want), 20)])
	}
}
