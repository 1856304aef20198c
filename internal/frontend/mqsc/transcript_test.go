package mqsc

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var update = flag.Bool("update", false, "rewrite the transcripts and the manual's tables")

func TestMain(m *testing.M) {
	time.Local = time.UTC
	os.Exit(m.Run())
}

type testQMgr struct {
	disk     *simdisk.Disk
	manager  *engine.Manager
	admin    *admin.Admin
	exec     Executor
	sessions map[string]*engine.Session
}

func start(t testing.TB) *testQMgr { return startOn(t, simdisk.New(1)) }

func startOn(t testing.TB, disk *simdisk.Disk) *testQMgr {
	return open(t, func(c *engine.Config) { c.FS = disk })
}

func open(t testing.TB, place func(*engine.Config)) *testQMgr {
	t.Helper()
	r := enginetest.Open(t, place, func(c *engine.Config) { c.LogFilePages, c.AutoCreateQueues = 256, false })
	m := r.Manager
	a := admin.New(m)
	return &testQMgr{disk: r.Disk, manager: m, admin: a, exec: NewExecutor(a), sessions: map[string]*engine.Session{}}
}

func (q *testQMgr) must(t testing.TB, script string) {
	t.Helper()
	if out, code := runScript(q.exec, script, Options{}); code != ExitOK {
		t.Fatalf("exit code %d:\n%.4000s", code, out)
	}
}

// A transcript has "#" comments, "$" actions, and MQSC after "> ". All other
// lines are what the step above them printed. The clock is simulated.
//
//	$ mqsc [FLAGS]       runs the next MQSC as a whole script, with banner and tally
//	$ dump [FLAGS]       config dump
//	$ put APP QUEUE N    APP puts N messages of 1 KiB; "hold" leaves them uncommitted
//	$ open APP QUEUE     APP opens the queue for getting
//	$ close APP, $ wait DURATION, $ checkpoint, $ power-cut
func TestTranscripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are no transcripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			synctest.Test(t, func(t *testing.T) { compareOrUpdate(t, path, string(text), play(t, string(text))) })
		})
	}
}

func play(t *testing.T, transcript string) string {
	q := start(t)
	var out strings.Builder
	lines := slices.Collect(strings.Lines(transcript))
	// script takes lines of MQSC: all that follow, or those of one command.
	script := func(whole bool) (text string) {
		for len(lines) > 0 && strings.HasPrefix(lines[0], ">") {
			out.WriteString(lines[0])
			text += strings.TrimPrefix(lines[0][1:], " ")
			lines = lines[1:]
			if !whole && readAll(t, text)[0].Fault == "" {
				break
			}
		}
		return text
	}
	for len(lines) > 0 {
		line := lines[0]
		if line[0] == '>' {
			result, err := q.exec(t.Context(), readAll(t, script(false))[0])
			if err != nil {
				t.Fatal(err)
			}
			out.WriteString(result.Text)
			continue
		}
		lines = lines[1:]
		switch words := strings.Fields(line); {
		case line[0] == '#':
			if out.Len() > 0 {
				out.WriteString("\n")
			}
			out.WriteString(line)
		case strings.HasPrefix(line, "$ mqsc"):
			out.WriteString(line)
			has := func(flag string) bool { return slices.Contains(words, flag) }
			text, code := runScript(q.exec, script(true), Options{NoEcho: has("-e"), VerifyOnly: has("-v"), SkipUnsupported: has("--skip-unsupported"), JSON: has("--json")})
			fmt.Fprintf(&out, "%s[exit code %d]\n", text, code)
		case line[0] == '$':
			out.WriteString(line)
			if err := q.act(t, &out, words[1], words[2:]); err != nil {
				fmt.Fprintln(&out, "error:", err)
			}
		}
	}
	return out.String()
}

func (q *testQMgr) act(t *testing.T, out *strings.Builder, action string, args []string) error {
	switch action {
	case "dump":
		var o DumpOptions
		flags := flag.NewFlagSet("dump", flag.ContinueOnError)
		flags.BoolVar(&o.All, "a", false, "")
		flags.StringVar(&o.Type, "t", "", "")
		flags.StringVar(&o.Name, "n", "", "")
		flags.StringVar(&o.Format, "o", "", "")
		if err := flags.Parse(args); err != nil {
			t.Fatal(err)
		}
		return Dump(q.admin, out, o)
	case "put", "hold":
		n, err := strconv.Atoi(args[2])
		if err != nil {
			t.Fatal(err)
		}
		tx, err := putInTransaction(t.Context(), q.session(t, args[0]), args[1], n)
		if err != nil || action == "hold" {
			return err
		}
		return enginetest.Commit(tx)
	case "open":
		_, err := q.session(t, args[0]).OpenConsumer(t.Context(), args[1], engine.ConsumerOptions{FromModel: true})
		return err
	case "close":
		q.session(t, args[0]).Close()
		delete(q.sessions, args[0])
	case "wait":
		d, err := time.ParseDuration(args[0])
		time.Sleep(d)
		return err
	case "checkpoint":
		return q.manager.Recovery().Checkpoint(t.Context())
	case "power-cut":
		*q = *startOn(t, q.disk.PowerCut())
	default:
		t.Fatalf("unknown action %s", action)
	}
	return nil
}

func (q *testQMgr) session(t testing.TB, app string) *engine.Session {
	if q.sessions[app] == nil {
		s, err := q.manager.Connect(engine.Client{Application: app, Protocol: "AMQP", Address: "127.0.0.1:40000", User: "app"})
		if err != nil {
			t.Fatal(err)
		}
		q.sessions[app] = s
	}
	return q.sessions[app]
}

func putInTransaction(ctx context.Context, s *engine.Session, queue string, n int) (*engine.Tx, error) {
	p, err := s.OpenProducer(ctx, queue)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	tx := s.Begin()
	for range n {
		if err := tx.Put(ctx, p, enginetest.Build(message.Fields{Body: make([]byte, 1024)})); err != nil {
			tx.Rollback()
			return nil, err
		}
	}
	return tx, nil
}

func compareOrUpdate(t *testing.T, path, stored, actual string) {
	t.Helper()
	if stored == actual {
		return
	}
	if *update {
		if err := os.WriteFile(path, []byte(actual), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	have, want := strings.Split(stored+"\n(end)", "\n"), strings.Split(actual+"\n(end)", "\n")
	i := 0
	for i < min(len(have), len(want))-1 && have[i] == want[i] {
		i++
	}
	t.Errorf("%s:%d has\n%s\nbut the code gives\n%s\nIf that is right, run go test ./internal/frontend/mqsc -update", path, i+1, have[i], want[i])
}
