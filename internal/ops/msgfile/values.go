package msgfile

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/model/codec"
)

// instant is a time in Unix milliseconds. In JSON it is RFC 3339, or that number.
type instant int64

func (t instant) MarshalJSON() ([]byte, error) {
	if at := time.UnixMilli(int64(t)).UTC(); t > 0 && at.Year() <= 9999 {
		return at.AppendFormat(nil, `"2006-01-02T15:04:05.000Z"`), nil
	}
	return strconv.AppendInt(nil, int64(t), 10), nil
}

func (t *instant) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*int64)(t)) == nil {
		return nil
	}
	text := strings.Trim(string(data), `"`)
	for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
		if at, err := time.Parse("2006-01-02T15:04:05"+zone, strings.Replace(text, " ", "T", 1)); err == nil {
			*t = instant(at.UnixMilli())
			return nil
		}
	}
	return fmt.Errorf(`%.60q is not a time; write one with its zone, as in "2030-01-31T09:00:00Z", or Unix milliseconds`, text)
}

// values is properties or annotations. A string, boolean, long, double or null is
// plain JSON. Any other value is an object that names its type: {"int":5}.
type values map[string]any

func (v values) MarshalJSON() ([]byte, error) {
	shown := make(map[string]any, len(v))
	for name, value := range v {
		shown[name] = showValue(value)
	}
	return marshal(shown)
}

func (v *values) UnmarshalJSON(data []byte) error {
	var shown map[string]json.RawMessage
	if json.Unmarshal(data, &shown) != nil {
		return errors.New(`properties and annotations are JSON objects, such as {"region":"EU"}`)
	}
	*v = make(values, len(shown))
	for name, text := range shown {
		var err error
		if (*v)[name], err = unmarshalValue(text, 0); err != nil {
			return fmt.Errorf("the value of %.60q %w", name, err)
		}
	}
	return nil
}

func marshal(v any) ([]byte, error) {
	var out bytes.Buffer
	err := encodeJSON(&out, v)
	return bytes.TrimSpace(out.Bytes()), err
}

// leaf is a value that is not shown as a compound.
type leaf struct{ value any }

// MarshalJSON gives the value's AMQP encoding unless its readable form reads
// back the same, which that of a NaN or a decimal does not.
func (l leaf) MarshalJSON() ([]byte, error) {
	encoded, err := codec.AppendAny(nil, l.value)
	if err != nil {
		return nil, err
	}
	d := codec.NewDecoder(encoded)
	if text, err := marshal(readable(l.value, d.Peek())); err == nil {
		if back, err := unmarshalValue(text, 0); err == nil {
			if again, err := codec.AppendAny(nil, back); err == nil && bytes.Equal(again, encoded) {
				return text, nil
			}
		}
	}
	return marshal(typed("amqp", encoded))
}

func typed(name string, value any) any { return map[string]any{name: value} }

// maxExactInteger is the largest that JavaScript and jq pass on unchanged.
const maxExactInteger = 1 << 53

// readable gives a value of that AMQP type the form that encoding/json is to write.
func readable(value any, kind codec.Kind) any {
	switch v := value.(type) {
	case int64:
		if v < -maxExactInteger || v > maxExactInteger {
			return typed("long", strconv.FormatInt(v, 10))
		}
	case uint64:
		if v > maxExactInteger {
			return typed("ulong", strconv.FormatUint(v, 10))
		}
		return typed("ulong", v)
	case float64:
		if v == math.Trunc(v) { // tools would drop a ".0", and make it a long
			return typed("double", v)
		}
	case int8, int16, int32, uint8, uint16, uint32, float32, []byte, codec.Symbol, codec.UUID:
		return typed(kind.String(), v)
	case time.Time:
		return typed("timestamp", instant(v.UnixMilli()))
	case codec.Char:
		return typed("char", string(rune(v)))
	}
	return value
}

// typeReaders read the inside of an object that names a type.
var typeReaders = map[string]func([]byte) (any, error){
	"byte": readNumber[int8], "short": readNumber[int16], "int": readNumber[int32], "long": readNumber[int64],
	"ubyte": readNumber[uint8], "ushort": readNumber[uint16], "uint": readNumber[uint32], "ulong": readNumber[uint64],
	"float": readNumber[float32], "double": readNumber[float64],
	"binary": readAs[[]byte], "symbol": readAs[codec.Symbol],
	"timestamp": readTimestamp, "char": readChar, "uuid": readUUID, "amqp": readEncoded,
}

// unmarshalValue reads a value that is inside depth others.
func unmarshalValue(text []byte, depth int) (any, error) {
	read := readAs[any]
	switch c := text[0]; {
	case c == '{' || c == '[':
		var object map[string]json.RawMessage
		if read = nil; json.Unmarshal(text, &object) == nil && len(object) == 1 {
			for name, inner := range object {
				if isCompound(name) {
					return readCompound(name, inner, depth+1)
				}
				read, text = typeReaders[name], inner
			}
		}
		if read == nil {
			return nil, errors.New(`must name its type, as in {"int":5} or {"list":[1,2]}, unless it is a string, number or boolean`)
		}
	case c != '-' && (c < '0' || c > '9'):
	case bytes.ContainsAny(text, ".eE"):
		read = readNumber[float64]
	default:
		read = readNumber[int64]
	}
	value, err := read(text)
	if err != nil {
		return nil, fmt.Errorf("is %.60q, which its type cannot hold; correct it, or write it as a string", bytes.Trim(text, `"`))
	}
	return value, nil
}

func readAs[T any](text []byte) (any, error) {
	var v T
	err := json.Unmarshal(text, &v)
	return v, err
}

// readNumber takes a number in quotes too.
func readNumber[T any](text []byte) (any, error) { return readAs[T](bytes.Trim(text, `"`)) }

func readTimestamp(text []byte) (any, error) {
	var t instant
	err := t.UnmarshalJSON(text)
	return time.UnixMilli(int64(t)), err
}

func readChar(text []byte) (any, error) {
	var s string
	if err := json.Unmarshal(text, &s); err != nil || len([]rune(s)) != 1 {
		return nil, strconv.ErrSyntax
	}
	return codec.Char([]rune(s)[0]), nil
}

func readUUID(text []byte) (any, error) {
	b, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(string(text), `"`), "-", ""))
	if err != nil || len(b) != len(codec.UUID{}) {
		return nil, strconv.ErrSyntax
	}
	return codec.UUID(b), nil
}

func readEncoded(text []byte) (any, error) {
	var encoded []byte
	if err := json.Unmarshal(text, &encoded); err != nil {
		return nil, err
	}
	d := codec.NewDecoder(encoded)
	value := d.Any()
	if len(encoded) == 0 || d.More() {
		return nil, strconv.ErrSyntax
	}
	return value, d.Err()
}
