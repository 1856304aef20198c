package home

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

var smallLog = Settings{LogFilePages: 64}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("error is %v, want one with %q", err, part)
		}
	}
}

func simulated(seed uint64) (Home, *simdisk.Disk) {
	disk := simdisk.New(seed)
	return Home{FS: disk, Dir: "/home"}, disk
}

func create(t *testing.T, h Home, name string, s Settings) *QMgr {
	t.Helper()
	q, err := h.Create(name, s)
	testkit.Check(t, err)
	return q
}

func startAndStop(t *testing.T, q *QMgr) {
	t.Helper()
	r, err := q.Open(t.Context(), nil)
	testkit.Check(t, err)
	testkit.Check(t, r.Close(t.Context()))
}

func write(t testing.TB, fsys vfs.FS, path, text string) {
	t.Helper()
	testkit.Check(t, vfs.MkdirAll(fsys, filepath.Dir(path)))
	testkit.Check(t, vfs.WriteFileAtomic(fsys, path, []byte(text)))
}

func read(t *testing.T, fsys vfs.FS, path string) string {
	t.Helper()
	data, err := vfs.ReadFile(fsys, path)
	testkit.Check(t, err)
	return string(data)
}

func names(t *testing.T, fsys vfs.FS, dir string) (names []string) {
	t.Helper()
	files, err := list(fsys, dir)
	testkit.Check(t, err)
	for _, f := range files {
		names = append(names, f.Name)
	}
	return names
}

// cutPowerAt has the disk lose power before its nth change.
func cutPowerAt(disk *simdisk.Disk, n int) {
	disk.SetHook(func(op simdisk.Op) error {
		if op.Kind != simdisk.OpRead {
			if n--; n < 0 {
				disk.PowerCut()
			}
		}
		return nil
	})
}

func TestLifeCycle(t *testing.T) {
	h, err := New(filepath.Join(t.TempDir(), "new", "home"))
	testkit.Check(t, err)
	q := create(t, h, "QM1", smallLog)
	write(t, h.FS, q.IniPath, read(t, h.FS, q.IniPath)+"   LogPrimryFiles=4\n")
	q, err = h.Load("QM1")
	testkit.Check(t, err)

	var reported []string
	r, err := q.Open(t.Context(), func(c *engine.Config) {
		c.Report = func(e errlog.Entry) { reported = append(reported, e.ID) }
	})
	testkit.Check(t, err)
	if _, err := q.Open(t.Context(), nil); !errors.Is(err, vfs.ErrLocked) {
		t.Errorf("second start: %v", err)
	}
	if err := h.Delete("QM1"); !errors.Is(err, vfs.ErrLocked) {
		t.Errorf("delete while running: %v", err)
	}
	testkit.Check(t, r.Close(t.Context()))
	log := read(t, h.FS, filepath.Join(q.DataDir, "errors", "AMQERR01.LOG"))
	for _, id := range []string{"AMQ7075W", "AMQ8003I", "AMQ8004I"} {
		if strings.Count(log, "\n"+id+": ") != 1 || !slices.Contains(reported, id) {
			t.Errorf("want %s once; reported %v, logged:\n%s", id, reported, log)
		}
	}

	testkit.Check(t, h.Delete("QM1"))
	if left := append(names(t, h.FS, filepath.Join(h.Dir, "qmgrs")), names(t, h.FS, filepath.Join(h.Dir, "log"))...); left != nil {
		t.Errorf("left behind: %v", left)
	}
	if err := h.Delete("QM1"); !errors.Is(err, ErrNotFound) {
		t.Errorf("second delete: %v", err)
	}
	if _, err := q.Open(t.Context(), nil); !errors.Is(err, ErrNotFound) {
		t.Errorf("start of one that was deleted after it was loaded: %v", err)
	}
	startAndStop(t, create(t, h, "QM1", smallLog))
}

func TestDefaultFollowsTheEnvironment(t *testing.T) {
	data := t.TempDir()
	t.Setenv("XDG_DATA_HOME", data)
	t.Setenv("LOCALAPPDATA", data)
	t.Setenv("KEELQ_HOME", "")
	if got := Default(); got != filepath.Join(data, "keelq") {
		t.Errorf("default is %s", got)
	}
	t.Setenv("KEELQ_HOME", "here")
	if h, err := New(""); err != nil || !filepath.IsAbs(h.Dir) || filepath.Base(h.Dir) != "here" {
		t.Errorf("home is %s, %v", h.Dir, err)
	}
}

