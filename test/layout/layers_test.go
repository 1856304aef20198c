// Package layout holds the source to the architecture in docs/internals/architecture.md.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/testkit/repo"
)

const module = "github.com/keelq/keelq"

// layers lists the folders from the bottom up. A package belongs to the longest that
// contains it, and may import only its own and earlier ones.
var layers = []string{
	"/internal/base", "/internal/model", "/internal/storage", "/internal/engine", "/internal/cluster",
	"/internal/ops", "/internal/frontend", "/internal/daemon", "" /* the public API */, "/internal/cli",
	"/cmd", "/examples", "/packaging", "/internal/testkit", "/test",
}

func layerOf(t *testing.T, pkg string) int {
	t.Helper()
	dir := strings.TrimPrefix(pkg, module)
	for ; !slices.Contains(layers, dir); dir = dir[:strings.LastIndex(dir, "/")] {
		if strings.Count(dir, "/") == 1 {
			t.Fatalf("%s is in no layer; move it into one", pkg)
		}
	}
	return slices.Index(layers, dir)
}

func goList(t *testing.T, args ...string) string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	list.Dir = repo.Path(".")
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

// imports gives those of each package, without its tests'.
func imports(t *testing.T) map[string][]string {
	all := map[string][]string{}
	for line := range strings.Lines(goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		fields := strings.Fields(line)
		all[fields[0]] = fields[1:]
	}
	return all
}

func TestNoPackageImportsAHigherLayer(t *testing.T) {
	checked := 0
	for pkg, imported := range imports(t) {
		own := layerOf(t, pkg)
		for _, other := range imported {
			if !strings.HasPrefix(other, module) {
				continue
			}
			if checked++; layerOf(t, other) > own {
				t.Errorf("%s imports %s, which is in a higher layer", pkg, other)
			}
		}
	}
	if checked == 0 {
		t.Fatal("found no imports")
	}
}

// notEmbedded is what only the commands and the daemon need.
var notEmbedded = []string{
	"github.com/peterh/liner", "github.com/spf13/cobra", "github.com/schollz/progressbar", "golang.org/x/term",
	"github.com/prometheus", "go.etcd.io/raft", "github.com/go-jose/go-jose", "github.com/go-ldap/ldap",
	module + "/internal/cli", module + "/internal/daemon", module + "/internal/frontend/rest", module + "/internal/frontend/console",
	module + "/internal/frontend/channel/bridge",
}

func TestEmbeddingLinksNoPartOfTheCommandsOrTheDaemon(t *testing.T) {
	library, command := strings.Fields(goList(t, "-deps", ".")), strings.Fields(goList(t, "-deps", "./cmd/keelq"))
	for _, unwanted := range notEmbedded {
		within := func(pkg string) bool { return strings.HasPrefix(pkg+"/", unwanted+"/") }
		if i := slices.IndexFunc(library, within); i >= 0 {
			t.Errorf("a program that embeds keelq links %s; move what needs it out of the library's reach", library[i])
		}
		if !slices.ContainsFunc(command, within) {
			t.Errorf("not even the command links %s; correct the list", unwanted)
		}
	}
}
