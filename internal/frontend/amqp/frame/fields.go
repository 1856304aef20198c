package frame

import (
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/model/codec"
)

// Optional is a field whose absence differs from its zero value.
type Optional[T any] struct {
	Value T
	Set   bool
}

// Some returns an Optional that is set.
func Some[T any](v T) Optional[T] { return Optional[T]{v, true} }

// Or returns the value, or fallback if there is none.
func (o Optional[T]) Or(fallback T) T {
	if o.Set {
		return o.Value
	}
	return fallback
}

func composite(name, fields string) *codec.Composite {
	return &codec.Composite{Name: name, Fields: strings.Fields(fields)}
}

func optionalUint(d *codec.Decoder) Optional[uint32] {
	if d.Null() {
		return Optional[uint32]{}
	}
	return Some(d.Uint())
}

func optionalUshort(d *codec.Decoder) Optional[uint16] {
	if d.Null() {
		return Optional[uint16]{}
	}
	return Some(d.Ushort())
}

// choice reads a ubyte that must not be above highest.
func choice[T ~uint8](d *codec.Decoder, highest T) T {
	v := T(d.Ubyte())
	if v > highest {
		d.Fail(fmt.Errorf("%d is not one of the choices 0 to %d", v, highest))
	}
	return v
}

// present reports whether a value with that descriptor is next, rather than null.
func present(d *codec.Decoder, want codec.Descriptor) bool {
	if d.Null() {
		return false
	}
	if got := d.Descriptor(); got != want {
		unexpected(d, got, want.String())
	}
	return d.Err() == nil
}

// unexpected fails on the value whose descriptor has just been read.
func unexpected(d *codec.Decoder, got codec.Descriptor, want string) {
	d.Skip()
	d.Fail(fmt.Errorf("expected %s, found %v", want, got))
}

// fieldWriter's methods write the field at an index unless it is the zero value.
type fieldWriter struct{ codec.List }

func beginFields(b []byte, d codec.Descriptor) ([]byte, fieldWriter) {
	b, l := codec.BeginList(b, d)
	return b, fieldWriter{l}
}

func (w *fieldWriter) flag(b []byte, index int, v bool) []byte {
	if !v {
		return b
	}
	return codec.AppendBool(w.Field(b, index), true)
}

func (w *fieldWriter) uint(b []byte, index int, v uint32) []byte {
	return w.optional(b, index, Optional[uint32]{v, v != 0})
}

func (w *fieldWriter) optional(b []byte, index int, v Optional[uint32]) []byte {
	if !v.Set {
		return b
	}
	return codec.AppendUint(w.Field(b, index), v.Value)
}

func (w *fieldWriter) string(b []byte, index int, v string) []byte {
	if v == "" {
		return b
	}
	return codec.AppendString(w.Field(b, index), v)
}

func (w *fieldWriter) symbol(b []byte, index int, v codec.Symbol) []byte {
	if v == "" {
		return b
	}
	return codec.AppendSymbol(w.Field(b, index), v)
}

func (w *fieldWriter) symbols(b []byte, index int, v []codec.Symbol) []byte {
	if len(v) == 0 {
		return b
	}
	return codec.AppendSymbols(w.Field(b, index), v)
}

func (w *fieldWriter) binary(b []byte, index int, v []byte) []byte {
	if v == nil {
		return b
	}
	return codec.AppendBinary(w.Field(b, index), v)
}

func (w *fieldWriter) pairs(b []byte, index int, m codec.Map) []byte {
	if len(m) == 0 {
		return b
	}
	b, start := codec.BeginMap(w.Field(b, index))
	for _, p := range m {
		b = mustAppend(mustAppend(b, p.Key), p.Value)
	}
	return codec.EndMap(b, start, len(m))
}

func mustAppend(b []byte, v any) []byte {
	b, err := codec.AppendAny(b, v)
	if err != nil {
		panic("frame: " + err.Error())
	}
	return b
}
