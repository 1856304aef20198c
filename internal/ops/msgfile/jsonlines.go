package msgfile

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/textfile"
	"github.com/keelq/keelq/internal/model/message"
)

// record is a message in JSON: a line of JSON Lines, or without its body a
// comment in a dmpmqmsg file.
type record struct {
	Body       any     `json:"body,omitempty"` // a string, or when read a *json.RawMessage
	BodyBase64 *[]byte `json:"bodyBase64,omitempty"`
	BodyType   string  `json:"bodyType,omitempty"`

	ID            string      `json:"id,omitempty"`
	CorrelationID string      `json:"correlationId,omitempty"`
	Persistent    *bool       `json:"persistent,omitempty"`
	Priority      json.Number `json:"priority,omitempty"`

	PutTime   instant  `json:"putTime,omitempty"`
	Expiry    *instant `json:"expiry,omitempty"`
	DeliverAt *instant `json:"deliverAt,omitempty"`

	GroupID         string  `json:"groupId,omitempty"`
	GroupSequence   uint32  `json:"groupSequence,omitempty"`
	ReplyTo         string  `json:"replyTo,omitempty"`
	ReplyToGroupID  string  `json:"replyToGroupId,omitempty"`
	To              string  `json:"to,omitempty"`
	Subject         string  `json:"subject,omitempty"`
	ContentType     string  `json:"contentType,omitempty"`
	ContentEncoding string  `json:"contentEncoding,omitempty"`
	UserID          string  `json:"userId,omitempty"`
	UserIDBase64    []byte  `json:"userIdBase64,omitempty"`
	CreationTime    instant `json:"creationTime,omitempty"`
	AbsoluteExpiry  instant `json:"absoluteExpiry,omitempty"`

	Properties  values `json:"properties,omitempty"`
	Annotations values `json:"annotations,omitempty"`

	// These are for the file's readers, and do not become part of the message.
	Destination string  `json:"destination,omitempty"`
	Backouts    uint32  `json:"backoutCount,omitempty"`
	Redelivered bool    `json:"redelivered,omitempty"`
	HeldUntil   instant `json:"heldUntil,omitempty"`
	Handle      string  `json:"handle,omitempty"`
	Queue       string  `json:"queue,omitempty"`
	Exported    instant `json:"exported,omitempty"`
	Version     int     `json:"version"`

	Exact *exactEncoding `json:"amqp,omitempty"`
}

var bodyTypes = []string{message.Data: "bytes", message.Text: "text", message.Encoded: "amqp"}

// recordOf returns all of d but its body.
func recordOf(d *draft) *record {
	r := &record{
		BodyType: bodyTypes[d.BodyKind], ID: d.ID, CorrelationID: d.CorrelationID,
		PutTime: instant(d.putTime), Expiry: (*instant)(d.expiry), DeliverAt: (*instant)(d.deliverAt),
		GroupID: d.GroupID, GroupSequence: d.GroupSequence, ReplyTo: d.ReplyTo, ReplyToGroupID: d.ReplyToGroupID,
		To: d.To, Subject: d.Subject, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		CreationTime: instant(d.CreationTime), AbsoluteExpiry: instant(d.AbsoluteExpiry),
		Properties: d.Properties, Annotations: d.Annotations, Version: formatVersion, Exact: d.exact, Destination: d.destination,
	}
	if d.persistence != message.AsQueue {
		r.Persistent = new(d.persistence == message.Persistent)
	}
	if d.priority != message.DefaultPriority {
		r.Priority = json.Number(strconv.Itoa(int(d.priority)))
	}
	if isText(d.UserID) {
		r.UserID = string(d.UserID)
	} else {
		r.UserIDBase64 = d.UserID
	}
	return r
}

// draft is the inverse of recordOf.
func (r *record) draft() (*draft, error) {
	d := newDraft()
	d.putTime, d.expiry, d.deliverAt, d.exact = int64(r.PutTime), (*int64)(r.Expiry), (*int64)(r.DeliverAt), r.Exact
	d.Fields = message.Fields{
		ID: r.ID, CorrelationID: r.CorrelationID, UserID: r.UserIDBase64,
		GroupID: r.GroupID, GroupSequence: r.GroupSequence, ReplyTo: r.ReplyTo, ReplyToGroupID: r.ReplyToGroupID,
		To: r.To, Subject: r.Subject, ContentType: r.ContentType, ContentEncoding: r.ContentEncoding,
		CreationTime: int64(r.CreationTime), AbsoluteExpiry: int64(r.AbsoluteExpiry),
		Properties: r.Properties, Annotations: r.Annotations,
	}
	if r.UserID != "" {
		d.UserID = []byte(r.UserID)
	}
	if r.Persistent != nil {
		if d.persistence = message.NonPersistent; *r.Persistent {
			d.persistence = message.Persistent
		}
	}
	if r.Priority != "" {
		p, err := r.Priority.Float64() // data tools write 6 as 6.0 or "6"
		if err != nil || p < 0 || p > message.MaxPriority || p != math.Trunc(p) {
			return nil, fmt.Errorf("priority is %.40s; set it from 0 to %d", r.Priority, message.MaxPriority)
		}
		d.priority = uint8(p)
	}
	if kind := slices.Index(bodyTypes, r.BodyType); kind >= 0 {
		d.BodyKind = message.BodyKind(kind)
	} else if r.BodyType != "" {
		return nil, fmt.Errorf("bodyType is %.40q; set it to text, bytes or amqp", r.BodyType)
	}
	return d, nil
}

