// Package codec is the AMQP 1.0 type system.
//
// The Append functions and List write the narrowest encoding of a value. Decoder
// reads every encoding in place. Only the generic forms (AppendAny, Decoder.Any
// and Decoder.Map) and those that return a Go string allocate.
//
//	| constructor 1 | fixed-width value |
//	| constructor 1 | size 1 or 4 | bytes |                                  binary, string, symbol
//	| constructor 1 | size 1 or 4 | count 1 or 4 | values |                  list, map
//	| constructor 1 | size 1 or 4 | count 1 or 4 | constructor | elements |  array
//	| 0x00 | descriptor | value |                                            described
package codec

import "encoding/hex"

// Limits on what a Decoder accepts. Every other size and count is bounded by
// the length of the input.
const (
	// MaxDepth is how deep lists, maps, arrays and described values may nest.
	MaxDepth = 32
	// MaxEmptyElements is how many array elements of zero width, which cost the
	// sender nothing, one Decoder yields in all.
	MaxEmptyElements = 4096
)

// Constructors.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeUint8      = 0x52
	codeUlong8     = 0x53
	codeInt8       = 0x54
	codeLong8      = 0x55
	codeBool       = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeArray8     = 0xe0

	// wide turns a constructor with a 1-byte size into that with a 4-byte size.
	wide = 0x10
)

// Kind is an AMQP type, whatever its encoding.
type Kind uint8

// The AMQP types.
const (
	KindInvalid Kind = iota
	KindNull
	KindBool
	KindUbyte
	KindUshort
	KindUint
	KindUlong
	KindByte
	KindShort
	KindInt
	KindLong
	KindFloat
	KindDouble
	KindDecimal32
	KindDecimal64
	KindDecimal128
	KindChar
	KindTimestamp
	KindUUID
	KindBinary
	KindString
	KindSymbol
	KindList
	KindMap
	KindArray
	KindDescribed
)

// kindTable gives each kind's name and its constructors, the widest first.
var kindTable = [...]struct {
	name  string
	codes []byte
}{
	KindInvalid:    {"unknown type", nil},
	KindNull:       {"null", []byte{codeNull}},
	KindBool:       {"boolean", []byte{codeBool, codeTrue, codeFalse}},
	KindUbyte:      {"ubyte", []byte{codeUbyte}},
	KindUshort:     {"ushort", []byte{codeUshort}},
	KindUint:       {"uint", []byte{codeUint, codeUint8, codeUint0}},
	KindUlong:      {"ulong", []byte{codeUlong, codeUlong8, codeUlong0}},
	KindByte:       {"byte", []byte{codeByte}},
	KindShort:      {"short", []byte{codeShort}},
	KindInt:        {"int", []byte{codeInt, codeInt8}},
	KindLong:       {"long", []byte{codeLong, codeLong8}},
	KindFloat:      {"float", []byte{codeFloat}},
	KindDouble:     {"double", []byte{codeDouble}},
	KindDecimal32:  {"decimal32", []byte{codeDecimal32}},
	KindDecimal64:  {"decimal64", []byte{codeDecimal64}},
	KindDecimal128: {"decimal128", []byte{codeDecimal128}},
	KindChar:       {"char", []byte{codeChar}},
	KindTimestamp:  {"timestamp", []byte{codeTimestamp}},
	KindUUID:       {"uuid", []byte{codeUUID}},
	KindBinary:     {"binary", []byte{codeBinary8 | wide, codeBinary8}},
	KindString:     {"string", []byte{codeString8 | wide, codeString8}},
	KindSymbol:     {"symbol", []byte{codeSymbol8 | wide, codeSymbol8}},
	KindList:       {"list", []byte{codeList8 | wide, codeList8, codeList0}},
	KindMap:        {"map", []byte{codeMap8 | wide, codeMap8}},
	KindArray:      {"array", []byte{codeArray8 | wide, codeArray8}},
	KindDescribed:  {"described value", []byte{codeDescribed}},
}

var kindOf = func() (kinds [256]Kind) {
	for kind, entry := range kindTable {
		for _, code := range entry.codes {
			kinds[code] = Kind(kind)
		}
	}
	return kinds
}()

// widths is, by a constructor's upper four bits, the width of a fixed-width
// value or else of the size.
var widths = [16]uint8{5: 1, 6: 2, 7: 4, 8: 8, 9: 16, 0xa: 1, 0xb: 4, 0xc: 1, 0xd: 4, 0xe: 1, 0xf: 4}

func (k Kind) String() string { return kindTable[k].name }

// IsInteger reports whether k is one of the eight integer types.
func (k Kind) IsInteger() bool { return KindUbyte <= k && k <= KindLong }

// Go forms of the AMQP types that Go lacks. The others are nil, bool, the sized
// integers and floats, time.Time, []byte, string, and []any for a list.
type (
	// Symbol is an ASCII name.
	Symbol string
	// Char is a Unicode code point.
	Char rune
	// UUID is an RFC 4122 id.
	UUID [16]byte
	// Decimal32 is an IEEE 754 decimal, carried but not interpreted.
	Decimal32 [4]byte
	// Decimal64 is like Decimal32.
	Decimal64 [8]byte
	// Decimal128 is like Decimal32.
	Decimal128 [16]byte
)

// Described is a value with a descriptor, which is a uint64 or a Symbol.
type Described struct {
	Descriptor any
	Value      any
}

// Array is a sequence of values of one kind, other than KindDescribed.
type Array struct {
	Kind       Kind
	Descriptor any // of every element; nil if they have none
	Elements   []any
}

// Map is a map in the order of its encoding.
type Map []Pair

// Pair is an entry of a Map.
type Pair struct{ Key, Value any }

// Get returns the value whose key is the symbol or string name, or nil.
func (m Map) Get(name string) any {
	for _, p := range m {
		if p.Key == Symbol(name) || p.Key == name {
			return p.Value
		}
	}
	return nil
}

// AppendTo appends the usual 36 characters, in lower case.
func (u UUID) AppendTo(b []byte) []byte {
	b = append(hex.AppendEncode(b, u[:4]), '-')
	b = append(hex.AppendEncode(b, u[4:6]), '-')
	b = append(hex.AppendEncode(b, u[6:8]), '-')
	b = append(hex.AppendEncode(b, u[8:10]), '-')
	return hex.AppendEncode(b, u[10:])
}

func (u UUID) String() string { return string(u.AppendTo(make([]byte, 0, 36))) }

// MarshalText makes a UUID a string in JSON.
func (u UUID) MarshalText() ([]byte, error) { return u.AppendTo(nil), nil }
