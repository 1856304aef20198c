package message

import (
	"bytes"
	"errors"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/codec"
)

// BodyKind says what Fields.Body holds.
type BodyKind uint8

// The kinds of body.
const (
	// Data is bytes. Build writes one data section. Several data sections are read
	// joined; a binary value, a null value and no body at all are read as Data too.
	Data BodyKind = iota
	// Text is UTF-8, carried as a string value: a JMS TextMessage.
	Text
	// Encoded is any other body (a map, sequences, …), as its AMQP sections.
	Encoded
)

// Fields is a message's content, decoded. An empty field is an absent one. The
// footer, and annotations with numeric keys, are only in the Content.
type Fields struct {
	ID, CorrelationID string // in their text form
	GroupID           string
	GroupSequence     uint32
	ReplyTo           string
	ReplyToGroupID    string
	To                string
	Subject           string // JMSType
	ContentType       string
	ContentEncoding   string
	UserID            []byte // as the sender claims it
	CreationTime      int64  // Unix milliseconds; JMSTimestamp
	AbsoluteExpiry    int64  // Unix milliseconds; JMSExpiration

	// Values are as codec.Decoder.Any returns them. Build takes in Properties only
	// what AMQP allows there: no lists, maps or arrays.
	Properties  map[string]any
	Annotations map[string]any

	Body     []byte
	BodyKind BodyKind
}

// Fields decodes m. The result shares no memory with it.
func (m *Message) Fields() (Fields, error) {
	var (
		s sections
		p properties
	)
	splitErr := s.split(m.Content)
	propertiesErr := p.decode(s.get(codec.DescProperties))
	annotations, annotationsErr := decodeMap(s.get(codec.DescMessageAnnotations))
	application, applicationErr := decodeMap(s.get(codec.DescApplicationProperties))
	if err := errors.Join(splitErr, propertiesErr, annotationsErr, applicationErr); err != nil {
		return Fields{}, reason.MessageError.Errorf("the message's content cannot be decoded: %w", err)
	}
	return Fields{
		ID:              p.id.String(),
		CorrelationID:   p.correlationID.String(),
		GroupID:         string(p.groupID),
		GroupSequence:   p.groupSequence,
		ReplyTo:         string(p.replyTo),
		ReplyToGroupID:  string(p.replyToGroupID),
		To:              string(p.to),
		Subject:         string(p.subject),
		ContentType:     string(p.contentType),
		ContentEncoding: string(p.contentEncoding),
		UserID:          bytes.Clone(p.userID),
		CreationTime:    p.creationTime,
		AbsoluteExpiry:  p.absoluteExpiry,
		Properties:      application,
		Annotations:     annotations,
		Body:            s.copyBody(),
		BodyKind:        s.bodyKind,
	}, nil
}

// BodyKind is what Fields would give, without a copy of the body.
func (m *Message) BodyKind() BodyKind {
	var s sections
	_ = s.split(m.Content) // checked when the message was made
	return s.bodyKind
}

// decodeMap keeps the first of two equal keys, which is the one that lookups find.
func decodeMap(section []byte) (m map[string]any, _ error) {
	d := open(section)
	d.EnterMap()
	for d.More() {
		key, value := readKey(&d), d.Any()
		if _, seen := m[string(key)]; seen || key == nil {
			continue
		}
		if m == nil {
			m = make(map[string]any)
		}
		m[string(key)] = value
	}
	return m, d.Err()
}

func (s *sections) copyBody() []byte {
	switch s.bodyKind {
	case Encoded:
		return bytes.Clone(s.body)
	case Text:
		d := open(s.body)
		return bytes.Clone(d.Text())
	}
	body := make([]byte, 0, s.bodySize)
	for d := codec.NewDecoder(s.body); d.More(); {
		d.Descriptor()
		body = append(body, d.Binary()...)
	}
	return body
}
