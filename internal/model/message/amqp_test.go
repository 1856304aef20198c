package message

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/testkit"
)

const testNow = 1_700_000_000_000

func marshal(m *amqp.Message) []byte { return testkit.Must(m.MarshalBinary()) }

func unmarshal(t *testing.T, payload []byte) *amqp.Message {
	t.Helper()
	var m amqp.Message
	if err := m.UnmarshalBinary(payload); err != nil {
		t.Fatal(err)
	}
	return &m
}

func section(descriptor, value any) []byte {
	return testkit.Must(codec.AppendAny(nil, codec.Described{Descriptor: descriptor, Value: value}))
}

func at(offset int64) *time.Time { return new(time.UnixMilli(testNow + offset)) }

func fullMessage() *amqp.Message {
	return &amqp.Message{
		Header:              &amqp.MessageHeader{Durable: true, Priority: 7, TTL: time.Minute, DeliveryCount: 3},
		DeliveryAnnotations: amqp.Annotations{"x-hop": "dropped"},
		Annotations:         amqp.Annotations{DeliveryTimeAnnotation: int64(testNow + 5)},
		Properties: &amqp.MessageProperties{
			MessageID: amqp.UUID{0xab, 15: 1}, CorrelationID: bytes.Repeat([]byte{0xfe}, 200),
			To: new("Q"), GroupID: new("g"), CreationTime: at(0),
		},
		ApplicationProperties: map[string]any{"n": int32(1)},
		Data:                  [][]byte{[]byte("hello, "), []byte("world")},
		Footer:                amqp.Annotations{"x-sum": "s"},
	}
}

