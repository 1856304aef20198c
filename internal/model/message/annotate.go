package message

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/model/codec"
)

// Annotated returns a copy of m with these message annotations set, or removed
// where the value is nil. Meta and all other content are kept byte for byte.
// A value that AMQP cannot carry is stored as its text.
func (m *Message) Annotated(pairs map[string]any) Message {
	own, rest := m.cutAnnotations()
	b, err := appendMerged(m.roomFor(pairs), codec.DescMessageAnnotations, own, pairs)
	if err != nil {
		return *m // not from FromAMQP or Build; better without the notes than cut short
	}
	return Message{Meta: m.Meta, Content: bulk.Append(b, rest)}
}

// Renewed returns a copy of m to put as a new message, with no put time and no expiry, and with
// these application properties set. All else is kept byte for byte.
func (m *Message) Renewed(properties map[string]any) (Message, error) {
	var s sections
	if err := s.split(m.Content); err != nil {
		return Message{}, malformed(err)
	}
	b := append(m.roomFor(properties), s.get(codec.DescMessageAnnotations)...)
	b, err := appendMerged(appendReplacing(b, s.get(codec.DescProperties), StandardAbsoluteExpiry, nil), codec.DescApplicationProperties, s.get(codec.DescApplicationProperties), properties)
	if err != nil {
		return Message{}, malformed(err)
	}
	renewed := Message{Meta: m.Meta, Content: append(bulk.Append(b, s.body), s.get(codec.DescFooter)...)}
	renewed.PutTime, renewed.Expiry = 0, 0
	return renewed, nil
}

func (m *Message) roomFor(pairs map[string]any) []byte {
	const roomPerPair = 96
	return make([]byte, 0, len(m.Content)+roomPerPair*len(pairs))
}

// appendMerged appends the annotations or properties of a section, which may be absent, with
// pairs set in it. It appends nothing if none is left.
func appendMerged(b []byte, kind codec.Descriptor, section []byte, pairs map[string]any) ([]byte, error) {
	before, count := len(b), 0
	b, start := codec.BeginMap(codec.AppendDescriptor(b, kind))
	d := open(section)
	for d.EnterMap(); d.More(); {
		pair := d.Rest()
		key := readKey(&d)
		d.Skip()
		if _, replaced := pairs[string(key)]; !replaced || key == nil {
			b, count = append(b, d.Since(pair)...), count+1
		}
	}
	appendKey := codec.AppendString[string]
	if kind == codec.DescMessageAnnotations {
		appendKey = codec.AppendSymbol
	}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if value := pairs[key]; value != nil {
			b, count = appendValueOrText(appendKey(b, key), value), count+1
		}
	}
	if b = codec.EndMap(b, start, count); count == 0 {
		b = b[:before]
	}
	return b, d.Err()
}

func appendValueOrText(b []byte, value any) []byte {
	if encoded, err := appendSimple(b, value); err == nil {
		return encoded
	}
	switch value.(type) {
	case []any, codec.Map, codec.Array, codec.Described: // as a client has sent them
		if encoded, err := codec.AppendAny(b, value); err == nil {
			return encoded
		}
	}
	return codec.AppendString(b, strings.ToValidUTF8(fmt.Sprint(value), "\uFFFD"))
}
