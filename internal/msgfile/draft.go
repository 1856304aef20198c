package msgfile

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/message"
)

// draft is a message as a file shows it.
type draft struct {
	message.Fields
	persistence message.Persistence
	priority    uint8
	putTime     int64
	// Where these are nil, the content decides.
	expiry, deliverAt *int64

	exact *exactEncoding
}

// exactEncoding is the sender's own bytes, where the fields would be encoded
// otherwise: in another order or width, or without a footer. Either the content
// is Before, the body and After, or it is Whole.
//
// It is used only while it agrees with the fields, so that an edit of the file wins.
type exactEncoding struct {
	Before []byte `json:"before,omitempty"`
	After  []byte `json:"after,omitempty"`
	Whole  []byte `json:"whole,omitempty"`
}

func newDraft() *draft { return &draft{priority: message.DefaultPriority} }

func draftOf(m *message.Message) (*draft, error) {
	fields, built, err := showable(m)
	if err != nil {
		return nil, err
	}
	if len(fields.Body) > maxBody {
		return nil, bodyTooBig(maxBody)
	}
	d := &draft{Fields: fields, persistence: m.Persistence, priority: m.Priority, putTime: m.PutTime}
	if m.Expiry != 0 || built.Expiry != 0 {
		d.expiry = new(m.Expiry)
	}
	if m.DeliverAt != 0 || built.DeliverAt != 0 {
		d.deliverAt = new(m.DeliverAt)
	}
	if bytes.Equal(built.Content, m.Content) {
		return d, nil
	}
	d.exact = &exactEncoding{Whole: m.Content}
	if at := bytes.LastIndex(m.Content, fields.Body); at >= 0 {
		d.exact = &exactEncoding{Before: m.Content[:at], After: m.Content[at+len(fields.Body):]}
	}
	return d, nil
}

func bodyTooBig(limit int) error {
	return fmt.Errorf("the body is larger than the limit of %d bytes; split the message", limit)
}

// showable returns m's fields and the message that they build. Clients send
// things that Build refuses, such as a list for a property; then fewer fields
// are shown, and the rest is only in the exact encoding.
func showable(m *message.Message) (message.Fields, message.Message, error) {
	all, err := m.Fields()
	if err != nil {
		return all, message.Message{}, err
	}
	withoutMaps := all
	withoutMaps.Properties, withoutMaps.Annotations = nil, nil
	for _, fields := range []message.Fields{all, withoutMaps, {Body: all.Body, BodyKind: all.BodyKind}} {
		if built, err := message.Build(&fields); err == nil {
			return fields, built, nil
		}
	}
	asBytes := message.Fields{Body: all.Body}
	built, err := message.Build(&asBytes)
	return asBytes, built, err
}

func (d *draft) message() (message.Message, error) {
	if len(d.Body) > maxBody {
		return message.Message{}, bodyTooBig(maxBody)
	}
	m, err := message.Build(&d.Fields)
	if err != nil {
		return m, err
	}
	if original, ok := d.original(m.Content); ok {
		original.Expiry, original.DeliverAt = m.Expiry, m.DeliverAt // as the fields show them
		m = original
	}
	m.Persistence, m.Priority, m.PutTime = d.persistence, d.priority, d.putTime
	if d.expiry != nil {
		m.Expiry = *d.expiry
	}
	if d.deliverAt != nil {
		m.DeliverAt = *d.deliverAt
	}
	return m, nil
}

// original returns the message in its exact encoding, if that would be shown
// with the fields that built the given content.
func (d *draft) original(built []byte) (message.Message, bool) {
	if d.exact == nil {
		return message.Message{}, false
	}
	content := d.exact.Whole
	if content == nil {
		content = slices.Concat(d.exact.Before, d.Body, d.exact.After)
	}
	m, err := message.Received(content, 0)
	if err != nil {
		return m, false
	}
	_, shown, err := showable(&m)
	return m, err == nil && bytes.Equal(shown.Content, built)
}
