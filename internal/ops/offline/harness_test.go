package offline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/msgfile"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

var (
	circular  = home.Settings{LogFilePages: 64}
	linear    = home.Settings{LogFilePages: 64, LogType: home.Linear}
	archived  = home.Settings{LogFilePages: 64, LogType: home.Linear, LogArchivePath: "/archive"}
	syncpoint = home.Settings{LogType: home.Syncpoint, MaxLogFileSize: 1 << 20}
)

func eachLogType(t *testing.T, test func(*testing.T, home.Settings)) {
	for name, s := range map[string]home.Settings{"circular": circular, "linear": linear, "syncpoint": syncpoint} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, s) }) })
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

// queues are the bodies on each queue that has any, in order.
type queues map[string][]string

func (q queues) String() (text string) {
	for _, name := range slices.Sorted(maps.Keys(q)) {
		text += fmt.Sprintf("%s: %.8q ", name, q[name])
	}
	return text
}

func (q queues) equal(other queues) bool { return maps.EqualFunc(q, other, slices.Equal) }

// rig is a queue manager in /home on a simulated disk, and what it should hold.
type rig struct {
	testing.TB
	disk *simdisk.Disk
	m    *engine.Manager
	s    *engine.Session
	want queues
	sent int
}

func newRig(t testing.TB, s home.Settings) *rig {
	r := &rig{TB: t, disk: simdisk.New(1), want: queues{}}
	s.AutoCreateQueues = true
	_, err := r.home("/home").Create("QM1", s)
	check(t, err)
	r.start()
	t.Cleanup(func() { _ = r.m.Close(context.Background()) })
	return r
}

func (r *rig) home(dir string) home.Home { return home.Home{FS: r.disk, Dir: dir} }

func (r *rig) load() *home.QMgr {
	r.Helper()
	q, err := r.home("/home").Load("QM1")
	check(r, err)
	return q
}

func (r *rig) start() {
	r.Helper()
	var err error
	r.m, err = engine.Open(context.Background(), r.load().Config())
	check(r, err)
	r.s, err = r.m.Connect(engine.Client{})
	check(r, err)
}

func (r *rig) stop() {
	r.Helper()
	check(r, r.m.Close(context.Background()))
}

// crash cuts the power once the log has been idle long enough to write its mark.
func (r *rig) crash() {
	time.Sleep(time.Second / 2)
	r.disk = r.disk.PowerCut()
	_ = r.m.Close(context.Background())
}

func (r *rig) checkpoint() {
	r.Helper()
	check(r, r.m.Checkpoint(context.Background()))
}

func await(start func(done func(error)) error) error {
	result := make(chan error, 1)
	if err := start(func(err error) { result <- err }); err != nil {
		return err
	}
	return <-result
}

func commit(tx *engine.Tx) error {
	return await(func(done func(error)) error { tx.Commit(done); return nil })
}

func putIn(s *engine.Session, tx *engine.Tx, queue, body string) error {
	m, err := message.Build(&message.Fields{Body: []byte(body)})
	if err != nil {
		return err
	}
	p, err := s.OpenProducer(context.Background(), queue)
	if err != nil {
		return err
	}
	defer p.Close()
	return tx.Put(context.Background(), p, &m)
}

// begin puts n new messages of that size in a transaction, and returns its commit.
func (r *rig) begin(queue string, n, size int) (finish func()) {
	r.Helper()
	tx := r.s.Begin()
	var bodies []string
	for range n {
		r.sent++
		bodies = append(bodies, fmt.Sprintf("m%04d-%s", r.sent, strings.Repeat("x", size)))
		check(r, putIn(r.s, tx, queue, bodies[len(bodies)-1]))
	}
	return func() {
		r.Helper()
		check(r, commit(tx))
		r.want[queue] = append(r.want[queue], bodies...)
	}
}

// put commits each message alone, a millisecond after the last.
func (r *rig) put(queue string, n, size int) {
	r.Helper()
	for range n {
		time.Sleep(time.Millisecond)
		r.begin(queue, 1, size)()
	}
}

func (r *rig) get(queue string, n int) {
	r.Helper()
	c, err := r.s.OpenConsumer(context.Background(), queue, engine.ConsumerOptions{})
	check(r, err)
	defer c.Close()
	for range n {
		d, _, err := c.Next()
		check(r, err)
		check(r, await(func(done func(error)) error { r.s.Ack([]*engine.Delivery{d}, done); return nil }))
	}
	if r.want[queue] = r.want[queue][n:]; len(r.want[queue]) == 0 {
		delete(r.want, queue)
	}
}

// fill leaves some messages in queue files and some only in the log, with gets of both.
func (r *rig) fill() {
	r.Helper()
	r.begin("A", 20, 300)()
	r.begin("B", 6, 2000)()
	r.checkpoint()
	r.get("A", 2)
	r.put("A", 2, 100)
	r.begin("C", 3, 3000)()
	r.get("C", 1)
	r.put("B", 1, 100)
}

