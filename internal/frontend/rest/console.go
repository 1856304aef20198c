package rest

import (
	"cmp"
	"net/http"

	"github.com/keelq/keelq/internal/frontend/console"
)

func consoleRoutes() []Route {
	return []Route{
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
	_ = c.send(http.StatusOK, contentType, content)
	return nil
}
