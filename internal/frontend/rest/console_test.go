package rest

import (
	"regexp"
	"testing"

	"github.com/keelq/keelq/internal/frontend/console"
)

// The console's behaviour is tested in a browser: see make console-test.
func TestTheConsoleHasEveryFileThatItLoads(t *testing.T) {
	r := start(t)
	r.withUsers()
	references := regexp.MustCompile(`(?:(?:src|href)="|from "\./)(?:console/)?([^"]+)"`)
	seen := map[string]bool{}
	var follow func(path string)
	follow = func(path string) {
		if seen[path] {
			return
		}
		seen[path] = true
		file := r.do(200, "GET "+path, "").hasHeader("Content-Security-Policy", console.Policy)
		if file.header.Get("Content-Type") == "" {
			t.Errorf("%s has no type", path)
		}
		for _, match := range references.FindAllStringSubmatch(file.body, -1) {
			follow("/console/" + match[1])
		}
	}
	if follow("/"); !seen["/console/dom.js"] {
		t.Errorf("only these were reached: %v", seen)
	}
	r.do(404, "GET /console/..%2Fconsole.go", "")
	r.do(404, "GET /console/.", "")
}
