package codec

import (
	"errors"
	"fmt"
)

// Scope is the place in the enclosing compound to which Leave returns.
type Scope struct {
	rest         []byte
	index, count int
	element      byte
}

// Composite names a list type and its fields, for errors.
type Composite struct {
	Name   string
	Fields []string
}

// EnterList moves into a list; null counts as an empty one. Leave must follow.
func (d *Decoder) EnterList() Scope { return d.enter(KindList) }

// EnterMap moves into a map, whose keys and values alternate; null counts as an
// empty one. Leave must follow.
func (d *Decoder) EnterMap() Scope {
	outer := d.enter(KindMap)
	if d.count%2 != 0 {
		d.Fail(errors.New("a map has a key without a value"))
	}
	return outer
}

func (d *Decoder) enter(want Kind) Scope {
	code, data := d.next()
	outer := Scope{rest: d.b, index: d.index, count: d.count, element: d.element}
	d.b, d.index, d.count, d.element = nil, 0, 0, 0
	d.depth++
	width := int(widths[code>>4])
	switch {
	case kindOf[code] != want:
		d.mismatch(code, want.String())
	case d.depth > MaxDepth:
		d.Fail(errTooDeep)
	case len(data) < width:
		d.Fail(errTruncated)
	default:
		count, room := unsigned(data[:width]), uint64(len(data)-width)
		if count > room && (want != KindArray || count > MaxEmptyElements) {
			d.Fail(fmt.Errorf("%v of %d bytes claims %d values", want, room, count))
			break
		}
		d.b, d.count = data[width:], int(count)
	}
	return outer
}

// enterArray also returns the encoded descriptor of the elements, if any.
func (d *Decoder) enterArray() (outer Scope, descriptor []byte) {
	outer = d.enter(KindArray)
	if len(d.b) > 0 && d.b[0] == codeDescribed {
		head := NewDecoder(d.b)
		if head.descriptor(); head.err != nil {
			d.Fail(head.err)
			return outer, nil
		}
		descriptor, d.b = head.Since(d.b)[1:], head.b
	}
	switch {
	case len(d.b) == 0 && d.count == 0: // some encoders give an empty array no type
	case len(d.b) == 0:
		d.Fail(errTruncated)
	case kindOf[d.b[0]] == KindInvalid || d.b[0] == codeDescribed:
		d.Fail(fmt.Errorf("%#02x is not a type of array element", d.b[0]))
	default:
		d.element, d.b = d.b[0], d.b[1:]
		if widths[d.element>>4] == 0 {
			if d.empties += d.count; d.empties > MaxEmptyElements {
				d.Fail(fmt.Errorf("arrays have more than %d elements of zero width", MaxEmptyElements))
			}
		}
	}
	return outer, descriptor
}

// Leave moves past the compound entered last, however much of it is unread.
func (d *Decoder) Leave(outer Scope) {
	d.depth--
	d.index, d.element = outer.index, outer.element
	if d.err == nil {
		d.b, d.count = outer.rest, outer.count
	}
}

// LeaveComposite is Leave that makes an error say in which field it arose, as in
// "attach.handle".
func (d *Decoder) LeaveComposite(outer Scope, c *Composite) {
	if d.err != nil {
		place := c.Name
		if 0 < d.index && d.index <= len(c.Fields) {
			place += "." + c.Fields[d.index-1]
		}
		d.err = fmt.Errorf("%s: %w", place, d.err)
	}
	d.Leave(outer)
}

// Validate passes the next value, and fails where Any would. It allocates nothing.
func (d *Decoder) Validate() {
	var outer Scope
	switch d.Peek() {
	case KindList:
		outer = d.EnterList()
	case KindMap:
		outer = d.EnterMap()
	case KindArray:
		outer, _ = d.enterArray()
	case KindDescribed:
		d.descriptor()
		outer = d.enterDescribed()
		d.Validate()
		d.leaveDescribed(outer)
		return
	default:
		d.next()
		return
	}
	for d.More() {
		d.Validate()
	}
	d.Leave(outer)
}

// enterDescribed counts the value after a descriptor as one level of nesting.
func (d *Decoder) enterDescribed() Scope {
	outer := Scope{index: d.index + 1, count: d.count}
	d.index, d.count = 0, min(1, len(d.b))
	if d.depth++; d.depth > MaxDepth {
		d.Fail(errTooDeep)
	}
	return outer
}

// leaveDescribed differs from Leave in that the end was not known on entry.
func (d *Decoder) leaveDescribed(outer Scope) {
	outer.rest = d.b
	d.Leave(outer)
}
