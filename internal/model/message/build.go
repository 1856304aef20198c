package message

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/codec"
)

var errNotUTF8 = errors.New("it is not UTF-8")

// scratchBuffer holds all but the body of a usual message.
type scratchBuffer [2048]byte

var scratchPool = sync.Pool{New: func() any { return new(scratchBuffer) }}

// Build encodes f; equal fields give equal bytes. The message shares no memory
// with f, follows the queue's persistence and priority, and has the rest of its
// Meta as FromAMQP would give it.
func Build(f *Fields) (Message, error) {
	content, err := f.encode(appendAnnotation, appendSimple)
	if err != nil {
		return Message{}, err
	}
	return FromAMQP(content, 0)
}

// Rebuild is Build for the fields of a message that was stored before. Clients send
// properties of any type, whatever AMQP says, and it may have grown past MaxOverhead.
func Rebuild(f *Fields) (Message, error) {
	content, err := f.encode(codec.AppendAny, codec.AppendAny)
	if err != nil {
		return Message{}, err
	}
	return Received(content, 0)
}

// A valueEncoder appends a value, or refuses its type.
type valueEncoder func(b []byte, value any) ([]byte, error)

func (f *Fields) encode(annotation, property valueEncoder) ([]byte, error) {
	if uint64(len(f.Body)) > math.MaxUint32 {
		return nil, bodyTooBig(len(f.Body))
	}
	// All but the body is put together apart, so that Content, which a queue may
	// hold for long, is allocated once and at its size.
	scratch := scratchPool.Get().(*scratchBuffer)
	defer scratchPool.Put(scratch)
	head, err := appendMap(scratch[:0], codec.DescMessageAnnotations, f.Annotations, annotation)
	if err != nil {
		return nil, err
	}
	if head, err = f.appendProperties(head); err != nil {
		return nil, err
	}
	if head, err = appendMap(head, codec.DescApplicationProperties, f.Properties, property); err != nil {
		return nil, err
	}
	const bodyFraming = 8
	return f.appendBody(append(make([]byte, 0, len(head)+bodyFraming+len(f.Body)), head...))
}

func (f *Fields) appendBody(b []byte) ([]byte, error) {
	switch f.BodyKind {
	case Data:
		return bulk.Append(codec.AppendBinaryStart(codec.AppendDescriptor(b, codec.DescData), len(f.Body)), f.Body), nil
	case Text:
		if !utf8.Valid(f.Body) {
			return nil, reason.MessageError.Errorf("the text body is not UTF-8; convert it, or put it as bytes")
		}
		return bulk.Append(codec.AppendStringStart(codec.AppendDescriptor(b, codec.DescValue), len(f.Body)), f.Body), nil
	case Encoded:
		var s sections
		if err := s.split(f.Body); err != nil {
			return nil, malformed(err)
		}
		if !bytes.Equal(s.body, f.Body) {
			return nil, malformed(errors.New("an encoded body may hold only body sections"))
		}
		return bulk.Append(b, f.Body), nil
	}
	return nil, reason.MessageError.Errorf("%d is not a kind of body; use data, text or encoded", f.BodyKind)
}

// propertiesWriter leaves out empty fields, and keeps the first error.
type propertiesWriter struct {
	codec.List
	err error
}

func (w *propertiesWriter) fail(field Standard, err error) {
	if w.err == nil {
		w.err = reason.MessageError.Errorf("the message's %s cannot be used: %w", propertiesType.Fields[field], err)
	}
}

func (w *propertiesWriter) id(b []byte, field Standard, text string) []byte {
	if text == "" {
		return b
	}
	encoded, err := encodeID(w.Field(b, int(field)), text)
	if err != nil {
		w.fail(field, err)
		return b
	}
	return encoded
}

func (w *propertiesWriter) text(b []byte, field Standard, text string) []byte {
	switch {
	case text == "":
		return b
	case !utf8.ValidString(text):
		w.fail(field, errNotUTF8)
		return b
	case field == StandardContentType || field == StandardContentEncoding:
		return codec.AppendSymbol(w.Field(b, int(field)), text)
	}
	return codec.AppendString(w.Field(b, int(field)), text)
}

