// Package console is the web console: static files that use /api/v1 as any other
// client does. See docs/guides/console.md.
package console

import (
	"embed"
	"path"
)

//go:embed static
var static embed.FS

// Policy lets the page load only its own files, and makes the browser refuse to
// parse any string as HTML. So a slip in the scripts cannot run a message's body.
const Policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Page is the file that loads the others, from console/NAME beside it.
const Page = "index.html"

// The system's own table varies, and a browser runs no module of the wrong type.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// File returns one of the console's files.
func File(name string) (content []byte, contentType string, found bool) {
	content, err := static.ReadFile("static/" + name)
	return content, contentTypes[path.Ext(name)], err == nil
}
