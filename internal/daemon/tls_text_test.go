package daemon

import (
	"os"
	"path/filepath"
	"testing"
)

// Behind a byte order mark, the first authority of a bundle would be passed over.
func TestPEMFilesMayHaveAByteOrderMark(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.crt")
	for _, saved := range []string{"\uFEFF--", "\xff\xfe-\x00-\x00"} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		files := tlsFiles{paths: [3]string{2: path}}
		if content, err := files.read(); err != nil || string(content[2]) != "--" {
			t.Errorf("%q gives %q, %v", saved, content, err)
		}
	}
}
