package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/rest"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newQMgr(t testing.TB) *home.QMgr {
	return testkit.Must(testkit.Must(home.New(t.TempDir())).Create("QM1", home.Settings{AutoCreateQueues: true, LogFilePages: 64}))
}

// rig is a Daemon on free ports.
type rig struct {
	*Daemon
	events chan Event
	result func() error
}

func start(t testing.TB, qm *home.QMgr, change func(*Options)) *rig {
	r := &rig{events: make(chan Event, 100)}
	o := Options{AMQP: Address{Text: ":0"}, HTTP: Address{Text: ":0"}, Notify: func(e Event) { r.events <- e }}
	if change != nil {
		change(&o)
	}
	r.Daemon = New(qm, o)
	ended := make(chan error, 1)
	go func() { ended <- r.Run(); close(r.events) }()
	r.result = sync.OnceValue(func() error { return <-ended })
	t.Cleanup(func() { r.Terminate(); _ = r.result() })
	return r
}

// until returns the warnings on the way to state.
func (r *rig) until(t testing.TB, state control.State) (warnings []string) {
	t.Helper()
	for e := range r.events {
		if e.Kind == Warning {
			warnings = append(warnings, e.Text)
		} else if e.State == state {
			return warnings
		}
	}
	t.Fatalf("it ended before it was %s: %v", state, r.result())
	return nil
}

func (r *rig) get(path string) (status int, h rest.Health) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response := testkit.Must(client.Get("http://" + r.Process().HTTP + path))
	defer response.Body.Close()
	return testkit.Must(response.StatusCode, json.NewDecoder(response.Body).Decode(&h)), h
}

// stalledDisk holds every write until release is called.
func stalledDisk(t *testing.T) (tune func(*Options), release func()) {
	disk, resume := simdisk.New(1), make(chan struct{})
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpWrite {
			<-resume
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(resume) })
	context.AfterFunc(t.Context(), release)
	return func(o *Options) { o.Tune = func(c *engine.Config) { c.FS = disk } }, release
}

func TestHealthAndStatusAnswerDuringRestart(t *testing.T) {
	qm := newQMgr(t)
	tune, release := stalledDisk(t)
	r := start(t, qm, tune)
	r.until(t, control.Starting)
	if status, h := r.get("/healthz"); status != 200 || h.State != "starting" || h.Restart.Phase != string(engine.PhaseCreate) {
		t.Errorf("/healthz: %d %+v", status, h)
	}
	if status, _ := r.get("/readyz"); status != 503 {
		t.Errorf("/readyz: %d", status)
	}
	if report := testkit.Must(Report(qm)); report.State != control.Starting || report.QMgr != nil {
		t.Errorf("status: %+v", report)
	}
	c := testkit.Must(Dial(qm, "test"))
	defer c.Close()
	if _, err := control.QueueNames.Call(t.Context(), c, control.None{}); !errors.Is(err, reason.QMgrNotAvailable) {
		t.Errorf("a call during the restart: %v", err)
	}
	release()
	r.until(t, control.Running)
	if status, h := r.get("/readyz"); status != 200 || h.Restart != nil {
		t.Errorf("/readyz: %d %+v", status, h)
	}
}

func TestStopDuringRestartIsClean(t *testing.T) {
	tune, release := stalledDisk(t)
	r := start(t, newQMgr(t), tune)
	r.until(t, control.Starting)
	r.Terminate()
	release()
	if err := r.result(); err != nil {
		t.Error(err)
	}
}

func TestFailedLogEndsTheProcess(t *testing.T) {
	qm, disk := newQMgr(t), simdisk.New(1)
	var failing atomic.Bool
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpSync && failing.Load() {
			return simdisk.ErrIO
		}
		return nil
	})
	r := start(t, qm, func(o *Options) { o.Tune = func(c *engine.Config) { c.FS = disk } })
	r.until(t, control.Running)
	c := testkit.Must(Dial(qm, "test"))
	defer c.Close()
	put := func() (control.PutResult, error) {
		m := testkit.Must(message.Build(&message.Fields{Body: []byte("x")}))
		return c.Put(t.Context(), control.PutParams{Queue: "Q"}, func(s *control.Sender) error { return s.Send(&m) }, func(int64) {})
	}
	testkit.Must(put())
	failing.Store(true)
	if result, err := put(); result.Stored != 0 || !control.InDoubt(err) {
		t.Errorf("a put whose sync failed: %+v, %v", result, err)
	}
	if err := r.result(); !errors.Is(err, simdisk.ErrIO) {
		t.Errorf("Run: %v", err)
	}
	if p := testkit.Must(Inspect(qm)); p.State != control.EndedUnexpectedly || !strings.Contains(p.Fault, "recovery log failed") {
		t.Errorf("afterwards: %+v", p)
	}
}

