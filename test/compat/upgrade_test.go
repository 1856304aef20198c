//go:build unix

package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/keelq/keelq"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/repo"
)

// release is the commit of the first release.
const release = "a83429c"

// buildRelease returns the path of its keelq.
func buildRelease(t *testing.T) string {
	dir := t.TempDir()
	source, program := filepath.Join(dir, "source.tar"), filepath.Join(dir, "keelq")
	if output, err := exec.Command("git", "-C", repo.Path("."), "archive", "-o", source, release).CombinedOutput(); err != nil {
		stop := t.Skipf
		if os.Getenv("CI") == "true" {
			stop = t.Fatalf
		}
		stop("commit %s is needed, so clone the repository with its whole history: %v\n%s", release, err, output)
	}
	for _, args := range [][]string{{"tar", "-xf", source}, {"go", "build", "-buildvcs=false", "-o", program, "./cmd/keelq"}} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", args, err, output)
		}
	}
	return program
}

func TestBesideTheFirstRelease(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds two programs")
	}
	old := buildRelease(t)
	t.Run("it refuses what this one stores", func(t *testing.T) { refusesVersion2(t, old) })
	t.Run("a group is upgraded one member at a time", func(t *testing.T) { rollingUpgrade(t, old, testkit.Build(t, "cmd/keelq")) })
}

// wantRefusal runs a command that must fail, name the cause, and leave the stored data as they are.
func wantRefusal(t *testing.T, p testkit.Program, cause string, args ...string) {
	t.Helper()
	before, cmd := storedData(t, p.Home), p.Command(args...)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	testkit.Check(t, cmd.Start())
	defer time.AfterFunc(testkit.Timeout, func() { _ = cmd.Process.Kill() }).Stop()
	if err, text := cmd.Wait(), output.String(); err == nil || !strings.Contains(text, cause) || strings.Contains(text, "damaged") {
		t.Errorf("keelq %s: got %v, and\n%s\nwant a refusal with %q", args, err, text, cause)
	}
	for path, now := range storedData(t, p.Home) {
		if before[path] != now {
			t.Errorf("keelq %s has written %s", args, path)
		}
		delete(before, path)
	}
	for path := range before {
		t.Errorf("keelq %s has removed %s", args, path)
	}
}

