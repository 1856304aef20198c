package rest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

type node = map[string]any

var document = sync.OnceValue(func() (doc node) {
	if err := json.Unmarshal(openAPI, &doc); err != nil {
		panic(err)
	}
	return doc
})

// at follows keys and references, and returns nil if there is nothing there.
func at(v any, keys ...string) node {
	n, _ := v.(node)
	if ref, ok := n["$ref"].(string); ok {
		n = at(document(), strings.Split(ref, "/")[1:]...)
	}
	if len(keys) == 0 {
		return n
	}
	return at(n[keys[0]], keys[1:]...)
}

func operationOf(route *Route) node {
	return at(document(), "paths", route.Pattern, strings.ToLower(route.Method))
}

func TestOpenAPIHasTheRoutesAndTheirParameters(t *testing.T) {
	undone := map[string]bool{}
	for path, operations := range at(document(), "paths") {
		for method := range at(operations) {
			undone[strings.ToUpper(method)+" "+path] = true
		}
	}
	for _, route := range Routes() {
		name, operation := route.Method+" "+route.Pattern, operationOf(&route)
		if delete(undone, name); operation == nil {
			if strings.HasPrefix(route.Pattern, "/api/v1/") {
				t.Errorf("openapi.json lacks %s", name)
			}
			continue
		}
		var want, got []string
		for name := range strings.FieldsSeq(route.parameters) {
			want = append(want, "query "+name)
		}
		for segment := range strings.SplitSeq(route.Pattern, "/") {
			if isWildcard(segment) {
				want = append(want, "path "+strings.Trim(segment, "{}"))
			}
		}
		if route.Method != http.MethodGet {
			want = append(want, "header "+csrfHeader)
		}
		parameters, _ := operation["parameters"].([]any)
		for _, p := range parameters {
			got = append(got, fmt.Sprint(at(p)["in"], " ", at(p)["name"]))
		}
		slices.Sort(want)
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%s is documented with %q, and takes %q", name, got, want)
		}
		if _, public := operation["security"]; public != route.Public {
			t.Errorf("%s is documented as public: %v", name, public)
		}
	}
	if len(undone) > 0 {
		t.Errorf("documented, and not served: %q", slices.Sorted(maps.Keys(undone)))
	}
	start(t).do(200, "GET openapi.json", "").has(`"openapi": "3.1.0"`)
}

// conforms checks every answer that the tests get, and each body that was accepted.
func conforms(req *http.Request, sent string, a answer) error {
	route, _ := newRouter(Routes()).find(httptest.NewRecorder(), req)
	if route == nil || operationOf(route) == nil {
		return nil
	}
	operation := operationOf(route)
	response := at(operation, "responses", strconv.Itoa(a.status))
	if response == nil && a.status >= 400 {
		response = at(operation, "responses", "default")
	}
	mediaType, _, _ := strings.Cut(a.header.Get("Content-Type"), ";")
	if response == nil || mediaType != "" && at(response, "content", mediaType) == nil {
		return fmt.Errorf("it has no answer %d of type %q", a.status, mediaType)
	}
	err := validateText(at(response, "content", mediaType, "schema"), a.body)
	if a.status < 300 {
		err = errors.Join(err, validateText(at(operation, "requestBody", "content", "application/json", "schema"), sent))
	}
	return err
}

func validateText(schema node, text string) error {
	if schema == nil || text == "" {
		return nil
	}
	var v any
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return err
	}
	return validate(schema, v, "$")
}

// validate knows as much of JSON Schema as the document uses.
func validate(schema node, v any, path string) (err error) {
	kind := "null"
	switch v := v.(type) {
	case string:
		kind = "string"
	case bool:
		kind = "boolean"
	case float64:
		if kind = "number"; v == math.Trunc(v) && schema["type"] != kind {
			kind = "integer"
		}
	case []any:
		kind = "array"
		for _, item := range v {
			err = errors.Join(err, validate(at(schema, "items"), item, path+"[]"))
		}
	case node:
		kind, err = "object", validateObject(schema, v, path)
	}
	kinds, _ := schema["type"].([]any)
	if schema["type"] != nil && !slices.Contains(kinds, any(kind)) && fmt.Sprint(schema["type"]) != kind {
		return fmt.Errorf("%s is %s, not %v", path, kind, schema["type"])
	}
	if choices, ok := schema["enum"].([]any); ok && !slices.Contains(choices, v) {
		return fmt.Errorf("%s is %v, not one of %v", path, v, choices)
	}
	return err
}

func validateObject(schema, v node, path string) (err error) {
	required, _ := schema["required"].([]any)
	for _, name := range required {
		if _, ok := v[name.(string)]; !ok {
			return fmt.Errorf("%s lacks %s", path, name)
		}
	}
	for name, value := range v {
		property := at(schema, "properties", name)
		if property == nil {
			if schema["additionalProperties"] == false {
				return fmt.Errorf("%s.%s is not documented", path, name)
			}
			property = at(schema, "additionalProperties")
		}
		err = errors.Join(err, validate(property, value, path+"."+name))
	}
	return err
}