func bodyOf(t testing.TB, m *message.Message) string {
	f, err := m.Fields()
	check(t, err)
	return string(f.Body)
}

func browse(t testing.TB, s *engine.Session, queue string) (bodies []string, err error) {
	c, err := s.OpenConsumer(context.Background(), queue, engine.ConsumerOptions{Browse: true})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	for {
		d, m, err := c.Next()
		if d == nil {
			return bodies, err
		}
		bodies = append(bodies, bodyOf(t, &m))
	}
}

// contentsOf starts a queue manager, reads all of its queues, and stops it.
func contentsOf(t testing.TB, h home.Home, name string) queues {
	t.Helper()
	q, err := h.Load(name)
	check(t, err)
	m, err := engine.Open(context.Background(), q.Config())
	check(t, err)
	defer func() { check(t, m.Close(context.Background())) }()
	s, err := m.Connect(engine.Client{})
	check(t, err)
	found := queues{}
	for _, def := range m.Objects(object.QLocal) {
		bodies, err := browse(t, s, def.Name)
		if check(t, err); len(bodies) > 0 {
			found[def.Name] = bodies
		}
	}
	return found
}

func wantContents(t testing.TB, h home.Home, name string, want queues) {
	t.Helper()
	if got := contentsOf(t, h, name); !got.equal(want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func exportsOf(t testing.TB, fsys vfs.FS, s *Salvaged) queues {
	t.Helper()
	found := queues{}
	for _, q := range s.Queues {
		if q.File == "" {
			continue
		}
		b, err := vfs.ReadFile(fsys, q.File)
		check(t, err)
		for r := msgfile.NewReader(bytes.NewReader(b)); ; {
			m, err := r.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			check(t, err)
			found[q.Name] = append(found[q.Name], bodyOf(t, &m))
		}
		if len(found[q.Name]) != int(q.Exported) {
			t.Fatalf("%s has %d messages, and the report says %d", q.File, len(found[q.Name]), q.Exported)
		}
	}
	return found
}

// files are the contents of files, by path.
type files map[string][]byte

func readTree(t testing.TB, fsys vfs.FS, dir string) files {
	t.Helper()
	found := files{}
	entries, err := fsys.List(dir)
	check(t, err)
	for _, e := range entries {
		path := filepath.Join(dir, e.Name)
		if e.IsDir {
			maps.Copy(found, readTree(t, fsys, path))
		} else if e.Name != "reserve.seg" { // large, and unused until a disk is full
			found[path], err = vfs.ReadFile(fsys, path)
			check(t, err)
		}
	}
	return found
}

func (f files) onNewDisk(t testing.TB, seed uint64) *simdisk.Disk {
	disk := simdisk.New(seed)
	for _, path := range slices.Sorted(maps.Keys(f)) {
		check(t, vfs.MkdirAll(disk, filepath.Dir(path)))
		check(t, vfs.WriteFileAtomic(disk, path, f[path]))
	}
	return disk
}

// find returns the first file whose path has that part, and where text lies in it.
func (f files) find(t testing.TB, part, text string) (path string, offset int) {
	t.Helper()
	for _, path := range slices.Sorted(maps.Keys(f)) {
		if offset := bytes.Index(f[path], []byte(text)); offset >= 0 && strings.Contains(path, part) {
			return path, offset
		}
	}
	t.Fatalf("no file like %s has %q", part, text)
	return "", 0
}

// flip damages the first place where text lies in a file whose path has that part.
func (r *rig) flip(part, text string) (path string) {
	r.Helper()
	all := readTree(r, r.disk, "/")
	path, offset := all.find(r, part, text)
	f, err := r.disk.Open(path)
	check(r, err)
	_, err = f.WriteAt([]byte{all[path][offset] ^ 1}, int64(offset))
	check(r, errors.Join(err, f.Close()))
	return path
}

// atEveryStep runs work on copies of the files, and cuts the power at its first
// write, sync or change of a name, then at its second, and so on until it ends uncut.
func atEveryStep(t *testing.T, start files, work func(*simdisk.Disk) error, afterwards func(disk *simdisk.Disk, succeeded bool)) {
	t.Helper()
	for step := int64(1); ; step++ {
		disk := start.onNewDisk(t, uint64(step))
		var count atomic.Int64
		disk.SetHook(func(op simdisk.Op) error {
			if op.Kind != simdisk.OpRead && count.Add(1) == step {
				disk.PowerCut()
			}
			return nil
		})
		err := work(disk)
		uncut := count.Load() < step
		if uncut {
			check(t, err)
		}
		afterwards(disk.PowerCut(), err == nil)
		if uncut {
			t.Logf("%d steps", step-1)
			return
		} else if testing.Short() {
			step += 4
		}
	}
}
