// Package repo lets tests find the repository's files, and the corpus beside it, from any folder.
package repo

import (
	"os"
	"path/filepath"
	"testing"
)

// Path returns the absolute path of a file that is named from the repository's root.
func Path(name string) string {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		// Some folders have a go.mod of their own.
		if _, err := os.Stat(filepath.Join(dir, "cmd", "keelq")); err == nil {
			return filepath.Join(dir, filepath.FromSlash(name))
		}
	}
	panic("repo: the test is running outside the repository")
}

// Read returns the text of such a file.
func Read(t testing.TB, name string) string {
	t.Helper()
	b, err := os.ReadFile(Path(name))
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

// Corpus returns a folder of the real scripts and settings in ../shared/corpus. It
// skips the test only if there is no corpus at all.
func Corpus(t testing.TB, name string) string {
	t.Helper()
	corpus := Path("../shared/corpus")
	if _, err := os.Stat(corpus); os.IsNotExist(err) {
		t.Skip("../shared/corpus is absent")
	}
	if _, err := os.Stat(filepath.Join(corpus, name)); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(corpus, name)
}
