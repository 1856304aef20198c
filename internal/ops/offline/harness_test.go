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
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/msgfile"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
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
	*enginetest.Rig
	want queues
	sent int
}

func newRig(t testing.TB, s home.Settings) *rig {
	r := &rig{Rig: enginetest.Prepare(t), want: queues{}}
	s.AutoCreateQueues = true
	_, err := r.home("/home").Create("QM1", s)
	testkit.Check(t, err)
	r.start()
	return r
}

func (r *rig) home(dir string) home.Home { return home.Home{FS: r.Disk, Dir: dir} }

func (r *rig) load() *home.QMgr {
	r.Helper()
	q, err := r.home("/home").Load("QM1")
	r.Must(err)
	return q
}

func (r *rig) start() {
	r.Helper()
	r.Config = r.load().Config()
	r.Start()
}

// crash cuts the power once the log has been idle long enough to write its mark.
func (r *rig) crash() {
	time.Sleep(time.Second / 2)
	r.PowerCut()
}

func putIn(s *engine.Session, tx *engine.Tx, queue, body string) error {
	return enginetest.PutIn(s, tx, queue, enginetest.Text(body))
}

// begin puts n new messages of that size in a transaction, and returns its commit.
func (r *rig) begin(queue string, n, size int) (finish func()) {
	r.Helper()
	tx := r.Session.Begin()
	var bodies []string
	for range n {
		r.sent++
		bodies = append(bodies, fmt.Sprintf("m%04d-%s", r.sent, strings.Repeat("x", size)))
		r.Must(putIn(r.Session, tx, queue, bodies[len(bodies)-1]))
	}
	return func() {
		r.Helper()
		r.Must(enginetest.Commit(tx))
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
	c, err := r.Session.OpenConsumer(context.Background(), queue, engine.ConsumerOptions{})
	r.Must(err)
	defer c.Close()
	for range n {
		d, _, err := c.Next()
		r.Must(err)
		r.Must(enginetest.Ack(r.Session, d))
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
	r.Checkpoint()
	r.get("A", 2)
	r.put("A", 2, 100)
	r.begin("C", 3, 3000)()
	r.get("C", 1)
	r.put("B", 1, 100)
}

func browse(s *engine.Session, queue string) ([]string, error) {
	return enginetest.Read(s, queue, engine.ConsumerOptions{Browse: true})
}

// contentsOf starts a queue manager, reads all of its queues, and stops it.
func contentsOf(t testing.TB, h home.Home, name string) queues {
	t.Helper()
	q, err := h.Load(name)
	testkit.Check(t, err)
	m, err := engine.Open(context.Background(), q.Config())
	testkit.Check(t, err)
	defer func() { testkit.Check(t, m.Close(context.Background())) }()
	s, err := m.Connect(engine.Client{})
	testkit.Check(t, err)
	found := queues{}
	for _, def := range m.Objects(object.QLocal) {
		bodies, err := browse(s, def.Name)
		if testkit.Check(t, err); len(bodies) > 0 {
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
		testkit.Check(t, err)
		for r := msgfile.NewReader(bytes.NewReader(b)); ; {
			m, err := r.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			testkit.Check(t, err)
			found[q.Name] = append(found[q.Name], enginetest.Body(m))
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
	testkit.Check(t, err)
	for _, e := range entries {
		path := filepath.Join(dir, e.Name)
		if e.IsDir {
			maps.Copy(found, readTree(t, fsys, path))
		} else if e.Name != "reserve.seg" { // large, and unused until a disk is full
			found[path], err = vfs.ReadFile(fsys, path)
			testkit.Check(t, err)
		}
	}
	return found
}

func (f files) onNewDisk(t testing.TB, seed uint64) *simdisk.Disk {
	disk := simdisk.New(seed)
	for _, path := range slices.Sorted(maps.Keys(f)) {
		testkit.Check(t, vfs.MkdirAll(disk, filepath.Dir(path)))
		testkit.Check(t, vfs.WriteFileAtomic(disk, path, f[path]))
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
	all := readTree(r.TB, r.Disk, "/")
	path, offset := all.find(r.TB, part, text)
	f, err := r.Disk.Open(path)
	r.Must(err)
	_, err = f.WriteAt([]byte{all[path][offset] ^ 1}, int64(offset))
	r.Must(errors.Join(err, f.Close()))
	return path
}

// atEveryStep runs work on copies of the files, and cuts the power at its first
// write, sync or change of a name, then at its second, and so on until it ends uncut.
func atEveryStep(t *testing.T, start files, work func(*simdisk.Disk) error, afterwards func(disk *simdisk.Disk, succeeded bool)) {
	t.Helper()
	atSteps(t, 1, start, work, afterwards)
}

// atSteps is atEveryStep with that many steps from one cut to the next.
func atSteps(t *testing.T, stride int64, start files, work func(*simdisk.Disk) error, afterwards func(disk *simdisk.Disk, succeeded bool)) {
	t.Helper()
	for step := int64(1); ; step += stride {
		disk := start.onNewDisk(t, uint64(step))
		cut := testkit.CutPowerAt(disk, int(step))
		err := work(disk)
		uncut := !cut()
		if uncut {
			testkit.Check(t, err)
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
