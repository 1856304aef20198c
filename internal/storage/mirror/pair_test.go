package mirror

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

var store = [16]byte{1}

// rig is a log whose two copies are current, each on a disk of its own.
type rig struct {
	*testing.T
	*Pair
	disks simdisk.Mounts
}

func newRig(t *testing.T, extentPages int) *rig {
	r := &rig{T: t, disks: simdisk.Mounts{"/": simdisk.New(1)}}
	testkit.Check(t, vfs.MkdirAll(r.disks, "/data"))
	for _, mount := range []string{"/a", "/b"} {
		testkit.Check(t, r.disks.Mount(mount, simdisk.New(2)))
	}
	testkit.Must(wal.Create(wal.Config{FS: r.disks, Dir: "/a/active", StoreID: store, ExtentPages: extentPages, Primaries: 2, BufferPages: 1}, wal.FormatVersion))
	r.start()
	testkit.Check(t, r.Rebuild(t.Context(), RebuildOptions{}))
	return r
}

func (r *rig) start() {
	if r.Pair != nil {
		r.Close()
	}
	r.Pair = New(Config{FS: r.disks, DataDir: "/data", LogDir: "/a/active", MirrorDir: "/b/active", LockFile: "lock"})
	testkit.Check(r.T, r.Examine(store))
	testkit.Check(r.T, r.Begin())
}

func (r *rig) openExtent() wal.DurableWriter {
	return testkit.Must(r.Open("/a/active/S0000000.LOG")).(wal.DurableWriter)
}

func page(b byte) []byte { return bytes.Repeat([]byte{b}, vfs.PageSize) }

func TestTheOrderOfADrop(t *testing.T) {
	r := newRig(t, 4)
	f := r.openExtent()
	var trace []string
	r.disks["/b"].SetHook(func(simdisk.Op) error { return simdisk.ErrIO })
	for _, mount := range []string{"/", "/a"} {
		r.disks[mount].SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSync {
				trace = append(trace, op.Path)
			}
			return nil
		})
	}
	testkit.Check(t, f.WriteDurably(page(1), vfs.PageSize))
	if got, want := strings.Join(trace, " "), "/a/active/S0000000.LOG /a/active/log.mirror /a/active/log.mirror /data/log.mirror /data/log.mirror"; got != want {
		t.Errorf("the syncs were %s, and not %s", got, want)
	}
}

func TestNothingSucceedsOnOneCopyUnlessThatIsRecorded(t *testing.T) {
	r := newRig(t, 4)
	f := r.openExtent()
	for _, mount := range []string{"/", "/b"} {
		testkit.Intercept(r.disks[mount], simdisk.OpSync, "", func() error { return simdisk.ErrIO })
	}
	for range 2 {
		testkit.WantError(t, f.WriteDurably(page(1), vfs.PageSize), "could not be recorded")
	}
}

func TestACopyThatTookHalfARecordIsStaleWithoutTheDataFolder(t *testing.T) {
	r := newRig(t, 4)
	testkit.Intercept(r.disks["/a"], simdisk.OpSyncDir, "", func() error { return simdisk.ErrIO })
	testkit.Check(t, r.recordAll())
	testkit.Check(t, r.openExtent().WriteDurably(page(1), vfs.PageSize))
	r.disks["/a"].SetHook(nil)
	testkit.Check(t, r.disks.Remove("/data/"+RecordFile))
	if r.start(); strings.Join(r.CurrentDirs(), " ") != "/b/active" {
		t.Errorf("the log goes on in %v", r.CurrentDirs())
	}
}

func TestBothDisksAreWrittenAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 4)
		f := r.openExtent()
		testkit.SlowSyncs(r.disks["/a"], "", time.Second)
		testkit.SlowSyncs(r.disks["/b"], "", 2*time.Second)
		began := time.Now()
		if testkit.Check(t, f.WriteDurably(page(1), vfs.PageSize)); time.Since(began) != 2*time.Second {
			t.Errorf("a write took %v", time.Since(began))
		}
	})
}

