package vfs_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// onBoth runs test on each implementation; in names a path in an empty folder.
func onBoth(t *testing.T, test func(t *testing.T, fsys vfs.FS, in func(string) string)) {
	for name, fsys := range map[string]vfs.FS{"os": vfs.OS, "simdisk": simdisk.New(1)} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, vfs.MkdirAll(fsys, dir))
			test(t, fsys, func(name string) string { return filepath.Join(dir, name) })
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	expect(t, err, nil)
}

func expect(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func second[T any](_ T, err error) error { return err }

func expectFile(t *testing.T, fsys vfs.FS, name string, want []byte) {
	t.Helper()
	got, err := vfs.ReadFile(fsys, name)
	check(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("%s holds %d bytes %.40q, want %d bytes %.40q", name, len(got), got, len(want), want)
	}
}

func TestFileActsLikeAByteSlice(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, in func(string) string) {
		f, err := fsys.Create(in("f"))
		check(t, err)
		defer f.Close()
		source := rand.NewChaCha8([32]byte{})
		random := rand.New(source)
		var model []byte
		grow := func(size int) { model = append(model, make([]byte, max(0, size-len(model)))...) }
		for range 400 {
			offset, b := random.IntN(20000), make([]byte, 1+random.IntN(9000))
			switch random.IntN(12) {
			case 0, 1:
				check(t, f.Truncate(int64(offset)))
				grow(offset)
				model = model[:offset]
			case 2:
				check(t, f.Allocate(int64(offset)))
				grow(offset)
			case 3:
				check(t, f.Sync())
			case 4:
				check(t, f.WriteBack())
				check(t, f.DropCache())
			case 5, 6:
				n, err := f.ReadAt(b, int64(offset))
				want := model[min(offset, len(model)):min(offset+len(b), len(model))]
				if !bytes.Equal(b[:n], want) || errors.Is(err, io.EOF) != (n < len(b)) {
					t.Fatalf("read %d bytes with error %v, want %d", n, err, len(want))
				}
			default:
				if random.IntN(4) > 0 {
					check(t, second(source.Read(b)))
				}
				check(t, second(f.WriteAt(b, int64(offset))))
				grow(offset + len(b))
				copy(model[offset:], b)
			}
			expectFile(t, fsys, in("f"), model)
		}
	})
}

func TestMissingNamesAreNamed(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, in func(string) string) {
		name := in("absent/x")
		for i, err := range []error{
			second(fsys.Create(name)), second(fsys.Open(name)), second(fsys.OpenRead(name)),
			second(fsys.List(name)), second(fsys.Stat(name)), second(fsys.Lock(name)), second(fsys.Space(name)),
			fsys.Rename(name, in("y")), fsys.Remove(name), fsys.Mkdir(name), fsys.SyncDir(name),
		} {
			if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), name) {
				t.Errorf("call %d: %v", i, err)
			}
		}
	})
}

func TestFolders(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, in func(string) string) {
		check(t, vfs.MkdirAll(fsys, in("a/c/d")))
		expect(t, fsys.Mkdir(in("a")), fs.ErrExist)
		check(t, vfs.WriteFileAtomic(fsys, in("a/b"), []byte("older")))
		check(t, vfs.WriteFileAtomic(fsys, in("a/b"), []byte("new")))
		if vfs.MkdirAll(fsys, in("a/b")) == nil {
			t.Error("a file passed for a folder")
		}
		expect(t, fsys.Remove(in("a")), fs.ErrExist)
		check(t, fsys.Rename(in("a"), in("z")))
		got, err := fsys.List(in("z"))
		check(t, err)
		if want := []vfs.Info{{Name: "b", Size: 3}, {Name: "c", IsDir: true}}; !slices.Equal(got, want) {
			t.Errorf("listed %v, want %v", got, want)
		}
		space, err := fsys.Space(in("z"))
		if err != nil || space.Free <= 0 || space.Free > space.Total {
			t.Errorf("space %+v, %v", space, err)
		}
		check(t, vfs.RemoveAll(fsys, in("z")))
		check(t, vfs.RemoveAll(fsys, in("z")))
		expect(t, second(fsys.Stat(in("z"))), fs.ErrNotExist)
	})
}

func TestHandles(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, in func(string) string) {
		check(t, vfs.WriteFileAtomic(fsys, in("f"), []byte("kept")))
		f, err := fsys.OpenRead(in("f"))
		check(t, err)
		if second(f.WriteAt([]byte("x"), 0)) == nil {
			t.Error("wrote through a handle for reading")
		}
		check(t, fsys.Remove(in("f")))
		check(t, second(f.ReadAt(make([]byte, 4), 0)))
		check(t, f.Close())
		expect(t, f.Sync(), fs.ErrClosed)
		expect(t, f.Close(), fs.ErrClosed)

		check(t, vfs.WriteFileAtomic(fsys, in("g"), []byte("emptied")))
		f, err = fsys.Create(in("g"))
		check(t, err)
		check(t, f.Close())
		expectFile(t, fsys, in("g"), nil)
	})
}

func TestLockIsExclusive(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, in func(string) string) {
		for range 2 {
			lock, err := fsys.Lock(in("lock"))
			check(t, err)
			expect(t, second(fsys.Lock(in("lock"))), vfs.ErrLocked)
			check(t, lock.Close())
		}
	})
}

func TestWriteFileAtomicIsOldOrNewAfterAnyPowerCut(t *testing.T) {
	older, newer := bytes.Repeat([]byte("o"), 5000), bytes.Repeat([]byte("n"), 9000)
	for seed := range uint64(600) {
		disk := simdisk.New(seed)
		check(t, vfs.WriteFileAtomic(disk, "f", older))
		left := int(seed % 6)
		disk.SetHook(func(simdisk.Op) error {
			if left--; left < 0 {
				disk.PowerCut()
			}
			return nil
		})
		failed := vfs.WriteFileAtomic(disk, "f", newer) != nil
		got, err := vfs.ReadFile(disk.PowerCut(), "f")
		if allowed := bytes.Equal(got, newer) || failed && bytes.Equal(got, older); !allowed {
			t.Fatalf("seed %d: found %.20q, %v", seed, got, err)
		}
	}
}

func TestMkdirAllSyncsWhatAKilledProcessMade(t *testing.T) {
	for seed := range uint64(50) {
		disk := simdisk.New(seed)
		check(t, disk.Mkdir("/a"))
		check(t, disk.Mkdir("/a/b"))
		disk = disk.Kill()
		check(t, vfs.MkdirAll(disk, "/a/b"))
		check(t, second(disk.PowerCut().Stat("/a/b")))
	}
}

func TestADeletedFileIsWrittenAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, in func(string) string) {
		name := in("folder/f")
		check(t, errors.Join(fsys.Mkdir(in("folder")), vfs.WriteFileAtomic(fsys, name, []byte("kept"))))
		f, err := fsys.OpenRead(name)
		check(t, err)
		defer f.Close()
		wantName := func(want bool) {
			t.Helper()
			if got, err := f.HasName(name); err != nil || got != want {
				t.Fatalf("HasName gave %v, %v", got, err)
			}
		}
		wantName(true)
		check(t, vfs.RemoveAll(fsys, in("folder")))
		wantName(false)
		check(t, vfs.WriteAgain(fsys, f, name))
		wantName(false)
		expectFile(t, fsys, name, []byte("kept"))
	})
}
