package errlog

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/testkit/repo"
)

func TestTheManualHasEveryID(t *testing.T) {
	manual, err := os.ReadFile(repo.Path("docs/reference/error-log.md"))
	if err != nil {
		t.Fatal(err)
	}
	id, found := regexp.MustCompile(`"((?:AMQ|KLQ)\d{4}[IWES])"`), 0
	err = filepath.WalkDir(repo.Path("internal"), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		if !bytes.Contains(source, []byte("errlog.Entry{")) {
			return err
		}
		for _, match := range id.FindAllSubmatch(source, -1) {
			if found++; !bytes.Contains(manual, []byte("| "+string(match[1])+" |")) {
				t.Errorf("docs/reference/error-log.md has no row for %s, of %s", match[1], path)
			}
		}
		return nil
	})
	if err != nil || found == 0 {
		t.Fatalf("found %d ids: %v", found, err)
	}
}
