package selector

import "github.com/keelq/keelq/internal/model/message"

// candidate is the message being matched.
type candidate struct {
	message    *message.Message
	backouts   uint32
	properties []value // by slot; nil if lookups are lazy
}

// test evaluates n as a condition.
func (c *candidate) test(n *node) truth {
	switch n.op {
	case opAnd:
		result := yes
		for i := 0; i < len(n.args) && result != no; i++ {
			result = min(result, c.test(n.args[i]))
		}
		return result
	case opOr:
		result := no
		for i := 0; i < len(n.args) && result != yes; i++ {
			result = max(result, c.test(n.args[i]))
		}
		return result
	case opNot:
		return yes - c.test(n.args[0])
	case opEqual, opNotEqual, opLess, opAtMost, opGreater, opAtLeast:
		return compare(n.op, c.value(n.args[0]), c.value(n.args[1]))
	case opIsNull:
		return truthOf(c.value(n.args[0]).kind == kindNull)
	case opIn, opLike:
		return n.testString(c.value(n.args[0]))
	case opHasID:
		if c.message.HasID(n.field, n.id) {
			return yes
		}
		if d := c.message.Standard(n.field); d.Null() {
			return unknown
		}
		return no
	}
	if v := c.value(n); v.kind == kindBool {
		return truthOf(v.bits != 0)
	}
	return unknown
}

func (n *node) testString(v value) truth {
	switch {
	case v.kind == kindNull:
		return unknown
	case v.kind != kindString:
		return no
	case n.op == opIn:
		return truthOf(n.set[string(v.text)])
	}
	return truthOf(n.pattern.matches(v.text))
}

// value evaluates n as an operand.
func (c *candidate) value(n *node) value {
	switch n.op {
	case opLiteral:
		return n.literal
	case opProperty:
		if c.properties != nil {
			return c.properties[n.slot]
		}
		return decodeValue(c.message.Property(n.text))
	case opHeader:
		v, _ := headerValue(n.text, c.message, c.backouts)
		return v
	case opAdd, opSubtract, opMultiply, opDivide:
		return calculate(n.op, c.value(n.args[0]), c.value(n.args[1]))
	}
	if t := c.test(n); t != unknown {
		return boolValue(t == yes)
	}
	return value{}
}