// isText says whether b reads well as a JSON string.
func isText(b []byte) bool {
	return utf8.Valid(b) && !bytes.ContainsFunc(b, func(c rune) bool {
		return unicode.IsControl(c) && c != '\n' && c != '\r' && c != '\t'
	})
}

// encodeJSON writes v and a newline.
func encodeJSON(w io.Writer, v any) error {
	e := json.NewEncoder(w)
	e.SetEscapeHTML(false)
	return e.Encode(v)
}

func writeJSON(w io.Writer, d *draft, queue string, remarks Remarks) error {
	r := recordOf(d)
	r.Queue, r.Backouts, r.Redelivered, r.Handle = queue, remarks.Backouts, d.redelivered, remarks.Handle
	r.HeldUntil = instant(remarks.HeldUntil)
	implied := message.Text
	if d.BodyKind != message.Encoded && isText(d.Body) {
		r.Body = string(d.Body)
	} else {
		r.BodyBase64, implied = &d.Body, message.Data
	}
	if d.BodyKind == implied {
		r.BodyType = ""
	}
	return encodeJSON(w, r)
}

func readJSON(lines *lineReader) (*draft, error) {
	line, err := lines.next()
	if err != nil {
		return nil, err
	}
	return parseJSON(line)
}

func parseJSON(line []byte) (*draft, error) {
	var body json.RawMessage
	r := &record{Body: &body}
	if err := r.decode(line); err != nil {
		return nil, err
	}
	d, err := r.draft()
	if err != nil {
		return nil, err
	}
	switch {
	case (body == nil) == (r.BodyBase64 == nil):
		return nil, errors.New(`a message needs either "body" or "bodyBase64"; for an empty one write "body":""`)
	case body == nil:
		d.Body = *r.BodyBase64
	case body[0] == '"':
		var text string
		if err := json.Unmarshal(body, &text); err != nil {
			return nil, err
		}
		d.Body = []byte(text)
	default:
		if d.Body = body; d.ContentType == "" {
			d.ContentType = "application/json"
		}
	}
	if body != nil && r.BodyType == "" {
		d.BodyKind = message.Text
	}
	// On its way to a queue manager, only the annotation carries a delay.
	if r.Version == 0 && r.DeliverAt != nil {
		d.annotate(message.DeliveryTimeAnnotation, *d.deliverAt)
	}
	return d, nil
}

func (d *draft) annotate(name string, value any) {
	if d.Annotations == nil {
		d.Annotations = map[string]any{}
	}
	d.Annotations[name] = value
}

// decode refuses an unknown field, since a misspelt one would be lost unseen.
func (r *record) decode(line []byte) error {
	if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
		return fmt.Errorf(`%w, and give bytes in "bodyBase64"`, errNotText)
	}
	if err := textfile.CheckEscapes(line); err != nil {
		return err
	}
	line = bytes.TrimRight(line, indentation)
	d := json.NewDecoder(bytes.NewReader(line))
	d.DisallowUnknownFields()
	err := d.Decode(r)
	if err == nil && d.InputOffset() < int64(len(line)) {
		return fmt.Errorf("%.20q follows the message; write one JSON object a line, with nothing after it", line[d.InputOffset():])
	}
	if err == nil {
		return checkVersion(r.Version)
	}
	// A newer version explains any other fault.
	var newer struct{ Version int }
	if json.Unmarshal(line, &newer) == nil && newer.Version > formatVersion {
		return checkVersion(newer.Version)
	}
	return explainJSON(err)
}

func explainJSON(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("byte %d is not valid JSON: %w; correct it", syntax.Offset, err)
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return fmt.Errorf("%w; correct it, or give text in \"body\"", err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field == "" {
		return errors.New(`a message is a JSON object, such as {"body":"hi"}`)
	} else if ok {
		return fmt.Errorf("%q cannot be a JSON %.40s; make it %s", mismatch.Field, mismatch.Value, describeType(mismatch.Type))
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return errors.New("the message ends too soon: the file was cut short, or has a message on several lines (jq -c joins them)")
	}
	if strings.HasPrefix(err.Error(), "json: invalid number literal") { // only the priority may be in quotes
		return fmt.Errorf("priority is not a number; set it from 0 to %d, or leave it out", message.MaxPriority)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return fmt.Errorf(`%.60s is not a field of a message; check its spelling, or put your own data in "body" or "properties"`, name)
	}
	return err
}

func describeType(t reflect.Type) string {
	if t == reflect.TypeFor[json.Number]() {
		return "a number"
	}
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a string of base64"
	case reflect.Map, reflect.Struct:
		return "an object"
	}
	return "a whole number"
}
