package codec

import (
	"bytes"
	"encoding/hex"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
)

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

var (
	long    = strings.Repeat("x", 300)
	instant = time.UnixMilli(1700000000123).UTC()
	// common have the same Go form in go-amqp.
	common = []any{
		true, false, uint8(200), uint16(60000), uint32(0), uint32(255), uint32(256),
		uint64(0), uint64(7), uint64(math.MaxUint64), int8(-3), int16(-300), int32(-128), int32(128),
		int64(-1), int64(math.MinInt64), float32(1.5), -2.25, "", "héllo", long, []byte{1}, []byte(long),
		[]any{int32(1), "two", []any{nil}}, []any{long[:252]}, []any{long[:253]},
	}
	samples = append([]any{
		nil, instant, Char('é'), UUID{1, 2}, Decimal32{1}, Decimal64{2}, Decimal128{3}, Symbol("s"), Symbol(long),
		[]any{}, Map{{Symbol("b"), int32(1)}, {[]byte{1}, Map{{"a", long}}}},
		Described{uint64(0x28), []any{"q"}}, []any{Described{Symbol("x"), Described{uint64(1), nil}}, true},
		Array{KindInt, nil, []any{int32(1), int32(1 << 20)}}, Array{KindString, nil, []any{}},
		Array{KindList, Symbol("d"), []any{[]any{true}, []any{}}},
		Array{KindArray, nil, []any{Array{KindNull, nil, []any{nil, nil}}}},
	}, common...)
)

func encode(t testing.TB, v any) []byte {
	t.Helper()
	b, err := AppendAny(nil, v)
	if err != nil {
		t.Fatalf("%#v: %v", v, err)
	}
	return b
}

func TestRoundTripAndTruncation(t *testing.T) {
	for _, want := range samples {
		b := encode(t, want)
		d := NewDecoder(b)
		if got := d.Any(); d.Err() != nil || d.More() || !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, %v; want %#v", got, d.Err(), want)
		}
		for n := 1; n < len(b); n++ {
			d := NewDecoder(b[:n])
			if d.Skip(); d.Err() == nil {
				t.Errorf("%#v cut to %d bytes was accepted", want, n)
			}
		}
	}
}

func TestAgreesWithGoAMQP(t *testing.T) {
	for _, want := range common {
		var theirs amqp.Message
		err := theirs.UnmarshalBinary(append(AppendDescriptor(nil, DescValue), encode(t, want)...))
		if err != nil || !reflect.DeepEqual(theirs.Value, want) {
			t.Errorf("go-amqp read %#v, %v; want %#v", theirs.Value, err, want)
		}
		b, err := (&amqp.Message{Value: want}).MarshalBinary()
		if err != nil {
			t.Fatal(err)
		}
		d := NewDecoder(b)
		if section, got := d.Descriptor(), d.Any(); section != DescValue || !reflect.DeepEqual(got, want) {
			t.Errorf("read %v %#v, %v; want %#v", section, got, d.Err(), want)
		}
	}
}

func TestEveryWidth(t *testing.T) {
	for input, want := range map[string]any{
		"56 01": true, "70 00000001": uint32(1), "80 0000000000000001": uint64(1), "71 ffffffff": int32(-1),
		"b1 00000001 61": "a", "45": []any{}, "d0 00000005 00000001 41": []any{true},
		"d1 00000006 00000002 41 42": Map{{true, false}},
		"e0 04 02 54 ff 01":          Array{KindInt, nil, []any{int32(-1), int32(1)}},
		"e0 02 02 41":                Array{KindBool, nil, []any{true, true}},
	} {
		d := NewDecoder(unhex(t, input))
		if got := d.Any(); d.Err() != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, %v", input, got, d.Err())
		}
	}
}

func TestSymbols(t *testing.T) {
	for _, c := range []struct {
		input []byte
		want  []Symbol
	}{
		{AppendNull(nil), nil},
		{AppendSymbol(nil, "a"), []Symbol{"a"}},
		{AppendSymbols(nil, []Symbol{"a", "b"}), []Symbol{"a", "b"}},
		{AppendSymbols(nil, []Symbol{"a", Symbol(long)}), []Symbol{"a", Symbol(long)}},
	} {
		d := NewDecoder(c.input)
		if got := d.Symbols(); d.Err() != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%x: got %v, %v", c.input, got, d.Err())
		}
	}
}

func TestLimits(t *testing.T) {
	deep := []byte{codeNull}
	for range MaxDepth + 1 {
		deep = append([]byte{codeList8, byte(len(deep) + 1), 1}, deep...)
	}
	manyEmpty := Array{KindNull, nil, make([]any, MaxEmptyElements)}
	for want, input := range map[string][]byte{
		"nested more":       deep,
		"more than 32 deep": append(bytes.Repeat([]byte{0, codeUlong0}, 100), codeNull),
		"claims 4294967295": unhex(t, "d0 00000004 ffffffff"),
		"claims 2147483647": unhex(t, "f0 00000005 7fffffff 40"),
		"zero width":        encode(t, []any{manyEmpty, manyEmpty}),
		"cut short":         unhex(t, "b0 ffffffff 00"),
		"without a value":   unhex(t, "c1 02 01 40"),
		"not an AMQP type":  {0x57, 0},
	} {
		d := NewDecoder(input)
		if d.Any(); d.Err() == nil || !strings.Contains(d.Err().Error(), want) {
			t.Errorf("got %v, want %q", d.Err(), want)
		}
	}
	cycle := []any{nil}
	cycle[0] = cycle
	if _, err := AppendAny(nil, cycle); err == nil {
		t.Error("a cycle was encoded")
	}
}

func FuzzDecoder(f *testing.F) {
	for _, v := range samples {
		f.Add(encode(f, v))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		d, validator, skipper := NewDecoder(input), NewDecoder(input), NewDecoder(input)
		v := d.Any()
		validator.Validate()
		skipper.Skip()
		if (d.Err() == nil) != (validator.Err() == nil) {
			t.Fatalf("Any: %v, but Validate: %v", d.Err(), validator.Err())
		}
		if d.Err() != nil {
			return
		}
		if len(d.Rest()) != len(validator.Rest()) || len(d.Rest()) != len(skipper.Rest()) || skipper.Err() != nil {
			t.Fatal("Any, Validate and Skip end in different places")
		}
		first := encode(t, v)
		d = NewDecoder(first)
		if second := encode(t, d.Any()); d.Err() != nil || !bytes.Equal(first, second) {
			t.Fatalf("%x became %x, %v", first, second, d.Err())
		}
	})
}
