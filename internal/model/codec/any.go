package codec

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

// Any reads the next value in its Go form, which shares nothing with the input.
func (d *Decoder) Any() any {
	switch d.Peek() {
	case KindBool:
		return d.Bool()
	case KindByte:
		return int8(d.Long())
	case KindShort:
		return int16(d.Long())
	case KindInt:
		return int32(d.Long())
	case KindLong:
		return d.Long()
	case KindList:
		return d.values(d.EnterList())
	case KindMap:
		return d.Map()
	case KindArray:
		outer, descriptor := d.enterArray()
		head := NewDecoder(descriptor)
		kind := KindNull
		if d.element != 0 {
			kind = kindOf[d.element]
		}
		return Array{Kind: kind, Descriptor: head.Any(), Elements: d.values(outer)}
	case KindDescribed:
		v := Described{Descriptor: scalar(d.descriptor())}
		outer := d.enterDescribed()
		v.Value = d.Any()
		d.leaveDescribed(outer)
		return v
	}
	return scalar(d.next())
}

func scalar(code byte, data []byte) any {
	switch kindOf[code] {
	case KindUbyte:
		return data[0]
	case KindUshort:
		return uint16(unsigned(data))
	case KindUint:
		return uint32(unsigned(data))
	case KindUlong:
		return unsigned(data)
	case KindFloat:
		return math.Float32frombits(be.Uint32(data))
	case KindDouble:
		return math.Float64frombits(be.Uint64(data))
	case KindDecimal32:
		return Decimal32(data)
	case KindDecimal64:
		return Decimal64(data)
	case KindDecimal128:
		return Decimal128(data)
	case KindChar:
		return Char(be.Uint32(data))
	case KindTimestamp:
		return time.UnixMilli(int64(be.Uint64(data))).UTC()
	case KindUUID:
		return UUID(data)
	case KindBinary:
		return bytes.Clone(data)
	case KindString:
		return string(data)
	case KindSymbol:
		return Symbol(data)
	}
	return nil
}

// values reads the rest of a compound and leaves it. The slice grows with what is
// really there, because nested counts can each claim the same bytes.
func (d *Decoder) values(outer Scope) []any {
	values := []any{}
	for d.More() {
		values = append(values, d.Any())
	}
	d.Leave(outer)
	return values
}

// Map reads a map; nil if it is null or empty.
func (d *Decoder) Map() Map {
	var m Map
	outer := d.EnterMap()
	for d.More() {
		m = append(m, Pair{d.Any(), d.Any()})
	}
	d.Leave(outer)
	return m
}

// AppendAny appends any value that Decoder.Any can return. It also takes int and
// uint (as long and ulong), []string (as a list), []Symbol (as an array) and
// map[string]any (in the order of its keys).
func AppendAny(b []byte, v any) ([]byte, error) { return appendAny(b, v, 0) }

func appendAny(b []byte, v any, depth int) ([]byte, error) {
	switch v := v.(type) {
	case bool:
		return AppendBool(b, v), nil
	case uint32:
		return AppendUint(b, v), nil
	case uint64:
		return AppendUlong(b, v), nil
	case uint:
		return AppendUlong(b, uint64(v)), nil
	case int32:
		return AppendInt(b, v), nil
	case int64:
		return AppendLong(b, v), nil
	case int:
		return AppendLong(b, int64(v)), nil
	case []byte:
		return AppendBinary(b, v), nil
	case string:
		return AppendString(b, v), nil
	case Symbol:
		return AppendSymbol(b, v), nil
	case []Symbol:
		return AppendSymbols(b, v), nil
	case []string:
		list := make([]any, len(v))
		for i, s := range v {
			list[i] = s
		}
		return appendAny(b, list, depth)
	case map[string]any:
		m := make(Map, 0, len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			m = append(m, Pair{key, v[key]})
		}
		return appendAny(b, m, depth)
	case Described:
		if depth == MaxDepth {
			return nil, errTooDeep
		}
		b, err := appendAnyDescriptor(b, v.Descriptor)
		if err != nil {
			return nil, err
		}
		return appendAny(b, v.Value, depth+1)
	case []any, Map, Array:
		return appendCompound(b, v, depth, false)
	}
	return appendWidest(b, v, depth)
}

