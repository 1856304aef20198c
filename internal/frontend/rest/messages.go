package rest

import (
	"cmp"
	"encoding/json"
	"math"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/ops/msgfile"
)

// maxLifetime bounds ttl and delay.
const maxLifetime = 100 * 365 * 24 * time.Hour

func (c *call) putBody(to messaging.Destination) error {
	body, err := c.messageBody()
	if err != nil {
		return err
	}
	m, err := c.messageOf(body)
	if err != nil {
		return err
	}
	duplicate, err := c.put(to, &m)
	return c.created(struct {
		ID        string `json:"id"`
		Duplicate bool   `json:"duplicate,omitempty"`
	}{m.ID(), duplicate}, err)
}

// formType is what curl sends when it is not told a type.
const formType = "application/x-www-form-urlencoded"

func isTextType(contentType string) bool {
	t, _, _ := mime.ParseMediaType(contentType)
	return strings.HasPrefix(t, "text/") || strings.HasSuffix(t, "json") || strings.HasSuffix(t, "xml") || t == formType
}

// messageOf describes the body with the request's parameters.
func (c *call) messageOf(body []byte) (message.Message, error) {
	q, now := c.query, time.Now().UnixMilli()
	f := message.Fields{
		ID: cmp.Or(q.Get("id"), message.NewID()), CorrelationID: q.Get("correlationId"), ReplyTo: q.Get("replyTo"),
		GroupID: q.Get("groupId"), Subject: q.Get("subject"), CreationTime: now, Body: body, Properties: map[string]any{},
		ContentType: c.r.Header.Get("Content-Type"), ContentEncoding: c.r.Header.Get("Content-Encoding"),
	}
	switch kind, text := c.query.Get("bodyType"), utf8.Valid(body); {
	case kind == "text" && !text:
		c.reject("the body is not UTF-8; convert it, or give bodyType=bytes")
	case kind == "text", kind == "" && text && isTextType(f.ContentType):
		f.BodyKind = message.Text
	}
	if f.ContentType == formType {
		f.ContentType = ""
	}
	for _, property := range q["property"] {
		name, value, found := strings.Cut(property, "=")
		if _, twice := f.Properties[name]; twice || !found || name == "" {
			c.reject("property is %.60q; write property=NAME=VALUE, once for each name", property)
		}
		f.Properties[name] = value
	}
	if ttl := c.duration("ttl", 0, time.Millisecond, maxLifetime); ttl > 0 {
		f.AbsoluteExpiry = now + ttl.Milliseconds()
	}
	if delay := c.duration("delay", 0, 0, maxLifetime); delay > 0 {
		f.Annotations = map[string]any{message.DeliveryTimeAnnotation: now + delay.Milliseconds()}
	}
	m, err := message.Build(&f)
	if err != nil {
		return m, &refusal{http.StatusBadRequest, err}
	}
	m.Priority = uint8(c.number("priority", message.DefaultPriority, 0, message.MaxPriority))
	switch c.query.Get("persistent") {
	case "true":
		m.Persistence = message.Persistent
	case "false":
		m.Persistence = message.NonPersistent
	}
	return m, c.malformed
}

// chosen are the messages that the path and the parameters choose.
func (c *call) chosen() messaging.Source {
	q := c.query
	return messaging.Source{Queue: c.name(), MessageID: q.Get("messageId"), CorrelationID: q.Get("correlationId"), Selector: q.Get("selector"), Handle: q.Get("handle")}
}

