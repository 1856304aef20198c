package codec

import (
	"fmt"
	"math"
)

// Bool reads a boolean.
func (d *Decoder) Bool() bool {
	code, data := d.next()
	switch code {
	case codeTrue:
		return true
	case codeFalse, codeNull:
	case codeBool:
		return data[0] != 0
	default:
		d.mismatch(code, "boolean")
	}
	return false
}

// Ubyte reads an unsigned integer of any type that fits 8 bits.
func (d *Decoder) Ubyte() uint8 { return uint8(d.upTo(math.MaxUint8)) }

// Ushort reads an unsigned integer of any type that fits 16 bits.
func (d *Decoder) Ushort() uint16 { return uint16(d.upTo(math.MaxUint16)) }

// Uint reads an unsigned integer of any type that fits 32 bits.
func (d *Decoder) Uint() uint32 { return uint32(d.upTo(math.MaxUint32)) }

// Ulong reads an unsigned integer of any type.
func (d *Decoder) Ulong() uint64 { return d.upTo(math.MaxUint64) }

func (d *Decoder) upTo(limit uint64) uint64 {
	code, data := d.next()
	if kind := kindOf[code]; kind < KindUbyte || kind > KindUlong {
		d.mismatch(code, "an unsigned integer")
		return 0
	}
	v := unsigned(data)
	if v > limit {
		d.Fail(fmt.Errorf("%d is more than the highest value, %d", v, limit))
		return 0
	}
	return v
}

// Long reads an integer of any type that fits an int64.
func (d *Decoder) Long() int64 {
	if kind := d.Peek(); KindUbyte <= kind && kind <= KindUlong {
		return int64(d.upTo(math.MaxInt64))
	}
	code, data := d.next()
	if !kindOf[code].IsInteger() {
		d.mismatch(code, "an integer")
		return 0
	}
	shift := 64 - 8*len(data)
	return int64(unsigned(data)) << shift >> shift
}

// Float reads a float.
func (d *Decoder) Float() float32 { return math.Float32frombits(uint32(unsigned(d.read(KindFloat)))) }

// Double reads a double.
func (d *Decoder) Double() float64 { return math.Float64frombits(unsigned(d.read(KindDouble))) }

// Timestamp reads a timestamp or an integer, as Unix milliseconds.
func (d *Decoder) Timestamp() int64 {
	if d.Peek().IsInteger() {
		return d.Long()
	}
	return int64(unsigned(d.read(KindTimestamp)))
}

// UUID reads a uuid.
func (d *Decoder) UUID() (u UUID) {
	copy(u[:], d.read(KindUUID))
	return u
}

// Binary reads a binary. Only null gives nil.
func (d *Decoder) Binary() []byte { return d.read(KindBinary) }

// Text reads a string or a symbol, since clients mix them up. Only null gives nil.
func (d *Decoder) Text() []byte {
	code, data := d.next()
	if kind := kindOf[code]; kind != KindString && kind != KindSymbol {
		d.mismatch(code, "string or symbol")
		return nil
	}
	return data
}

// Str is Text as a Go string.
func (d *Decoder) Str() string { return string(d.Text()) }

// Symbol is Text as a Symbol.
func (d *Decoder) Symbol() Symbol { return Symbol(d.Text()) }

// Symbols reads a multi-valued field: null, one symbol, or an array of them.
func (d *Decoder) Symbols() []Symbol {
	var outer Scope
	switch d.Peek() {
	case KindArray:
		outer, _ = d.enterArray()
	case KindList: // not in the standard, but what some scripts send
		outer = d.EnterList()
	case KindNull:
		d.next()
		return nil
	default:
		return []Symbol{d.Symbol()}
	}
	var symbols []Symbol
	for d.More() {
		symbols = append(symbols, d.Symbol())
	}
	d.Leave(outer)
	return symbols
}