func appendAnyDescriptor(b []byte, descriptor any) ([]byte, error) {
	switch d := descriptor.(type) {
	case uint64:
		return AppendDescriptor(b, Descriptor(d)), nil
	case Descriptor:
		return AppendDescriptor(b, d), nil
	case Symbol:
		return AppendSymbol(append(b, codeDescribed), d), nil
	}
	return nil, fmt.Errorf("a descriptor is a uint64 or a Symbol, not %T", descriptor)
}

// appendWidest uses the one constructor that suits every value of v's type.
func appendWidest(b []byte, v any, depth int) ([]byte, error) {
	switch v := v.(type) {
	case nil:
		return AppendNull(b), nil
	case bool:
		if v {
			return append(b, codeBool, 1), nil
		}
		return append(b, codeBool, 0), nil
	case uint8:
		return AppendUbyte(b, v), nil
	case uint16:
		return AppendUshort(b, v), nil
	case uint32:
		return be.AppendUint32(append(b, codeUint), v), nil
	case uint64:
		return be.AppendUint64(append(b, codeUlong), v), nil
	case int8:
		return append(b, codeByte, byte(v)), nil
	case int16:
		return be.AppendUint16(append(b, codeShort), uint16(v)), nil
	case int32:
		return be.AppendUint32(append(b, codeInt), uint32(v)), nil
	case int64:
		return be.AppendUint64(append(b, codeLong), uint64(v)), nil
	case float32:
		return be.AppendUint32(append(b, codeFloat), math.Float32bits(v)), nil
	case float64:
		return be.AppendUint64(append(b, codeDouble), math.Float64bits(v)), nil
	case Decimal32:
		return append(append(b, codeDecimal32), v[:]...), nil
	case Decimal64:
		return append(append(b, codeDecimal64), v[:]...), nil
	case Decimal128:
		return append(append(b, codeDecimal128), v[:]...), nil
	case Char:
		return be.AppendUint32(append(b, codeChar), uint32(v)), nil
	case time.Time:
		return AppendTimestamp(b, v.UnixMilli()), nil
	case UUID:
		return AppendUUID(b, v), nil
	case []byte:
		return append(be.AppendUint32(append(b, codeBinary8|wide), uint32(len(v))), v...), nil
	case string:
		return append(be.AppendUint32(append(b, codeString8|wide), uint32(len(v))), v...), nil
	case Symbol:
		return append(be.AppendUint32(append(b, codeSymbol8|wide), uint32(len(v))), v...), nil
	case []any, Map, Array:
		return appendCompound(b, v, depth, true)
	}
	return nil, fmt.Errorf("%T has no AMQP encoding", v)
}

func appendCompound(b []byte, v any, depth int, widest bool) (_ []byte, err error) {
	if depth++; depth > MaxDepth {
		return nil, errTooDeep
	}
	start, count := len(b), 0
	switch v := v.(type) {
	case []any:
		b, count = append(b, codeList8, 0, 0), len(v)
		for _, item := range v {
			if b, err = appendAny(b, item, depth); err != nil {
				return nil, err
			}
		}
	case Map:
		b, count = append(b, codeMap8, 0, 0), 2*len(v)
		for _, p := range v {
			if b, err = appendAny(b, p.Key, depth); err != nil {
				return nil, err
			}
			if b, err = appendAny(b, p.Value, depth); err != nil {
				return nil, err
			}
		}
	case Array:
		count = len(v.Elements)
		if b, err = appendElements(append(b, codeArray8, 0, 0), v, depth); err != nil {
			return nil, err
		}
	}
	if widest {
		return endWide(b, start, count), nil
	}
	return endCompound(b, start, count), nil
}

func appendElements(b []byte, a Array, depth int) (_ []byte, err error) {
	if a.Kind == KindInvalid || a.Kind >= KindDescribed {
		return nil, fmt.Errorf("an array cannot be of kind %d", a.Kind)
	}
	if a.Descriptor != nil {
		if b, err = appendAnyDescriptor(b, a.Descriptor); err != nil {
			return nil, err
		}
	}
	code := kindTable[a.Kind].codes[0]
	b = append(b, code)
	for _, element := range a.Elements {
		at := len(b)
		if b, err = appendWidest(b, element, depth); err != nil {
			return nil, err
		}
		if b[at] != code {
			return nil, fmt.Errorf("an array of %v holds a %T", a.Kind, element)
		}
		b = slices.Delete(b, at, at+1)
	}
	return b, nil
}