// delivered is a message in an answer.
type delivered struct {
	Lease   string    `json:"lease,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	Handle  string    `json:"handle,omitempty"`
	// BodySize is the whole body's, also if it has been Truncated.
	BodySize  uint32          `json:"bodySize"`
	Truncated bool            `json:"truncated,omitempty"`
	Message   json.RawMessage `json:"message"`
}

func describe(m *message.Message, of *engine.Delivery, maxBody int) (d delivered, err error) {
	d.BodySize = m.BodySize
	d.Message, d.Truncated, err = msgfile.EncodeJSON(m, msgfile.Remarks{Backouts: of.Backouts, HeldUntil: of.HeldUntil()}, maxBody)
	return d, err
}

type browsePage struct {
	Items []delivered `json:"items"`
	// Next is the skip of the next page, if there is one.
	Next int64 `json:"next,omitempty"`
}

func browse(c *call) error {
	source, raw := c.chosen(), c.query.Get("format") == "raw"
	source.Whole = true
	limit, skip := int(c.number("limit", defaultPage, 1, maxPage)), c.number("skip", 0, 0, math.MaxInt64)
	maxBody := int(c.number("maxBody", math.MaxInt32, 0, math.MaxInt32))
	from, err := c.open(source, engine.ConsumerOptions{Browse: true})
	if err != nil {
		return err
	}
	page, size := browsePage{Items: []delivered{}}, 0
	for position := int64(0); page.Next == 0; position++ {
		d, m, err := from.Take(c.ctx(), 0)
		switch {
		case err != nil, d == nil && raw:
			return c.done(err)
		case d == nil:
			return c.json(http.StatusOK, page)
		case position < skip:
		case raw:
			return c.ok(rawResponse(&m, d.Backouts))
		case len(page.Items) == limit || size > maxPageBytes:
			page.Next = position
		default:
			item, err := describe(&m, d, maxBody)
			if err != nil {
				return err
			}
			item.Handle = from.Handle(d, &m).String()
			page.Items, size = append(page.Items, item), size+len(item.Message)
		}
	}
	return c.json(http.StatusOK, page)
}

// maxRawHeader is where a value is cut. The JSON form has it whole.
const maxRawHeader = 1 << 10

// rawResponse is a body as it is. The sender's type is only reported, since a browser
// would act on it.
func rawResponse(m *message.Message, backouts uint32) (response, error) {
	f, err := m.Fields()
	header := http.Header{}
	for name, value := range map[string]string{
		"Keelq-Id": f.ID, "Keelq-Correlation-Id": f.CorrelationID, "Keelq-Reply-To": f.ReplyTo, "Keelq-Content-Type": f.ContentType,
		"Keelq-Backout-Count": strconv.FormatUint(uint64(backouts), 10), "Keelq-Redelivered": strconv.FormatBool(m.Redelivered),
		"Content-Disposition": "attachment",
	} {
		if value != "" {
			header.Set(name, headerText(value[:min(len(value), maxRawHeader)]))
		}
	}
	return response{"application/octet-stream", f.Body, header}, err
}

// selection says which of a queue's messages to move.
type selection struct {
	MessageID     string `json:"messageId"`
	CorrelationID string `json:"correlationId"`
	Selector      string `json:"selector"`
	Handle        string `json:"handle"`
	Count         uint32 `json:"count"`
	Atomic        bool   `json:"atomic"`
}

type moveRequest struct {
	selection
	To   string `json:"to"`
	Copy bool   `json:"copy"`
}

func move(c *call, request moveRequest) error {
	if request.To == "" {
		return badRequest(`the move has no destination; send {"to":"QUEUE"}`)
	}
	return c.move(request.selection, request.To, request.Copy)
}

func retry(c *call, request selection) error { return c.move(request, "", false) }

func (c *call) move(s selection, to string, keep bool) error {
	client, err := c.messaging()
	if err != nil {
		return err
	}
	source := messaging.Source{Queue: c.name(), MessageID: s.MessageID, CorrelationID: s.CorrelationID, Selector: s.Selector, Handle: s.Handle, Count: int64(s.Count)}
	result, err := client.Move(c.ctx(), messaging.MoveParams{Source: source, To: to, Copy: keep, Atomic: s.Atomic}, func(_, _ int64) {})
	if err != nil && result.Moved > 0 {
		// Not a 503, which would say that nothing was done.
		return refuse(http.StatusConflict, "the first %d messages were moved, and then: %w", result.Moved, err)
	}
	return c.result(result, err)
}
