package rest

import (
	_ "embed"
	"net/http"
)

//go:embed openapi.json
var openAPI []byte

func openAPIRoutes() []Route {
	return []Route{{Method: "GET", Pattern: "/api/v1/openapi.json", Public: true, serve: func(c *call) error {
		_ = c.send(http.StatusOK, "application/json", openAPI)
		return nil
	}}}
}
