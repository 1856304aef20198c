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
	const roomPerPair = 96
	b := make([]byte, 0, len(m.Content)+roomPerPair*len(pairs))
	b, start := codec.BeginMap(codec.AppendDescriptor(b, codec.DescMessageAnnotations))
	count, rest := 0, m.Content
	if d := codec.NewDecoder(rest); d.More() && d.Descriptor() == codec.DescMessageAnnotations {
		outer := d.EnterMap()
		for d.More() {
			pair := d.Rest()
			key := readKey(&d)
			d.Skip()
			if _, replaced := pairs[string(key)]; !replaced || key == nil {
				b = append(b, d.Since(pair)...)
				count++
			}
		}
		if d.Leave(outer); d.Err() != nil {
			return *m // not from FromAMQP or Build; better without the notes than cut short
		}
		rest = d.Rest()
	}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if value := pairs[key]; value != nil {
			b = appendValueOrText(codec.AppendSymbol(b, key), value)
			count++
		}
	}
	if b = codec.EndMap(b, start, count); count == 0 {
		b = b[:0]
	}
	return Message{Meta: m.Meta, Content: bulk.Append(b, rest)}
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
