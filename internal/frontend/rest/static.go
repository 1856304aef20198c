package rest

import (
	"cmp"
	_ "embed"
	"net/http"

	"github.com/keelq/keelq/internal/frontend/console"
)

//go:embed openapi.json
var openAPI []byte

// staticRoutes serve the console and the API's description.
func staticRoutes() []Route {
	return []Route{
		{Method: "GET", Pattern: "/api/v1/openapi.json", Public: true, serve: func(c *call) error { return c.ok("application/json", openAPI) }},
		{Method: "GET", Pattern: "/", Public: true, serve: serveConsole},
		{Method: "GET", Pattern: "/console/{name}", Public: true, serve: serveConsole},
	}
}

func serveConsole(c *call) error {
	content, contentType, found := console.File(cmp.Or(c.name(), console.Page))
	if !found {
		return refuse(http.StatusNotFound, "the console has no file %.100q; it starts at /", c.name())
	}
	c.w.Header().Set("Content-Security-Policy", console.Policy)
	return c.ok(contentType, content)
}
