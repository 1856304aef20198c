package rest

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// router matches paths as they were sent. http.ServeMux would clean them first,
// and so cannot reach a queue whose name is ".." or "/".
type router []pattern

type pattern struct {
	Route
	segments []string
}

func newRouter(routes []Route) (r router) {
	for _, route := range routes {
		r = append(r, pattern{route, strings.Split(route.Pattern, "/")})
	}
	return r
}

// find sets the request's path values.
func (rt router) find(w http.ResponseWriter, r *http.Request) (*Route, error) {
	segments := splitPath(r.URL)
	if last := len(segments) - 1; isIBM(r) && segments[last] == "" {
		segments = segments[:last] // IBM's server ignores a last /
	}
	var allowed []string
	for i := range rt {
		p := &rt[i]
		if !slices.EqualFunc(p.segments, segments, matchSegment) {
			continue
		}
		if r.Method != p.Method && (r.Method != http.MethodHead || p.Method != http.MethodGet) {
			allowed = append(allowed, p.Method)
			continue
		}
		for i, s := range p.segments {
			if isWildcard(s) {
				r.SetPathValue(s[1:len(s)-1], segments[i])
			}
		}
		return &p.Route, nil
	}
	if allowed == nil {
		return nil, refuse(http.StatusNotFound, "there is nothing at %.200q; /api/v1/openapi.json lists what there is, and a / in a name is written %%2F", r.URL.EscapedPath())
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return nil, refuse(http.StatusMethodNotAllowed, "this path does not take %.20s; use %s", r.Method, strings.Join(allowed, " or "))
}

func isWildcard(segment string) bool { return strings.HasPrefix(segment, "{") }

func matchSegment(pattern, segment string) bool {
	return pattern == segment || isWildcard(pattern) && segment != ""
}

// splitPath prefers RawPath, since EscapedPath forgets each %2F of a path that also
// has a character which the client should have escaped.
func splitPath(u *url.URL) []string {
	if u.RawPath == "" {
		return strings.Split(u.Path, "/")
	}
	segments := strings.Split(u.RawPath, "/")
	for i, s := range segments {
		segments[i], _ = url.PathUnescape(s) // net/http has refused a bad escape
	}
	return segments
}
