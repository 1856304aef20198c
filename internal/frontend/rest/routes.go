package rest

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Route is a row of the one table from which all requests are served.
type Route struct {
	Method string
	// Pattern is a path in which {name} stands for one segment.
	Pattern string
	// Public routes need no login, tell nothing of queues, and answer during a restart.
	Public bool

	// parameters are those that the query may have, divided by spaces.
	parameters string
	serve      func(*call) error
	// unopened, if not nil, may answer anyone while no queue manager is open.
	unopened func(*call) (answered bool)
}

// Routes lists everything that the port serves. Each route under /api/v1 is also
// in openapi.json.
func Routes() []Route {
	return slices.Concat(
		healthRoutes(),
		ibmRoutes(),
		messageRoutes(),
		leaseRoutes(),
		objectRoutes(),
		statusRoutes(),
		operationRoutes(),
		securityRoutes(),
		staticRoutes(),
	)
}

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