func TestAFullDiskIsDroppedAndComesBack(t *testing.T) {
	r := newRig(t, 4)
	r.disks["/b"].SetCapacity(r.disks["/b"].Used())
	testkit.Check(t, vfs.WriteFileAtomic(r.Pair, "/a/active/S0000002.LOG", page(1)))
	testkit.WantError(t, r.Rebuild(t.Context(), RebuildOptions{}), "no space")
	r.disks["/b"].SetCapacity(simdisk.DefaultCapacity)
	testkit.Check(t, r.Rebuild(t.Context(), RebuildOptions{}))
	testkit.Must(r.disks.Stat("/b/active/S0000002.LOG"))
}

func TestAnEmptyMountPointIsNotTakenForTheDisk(t *testing.T) {
	r := newRig(t, 4)
	delete(r.disks, "/b")
	for range 2 {
		r.start()
		testkit.WantError(t, r.Rebuild(t.Context(), RebuildOptions{}), "not mounted")
		if files := testkit.Must(r.disks.List("/b")); len(files) > 0 {
			t.Fatal(files)
		}
	}
	testkit.Check(t, r.Rebuild(t.Context(), RebuildOptions{OnAnyDisk: []string{"/b/active"}}))
	if s := r.Status(); s.Err() != nil {
		t.Fatalf("%+v", s)
	}
}

func TestARebuildHoldsUpWritesOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pages, syncTime = 4096, 100 * time.Millisecond
		r := newRig(t, pages)
		testkit.Check(t, vfs.RemoveAll(r.disks, "/b/active"))
		r.start()
		f := r.openExtent()
		testkit.SlowSyncs(r.disks["/b"], "", syncTime)
		var rebuilt atomic.Bool
		go func() {
			defer rebuilt.Store(true)
			if err := r.Rebuild(t.Context(), RebuildOptions{}); err != nil {
				t.Error(err)
			}
		}()
		for n := int64(1); !rebuilt.Load(); n++ {
			time.Sleep(time.Millisecond)
			began := time.Now()
			if testkit.Check(t, f.WriteDurably(page(byte(n)), n*vfs.PageSize)); time.Since(began) > syncTime {
				t.Fatalf("write %d took %v", n, time.Since(began))
			}
		}
		r.disks["/b"] = r.disks["/b"].PowerCut()
		if !bytes.Equal(testkit.Must(vfs.ReadFile(r.disks, "/a/active/S0000000.LOG")), testkit.Must(vfs.ReadFile(r.disks, "/b/active/S0000000.LOG"))) {
			t.Error("the copies differ")
		}
	})
}

func TestANewerRecordIsRefused(t *testing.T) {
	r := newRig(t, 4)
	b := testkit.Must(vfs.ReadFile(r.disks, "/b/active/"+RecordFile))
	b[12]++
	seal(b[:vfs.PageSize])
	testkit.Check(t, vfs.WriteFileAtomic(r.disks, "/b/active/"+RecordFile, b))
	_, err := View(r.cfg, store)
	testkit.WantError(t, err, "newer format", "/b/active/"+RecordFile)
}

func TestAReaderFollowsAFileThatIsReplacedInOneCopy(t *testing.T) {
	const path = "/a/active/S0000000.LOG"
	for name, replace := range map[string]func(*rig){
		"by the pair": func(r *rig) {
			testkit.Check(r.T, r.disks.Remove(path))
			testkit.Must(r.evenOut(r.Context()))
		},
		"by somebody": func(r *rig) {
			testkit.Check(r.T, vfs.WriteFileAtomic(r.disks, path, testkit.Must(vfs.ReadFile(r.disks, path))))
			r.Heal(path)
		},
	} {
		r := newRig(t, 4)
		reader, got := testkit.Must(r.OpenRead(path)), page(0)
		replace(r)
		testkit.Check(t, r.openExtent().WriteDurably(page(1), vfs.PageSize))
		if testkit.Must(reader.ReadAt(got, vfs.PageSize)); got[0] != 1 {
			t.Errorf("replaced %s, the file is read as it was", name)
		}
	}
}
