package layout

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/keelq/keelq/internal/testkit/repo"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan  = regexp.MustCompile("`[^`]*`")
	// A target with a colon is a URL, and is not checked.
	relativeLink = regexp.MustCompile(`\]\(([^):\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation  = regexp.MustCompile(`[^\pL\pN _-]`)
	// What precedes it rules out a path inside a URL.
	manualPath = regexp.MustCompile(`(?:^|[^\w/.-]|doc/keelq/)(docs/[\w/.-]*\w(?:#[\w-]+)?)`)

	sourceTypes = []string{".go", ".java", ".js", ".json", ".py", ".service", ".sh", ".yaml", ".yml", ".1", ""}
)

// files lists the tree, without hidden folders and what builds leave behind.
func files(t *testing.T, tree fs.FS) (names []string) {
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.Type().IsRegular():
			names = append(names, name)
		case !entry.IsDir():
		case entry.Name()[0] == '.', slices.Contains([]string{"bin", "dist", "node_modules", "target", "testdata"}, entry.Name()):
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func read(t *testing.T, tree fs.FS, name string) string {
	text, err := fs.ReadFile(tree, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// anchors gives the names that GitHub makes of a page's headings.
func anchors(page string) (names []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		name := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if seen[name]++; seen[name] > 1 {
			name = fmt.Sprintf("%s-%d", name, seen[name]-1)
		}
		names = append(names, name)
	}
	return names
}

// targets gives what a file points to, as paths from the root, each with its anchor if it has one.
func targets(t *testing.T, tree fs.FS, name string) (found []string) {
	switch ext := path.Ext(name); {
	case ext == ".md":
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(read(t, tree, name), ""), "")
		for _, match := range relativeLink.FindAllStringSubmatch(prose, -1) {
			if strings.HasPrefix(match[1], "#") {
				found = append(found, name+match[1])
			} else {
				found = append(found, path.Join(path.Dir(name), match[1]))
			}
		}
	case slices.Contains(sourceTypes, ext) && name != "test/layout/links_test.go":
		for _, match := range manualPath.FindAllStringSubmatch(read(t, tree, name), -1) {
			found = append(found, match[1])
		}
	}
	return found
}

func brokenLinks(t *testing.T, tree fs.FS) (broken []string) {
	for _, name := range files(t, tree) {
		for _, target := range targets(t, tree, name) {
			file, anchor, _ := strings.Cut(target, "#")
			if _, err := fs.Stat(tree, file); err != nil || anchor != "" && !slices.Contains(anchors(read(t, tree, file)), anchor) {
				broken = append(broken, name+" -> "+target)
			}
		}
	}
	return broken
}

func TestLinksResolve(t *testing.T) {
	for _, link := range brokenLinks(t, os.DirFS(repo.Path("."))) {
		t.Errorf("no such file or heading: %s", link)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(t, fstest.MapFS{
		"README.md": {Data: []byte("[a](docs/a.md#keelq-status---watch) [b](docs/a.md#use-1) [c](https://example.com/x) `f[0](x)`\n" +
			"[d](docs/a.md#comment) ![e](gone.png) [f](#gone)")},
		"docs/a.md": {Data: []byte("# `keelq status --watch`\n## Use\n## Use\n```sh\n# comment\n```\n[up](../README.md) [self](#use)")},
		"main.go":   {Data: []byte("// See docs/a.md, https://example.com/docs/x and docs/gone.md.")},
	})
	want := []string{"README.md -> docs/a.md#comment", "README.md -> gone.png", "README.md -> README.md#gone", "main.go -> docs/gone.md"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheIndexLinksEveryPage(t *testing.T) {
	const index = "docs/README.md"
	tree := os.DirFS(repo.Path("."))
	linked := append(targets(t, tree, index), index)
	for _, name := range files(t, tree) {
		if strings.HasPrefix(name, "docs/") && path.Ext(name) == ".md" && !slices.Contains(linked, name) {
			t.Errorf("%s has no line for %s", index, name)
		}
	}
}
