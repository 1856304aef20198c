// Package selector is the JMS message selector language. See docs/reference/selectors.md.
package selector

import (
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
)

// Limits on the text of a selector.
const (
	// MaxLength is in bytes.
	MaxLength = 16 << 10
	// MaxDepth counts parentheses, NOTs and signs within each other.
	MaxDepth = 64
)

// maxLazyLookups is how many mentions of properties are each searched for when
// needed. With more, one pass over the message finds all, so that the cost is
// never the product of the two lengths.
const maxLazyLookups = 8

// Selector is a parsed selector. It is immutable, and nil matches everything.
type Selector struct {
	text  string
	root  *node          // nil if text is blank
	slots map[string]int // by property name; nil if lookups are lazy
}

// Parse parses a selector; a blank one matches everything. An error has the code
// reason.SelectorSyntax and says where the fault is.
func Parse(text string) (*Selector, error) {
	if len(text) > MaxLength {
		return nil, reason.SelectorSyntax.Errorf("the selector has %d bytes, and the limit is %d; shorten it", len(text), MaxLength)
	}
	p := parser{lexer: lexer{text: text}, slots: map[string]int{}}
	s := &Selector{text: text, root: p.selector()}
	if p.err != nil {
		return nil, p.err
	}
	if p.lookups > maxLazyLookups {
		s.slots = p.slots
	}
	return s, nil
}

// String returns the text that was parsed.
func (s *Selector) String() string {
	if s == nil {
		return ""
	}
	return s.text
}

// Matches reports whether the selector is true of m, whose delivery has failed
// backouts times. It decodes only what it needs, and never the body.
func (s *Selector) Matches(m *message.Message, backouts uint32) bool {
	if s == nil || s.root == nil {
		return true
	}
	c := candidate{message: m, backouts: backouts}
	if s.slots != nil {
		c.properties = s.readProperties(m)
	}
	return c.test(s.root) == yes
}

// readProperties keeps the first of two equal names, as a lazy lookup does.
func (s *Selector) readProperties(m *message.Message) []value {
	values, seen := make([]value, len(s.slots)), make([]bool, len(s.slots))
	m.EachProperty(func(name []byte, d codec.Decoder) {
		if slot, ok := s.slots[string(name)]; ok && !seen[slot] {
			values[slot], seen[slot] = decodeValue(d), true
		}
	})
	return values
}

// Equality returns the message id and the correlation id, in their text form, that
// every match must have; "" where the selector demands none. A message that has
// them must still pass Matches.
func (s *Selector) Equality() (id, correlationID string) {
	if s == nil || s.root == nil {
		return "", ""
	}
	return s.root.requiredID(message.StandardID), s.root.requiredID(message.StandardCorrelationID)
}

func (n *node) requiredID(field message.Standard) string {
	switch {
	case n.op == opHasID && n.field == field:
		return n.id[0]
	case n.op == opAnd:
		for _, term := range n.args {
			if id := term.requiredID(field); id != "" {
				return id
			}
		}
	}
	return ""
}
