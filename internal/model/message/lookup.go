package message

import (
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/model/codec"
)

// Standard is a field of AMQP's properties section.
type Standard int

// The standard fields, in the order of their encoding.
const (
	StandardID Standard = iota
	StandardUserID
	StandardTo
	StandardSubject
	StandardReplyTo
	StandardCorrelationID
	StandardContentType
	StandardContentEncoding
	StandardAbsoluteExpiry
	StandardCreationTime
	StandardGroupID
	StandardGroupSequence
	StandardReplyToGroupID
)

// ID returns the message id in its text form; "" if there is none.
func (m *Message) ID() string { return m.id(StandardID).String() }

// Mention names the message in a sentence for people.
func (m *Message) Mention() string {
	if id := m.ID(); id != "" {
		return fmt.Sprintf("the message with the id %.300q", id)
	}
	return "a message with no id"
}

// CorrelationID returns the correlation id in its text form; "" if there is none.
func (m *Message) CorrelationID() string { return m.id(StandardCorrelationID).String() }

// HasID reports whether the StandardID or StandardCorrelationID is there and is
// one of those spellings. It does not allocate for an id of usual length.
func (m *Message) HasID(field Standard, spellings Spellings) bool {
	id := m.id(field)
	text := id.bytes
	if id.prefix != "" {
		var buf [idBufferSize]byte
		text = id.appendText(buf[:0])
	}
	return text != nil && slices.ContainsFunc(spellings, func(form string) bool { return form == string(text) })
}

// To returns the address that the sender gave; "" if there is none.
func (m *Message) To() string {
	d := m.Standard(StandardTo)
	return d.Str()
}

func (m *Message) id(field Standard) wireID {
	d := m.Standard(field)
	return readID(&d)
}

// Standard returns a Decoder whose next value is that field; null if it is absent.
func (m *Message) Standard(field Standard) codec.Decoder {
	return listField(m.Content, codec.DescProperties, int(field))
}

// Property is like Standard, for an application property.
func (m *Message) Property(name string) codec.Decoder {
	return mapValue(m.Content, codec.DescApplicationProperties, name)
}

// EachProperty calls visit for each application property, in order, with a Decoder
// whose next value is the property's.
func (m *Message) EachProperty(visit func(name []byte, value codec.Decoder)) {
	d := codec.NewDecoder(m.Content)
	seek(&d, codec.DescApplicationProperties)
	for d.EnterMap(); d.More(); d.Skip() {
		if name := readKey(&d); name != nil {
			visit(name, d)
		}
	}
}

// Annotation is like Standard, for a message annotation.
func (m *Message) Annotation(name string) codec.Decoder {
	return mapValue(m.Content, codec.DescMessageAnnotations, name)
}

// seek moves d to the value of a section, or empties it if there is none.
func seek(d *codec.Decoder, want codec.Descriptor) {
	for d.More() {
		section := d.Descriptor()
		if section == want {
			return
		}
		if section > want {
			break
		}
		d.Skip()
	}
	*d = codec.Decoder{}
}

func listField(encoded []byte, section codec.Descriptor, index int) codec.Decoder {
	d := codec.NewDecoder(encoded)
	seek(&d, section)
	d.EnterList()
	for range index {
		d.Skip()
	}
	return d
}

func mapValue(encoded []byte, section codec.Descriptor, name string) codec.Decoder {
	d := codec.NewDecoder(encoded)
	seek(&d, section)
	d.EnterMap()
	for d.More() {
		if key := readKey(&d); key != nil && string(key) == name {
			break
		}
		d.Skip()
	}
	return d
}

// The message annotations in which JMS says what kind of destination the "to" and the "reply-to" are.
const (
	JMSToAnnotation      = "x-opt-jms-dest"
	JMSReplyToAnnotation = "x-opt-jms-reply-to"
)

// JMSTopic reports whether one of those names a topic, and whether it is there at all.
func (m *Message) JMSTopic(annotation string) (topic, stated bool) {
	d := m.Annotation(annotation)
	if kind := d.Peek(); kind != codec.KindByte && kind != codec.KindUbyte {
		return false, false
	}
	return d.Long()%2 == 1, true // 0 queue, 1 topic, 2 temporary queue, 3 temporary topic
}
