package rest

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

func withKind(serve func(*call, object.Kind) error) func(*call) error {
	return func(c *call) error {
		var kind object.Kind
		if err := kind.UnmarshalText([]byte(c.r.PathValue("type"))); err != nil {
			return err
		}
		return serve(c, kind)
	}
}

func definitions(kinds ...object.Kind) lister {
	return func(a *admin.Admin, q admin.Query) ([]admin.Object, error) { return a.List(kinds, q) }
}

func listObjects(c *call) error {
	kinds := object.Kinds
	if c.query.Has("type") {
		kinds = nil
		for keyword := range strings.SplitSeq(c.query.Get("type"), ",") {
			var kind object.Kind
			if err := kind.UnmarshalText([]byte(keyword)); err != nil {
				return err
			}
			kinds = append(kinds, kind)
		}
	}
	return paged(definitions(kinds...))(c)
}

func showObject(c *call, kind object.Kind) error {
	return c.one(kind.String(), c.name(), definitions(kind))
}

// attributeValues takes numbers too, so that what a listing gave can be sent back.
type attributeValues map[string]any

func (values attributeValues) text() (map[string]string, error) {
	attrs := make(map[string]string, len(values))
	for name, value := range values {
		switch value := value.(type) {
		case string:
			attrs[name] = value
		case json.Number:
			attrs[name] = value.String()
		default:
			return nil, badRequest("attribute %.40q is neither a string nor a number; give it as MQSC does", name)
		}
	}
	return attrs, nil
}

type definition struct {
	admin.DefineRequest
	Values attributeValues `json:"attributes"`
}

func defineObject(c *call, request definition) (err error) {
	if request.Attrs, err = request.Values.text(); err != nil {
		return err
	}
	return c.created(c.admin().Define(c.ctx(), request.DefineRequest))
}

func alterObject(c *call, kind object.Kind) error {
	var request struct {
		Values attributeValues `json:"attributes"`
	}
	if err := c.decode(&request, maxCommandBody); err != nil {
		return err
	}
	attrs, err := request.Values.text()
	if err != nil {
		return err
	}
	if kind == object.QMgr && c.name() != c.manager.Name() {
		return c.unknown(kind.String(), c.name())
	}
	return c.result(c.admin().Alter(c.ctx(), admin.AlterRequest{Kind: kind, Name: c.name(), Attrs: attrs}))
}

func deleteObject(c *call, kind object.Kind) error {
	return c.result(c.admin().Delete(c.ctx(), admin.DeleteRequest{Kind: kind, Name: c.name(), Purge: c.flag("purge")}))
}

// attribute describes one to a client that builds a form.
type attribute struct {
	Name    string   `json:"name"`
	Help    string   `json:"help"`
	Range   string   `json:"range"`
	Choices []string `json:"choices,omitempty"`
	Default string   `json:"default"`
	Effect  string   `json:"effect"`
}

var effectNames = map[object.Effect]string{
	object.Acts: "acts", object.Kept: "kept", object.Warned: "warned", object.ReadOnly: "readOnly", object.Refused: "refused",
}

func listAttributes(c *call, kind object.Kind) error {
	var items []attribute
	for _, a := range object.Attrs(kind) {
		item := attribute{Name: a.Name, Help: a.Help, Range: a.Range(), Default: a.Default, Effect: effectNames[a.Effect]}
		switch a.Type {
		case object.Keyword:
			item.Choices = a.Keywords
		case object.Flag:
			item.Choices = []string{"YES", "NO"}
		}
		items = append(items, item)
	}
	return c.json(http.StatusOK, map[string]any{"items": items})
}