func TestFromAMQP(t *testing.T) {
	theirs := fullMessage()
	payload := marshal(theirs)
	m := testkit.Must(FromAMQP(payload, testNow))
	want := Meta{
		Expiry: testNow + 60_000, DeliverAt: testNow + 5, BodySize: 12, Priority: 7, Persistence: Persistent,
		IDHash:          Hash("ID:AMQP_UUID:ab000000-0000-0000-0000-000000000001"),
		CorrelationHash: Hash("ID:AMQP_BINARY:" + strings.Repeat("FE", 200)), GroupHash: Hash("g"),
	}
	groupID := m.Standard(StandardGroupID)
	if m.Meta != want || m.To() != "Q" || groupID.Str() != "g" || DeliveryCount(payload) != 3 {
		t.Errorf("got %+v, want %+v", m.Meta, want)
	}
	theirs.Header, theirs.DeliveryAnnotations = nil, nil
	if !bytes.Equal(m.Content, marshal(theirs)) {
		t.Error("the content was changed")
	}
	if f := testkit.Must(m.Fields()); string(f.Body) != "hello, world" {
		t.Errorf("body %q", f.Body)
	}
	if n := testing.AllocsPerRun(10, func() { testkit.Must(FromAMQP(payload, testNow)) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestMetaFromAMQP(t *testing.T) {
	expiring := func(ttl time.Duration, absolute int64) []byte {
		return marshal(&amqp.Message{
			Header:     &amqp.MessageHeader{Priority: 4, TTL: ttl},
			Properties: &amqp.MessageProperties{AbsoluteExpiryTime: at(absolute)},
		})
	}
	delayed := func(when any) []byte {
		return marshal(&amqp.Message{Annotations: amqp.Annotations{DeliveryTimeAnnotation: when}})
	}
	for name, c := range map[string]struct {
		payload []byte
		want    Meta
	}{
		"empty":           {nil, Meta{Priority: DefaultPriority}},
		"no header":       {marshal(&amqp.Message{Value: "héllo"}), Meta{Priority: DefaultPriority, BodySize: 6}},
		"empty header":    {section(codec.Symbol("amqp:header:list"), []any{}), Meta{Priority: UnstatedPriority}},
		"high priority":   {section(codec.DescHeader, []any{true, uint8(255)}), Meta{Priority: 9, Persistence: Persistent}},
		"ttl first":       {expiring(time.Second, 5000), Meta{Priority: UnstatedPriority, Persistence: NonPersistent, Expiry: testNow + 1000}},
		"absolute first":  {expiring(time.Second, 500), Meta{Priority: UnstatedPriority, Persistence: NonPersistent, Expiry: testNow + 500}},
		"absolute is 0":   {expiring(0, -testNow), Meta{Priority: UnstatedPriority, Persistence: NonPersistent}},
		"delay timestamp": {delayed(*at(9)), Meta{Priority: DefaultPriority, DeliverAt: testNow + 9}},
		"delay double":    {delayed(float64(testNow)), Meta{Priority: DefaultPriority, DeliverAt: testNow}},
	} {
		if m, err := FromAMQP(c.payload, testNow); err != nil || m.Meta != c.want {
			t.Errorf("%s: got %+v, %v", name, m.Meta, err)
		}
	}
}

func TestFromAMQPRefuses(t *testing.T) {
	data, value := section(codec.DescData, []byte{1}), section(codec.DescValue, "v")
	for want, payload := range map[string][]byte{
		"expected a described value":            {0x41},
		"byte 6: amqp:header:list cannot":       slices.Concat(data, section(codec.DescHeader, []any{})),
		"value:* cannot follow amqp:data":       slices.Concat(data, value),
		"value:* cannot follow amqp:amqp-value": slices.Concat(value, value),
		"not a message section":                 section(codec.DescOpen, []any{}),
		"cut short":                             data[:len(data)-1],
		"expected binary":                       section(codec.DescData, "text"),
		"header.ttl":                            section(codec.DescHeader, []any{true, nil, "soon"}),
		"properties.message-id":                 section(codec.DescProperties, []any{1.5}),
		"application-properties: expected":      section(codec.DescApplicationProperties, codec.Map{{Key: true}}),
		`key "x-opt-delivery-time"`:             section(codec.DescMessageAnnotations, map[string]any{DeliveryTimeAnnotation: "soon"}),
		"the limit is 1048576":                  section(codec.DescFooter, map[string]any{"k": make([]byte, MaxOverhead)}),
		"move large values":                     bytes.Repeat(section(codec.DescData, []byte{}), MaxOverhead/4),
	} {
		if _, err := FromAMQP(payload, testNow); reason.Of(err) == 0 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAppendHeader(t *testing.T) {
	for _, c := range []struct {
		meta  Meta
		count uint32
		want  *amqp.MessageHeader
	}{
		{Meta{Priority: DefaultPriority}, 0, nil},
		{Meta{Priority: 4, Persistence: NonPersistent}, 0, &amqp.MessageHeader{Priority: 4}},
		{Meta{Persistence: Persistent, Expiry: testNow + 2000}, 300, &amqp.MessageHeader{Durable: true, TTL: 2 * time.Second, DeliveryCount: 300}},
		{Meta{Priority: 9, Expiry: testNow - 5}, 0, &amqp.MessageHeader{Durable: true, Priority: 9, TTL: time.Millisecond}},
		{Meta{Persistence: NonPersistent, Expiry: testNow + 1<<32}, 0, &amqp.MessageHeader{}},
	} {
		if got := unmarshal(t, AppendHeader(nil, &c.meta, c.count, false, testNow)).Header; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v: got %+v", c.meta, got)
		}
	}
}

func TestIDsKeepTheirType(t *testing.T) {
	for text, wire := range map[string]any{
		"order-7":                            "order-7",
		"ID:host-1:2":                        "ID:host-1:2",
		"ID:AMQP_OTHER:1":                    "ID:AMQP_OTHER:1",
		"ID:AMQP_STRING:ID:AMQP_ULONG:1":     "ID:AMQP_ULONG:1",
		"ID:AMQP_STRING:ID:AMQP_NO_PREFIX:a": "ID:AMQP_NO_PREFIX:a",
		"ID:AMQP_ULONG:0":                    uint64(0),
		"ID:AMQP_ULONG:18446744073709551615": uint64(1<<64 - 1),
		"ID:AMQP_BINARY:00AB":                []byte{0, 0xab},
		"ID:AMQP_UUID:0f000000-0000-0000-0000-0000000000ff": amqp.UUID{0x0f, 15: 0xff},
	} {
		request := testkit.Must(FromAMQP(marshal(&amqp.Message{Properties: &amqp.MessageProperties{MessageID: wire}}), 0))
		if request.ID() != text || request.IDHash != Hash(text) || !request.HasID(StandardID, SpellingsOf(text)) || CanonicalID(text) != text {
			t.Errorf("%v is %q, want %q", wire, request.ID(), text)
		}
		reply := testkit.Must(Build(&Fields{CorrelationID: request.ID()}))
		if got := unmarshal(t, reply.Content).Properties.CorrelationID; !reflect.DeepEqual(got, wire) || reply.CorrelationHash != request.IDHash {
			t.Errorf("%q is sent as %#v", text, got)
		}
	}
	for text, want := range map[string]string{
		"ID:AMQP_NO_PREFIX:a": "a", "ID:AMQP_BINARY:ab": "ID:AMQP_BINARY:AB", "ID:AMQP_ULONG:x": "ID:AMQP_ULONG:x",
	} {
		if got := CanonicalID(text); got != want {
			t.Errorf("CanonicalID(%q) = %q", text, got)
		}
	}
	id := NewID()
	if m := testkit.Must(Build(&Fields{ID: id})); m.ID() != id || id == NewID() || len(m.Content) > 28 {
		t.Errorf("%q became %x", id, m.Content)
	}
}

func TestBuildAndFields(t *testing.T) {
	want := Fields{
		ID: "i", CorrelationID: "c", GroupID: "g", GroupSequence: 2, ReplyTo: "r", ReplyToGroupID: "rg", To: "t",
		Subject: "s", ContentType: "text/plain", ContentEncoding: "gzip", UserID: []byte("u"),
		CreationTime: testNow, AbsoluteExpiry: testNow + 1,
		Properties:  map[string]any{"a": int32(1), "b": "two", "c": 3.5, "d": true, "e": []byte{5}, "f": nil},
		Annotations: map[string]any{"x-list": []any{int8(5)}},
		Body:        []byte("héllo"), BodyKind: Text,
	}
	m := testkit.Must(Build(&want))
	if got := testkit.Must(m.Fields()); !reflect.DeepEqual(got, want) || !bytes.Equal(testkit.Must(Build(&got)).Content, m.Content) {
		t.Errorf("got %+v", got)
	}
	theirs := unmarshal(t, m.Content)
	p := theirs.Properties
	if theirs.Value != "héllo" || !reflect.DeepEqual(theirs.ApplicationProperties, want.Properties) ||
		*p.To+*p.Subject+*p.ReplyTo+*p.ContentType+*p.ContentEncoding+*p.GroupID+*p.ReplyToGroupID != "tsrtext/plaingzipgrg" ||
		*p.GroupSequence != 2 || !p.CreationTime.Equal(*at(0)) || !p.AbsoluteExpiryTime.Equal(*at(1)) {
		t.Errorf("go-amqp read %+v", theirs)
	}
	for _, body := range []*amqp.Message{{Value: map[string]any{"k": "v"}}, {Sequence: [][]any{{true}, {"x"}}}} {
		m := testkit.Must(FromAMQP(marshal(body), 0))
		if f := testkit.Must(m.Fields()); f.BodyKind != Encoded || !reflect.DeepEqual(testkit.Must(Build(&f)), m) {
			t.Errorf("%+v became %+v", body, f)
		}
	}
}

func TestBuildRefuses(t *testing.T) {
	for want, cases := range map[reason.Code][]Fields{
		reason.PropertyTypeError: {
			{Properties: map[string]any{"p": struct{}{}}}, {Properties: map[string]any{"p": []any{1}}},
			{Properties: map[string]any{"p": "\xff"}}, {Annotations: map[string]any{"p": []any{time.Second}}},
		},
		reason.MessageError: {
			{ID: "ID:AMQP_UUID:nonsense"}, {CorrelationID: "\xff"}, {Subject: "\xff"}, {BodyKind: 9},
			{Body: []byte{0xff}, BodyKind: Text}, {Body: section(codec.DescHeader, []any{true}), BodyKind: Encoded},
		},
		reason.MessageTooBigForQMgr: {{Subject: strings.Repeat("s", MaxOverhead)}},
	} {
		for i, f := range cases {
			if _, err := Build(&f); !errors.Is(err, want) {
				t.Errorf("%v, case %d: got %v", want, i, err)
			}
		}
	}
}

func TestAnnotated(t *testing.T) {
	plain := testkit.Must(Build(&Fields{ID: "i", Body: []byte("b")}))
	first := plain.Annotated(map[string]any{"x-kept": int64(1), "x-changed": "a", "x-removed": "a"})
	second := first.Annotated(map[string]any{"x-changed": strings.Repeat("b", 300), "x-removed": nil, "x-odd": time.Second})
	want := amqp.Annotations{"x-kept": int64(1), "x-changed": strings.Repeat("b", 300), "x-odd": "1s"}
	if got := unmarshal(t, second.Content).Annotations; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
	if d := second.Annotation("x-kept"); d.Long() != 1 || second.Meta != plain.Meta || !bytes.HasSuffix(second.Content, plain.Content) {
		t.Error("the rest was changed")
	}
}

func FuzzFromAMQP(f *testing.F) {
	f.Add(marshal(fullMessage()))
	f.Add(marshal(&amqp.Message{Value: "text", Properties: &amqp.MessageProperties{MessageID: "ID:AMQP_ULONG:1"}}))
	f.Add(marshal(&amqp.Message{Sequence: [][]any{{1}}, Annotations: amqp.Annotations{int64(1): []any{"x"}}}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		unchecked := Message{Content: payload}
		_, _ = unchecked.Fields()
		unchecked.Annotated(map[string]any{unchecked.ID(): 1})
		m, err := FromAMQP(payload, testNow)
		if err != nil {
			return
		}
		fields, err := m.Fields()
		if err != nil || fields.ID != m.ID() || Hash(m.ID()) != m.IDHash || Hash(m.CorrelationID()) != m.CorrelationHash ||
			Hash(fields.GroupID) != m.GroupHash || fields.BodyKind != Encoded && len(fields.Body) != int(m.BodySize) {
			t.Fatalf("%+v disagrees with %+v, %v", m.Meta, fields, err)
		}
		noted := m.Annotated(map[string]any{"x-note": "n"})
		if again, err := FromAMQP(append(AppendHeader(nil, &m.Meta, 0, false, testNow), noted.Content...), testNow); err != nil || again.IDHash != m.IDHash {
			t.Fatalf("forwarding gives %+v, %v", again.Meta, err)
		}
	})
}

func FuzzID(f *testing.F) {
	for _, id := range []string{"a", NewID(), "ID:AMQP_ULONG:07", "ID:AMQP_BINARY:aB", "ID:AMQP_STRING:a", "ID:AMQP_NO_PREFIX:ID:AMQP_ULONG:1"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := Build(&Fields{ID: text}); err == nil {
			if id := m.ID(); id != CanonicalID(text) || id != CanonicalID(id) || id != CanonicalID(JMSMessageID(id)) || Hash(id) != m.IDHash {
				t.Fatalf("%q became %q", text, id)
			}
		}
	})
}

func BenchmarkFromAMQP(b *testing.B) {
	payload := marshal(&amqp.Message{
		Header: &amqp.MessageHeader{Durable: true}, Data: [][]byte{make([]byte, 1024)},
		Properties: &amqp.MessageProperties{MessageID: amqp.UUID{1}},
	})
	for b.Loop() {
		testkit.Must(FromAMQP(payload, testNow))
	}
}

func BenchmarkBuild(b *testing.B) {
	f := Fields{Body: make([]byte, 1024)}
	for b.Loop() {
		f.ID = NewID()
		testkit.Must(Build(&f))
	}
}

func TestTheStartOfAMessageTellsItsSize(t *testing.T) {
	for _, kind := range []BodyKind{Data, Text} {
		m, err := Build(&Fields{ID: "id", Properties: map[string]any{"a": "b"}, Body: make([]byte, 1000), BodyKind: kind})
		if err != nil {
			t.Fatal(err)
		}
		for n := range m.Content {
			want := int64(len(m.Content))
			if n < len(m.Content)-1000 {
				want = 0
			}
			if got := LeastSize(m.Content[:n]); got != want {
				t.Fatalf("the first %d bytes tell a size of %d, want %d", n, got, want)
			}
		}
	}
}
