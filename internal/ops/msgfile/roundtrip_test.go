package msgfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

var formats = []Format{JSONLines, Dmpmqmsg}

func build(t testing.TB, f message.Fields) message.Message {
	t.Helper()
	m, err := message.Build(&f)
	testkit.Check(t, err)
	return m
}

// samples are messages of every shape, some as a real client encodes them.
func samples(t testing.TB) []message.Message {
	full := build(t, message.Fields{
		ID: "ID:AMQP_UUID:0f8fad5b-d9cb-469f-a165-70867728950e", CorrelationID: strings.Repeat("long ", 9),
		GroupID: "g", GroupSequence: 7, ReplyTo: "R\nX 00", ReplyToGroupID: "rg", To: "Q", Subject: "<é>",
		ContentType: "text/xml", ContentEncoding: "identity", UserID: []byte{0xff, 0},
		CreationTime: 1_700_000_000_123, AbsoluteExpiry: math.MaxInt64,
		Properties: map[string]any{
			"s": "a\"\n\u2028", "b": true, "nil": nil, "i8": int8(-1), "i16": int16(2), "i32": int32(3), "i64": int64(math.MinInt64),
			"u8": uint8(1), "u16": uint16(2), "u32": uint32(3), "u64": uint64(math.MaxUint64), "f": float32(0.1), "d": 2.0, "half": 0.5,
			"nan": math.NaN(), "-0": math.Copysign(0, -1), "bin": []byte{}, "t": time.UnixMilli(-5), "sym": codec.Symbol("x"),
			"c": codec.Char('€'), "u": codec.UUID{1}, "dec": codec.Decimal32{1, 2, 3, 4},
		},
		Annotations: map[string]any{"x-list": []any{int32(1), "a"}, message.DeliveryTimeAnnotation: int64(99), keptPrefix + "PAN": "a\nX 00"},
		Body:        []byte("line\r\n* keelq end 0 bytes\n"), BodyKind: message.Text,
	})
	full.Persistence, full.Priority, full.PutTime = message.Persistent, 9, 1_700_000_000_456
	cleared := full
	cleared.Persistence, cleared.Priority, cleared.Expiry, cleared.DeliverAt = message.NonPersistent, 0, 0, 0
	all := []message.Message{
		full, cleared, {}, // the last has no section at all
		build(t, message.Fields{}),
		build(t, message.Fields{BodyKind: message.Text}),
		build(t, message.Fields{Body: []byte("plain bytes")}),
		build(t, message.Fields{Body: []byte("\x1b[2J\x00"), BodyKind: message.Text}),
		build(t, message.Fields{ID: "ID:AMQP_ULONG:7", Body: bytes.Repeat([]byte{0xfe, 0, 1, 2, 3}, 10)}),
	}
	for _, sent := range []*amqp.Message{
		{Header: &amqp.MessageHeader{Durable: true, TTL: time.Hour}, Data: [][]byte{[]byte("one"), []byte("two")}},
		{Value: map[string]any{"k": []any{int64(1)}}, Footer: amqp.Annotations{"x-sum": []byte{1}}},
		{Sequence: [][]any{{"a"}, {int32(1)}}, Annotations: amqp.Annotations{"x-k": amqp.Symbol("v")}},
		{Value: []byte{1, 2}, Properties: &amqp.MessageProperties{MessageID: []byte{9}, GroupSequence: new(uint32)}},
		{Value: "text", ApplicationProperties: map[string]any{"list": []any{"refused by Build"}}},
	} {
		payload, err := sent.MarshalBinary()
		testkit.Check(t, err)
		m, err := message.FromAMQP(payload, 1_700_000_000_000)
		testkit.Check(t, err)
		all = append(all, m)
	}
	return all
}

func export(t testing.TB, format Format, messages ...message.Message) string {
	t.Helper()
	var file strings.Builder
	w := NewWriter(&file, format, "QM1", "ORDERS\nA PRI 3")
	for _, m := range messages {
		testkit.Check(t, w.Write(&m, Remarks{Backouts: 2}))
	}
	testkit.Check(t, w.Flush())
	return file.String()
}

func readAll(r *Reader) (messages []message.Message, _ error) {
	for {
		m, err := r.Next()
		if errors.Is(err, io.EOF) {
			return messages, nil
		} else if err != nil {
			return messages, err
		}
		messages = append(messages, m)
	}
}

func load(file string) ([]message.Message, error) { return readAll(NewReader(strings.NewReader(file))) }

func same(a, b message.Message) bool { return a.Meta == b.Meta && bytes.Equal(a.Content, b.Content) }

func checkRoundTrip(t *testing.T, m message.Message) {
	t.Helper()
	for _, format := range formats {
		file := export(t, format, m)
		if got, err := load(file); err != nil || len(got) != 1 || !same(got[0], m) {
			t.Fatalf("%v\nwrote %+v\nread  %+v\nfrom %.3000s", err, m, got, file)
		}
	}
}

func TestEveryMessageComesBackByteForByte(t *testing.T) {
	for i, m := range samples(t) {
		t.Run(fmt.Sprint(i), func(t *testing.T) { checkRoundTrip(t, m) })
	}
}

