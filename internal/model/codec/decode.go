package codec

import (
	"errors"
	"fmt"
)

var (
	errTruncated = errors.New("the value is cut short")
	errMandatory = errors.New("a value is mandatory")
	errTooDeep   = fmt.Errorf("values are nested more than %d deep", MaxDepth)
)

// Decoder reads values in order. The byte slices that it returns point into its
// input.
//
// Null, and anything past the end of a list, reads as the zero value. So does
// everything after the first error, which Err keeps: check once, at the end.
type Decoder struct {
	b       []byte // what is left of the innermost compound, or of the input
	err     error
	index   int  // values begun in the innermost compound
	count   int  // values in it; unused at depth 0
	empties int  // zero-width array elements admitted so far
	depth   int  // compounds and generic described values entered
	element byte // in an array, the constructor of its elements; else 0
}

// NewDecoder returns a Decoder that reads b.
func NewDecoder(b []byte) Decoder { return Decoder{b: b} }

// Err returns the first error.
func (d *Decoder) Err() error { return d.err }

// Rest returns the unread bytes of the innermost compound, or of the input.
func (d *Decoder) Rest() []byte { return d.b }

// Fail records err as the error of the value read last, unless there is an
// error already.
func (d *Decoder) Fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.b, d.count = nil, 0
}

// More reports whether the innermost compound, or the input, has another value.
func (d *Decoder) More() bool {
	return d.index < d.count || d.depth == 0 && len(d.b) > 0
}

// PeekSize returns the encoded size of the next value, which may be cut short, if that is
// binary or a string in the long form. Otherwise it returns 0.
func (d *Decoder) PeekSize() int64 {
	const start = 5
	if kind := d.Peek(); kind != KindBinary && kind != KindString || d.element != 0 || len(d.b) < start || d.b[0]&wide == 0 {
		return 0
	}
	return start + int64(be.Uint32(d.b[1:]))
}

// Peek returns the kind of the next value; KindNull if there is none.
func (d *Decoder) Peek() Kind {
	switch {
	case !d.More():
		return KindNull
	case d.element != 0:
		return kindOf[d.element]
	case len(d.b) == 0:
		return KindInvalid
	}
	return kindOf[d.b[0]]
}

// Null reports whether the next value is null or absent, and if so passes it.
func (d *Decoder) Null() bool {
	if d.Peek() != KindNull {
		return false
	}
	d.next()
	return true
}

// Mandatory fails if the next value is null or absent. It returns d.
func (d *Decoder) Mandatory() *Decoder {
	if d.Null() {
		d.Fail(errMandatory)
	}
	return d
}

// next passes one value, and returns its constructor and the bytes after its
// size. Of a described value it passes only the constructor.
func (d *Decoder) next() (code byte, data []byte) {
	if !d.More() {
		if d.err == nil {
			d.index++
		}
		return codeNull, nil
	}
	d.index++
	b := d.b
	if code = d.element; code == 0 {
		if len(b) == 0 {
			d.Fail(errTruncated)
			return codeNull, nil
		}
		code, b = b[0], b[1:]
	}
	if kindOf[code] == KindInvalid {
		d.Fail(fmt.Errorf("%#02x is not an AMQP type", code))
		return codeNull, nil
	}
	size := uint64(widths[code>>4])
	if code >= codeBinary8 && uint64(len(b)) >= size {
		size, b = unsigned(b[:size]), b[size:]
	}
	if uint64(len(b)) < size {
		d.Fail(errTruncated)
		return codeNull, nil
	}
	d.b = b[size:]
	return code, b[:size:size]
}

func unsigned(data []byte) uint64 {
	switch len(data) {
	case 0:
		return 0
	case 1:
		return uint64(data[0])
	case 2:
		return uint64(be.Uint16(data))
	case 4:
		return uint64(be.Uint32(data))
	}
	return be.Uint64(data)
}

func (d *Decoder) mismatch(code byte, want string) {
	if code != codeNull {
		d.Fail(fmt.Errorf("expected %s, found %v", want, kindOf[code]))
	}
}

// read returns the bytes of the next value, which must be of that kind or null.
func (d *Decoder) read(want Kind) []byte {
	code, data := d.next()
	if kindOf[code] != want {
		d.mismatch(code, want.String())
		return nil
	}
	return data
}

// Descriptor reads the descriptor, numeric or symbolic, that the next value must
// have. The value itself is then the next.
func (d *Decoder) Descriptor() Descriptor {
	if b := d.b; len(b) > 3 && b[0] == codeDescribed && b[1] == codeUlong8 && d.element == 0 && d.More() {
		d.b = b[3:]
		return Descriptor(b[2])
	}
	code, data := d.descriptor()
	if kindOf[code] == KindUlong {
		return Descriptor(unsigned(data))
	}
	if known, ok := descriptorByName[string(data)]; ok {
		return known
	}
	return DescUnknown
}

func (d *Decoder) descriptor() (code byte, data []byte) {
	if code, _ = d.next(); code != codeDescribed {
		d.Fail(fmt.Errorf("expected a described value, found %v", kindOf[code]))
		return codeNull, nil
	}
	// Constructor, descriptor and value count as one.
	d.index--
	code, data = d.next()
	switch kind := kindOf[code]; {
	case kind != KindUlong && kind != KindSymbol:
		d.Fail(fmt.Errorf("expected ulong or symbol as a descriptor, found %v", kind))
	case len(d.b) == 0:
		d.Fail(errTruncated)
	default:
		d.index--
		return code, data
	}
	return codeNull, nil
}

// Skip passes the next value without looking inside it.
func (d *Decoder) Skip() {
	for d.Peek() == KindDescribed {
		d.descriptor()
	}
	d.next()
}

// Raw is Skip that returns the encoding of the value; nil if there is none.
func (d *Decoder) Raw() []byte {
	start := d.b
	d.Skip()
	return d.Since(start)
}

// Since returns what has been read since Rest returned start; nil if that is
// nothing, or after an error.
func (d *Decoder) Since(start []byte) []byte {
	n := len(start) - len(d.b)
	if n == 0 || d.err != nil {
		return nil
	}
	return start[:n:n]
}
