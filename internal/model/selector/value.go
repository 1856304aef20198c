package selector

import (
	"bytes"
	"math"

	"github.com/keelq/keelq/internal/model/codec"
)

type kind uint8

const (
	kindNull kind = iota
	kindBool
	kindLong
	kindDouble
	kindString
	kindOther // not null, but unlike every value: binary, uuid, …
)

// String is the same for kinds that can be compared with each other.
func (k kind) String() string {
	return [...]string{"null", "a condition", "a number", "a number", "a string", "another type"}[k]
}

type value struct {
	kind kind
	bits int64 // a long, a bool as 0 or 1, or the bits of a double
	text []byte
}

func longValue(n int64) value     { return value{kind: kindLong, bits: n} }
func doubleValue(f float64) value { return value{kind: kindDouble, bits: int64(math.Float64bits(f))} }
func stringValue(s []byte) value  { return value{kind: kindString, text: s} }

func boolValue(b bool) value {
	if b {
		return value{kind: kindBool, bits: 1}
	}
	return value{kind: kindBool}
}

func (v value) isNumber() bool { return v.kind == kindLong || v.kind == kindDouble }

func (v value) double() float64 {
	if v.kind == kindLong {
		return float64(v.bits)
	}
	return math.Float64frombits(uint64(v.bits))
}

func decodeValue(d codec.Decoder) value {
	switch kind := d.Peek(); {
	case kind == codec.KindNull:
		return value{}
	case kind == codec.KindString, kind == codec.KindSymbol:
		return stringValue(d.Text())
	case kind == codec.KindBool:
		return boolValue(d.Bool())
	case kind == codec.KindUlong:
		n := d.Ulong()
		if n > math.MaxInt64 {
			return doubleValue(float64(n))
		}
		return longValue(int64(n))
	case kind.IsInteger(), kind == codec.KindTimestamp:
		return longValue(d.Timestamp())
	case kind == codec.KindFloat:
		return doubleValue(float64(d.Float()))
	case kind == codec.KindDouble:
		return doubleValue(d.Double())
	}
	return value{kind: kindOther}
}

// truth is SQL's three-valued logic, ordered so that AND is min and OR is max.
type truth uint8

const (
	no truth = iota
	unknown
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

// compare is unknown for a null, and false for unlike types whatever the operator.
func compare(op op, a, b value) truth {
	switch {
	case a.kind == kindNull || b.kind == kindNull:
		return unknown
	case a.kind == kindLong && b.kind == kindLong:
		return truthOf(holds(op, a.bits, b.bits))
	case a.isNumber() && b.isNumber():
		return truthOf(holds(op, a.double(), b.double()))
	case a.kind != b.kind || a.kind == kindOther || op != opEqual && op != opNotEqual:
		return no
	}
	return truthOf((a.bits == b.bits && bytes.Equal(a.text, b.text)) == (op == opEqual))
}

func holds[T int64 | float64](op op, a, b T) bool {
	switch op {
	case opEqual:
		return a == b
	case opNotEqual:
		return a != b
	case opLess:
		return a < b
	case opAtMost:
		return a <= b
	case opGreater:
		return a > b
	}
	return a >= b
}

// calculate gives null unless both are numbers, and for a long divided by zero.
func calculate(op op, a, b value) value {
	switch {
	case !a.isNumber() || !b.isNumber():
		return value{}
	case a.kind == kindDouble || b.kind == kindDouble:
		return doubleValue(apply(op, a.double(), b.double()))
	case op == opDivide && b.bits == 0:
		return value{}
	}
	return longValue(apply(op, a.bits, b.bits))
}

func apply[T int64 | float64](op op, a, b T) T {
	switch op {
	case opAdd:
		return a + b
	case opSubtract:
		return a - b
	case opMultiply:
		return a * b
	}
	return a / b
}
