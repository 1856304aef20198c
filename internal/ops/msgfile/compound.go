package msgfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/keelq/keelq/internal/model/codec"
)

// A value that holds others is an object that names its type, around a JSON array:
//
//	{"list":["a",7]}  {"array":[{"int":1},{"int":2}]}  {"map":[["key","value"]]}  {"described":[{"ulong":1},"value"]}
//
// A map is a list of pairs, since its keys have types and an order.

// showValue returns what encoding/json writes as value.
func showValue(value any) any {
	switch v := value.(type) {
	case []any:
		return typed("list", showValues(v...))
	case codec.Described:
		return typed("described", showValues(v.Descriptor, v.Value))
	case codec.Array:
		if len(v.Elements) > 0 && v.Descriptor == nil { // or else the elements do not tell all
			return typed("array", showValues(v.Elements...))
		}
	case codec.Map:
		pairs := make([]any, len(v))
		for i, p := range v {
			pairs[i] = showValues(p.Key, p.Value)
		}
		return typed("map", pairs)
	}
	return leaf{value}
}

func showValues(parts ...any) []any {
	shown := make([]any, len(parts))
	for i, part := range parts {
		shown[i] = showValue(part)
	}
	return shown
}

func isCompound(name string) bool {
	return name == "list" || name == "array" || name == "map" || name == "described"
}

// readCompound reads the inside of an object that names such a type.
func readCompound(name string, text []byte, depth int) (any, error) {
	if depth > codec.MaxDepth {
		return nil, fmt.Errorf("is nested more than %d deep; flatten it", codec.MaxDepth)
	}
	if name == "map" {
		return readMap(text, depth)
	}
	parts, err := readValues(text, depth)
	switch {
	case err != nil || name == "list":
		return parts, err
	case name == "described" && len(parts) == 2:
		return codec.Described{Descriptor: parts[0], Value: parts[1]}, nil
	case name == "array" && len(parts) > 0:
		first, err := codec.AppendAny(nil, parts[0])
		d := codec.NewDecoder(first)
		return codec.Array{Kind: d.Peek(), Elements: parts}, err
	}
	return nil, errCompound
}

var errCompound = errors.New(`is not in the form of {"list":[1,2]}, {"array":[1,2]}, {"map":[["key",1]]} or {"described":[{"ulong":1},2]}; correct it`)

func readMap(text []byte, depth int) (m codec.Map, _ error) {
	var pairs []json.RawMessage
	if json.Unmarshal(text, &pairs) != nil {
		return nil, errCompound
	}
	for _, pair := range pairs {
		parts, err := readValues(pair, depth)
		if err != nil || len(parts) != 2 {
			return nil, cmp.Or(err, errCompound)
		}
		m = append(m, codec.Pair{Key: parts[0], Value: parts[1]})
	}
	return m, nil
}

func readValues(text []byte, depth int) (_ []any, err error) {
	var items []json.RawMessage
	if json.Unmarshal(text, &items) != nil {
		return nil, errCompound
	}
	parts := make([]any, len(items))
	for i, item := range items {
		if parts[i], err = unmarshalValue(item, depth); err != nil {
			return nil, err
		}
	}
	return parts, nil
}
