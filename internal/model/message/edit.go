package message

import (
	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/model/codec"
)

// cutAnnotations divides the content after its message annotations, which may be absent.
func (m *Message) cutAnnotations() (annotations, rest []byte) {
	return cutSection(m.Content, codec.DescMessageAnnotations)
}

// cutSection divides encoded after its first section, if that is of that kind.
func cutSection(encoded []byte, kind codec.Descriptor) (section, rest []byte) {
	if d := codec.NewDecoder(encoded); d.More() && d.Descriptor() == kind {
		d.Skip()
		return d.Since(encoded), d.Rest()
	}
	return nil, encoded
}

// ReplyTo returns the address for replies; "" if there is none.
func (m *Message) ReplyTo() string {
	d := m.Standard(StandardReplyTo)
	return d.Str()
}

// WithReplyTo returns a copy of a message that has an address for replies, with that one in its place.
func (m *Message) WithReplyTo(to string) Message {
	return m.withStandard(StandardReplyTo, codec.AppendString(nil, to))
}

// WithoutExpiry returns m as a message that never expires.
func (m *Message) WithoutExpiry() Message {
	lasting := m.withStandard(StandardAbsoluteExpiry, nil)
	lasting.Expiry = 0
	return lasting
}

// withStandard replaces a field by an encoded value, or with nil removes it. A message that lacks the field stays as it is.
func (m *Message) withStandard(field Standard, value []byte) Message {
	if old := m.Standard(field); old.Null() {
		return *m
	}
	annotations, rest := m.cutAnnotations()
	properties, rest := cutSection(rest, codec.DescProperties)
	const widerList = 8
	b := append(make([]byte, 0, len(m.Content)+len(value)+widerList), annotations...)
	return Message{Meta: m.Meta, Content: bulk.Append(appendReplacing(b, properties, field, value), rest)}
}

// appendReplacing appends a properties section, which may be absent, as withStandard changes it.
func appendReplacing(b, section []byte, field Standard, value []byte) []byte {
	if old := listField(section, codec.DescProperties, int(field)); old.Null() {
		return append(b, section...)
	}
	b, list := codec.BeginList(b, codec.DescProperties)
	d := open(section)
	d.EnterList()
	for i := 0; d.More(); i++ {
		raw := d.Raw()
		if i == int(field) {
			raw = value
		}
		if raw != nil {
			b = append(list.Field(b, i), raw...)
		}
	}
	return list.End(b)
}
