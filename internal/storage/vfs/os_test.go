package vfs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestExtendWithZerosKeepsWhatIsThere(t *testing.T) {
	const size = 600_000
	name := filepath.Join(t.TempDir(), "f")
	if err := WriteFileAtomic(OS, name, []byte("kept")); err != nil {
		t.Fatal(err)
	}
	f, err := OS.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for _, size := range []int64{size, 1} {
		if err := f.(osFile).extendWithZeros(size); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := ReadFile(OS, name); string(got) != "kept"+strings.Repeat("\x00", size-4) {
		t.Errorf("%d bytes %.10q, %v", len(got), got, err)
	}
}

func TestRemoveAllFollowsNoLink(t *testing.T) {
	outside, dir := t.TempDir(), t.TempDir()
	kept := filepath.Join(outside, "f")
	if err := WriteFileAtomic(OS, kept, nil); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(outside, filepath.Join(dir, "link")); err != nil {
		t.Skip("no symbolic links here:", err)
	}
	if err := RemoveAll(OS, dir); err != nil {
		t.Fatal(err)
	}
	if _, err := OS.Stat(kept); err != nil {
		t.Error(err)
	}
}

func TestLocateFollowsLinksToWhatIsStillToBeMade(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("real", filepath.Join(dir, "link")); err != nil {
		t.Skip("no symbolic links here:", err)
	}
	for range 2 {
		place, err := OS.Locate(filepath.Join(dir, "link", "below"))
		if err != nil || place.Path != filepath.Join(dir, "real", "below") || !strings.HasPrefix(dir, place.Mount) {
			t.Errorf("%+v, %v", place, err)
		}
		if err := MkdirAll(OS, filepath.Join(dir, "real", "below")); err != nil {
			t.Fatal(err)
		}
	}
}
