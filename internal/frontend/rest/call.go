package rest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/admin"
)

// call is one request. A route's function either answers it or returns an error.
type call struct {
	*server
	w http.ResponseWriter
	r *http.Request

	// These are set for routes that are not public.
	settles bool // its route does
	manager *engine.Manager
	client  engine.Client
	query   url.Values
	// malformed is the first fault among the parameters that have been read.
	malformed error

	opened   *engine.Session
	received int64
	bodyRead bool
}

func (c *call) ctx() context.Context { return c.r.Context() }

// admin acts with the caller's rights.
func (c *call) admin() *admin.Admin {
	return c.companionsOf(c.manager).admin.As(c.client)
}

// session lasts until the request has been answered.
func (c *call) session() (s *engine.Session, err error) {
	if c.opened == nil {
		c.opened, err = c.manager.Connect(c.client)
	}
	return c.opened, err
}

// closeSession comes before an answer where it can, since the client's next request may need its place on the channel.
func (c *call) closeSession() {
	if c.opened != nil {
		c.opened.Close()
	}
}

func (c *call) finish() {
	c.closeSession()
	c.receiving.Add(-c.received)
}

// parseQuery refuses an unknown parameter, since a misspelt correlationId would
// take somebody else's message.
func (c *call) parseQuery(route *Route) (err error) {
	if route.Public {
		return nil
	}
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return badRequest("the query cannot be read: %v; percent-encode its values", err)
	}
	known := strings.Fields(route.parameters)
	for name, values := range c.query {
		switch {
		case name == "name" && c.r.PathValue("name") == "-":
			// Browsers remove "." and ".." from a path, however they are written.
			c.r.SetPathValue("name", values[0])
		case !slices.Contains(known, name):
			return badRequest("there is no parameter %.40q here; this route takes %s", name, cmp.Or(strings.Join(known, ", "), "none"))
		case len(values) > 1 && name != "property":
			return badRequest("the parameter %s is given %d times; give it once", name, len(values))
		case values[0] == "":
			return badRequest("the parameter %s is empty; give it a value, or leave it out", name)
		case parameterWords[name] != nil && !slices.Contains(parameterWords[name], values[0]):
			return badRequest("%s is %.40q; give %s", name, values[0], strings.Join(parameterWords[name], " or "))
		}
	}
	return nil
}

// name is the queue or other object in the path.
func (c *call) name() string { return c.r.PathValue("name") }

func (c *call) reject(format string, args ...any) {
	c.malformed = cmp.Or(c.malformed, badRequest(format, args...))
}

func (c *call) number(name string, fallback, least, most int64) int64 {
	if !c.query.Has(name) {
		return fallback
	}
	n, err := strconv.ParseInt(c.query.Get(name), 10, 64)
	if err != nil || n < least || n > most {
		c.reject("%s is %.40q; give a whole number from %d to %d", name, c.query.Get(name), least, most)
	}
	return n
}

// duration reads "1500ms", "30s" and the like. A bare number is refused, since
// other APIs disagree on its unit.
func (c *call) duration(name string, fallback, least, most time.Duration) time.Duration {
	if !c.query.Has(name) {
		return fallback
	}
	d, err := time.ParseDuration(c.query.Get(name))
	if err != nil || d < least || d > most {
		c.reject("%s is %.40q; give a time with its unit, such as 500ms or 30s, from %v to %v", name, c.query.Get(name), least, most)
	}
	return d
}

func (c *call) flag(name string) bool { return c.query.Get(name) == "true" }

// decode reads a JSON body into v. No body is the same as {}.
func (c *call) decode(v any, limit int64) error {
	body, err := c.body(limit)
	if err != nil || len(body) == 0 {
		return err
	}
	if !utf8.Valid(body) {
		return badRequest("the body is not UTF-8; convert it, and give a message's bytes as bodyBase64")
	}
	if err := textfile.CheckEscapes(body); err != nil {
		return badRequest("%v", err)
	}
	d := json.NewDecoder(bytes.NewReader(body))
	d.DisallowUnknownFields()
	d.UseNumber()
	err = d.Decode(v)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return badRequest("%.60s cannot be a JSON %.40s; see /api/v1/openapi.json", cmp.Or(mismatch.Field, "the body"), mismatch.Value)
	}
	if err != nil {
		return badRequest("the body is not the JSON that this route takes: %.200s; see /api/v1/openapi.json", err)
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return badRequest("the body goes on after its JSON value; send one value")
	}
	return nil
}

// withBody is a route that takes a JSON body which carries no message.
func withBody[T any](serve func(*call, T) error) func(*call) error {
	return func(c *call) error {
		var request T
		if err := c.decode(&request, maxCommandBody); err != nil {
			return err
		}
		return serve(c, request)
	}
}

// response is ready to be sent.
type response struct {
	contentType string
	body        []byte
	header      http.Header
}

// send returns an error if the client has certainly not received all of the answer.
func (c *call) send(status int, a response) error {
	maps.Copy(c.w.Header(), a.header)
	c.w.Header().Set("Content-Type", a.contentType)
	c.w.Header().Set("Content-Length", strconv.Itoa(len(a.body)))
	c.w.WriteHeader(status)
	return c.write(a.body)
}

func (c *call) write(body []byte) error {
	if _, err := c.w.Write(body); err != nil {
		return err
	}
	return http.NewResponseController(c.w).Flush()
}

func jsonResponse(v any) (response, error) {
	body, err := json.Marshal(v)
	return response{contentType: "application/json", body: append(body, '\n')}, err
}

// ok sends an answer that could be made. A client that has gone is not an error.
func (c *call) ok(a response, err error) error {
	if c.closeSession(); err == nil {
		_ = c.send(http.StatusOK, a)
	}
	return err
}

// json answers with v, and likewise minds no client that has gone.
func (c *call) json(status int, v any) error {
	a, err := jsonResponse(v)
	if c.closeSession(); err == nil {
		_ = c.send(status, a)
	}
	return err
}

// result answers with what an operation returned.
func (c *call) result(v any, err error) error {
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, v)
}

// created is result for an operation that has made something.
func (c *call) created(v any, err error) error {
	if err != nil {
		return err
	}
	return c.json(http.StatusCreated, v)
}

// done answers an operation that has no result.
func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}
