package compat

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/testkit"
)

// buildMirrored stores only the mirror of its log, so that a start must go by the records.
func buildMirrored(t *testing.T, h home.Home, add func(dir string)) {
	q := testkit.Must(h.Create("MIRRORED", settings["CIRCULAR"]))
	q = testkit.Must(q.With(map[string]string{"LogMirrorPath": "../../mirror"})) // it moves with the home
	testkit.Check(t, q.Save())
	open(t, q).fill()
	add("mirror")
	add("qmgrs/MIRRORED")
}

func TestAStoredMirrorOpensWhole(t *testing.T) {
	for _, archive := range testkit.Must(filepath.Glob("testdata/*.tar.gz")) {
		if filepath.Base(archive) != "formats-1.tar.gz" {
			h := unpack(t, testkit.Must(os.ReadFile(archive)))
			t.Run(filepath.Base(archive), func(t *testing.T) { open(t, testkit.Must(h.Load("MIRRORED"))).verify() })
		}
	}
}