func (w *propertiesWriter) time(b []byte, field Standard, ms int64) []byte {
	if ms == 0 {
		return b
	}
	return codec.AppendTimestamp(w.Field(b, int(field)), ms)
}

func (f *Fields) appendProperties(b []byte) ([]byte, error) {
	start := len(b)
	b, list := codec.BeginList(b, codec.DescProperties)
	w, empty := propertiesWriter{List: list}, len(b)
	b = w.id(b, StandardID, f.ID)
	if len(f.UserID) > 0 {
		b = codec.AppendBinary(w.Field(b, int(StandardUserID)), f.UserID)
	}
	b = w.text(b, StandardTo, f.To)
	b = w.text(b, StandardSubject, f.Subject)
	b = w.text(b, StandardReplyTo, f.ReplyTo)
	b = w.id(b, StandardCorrelationID, f.CorrelationID)
	b = w.text(b, StandardContentType, f.ContentType)
	b = w.text(b, StandardContentEncoding, f.ContentEncoding)
	b = w.time(b, StandardAbsoluteExpiry, f.AbsoluteExpiry)
	b = w.time(b, StandardCreationTime, f.CreationTime)
	b = w.text(b, StandardGroupID, f.GroupID)
	if f.GroupSequence != 0 {
		b = codec.AppendUint(w.Field(b, int(StandardGroupSequence)), f.GroupSequence)
	}
	b = w.text(b, StandardReplyToGroupID, f.ReplyToGroupID)
	if len(b) == empty || w.err != nil {
		return b[:start], w.err
	}
	return w.End(b), nil
}

// appendMap appends message annotations or application properties, sorted by name.
func appendMap(b []byte, section codec.Descriptor, m map[string]any, appendValue valueEncoder) ([]byte, error) {
	if len(m) == 0 {
		return b, nil
	}
	names := make([]string, 0, 16)
	for name := range m {
		names = append(names, name)
	}
	slices.Sort(names)
	b, start := codec.BeginMap(codec.AppendDescriptor(b, section))
	for _, name := range names {
		var err error
		if !utf8.ValidString(name) {
			return nil, reason.MessageError.Errorf("the name %.64q is not UTF-8; convert it", name)
		}
		if section == codec.DescMessageAnnotations {
			if b, err = appendValue(codec.AppendSymbol(b, name), m[name]); err != nil {
				return nil, reason.PropertyTypeError.Errorf("annotation %.64q: %w", name, err)
			}
		} else if b, err = appendValue(codec.AppendString(b, name), m[name]); err != nil {
			return nil, reason.PropertyTypeError.Errorf("property %.64q: %w", name, err)
		}
	}
	return codec.EndMap(b, start, len(names)), nil
}

func appendAnnotation(b []byte, value any) ([]byte, error) {
	switch value.(type) {
	case []any, []string, []codec.Symbol, map[string]any, codec.Map, codec.Array, codec.Described:
		return codec.AppendAny(b, value)
	}
	return appendSimple(b, value)
}

// appendSimple appends a value of a type that an application property may have.
func appendSimple(b []byte, value any) ([]byte, error) {
	switch v := value.(type) {
	case string:
		if !utf8.ValidString(v) {
			return nil, fmt.Errorf("%w; pass it as []byte", errNotUTF8)
		}
		return codec.AppendString(b, v), nil
	case [16]byte:
		return codec.AppendUUID(b, v), nil
	case nil, bool, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64, float32, float64, []byte,
		time.Time, codec.Symbol, codec.Char, codec.UUID, codec.Decimal32, codec.Decimal64, codec.Decimal128:
		return codec.AppendAny(b, value)
	}
	return nil, fmt.Errorf("a %T cannot be carried; use a bool, number, string, []byte or time.Time", value)
}
