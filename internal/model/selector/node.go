package selector

import "github.com/keelq/keelq/internal/model/message"

type op uint8

const (
	opLiteral  op = iota // literal
	opProperty           // text, slot
	opHeader             // text

	opAdd // two args each
	opSubtract
	opMultiply
	opDivide

	opAnd   // any number of args
	opOr    // any number of args
	opNot   // one arg
	opEqual // two args each, down to opAtLeast
	opNotEqual
	opLess
	opAtMost
	opGreater
	opAtLeast
	opIsNull // one arg
	opIn     // one arg, set
	opLike   // one arg, pattern
	opHasID  // field, id
)

// node is an expression. The list of ops says which fields each one uses.
type node struct {
	op    op
	kind  kind // of the result where the text decides it; else kindNull
	start int  // byte offset in the selector
	args  []*node

	literal value
	text    string
	slot    int
	field   message.Standard
	set     map[string]bool
	pattern *pattern
	id      message.Spellings
}

func condition(op op, args ...*node) *node {
	return &node{op: op, kind: kindBool, start: args[0].start, args: args}
}

func negatedIf(negate bool, n *node) *node {
	if negate {
		return condition(opNot, n)
	}
	return n
}

func literal(v value, start int) *node {
	return &node{op: opLiteral, kind: v.kind, start: start, literal: v}
}

var idFields = map[string]message.Standard{"JMSMessageID": message.StandardID, "JMSCorrelationID": message.StandardCorrelationID}

// hasID returns the test that n is the id that text spells, if n is JMSMessageID
// or JMSCorrelationID; else nil. Every spelling of an id then finds the same messages.
func hasID(n *node, text string) *node {
	field, isID := idFields[n.text]
	if !isID {
		return nil
	}
	return &node{op: opHasID, kind: kindBool, start: n.start, field: field, id: message.SpellingsOf(text)}
}