func TestAMessageThatGrewPastTheLimitOnItsWayComesBack(t *testing.T) {
	m := build(t, message.Fields{Properties: map[string]any{"big": strings.Repeat("x", message.MaxOverhead-64)}})
	checkRoundTrip(t, m.Annotated(map[string]any{"x-note": strings.Repeat("y", 200)}))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := samples(t)
	utf16 := func(s string) string {
		out := []byte{0xff, 0xfe}
		for _, c := range s {
			out = append(out, byte(c), byte(c>>8))
		}
		return string(out)
	}
	for _, format := range formats {
		file := export(t, format, want...)
		for name, variant := range map[string]string{
			"as written":       file,
			"CRLF and BOM":     "\uFEFF" + strings.ReplaceAll(file, "\n", "\r\n"),
			"CR":               strings.ReplaceAll(file, "\n", "\r"),
			"UTF-16":           utf16(strings.ReplaceAll(file, "\n", "\r\n")),
			"no final newline": strings.TrimSpace(file),
			"blanks":           "\n\t" + strings.ReplaceAll(file, "\n", " \n\n  ") + "\x1a",
			"two files joined": export(t, format, want[:3]...) + "\uFEFF" + export(t, format, want[3:]...),
		} {
			r := NewReader(iotest.OneByteReader(strings.NewReader(variant)))
			if got, err := readAll(r); err != nil || r.Format() != format || !slices.EqualFunc(got, want, same) {
				t.Errorf("%v, %s: %d of %d messages, %v", format, name, len(got), len(want), err)
			}
		}
	}
}

func TestAFileCutShortNeverGivesAShorterMessage(t *testing.T) {
	want := samples(t)[6:9]
	for _, format := range formats {
		file := export(t, format, want...)
		header := len(export(t, format))
		for size := header; size < len(file); size++ {
			// Messages end in "}" and "bytes", before their line ends.
			cut := strings.TrimRight(file[:size], "\n")
			whole := size == header || strings.HasSuffix(cut, " bytes") || format == JSONLines && file[len(cut)] == '\n'
			got, err := load(file[:size])
			if (err == nil) != whole || !slices.EqualFunc(got, want[:len(got)], same) {
				t.Fatalf("%v cut after %q: %d messages, %v", format, file[max(0, size-30):size], len(got), err)
			}
			if got, _ := load(file[:size] + "\n" + file); !whole && len(got) > 0 && !slices.ContainsFunc(want, func(m message.Message) bool { return same(m, got[len(got)-1]) }) {
				t.Fatalf("%v cut at %d and appended to gives a message that was never written", format, size)
			}
		}
	}
}

func TestAnEditWins(t *testing.T) {
	payload, err := (&amqp.Message{
		Header: &amqp.MessageHeader{Priority: 1}, Properties: &amqp.MessageProperties{ReplyTo: new("OLD")}, Value: "old",
	}).MarshalBinary()
	testkit.Check(t, err)
	m, err := message.FromAMQP(payload, 0)
	testkit.Check(t, err)
	for format, edit := range map[Format]*strings.Replacer{
		JSONLines: strings.NewReplacer(`"old"`, `"newer"`, `"OLD"`, `"NEW"`, `"priority":1`, `"priority":8`),
		Dmpmqmsg:  strings.NewReplacer("X 6F6C64", `S "newer"`, "end 3", "end 5", "RTQ OLD", "RTQ NEW", "PRI 1", "PRI 8"),
	} {
		got, fields := loadOne(t, edit.Replace(export(t, format, m)))
		if string(fields.Body) != "newer" || fields.BodyKind != message.Text || fields.ReplyTo != "NEW" || got.Priority != 8 {
			t.Errorf("%v: %+v, %+v", format, got.Meta, fields)
		}
	}
}

func TestFailuresOfTheFileAreReported(t *testing.T) {
	m, failure := build(t, message.Fields{Body: make([]byte, 2*bufferSize)}), errors.New("disk failed")
	for _, format := range formats {
		reader, writer := io.Pipe()
		reader.CloseWithError(failure)
		w := NewWriter(writer, format, "QM1", "Q")
		if err := w.Write(&m, Remarks{}); !errors.Is(err, failure) || !errors.Is(w.Flush(), failure) {
			t.Errorf("%v: writing gave %v", format, err)
		}
	}
	// IBM's format has no end mark, so a failed read must not pass for the end.
	got, err := readAll(NewReader(io.MultiReader(strings.NewReader("N\nX 00\n"), iotest.ErrReader(failure))))
	if len(got) != 0 || !errors.Is(err, failure) {
		t.Errorf("read %d messages, %v", len(got), err)
	}
}

func FuzzRoundTrip(f *testing.F) {
	for _, m := range samples(f) {
		f.Add(m.Content, m.PutTime, m.Expiry)
	}
	f.Fuzz(func(t *testing.T, payload []byte, putTime, expiry int64) {
		if m, err := message.FromAMQP(payload, 0); err == nil {
			m.PutTime, m.Expiry = putTime, expiry
			checkRoundTrip(t, m)
		}
	})
}

func fuzzReader(f *testing.F, format Format, seeds ...string) {
	for _, m := range samples(f) {
		f.Add(export(f, format, m))
	}
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file string) {
		messages, err := load(file)
		if err != nil && !strings.HasPrefix(err.Error(), "line ") {
			t.Errorf("the error names no line: %v", err)
		}
		for _, m := range messages {
			checkRoundTrip(t, m)
		}
	})
}

func FuzzJSONLines(f *testing.F) { fuzzReader(f, JSONLines, `{"body":{"a":1},"deliverAt":5}`) }

func FuzzDmpmqmsg(f *testing.F) {
	fuzzReader(f, Dmpmqmsg, ibmDump, "N\nS \"a~\"\"\nT b\nX 00  <.>\n", jmsDump(jmsFolders...))
}