func TestLockComesBeforePorts(t *testing.T) {
	qm := newQMgr(t)
	first := start(t, qm, nil)
	first.until(t, control.Running)
	second := start(t, qm, func(o *Options) { o.AMQP.Text = first.Process().AMQP })
	if err := second.result(); !errors.Is(err, ErrRunning) {
		t.Errorf("the second: %v", err)
	}
	if p := testkit.Must(Inspect(qm)); p.State != control.Running {
		t.Errorf("the first: %+v", p)
	}
}

func TestEmbeddedQueueManagerIsLeftAlone(t *testing.T) {
	t.Parallel()
	qm := newQMgr(t)
	running := testkit.Must(qm.Open(t.Context(), nil))
	defer running.Close(t.Context())
	if err := start(t, qm, nil).result(); !errors.Is(err, ErrRunning) {
		t.Errorf("Run: %v", err)
	}
	if p := testkit.Must(Inspect(qm)); p.State != control.Embedded {
		t.Errorf("Inspect: %+v", p)
	}
}

func TestPortInUse(t *testing.T) {
	taken := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	qm, address := newQMgr(t), taken.Addr().String()
	err := start(t, qm, func(o *Options) { o.HTTP.Text = address }).result()
	if err == nil || !strings.Contains(err.Error(), "pass another address with --http") {
		t.Errorf("a chosen port: %v", err)
	}
	r := start(t, qm, func(o *Options) { o.AMQP = Address{Text: address, OrFree: true} })
	if warnings := r.until(t, control.Running); len(warnings) != 1 || !strings.Contains(warnings[0], r.Process().AMQP) {
		t.Errorf("a default port: %q", warnings)
	}
}

func TestADefaultPortStaysWithItsQueueManager(t *testing.T) {
	free := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	standard := free.Addr().String()
	free.Close()
	h := testkit.Must(home.New(t.TempDir()))
	first, second := testkit.Must(h.Create("QM1", home.Settings{LogFilePages: 64})), testkit.Must(h.Create("QM2", home.Settings{LogFilePages: 64}))
	for _, order := range [][]*home.QMgr{{first, second}, {second, first}} {
		var running []*rig
		for _, qm := range order {
			r := start(t, qm, func(o *Options) { o.AMQP = Address{Text: standard, OrFree: true} })
			r.until(t, control.Running)
			if has := r.Process().AMQP == standard; has != (qm == first) {
				t.Errorf("%s has the default port: %v", qm.Name, has)
			}
			running = append(running, r)
		}
		for _, r := range running {
			r.Terminate()
			testkit.Must(0, r.result())
		}
	}
}

func TestStopOutlastsAnIdleClient(t *testing.T) {
	qm := newQMgr(t)
	r := start(t, qm, nil)
	r.until(t, control.Running)
	conn := testkit.Must(amqp.Dial(t.Context(), "amqp://"+r.Process().AMQP, nil))
	defer conn.Close()
	testkit.Must(conn.NewSession(t.Context(), nil))
	c := testkit.Must(Dial(qm, "test"))
	defer c.Close()
	testkit.Must(control.Stop.Call(t.Context(), c, control.StopParams{Grace: control.Forever, Within: 40 * time.Millisecond}))
	<-conn.Done()
	// The answer means that the lock and the ports are free.
	start(t, qm, func(o *Options) { o.AMQP.Text = r.Process().AMQP }).until(t, control.Running)
}

func TestUnreadOutputHoldsUpNothing(t *testing.T) {
	t.Parallel()
	r := start(t, newQMgr(t), func(o *Options) { o.Notify = func(Event) { <-t.Context().Done() } })
	for range 2 * maxUntold {
		r.notify(Warning, "again")
	}
	r.Terminate()
	if err := r.result(); err != nil {
		t.Error(err)
	}
}

func TestNewerRecordIsRefused(t *testing.T) {
	qm := newQMgr(t)
	testkit.Must(0, os.Mkdir(runDir(qm), 0o700))
	testkit.Must(0, os.WriteFile(filepath.Join(runDir(qm), recordFile), []byte(`{"format":2}`), 0o600))
	if _, err := Inspect(qm); err == nil || !strings.Contains(err.Error(), "newer keelq") {
		t.Errorf("Inspect: %v", err)
	}
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"5673": "127.0.0.1:5673", ":0": "127.0.0.1:0", "LocalHost:1": "127.0.0.1:1", "[::1]:2": "[::1]:2",
		"0.0.0.0:1": "0.0.0.0:1", "[::]:1": "[::]:1", "[::ffff:192.0.2.1]:1": "192.0.2.1:1", "mq.invalid:1": "does not start with an IP address",
		"": "not an address", "localhost": "not an address", ":65536": "not an address", "amqp://localhost:1": "not an address",
	} {
		got, err := ParseAddress(text)
		if err == nil && got.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("ParseAddress(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
}