// storedData returns the contents of a home's logs, manifests and queue files.
func storedData(t *testing.T, home string) map[string]string {
	files := map[string]string{}
	testkit.Check(t, filepath.WalkDir(home, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Base(path) == "errors" {
			return fs.SkipDir
		} else if slices.Contains([]string{".LOG", ".bin", ".1", ".2", ".seg"}, filepath.Ext(path)) {
			files[path] = string(testkit.Must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

const newerManifest = "has format version 2, and this keelq reads up to 1: it was written by a newer keelq"

func refusesVersion2(t *testing.T, old string) {
	p := testkit.Program{Path: old, Home: unpack(t, testkit.Must(os.ReadFile("testdata/formats-2.tar.gz"))).Dir}
	for name := range settings {
		wantRefusal(t, p, newerManifest, "run", name, "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0")
		wantRefusal(t, p, newerManifest, "verify", name)
	}
	wantRefusal(t, p, newerManifest, "restore", filepath.Join(p.Home, "backup"), "--qmgr", "RESTORED")
}

// host runs one member of a group, as a process of either release.
type host struct {
	testing.TB
	testkit.Program
	name, amqp string
	run        []string // the command that starts it
	process    *exec.Cmd
}

func newHosts(t *testing.T) (hosts []*host) {
	names, peers := []string{"a", "b", "c"}, []string(nil)
	for _, name := range names {
		peers = append(peers, name+"="+testkit.FreeAddress(t))
	}
	for _, name := range names {
		h := &host{TB: t, Program: testkit.Program{Home: filepath.Join(t.TempDir(), name)}, name: name, amqp: testkit.FreeAddress(t)}
		h.run = []string{"run", "QM1", "--node", name, "--peers", strings.Join(peers, ","), "--amqp", h.amqp, "--http", "127.0.0.1:0"}
		hosts = append(hosts, h)
		t.Cleanup(func() { h.stop(syscall.SIGKILL) })
	}
	return hosts
}

func (h *host) start(program string) {
	h.Path = program
	h.process = h.Command(h.run...)
	h.process.Stdout = h.Output()
	h.process.Stderr = h.process.Stdout
	testkit.Check(h, h.process.Start())
}

func (h *host) stop(how syscall.Signal) {
	if h.process == nil {
		return
	}
	testkit.Check(h, h.process.Process.Signal(how))
	if err := h.process.Wait(); err != nil && how != syscall.SIGKILL {
		h.Errorf("%s has stopped with %v", h.name, err)
	}
	h.process = nil
}

// await returns the member's view of the group, once that is as wanted.
func (h *host) await(what string, wanted func(roster.Status) bool) (s roster.Status) {
	h.Helper()
	testkit.Eventually(h, h.name+" "+what, func() bool {
		time.Sleep(100 * time.Millisecond) // each question is a process
		output, err := h.Try(nil, "group", "status", "--json")
		s = roster.Status{}
		return err == nil && json.Unmarshal([]byte(output), &s) == nil && wanted(s)
	})
	return s
}

func (h *host) awaitSync() roster.Status {
	h.Helper()
	return h.await("sees all in sync", func(s roster.Status) bool { return s.Active != "" && s.InSync() == len(s.Members) })
}

// restart keeps the member's files, and gives it that program.
func (h *host) restart(how syscall.Signal, program string) roster.Status {
	h.Helper()
	h.stop(how)
	h.start(program)
	return h.awaitSync()
}

// replace starts the member empty, so that it needs a snapshot from the active one.
func (h *host) replace(program string) {
	h.Helper()
	h.stop(syscall.SIGKILL)
	testkit.Check(h, os.RemoveAll(h.Home))
	if s := h.restart(syscall.SIGKILL, program); s.Snapshots == 0 {
		h.Fatalf("%s has had no snapshot: %+v", h.name, s)
	}
}

func (h *host) takeOver() {
	h.Helper()
	h.awaitSync()
	h.Run(h, nil, "group", "hand-over", h.name)
}

// wantLevel is for a member of this release.
func (h *host) wantLevel(level int, heldBackBy ...string) {
	h.Helper()
	slices.Sort(heldBackBy)
	h.await(fmt.Sprint("is at level ", level, ", held back by ", heldBackBy), func(s roster.Status) bool {
		_, names := s.NextLevel()
		return s.FormatLevel == level && slices.Equal(names, heldBackBy)
	})
}

// traffic puts numbered messages and gets them, and knows what was confirmed.
type traffic struct {
	*testing.T
	qm      *keelq.QueueManager
	workers sync.WaitGroup
	over    atomic.Bool

	mu sync.Mutex
	// put is true for a confirmed put, and false for one that may or may not have happened. So is got.
	put, got map[string]bool
}

// backlog is how many messages stay on the queue, so that snapshots and takeovers have some to lose.
const backlog = 200

func startTraffic(t *testing.T, hosts []*host) *traffic {
	options := &keelq.DialOptions{Failover: []string{"amqp://" + hosts[1].amqp, "amqp://" + hosts[2].amqp}}
	tr := &traffic{T: t, qm: testkit.Must(keelq.Dial(t.Context(), "amqp://"+hosts[0].amqp, options)), put: map[string]bool{}, got: map[string]bool{}}
	t.Cleanup(func() {
		tr.over.Store(true)
		_ = tr.qm.Close()
		tr.workers.Wait()
	})
	var sent atomic.Int64
	for range 2 {
		tr.workers.Go(func() {
			for !tr.over.Load() {
				if tr.putOne(fmt.Sprint(sent.Add(1))); sent.Load() > backlog {
					_ = tr.getOne() // which then has removed nothing
				}
				time.Sleep(2 * time.Millisecond) // leaves the processor to the members
			}
		})
	}
	return tr
}

func (tr *traffic) putOne(body string) {
	tr.note(tr.put, body, keelq.ErrOutcomeUnknown)
	tr.note(tr.put, body, tr.qm.Put(context.Background(), "ORDERS", &keelq.Message{Body: []byte(body), Persistence: keelq.Persistent}))
}

func (tr *traffic) getOne() error {
	m, err := tr.qm.Get(context.Background(), "ORDERS")
	if err != nil {
		return err
	} else if m.InDoubt {
		err = keelq.ErrOutcomeUnknown
	}
	tr.mu.Lock()
	if _, put := tr.put[string(m.Body)]; !put || tr.got[string(m.Body)] {
		tr.Errorf("message %s was never put, or has been got before", m.Body)
	}
	tr.mu.Unlock()
	tr.note(tr.got, string(m.Body), err)
	return nil
}

func (tr *traffic) note(outcomes map[string]bool, body string, err error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if outcomes[body] = err == nil; err != nil && !errors.Is(err, keelq.ErrOutcomeUnknown) {
		delete(outcomes, body)
	}
}

// flows waits for more messages to pass through whichever member is active.
func (tr *traffic) flows() {
	tr.Helper()
	count := func() int {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return len(tr.got)
	}
	enough := count() + 20
	testkit.Eventually(tr, "messages flow", func() bool { return count() >= enough })
}

// finish drains the queue, and checks that every confirmed put has been got.
func (tr *traffic) finish() {
	tr.over.Store(true)
	tr.workers.Wait()
	for err := error(nil); !errors.Is(err, keelq.ErrNoMessage); err = tr.getOne() {
		testkit.Check(tr, err)
	}
	for body, confirmed := range tr.put {
		if _, got := tr.got[body]; confirmed && !got {
			tr.Errorf("message %s is lost", body)
		}
	}
	for body := range tr.got {
		if _, put := tr.put[body]; !put {
			tr.Errorf("message %s was stored, although its put was refused", body)
		}
	}
	tr.Logf("%d messages were put", len(tr.put))
}

func rollingUpgrade(t *testing.T, old, current string) {
	hosts := newHosts(t)
	a, b, c := hosts[0], hosts[1], hosts[2]
	for _, h := range hosts {
		h.start(old)
	}
	a.takeOver()
	a.Run(t, strings.NewReader("DEFINE QLOCAL(PAYMENTS) DUPWINDOW(3600)"), "mqsc")
	pay := func(h *host) { h.Run(t, strings.NewReader("once\n"), "put", "PAYMENTS", "--id", "payment") }
	pay(a)
	traffic := startTraffic(t, hosts)
	traffic.flows()

	t.Log("a new member takes a snapshot from an old one, and takes over")
	b.replace(current)
	b.takeOver()
	traffic.flows()

	t.Log("an old member takes a snapshot from a new one; the new one is killed")
	c.replace(old)
	b.wantLevel(1, "a", "c")
	b.stop(syscall.SIGKILL)
	traffic.flows()

	t.Log("the old release opens the files of an upgraded member, and serves from them")
	b.restart(syscall.SIGKILL, old)
	b.takeOver()
	traffic.flows()
	c.takeOver()
	traffic.flows()

	t.Log("the level rises with the last upgrade")
	a.restart(syscall.SIGTERM, current)
	b.restart(syscall.SIGTERM, current)
	a.takeOver()
	traffic.flows()
	a.wantLevel(1, "c")
	if output := a.Run(t, nil, "group", "status"); !strings.Contains(output, "Format level: 1; level 2 waits for c.") {
		t.Errorf("got\n%s", output)
	}
	c.restart(syscall.SIGTERM, current)
	for _, h := range hosts {
		h.wantLevel(record.MaxLevel)
	}
	traffic.flows()

	t.Log("the old release is refused: by the log or the manifest, by the manifest, and by the group")
	b.stop(syscall.SIGKILL)
	wantRefusal(t, testkit.Program{Path: old, Home: b.Home}, "newer keelq", b.run...)
	b.restart(syscall.SIGKILL, current)
	b.stop(syscall.SIGTERM)
	wantRefusal(t, testkit.Program{Path: old, Home: b.Home}, newerManifest, b.run...)
	testkit.Check(t, os.RemoveAll(b.Home))
	b.start(old)
	b.await("is told why it cannot join", func(s roster.Status) bool { return strings.Contains(s.Waiting, "reads up to 1; upgrade it") })
	b.restart(syscall.SIGTERM, current)
	b.takeOver()
	traffic.flows()

	traffic.finish()
	pay(b)
	if output := b.Run(t, nil, "get", "PAYMENTS", "--all"); strings.Count(output, "once") != 1 {
		t.Errorf("a resend of what the old release stored has left %q", output)
	}
	for _, h := range hosts {
		h.stop(syscall.SIGTERM)
	}
	for _, h := range hosts {
		h.Run(t, nil, "verify")
	}
}