func TestChoose(t *testing.T) {
	h, _ := simulated(1)
	want := func(name, want string, wantErr error) {
		t.Helper()
		got, err := h.Choose(name)
		if got != want || !errors.Is(err, wantErr) || err != nil && reason.Of(err) != reason.QMgrNameError {
			t.Errorf("Choose(%q) = %q, %v", name, got, err)
		}
	}
	want("", "", ErrNotFound)
	create(t, h, "QM1", Settings{})
	want("", "QM1", nil)
	want("no good", "", ErrNotFound)
	_, err := h.Choose("qm1")
	wantError(t, err, "did you mean QM1?")
	create(t, h, "QM2", Settings{})
	want("", "", ErrAmbiguous)
	testkit.Check(t, h.SetDefault("QM2"))
	want("", "QM2", nil)
	want("QM1", "QM1", nil)
	wantError(t, h.SetDefault("OTHER"), "does not exist")
	testkit.Check(t, h.Delete("QM2"))
	create(t, h, "QM2", Settings{})
	want("", "", ErrAmbiguous)
}

func TestOddNamesStayInTheirFolders(t *testing.T) {
	h, _ := simulated(1)
	odd := []string{"%2F", ".", "..", "../..", "/", "A.B", "a/b", strings.Repeat("x", 48)}
	for _, name := range odd {
		if q := create(t, h, name, Settings{}); filepath.Dir(q.DataDir) != filepath.Join(h.Dir, "qmgrs") {
			t.Errorf("%s is in %s", name, q.DataDir)
		}
	}
	if got, err := h.List(); err != nil || !slices.Equal(got, odd) {
		t.Errorf("listed %q, %v", got, err)
	}
	for _, name := range []string{"", "a b", "a-b", "é", "a\n", strings.Repeat("x", 49)} {
		if _, err := h.Create(name, Settings{}); !errors.Is(err, reason.QMgrNameError) {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestOneOfRacingCreatorsWins(t *testing.T) {
	h, err := New(t.TempDir())
	testkit.Check(t, err)
	var winners, winning atomic.Int64
	var all sync.WaitGroup
	for primaries := 2; primaries < 8; primaries++ {
		all.Go(func() {
			if _, err := h.Create("QM1", Settings{LogPrimaryFiles: primaries}); err == nil {
				winners.Add(1)
				winning.Store(int64(primaries))
			} else if !errors.Is(err, ErrExists) {
				t.Error(err)
			}
		})
	}
	all.Wait()
	q, err := h.Load("QM1")
	testkit.Check(t, err)
	if winners.Load() != 1 || int64(q.Settings.LogPrimaryFiles) != winning.Load() {
		t.Errorf("%d winners; qm.ini has %d primaries, want %d", winners.Load(), q.Settings.LogPrimaryFiles, winning.Load())
	}
}

func TestPowerCutDuringCreate(t *testing.T) {
	for n, done := 0, false; !done; n++ {
		for seed := range uint64(5) {
			h, disk := simulated(seed)
			cutPowerAt(disk, n)
			_, err := h.Create("QM1", Settings{LogPrimaryFiles: 7})
			done = err == nil
			h.FS = disk.PowerCut()
			q, err := h.Load("QM1")
			if errors.Is(err, ErrNotFound) && !done {
				q, err = h.Create("QM1", Settings{LogPrimaryFiles: 7})
			}
			if err != nil || q.Settings.LogPrimaryFiles != 7 {
				t.Fatalf("cut %d, seed %d: %+v, %v", n, seed, q, err)
			}
		}
	}
}

func TestPowerCutDuringDelete(t *testing.T) {
	for _, logPath := range []string{"", "/fast/log"} {
		for n, done := 0, false; !done; n++ {
			t.Run(fmt.Sprintf("LogPath=%s/cut=%d", logPath, n), func(t *testing.T) {
				h, disk := simulated(uint64(n))
				s := Settings{LogFilePages: 64, LogPath: logPath}
				q := create(t, h, "QM1", s)
				startAndStop(t, q)
				data, log := names(t, disk, q.DataDir), names(t, disk, q.LogDir)
				cutPowerAt(disk, n)
				done = h.Delete("QM1") == nil
				h.FS = disk.PowerCut()

				if _, err := h.Load("QM1"); err == nil {
					if done || !slices.Equal(data, names(t, h.FS, q.DataDir)) || !slices.Equal(log, names(t, h.FS, q.LogDir)) {
						t.Fatal("a queue manager that is not whole can start")
					}
					testkit.Check(t, h.Delete("QM1"))
				} else if n%2 == 0 { // otherwise Create has to finish the work
					if err := h.Delete("QM1"); !errors.Is(err, ErrNotFound) {
						testkit.Check(t, err)
					}
				}
				q = create(t, h, "QM1", s)
				if left := names(t, h.FS, q.LogDir); left != nil || h.holdsData("QM1") {
					t.Fatalf("the new queue manager inherits %v, %v", left, names(t, h.FS, q.DataDir))
				}
				startAndStop(t, q)
			})
		}
	}
}

func TestDeleteWorksOnAFullDiskAndWithABadValue(t *testing.T) {
	h, disk := simulated(1)
	q := create(t, h, "QM1", smallLog)
	startAndStop(t, q)
	testkit.Check(t, h.SetDefault("QM1"))
	write(t, disk, q.IniPath, "Log:\n LogType=ROUND\n")
	disk.SetCapacity(disk.Used())
	testkit.Check(t, h.Delete("QM1"))
	if vfs.Exists(disk, q.DataDir) || vfs.Exists(disk, q.LogDir) {
		t.Error("files are left")
	}
}

func TestDeleteRemovesOnlyItsOwnLog(t *testing.T) {
	h, disk := simulated(1)
	owner := create(t, h, "OWNER", Settings{LogFilePages: 64, LogPath: "/fast"})
	startAndStop(t, owner)
	write(t, disk, "/fast/notes.txt", "mine")
	write(t, disk, "/fast/active/S0000099.LOG", "not keelq's")
	before := names(t, disk, owner.LogDir)

	for _, started := range []bool{false, true} {
		copied := create(t, h, "COPY", smallLog)
		if started {
			startAndStop(t, copied)
		}
		testkit.Check(t, set(copied, "LogPath", "/fast"))
		testkit.Check(t, h.Delete("COPY"))
		if after := names(t, disk, owner.LogDir); !slices.Equal(before, after) {
			t.Fatalf("another queue manager's log went from %v to %v", before, after)
		}
	}
	testkit.Check(t, h.Delete("OWNER"))
	if left := names(t, disk, owner.LogDir); !slices.Equal(left, []string{"S0000099.LOG"}) || !vfs.Exists(disk, "/fast/notes.txt") {
		t.Errorf("left %v", left)
	}
}

func TestDeleteWithALogPathAndQueueFiles(t *testing.T) {
	h, disk := simulated(1)
	r, err := create(t, h, "QM1", Settings{LogType: Syncpoint, MaxLogFileSize: 1 << 20, LogPath: "/fast", AutoCreateQueues: true}).Open(t.Context(), nil)
	testkit.Check(t, err)
	s, err := r.Connect(engine.Client{})
	testkit.Check(t, err)
	p, err := s.OpenProducer(t.Context(), "Q")
	testkit.Check(t, err)
	m, err := message.Build(&message.Fields{})
	testkit.Check(t, errors.Join(err, p.Put(t.Context(), &m, nil), r.Close(t.Context())))
	if testkit.Check(t, h.Delete("QM1")); vfs.Exists(disk, "/fast/active") {
		t.Errorf("left %v", names(t, disk, "/fast/active"))
	}
}

func TestCreateInheritsNothing(t *testing.T) {
	h, disk := simulated(1)
	q := create(t, h, "QM1", smallLog)
	_, err := h.Create("QM2", Settings{LogPath: filepath.Dir(q.LogDir)})
	wantError(t, err, "QM1 keeps its log in")
	startAndStop(t, q)
	testkit.Check(t, disk.Remove(q.IniPath))
	_, err = h.Create("QM2", Settings{LogPath: filepath.Dir(q.LogDir)})
	wantError(t, err, "already holds a log")
	_, err = h.Create("QM1", Settings{})
	wantError(t, err, "holds its data but no qm.ini")
	_, err = h.Load("QM1")
	wantError(t, err, "holds its data but no qm.ini")
	testkit.Check(t, h.Delete("QM1"))
	startAndStop(t, create(t, h, "QM1", smallLog))
}

func TestIBMsLogIsLeftUntouched(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"blank extents": {"amqhlctl.lfh": "HLFH", "active/S0000000.LOG": "HLXH" + strings.Repeat("\x00", 9000)},
		"extents alone": {"active/S0000000.LOG": "HLXH" + strings.Repeat("record", 2000)},
	} {
		t.Run(name, func(t *testing.T) {
			h, disk := simulated(1)
			for path, text := range files {
				write(t, disk, "/mqm/log/QM1/"+path, text)
			}
			write(t, disk, h.iniPath("QM1"), "Log:\n   LogPath=/mqm/log/QM1/\n")
			q, err := h.Load("QM1")
			testkit.Check(t, err)
			_, err = q.Open(t.Context(), nil)
			wantError(t, err, "LogPath")
			testkit.Check(t, h.Delete("QM1"))
			for path, text := range files {
				if read(t, disk, "/mqm/log/QM1/"+path) != text {
					t.Errorf("%s was changed", path)
				}
			}
		})
	}
}

func TestACopiedHomeHasItsOwnLog(t *testing.T) {
	h, err := New(t.TempDir())
	testkit.Check(t, err)
	startAndStop(t, create(t, h, "QM1", Settings{LogFilePages: 64, LogPath: h.defaultLogPath("QM1")}))
	copied, err := New(t.TempDir())
	testkit.Check(t, err)
	testkit.Check(t, os.CopyFS(copied.Dir, os.DirFS(h.Dir)))
	testkit.Check(t, h.Delete("QM1"))
	q, err := copied.Load("QM1")
	testkit.Check(t, err)
	startAndStop(t, q)
}
