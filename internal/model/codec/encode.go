package codec

import (
	"encoding/binary"
	"math"
)

var be = binary.BigEndian

// AppendNull appends null.
func AppendNull(b []byte) []byte { return append(b, codeNull) }

// AppendBool appends a boolean.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return append(b, codeTrue)
	}
	return append(b, codeFalse)
}

// AppendUbyte appends a ubyte.
func AppendUbyte(b []byte, v uint8) []byte { return append(b, codeUbyte, v) }

// AppendUshort appends a ushort.
func AppendUshort(b []byte, v uint16) []byte { return append(b, codeUshort, byte(v>>8), byte(v)) }

// AppendUint appends a uint.
func AppendUint(b []byte, v uint32) []byte {
	switch {
	case v == 0:
		return append(b, codeUint0)
	case v <= math.MaxUint8:
		return append(b, codeUint8, byte(v))
	}
	return append(b, codeUint, byte(v>>24), byte(v>>16), byte(v>>8), byte(v))
}

// AppendUlong appends a ulong.
func AppendUlong(b []byte, v uint64) []byte {
	switch {
	case v == 0:
		return append(b, codeUlong0)
	case v <= math.MaxUint8:
		return append(b, codeUlong8, byte(v))
	}
	return be.AppendUint64(append(b, codeUlong), v)
}

// AppendInt appends an int.
func AppendInt(b []byte, v int32) []byte {
	if v == int32(int8(v)) {
		return append(b, codeInt8, byte(v))
	}
	return be.AppendUint32(append(b, codeInt), uint32(v))
}

// AppendLong appends a long.
func AppendLong(b []byte, v int64) []byte {
	if v == int64(int8(v)) {
		return append(b, codeLong8, byte(v))
	}
	return be.AppendUint64(append(b, codeLong), uint64(v))
}

// AppendTimestamp appends a time given in Unix milliseconds.
func AppendTimestamp(b []byte, ms int64) []byte {
	return be.AppendUint64(append(b, codeTimestamp), uint64(ms))
}

// AppendUUID appends a uuid.
func AppendUUID(b []byte, v UUID) []byte { return append(append(b, codeUUID), v[:]...) }

// AppendBinary appends a binary of less than 4 GiB.
func AppendBinary(b, v []byte) []byte { return append(AppendBinaryStart(b, len(v)), v...) }

// AppendBinaryStart appends what goes in front of a binary value's bytes.
func AppendBinaryStart(b []byte, size int) []byte { return appendSize(b, codeBinary8, size) }

// AppendStringStart appends what goes in front of a string's bytes.
func AppendStringStart(b []byte, size int) []byte { return appendSize(b, codeString8, size) }

// AppendString appends a string of less than 4 GiB.
func AppendString[T string | []byte](b []byte, v T) []byte {
	return append(AppendStringStart(b, len(v)), v...)
}

// AppendSymbol appends a symbol.
func AppendSymbol[T ~string](b []byte, v T) []byte {
	return append(appendSize(b, codeSymbol8, len(v)), v...)
}

func appendSize(b []byte, code byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(b, code, byte(size))
	}
	return be.AppendUint32(append(b, code|wide), uint32(size))
}

// AppendSymbols appends an array of symbols.
func AppendSymbols(b []byte, symbols []Symbol) []byte {
	start := len(b)
	code := byte(codeSymbol8)
	for _, s := range symbols {
		if len(s) > math.MaxUint8 {
			code |= wide
		}
	}
	b = append(b, codeArray8, 0, 0, code)
	for _, s := range symbols {
		if code == codeSymbol8 {
			b = append(b, byte(len(s)))
		} else {
			b = be.AppendUint32(b, uint32(len(s)))
		}
		b = append(b, s...)
	}
	return endCompound(b, start, len(symbols))
}

// AppendDescriptor starts a described value; the value itself must follow.
func AppendDescriptor(b []byte, d Descriptor) []byte {
	return AppendUlong(append(b, codeDescribed), uint64(d))
}

// BeginMap starts a map. Append its keys and values, then call EndMap with start.
func BeginMap(b []byte) (_ []byte, start int) { return append(b, codeMap8, 0, 0), len(b) }

// EndMap completes a map of so many pairs.
func EndMap(b []byte, start, pairs int) []byte { return endCompound(b, start, 2*pairs) }

const (
	narrowHeader = 3 // constructor, size and count
	wideHeader   = 9
)

// endCompound fills in the narrow header at start. Most compounds fit it, so
// moving the few that do not is cheaper than measuring each one first.
func endCompound(b []byte, start, count int) []byte {
	size := len(b) - start - narrowHeader
	if size < math.MaxUint8 && count <= math.MaxUint8 {
		b[start+1], b[start+2] = byte(size+1), byte(count)
		return b
	}
	return endWide(b, start, count)
}

func endWide(b []byte, start, count int) []byte {
	size := len(b) - start - narrowHeader
	b = append(b, make([]byte, wideHeader-narrowHeader)...)
	copy(b[start+wideHeader:], b[start+narrowHeader:])
	b[start] |= wide
	be.PutUint32(b[start+1:], uint32(size+4))
	be.PutUint32(b[start+5:], uint32(count))
	return b
}

// List writes the fields of a composite type. Fields that are not set become
// null, and are left off at the end.
//
//	b, l := codec.BeginList(b, codec.DescDetach)
//	b = codec.AppendUint(l.Field(b, 0), handle)
//	b = l.End(b)
type List struct{ start, count int }

// BeginList starts a described list.
func BeginList(b []byte, d Descriptor) ([]byte, List) {
	b = AppendDescriptor(b, d)
	return append(b, codeList8, 0, 0), List{start: len(b)}
}

// Field prepares for the field at index, whose value must be appended next.
// Indexes must ascend.
func (l *List) Field(b []byte, index int) []byte {
	for ; l.count < index; l.count++ {
		b = append(b, codeNull)
	}
	l.count++
	return b
}

// End completes the list.
func (l *List) End(b []byte) []byte {
	if l.count == 0 {
		return append(b[:l.start], codeList0)
	}
	return endCompound(b, l.start, l.count)
}
