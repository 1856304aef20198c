package layout

import (
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/testkit/repo"
)

func TestTheArchitecturePageNamesEveryPackage(t *testing.T) {
	page := repo.Read(t, "docs/internals/architecture.md")
	for pkg := range imports(t) {
		dir, internal := strings.CutPrefix(pkg, module+"/internal/")
		if internal && !strings.HasPrefix(dir, "testkit/") && !regexp.MustCompile("[`/]"+path.Base(dir)+"`").MatchString(page) {
			t.Errorf("it lacks %s", dir)
		}
	}
}

func TestTheFilesThatTheWalksAndRecipesNameExist(t *testing.T) {
	text := repo.Read(t, "docs/internals/architecture.md") + repo.Read(t, "CONTRIBUTING.md")
	files := regexp.MustCompile("`((?:model|storage|engine|ops|frontend)/[a-z_/]+\\.go)`").FindAllStringSubmatch(text, -1)
	if len(files) == 0 {
		t.Fatal("they name none")
	}
	for _, file := range files {
		if _, err := os.Stat(repo.Path("internal/" + file[1])); err != nil {
			t.Error(err)
		}
	}
}
