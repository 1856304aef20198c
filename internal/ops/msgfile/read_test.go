package msgfile

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

func loadOne(t *testing.T, file string) (message.Message, message.Fields) {
	t.Helper()
	messages, err := load(file)
	if err != nil || len(messages) != 1 {
		t.Fatalf("%d messages, %v, from %s", len(messages), err, file)
	}
	fields, err := messages[0].Fields()
	testkit.Check(t, err)
	return messages[0], fields
}

func TestJSONLinesIsShort(t *testing.T) {
	m := build(t, message.Fields{ID: "o-7", Body: []byte("<a>"), BodyKind: message.Text, Properties: map[string]any{"n": int32(1), "eu": true}})
	m.Persistence, m.Priority, m.PutTime = message.Persistent, 4, 1_700_000_000_000
	const want = `{"body":"<a>","id":"o-7","persistent":true,"priority":4,"putTime":"2023-11-14T22:13:20.000Z",` +
		`"properties":{"eu":true,"n":{"int":1}},"backoutCount":2,"queue":"ORDERS\nA PRI 3","version":1}` + "\n"
	if got := export(t, JSONLines, m); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestBodies(t *testing.T) {
	for _, c := range []struct {
		file, body string
		kind       message.BodyKind
	}{
		{`{"body":"hi"}`, "hi", message.Text},
		{`{"body":"hi","bodyType":"bytes"}`, "hi", message.Data},
		{`{"bodyBase64":"AP8="}`, "\x00\xff", message.Data},
		{`{"body":{"n": 1.50}}`, `{"n": 1.50}`, message.Text},
		{"N\nX \n", "", message.Data},
		{"* QLOAD Version:1.9\nN\nX 00ff3C      <..<>\n* note\nX 41", "\x00\xff<A", message.Data},
		{"A FMT MQSTR\nS \" a~\"b~~ \"\nX 0A\nS\nS bare  \n", " a\"b~ \nbare", message.Text},
		{"A FMT MQSTR\nT  two \nT\nT lines\n", " two \n\nlines\n", message.Text},
		{"A FMT MQSTR\nA CCS 1208\nS \"é\"\n", "é", message.Text},
		{"A FMT MQSTR\nA CCS 819\nS \"\xe9\"\n", "\xe9", message.Data},
		{"\uFEFF* caf\xe9\nN\n* \xff\nX 41\n", "A", message.Data},
		{`{"body":"\ud83d\ude00 \ufffd \\ud800"}`, "😀 \uFFFD \\ud800", message.Text},
		{"A FMT MQSTR\nA CCS 500\nX 4040\n", "@@", message.Data},
		{"A FMT MQHRF2\nS \"RFH but not a header, though long enough\"\n", "RFH but not a header, though long enough", message.Data},
	} {
		m, f := loadOne(t, c.file)
		if string(f.Body) != c.body || f.BodyKind != c.kind || m.Persistence != message.AsQueue || m.Priority != message.DefaultPriority {
			t.Errorf("%q gives %q of kind %d, %+v", c.file, f.Body, f.BodyKind, m.Meta)
		}
	}
}

func TestJSONWrittenByHand(t *testing.T) {
	m, f := loadOne(t, `{"body":"", "persistent":false, "priority":6.0, "expiry":"2030-01-01 01:00:00+0100", "deliverAt":5000,`+
		`"properties":{"long":1, "double":1.0, "short":{"short":"2"}, "at":{"timestamp":"1970-01-01T00:00:01Z"}}}`)
	if m.Persistence != message.NonPersistent || m.Priority != 6 || m.Expiry != 1_893_456_000_000 || m.DeliverAt != 5000 {
		t.Errorf("meta is %+v", m.Meta)
	}
	if p := f.Properties; p["long"] != int64(1) || p["double"] != 1.0 || p["short"] != int16(2) || p["at"].(time.Time).Unix() != 1 {
		t.Errorf("properties are %#v", p)
	}
	if f.Annotations[message.DeliveryTimeAnnotation] != int64(5000) {
		t.Errorf("annotations are %#v", f.Annotations)
	}
}

const ibmDump = `* DMPMQMSG Version:9.3.0.0 Created:Mon Mar  4 10:00:00 2024
* Qmgr  = PAY1
* Queue = PAYMENTS

A VER 2
A RPT 0
A MST 1
A EXP 600
A FDB 0
A ENC 273
A CCS 819
A FMT MQSTR
A PRI 5
A PER 1
A MSI 414D51205041593120202020202020200102030405060700
A COI 000000000000000000000000000000000000000000000000
A BOC 2
A RTQ REPLIES
A RTM PAY1
A USR app
A ACC 0331303000000000000000000000000000000000000000000000000000000006
A AIX 2020202020202020202020202020202020202020202020202020202020202020
A PAT 6
A PAN payments
A PTD 20240304
A PTT 09595912
A AOX 20202020
A GRP AB0000000000000000000000000000000000000000000000
A MSQ 3
A OFF 0
A MSF 24
A ORL -1
X 706179203130
`

func TestIBMsDescriptorSurvivesTheWayThereAndBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, f := loadOne(t, ibmDump)
		putTime := time.Date(2024, 3, 4, 9, 59, 59, 120e6, time.UTC).UnixMilli()
		if m.Priority != 5 || m.Persistence != message.Persistent || m.PutTime != putTime || m.Expiry != time.Now().Add(time.Minute).UnixMilli() {
			t.Errorf("meta is %+v", m.Meta)
		}
		f.Annotations = nil
		if want := (message.Fields{
			ID: "ID:AMQP_BINARY:414D51205041593120202020202020200102030405060700", ReplyTo: "REPLIES", UserID: []byte("app"),
			GroupID: "ID:ab" + strings.Repeat("0", 46), GroupSequence: 3, CreationTime: putTime, Body: []byte("pay 10"), BodyKind: message.Text,
		}); !reflect.DeepEqual(f, want) {
			t.Errorf("got  %+v\nwant %+v", f, want)
		}
		if got, want := asIBMReadsIt(export(t, Dmpmqmsg, m)), asIBMReadsIt(ibmDump); got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	})
}

var commentsAndPadding = regexp.MustCompile(`(?m)^(\*.*)?\n| +$`)

func asIBMReadsIt(file string) string { return commentsAndPadding.ReplaceAllString(file, "") }

func TestADumpIsUsefulWithoutOurComments(t *testing.T) {
	for i, m := range samples(t) {
		want, err := m.Fields()
		testkit.Check(t, err)
		got, f := loadOne(t, asIBMReadsIt(export(t, Dmpmqmsg, m)))
		if string(f.Body) != string(want.Body) || got.Priority != m.Priority || got.Persistence != m.Persistence || (f.ID == "") != (want.ID == "") {
			t.Errorf("sample %d: %+v, %+v", i, got.Meta, f)
		}
	}
}

var jmsFolders = []string{
	"<mcd><Msd>jms_text</Msd><Type>order</Type></mcd>",
	"<jms><Dst>queue:///Q</Dst><Cid>a correlation id of more than 24 bytes</Cid></jms>",
	`<usr><region>a&amp;b</region><n dt='i4'>7</n><ok dt="boolean">1</ok><r dt='r8'>1.5E0</r><none xsi:nil='true'></none></usr>`,
}

func jmsDump(folders ...string) string {
	be := binary.BigEndian
	h := be.AppendUint32(be.AppendUint32([]byte("RFH \x00\x00\x00\x02size"), 273), 1208)
	h = be.AppendUint32(append(h, "MQSTR   \x00\x00\x00\x00"...), 1208)
	for _, folder := range folders {
		folder += "   "[:-len(folder)&3]
		h = append(be.AppendUint32(h, uint32(len(folder))), folder...)
	}
	be.PutUint32(h[8:], uint32(len(h)))
	return fmt.Sprintf("A CCS 819\nA FMT MQHRF2  \nA COI %X\nX %X\nS \"é\"\n", "a correlation id of more", h)
}

func TestJMSPropertiesComeOutOfTheirHeader(t *testing.T) {
	_, f := loadOne(t, jmsDump(jmsFolders...))
	want := map[string]any{"region": "a&b", "n": int32(7), "ok": true, "r": 1.5, "none": nil}
	if !reflect.DeepEqual(f.Properties, want) || string(f.Body) != "é" || f.BodyKind != message.Text ||
		f.Subject != "order" || f.CorrelationID != "a correlation id of more than 24 bytes" {
		t.Errorf("got %+v", f)
	}
	if _, f = loadOne(t, jmsDump("<usr><open></usr>")); !strings.HasPrefix(string(f.Body), "RFH ") || f.Annotations[keptPrefix+"FMT"] != "MQHRF2" {
		t.Errorf("a header that cannot be read gives %+v", f)
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	const json, dump = "{\"body\":\"\"}\n\n", "N\nX 00\n"
	ours := export(t, Dmpmqmsg, build(t, message.Fields{Body: make([]byte, 2*bytesPerLine)}))
	for file, want := range map[string]string{
		"hello":                                            "line 1: this is neither",
		"Not messages":                                     "line 1: this is neither",
		"* a list\n* of things":                            "line 2: this is neither",
		`[{"body":"a"}]`:                                   "line 1: this is a JSON array",
		"{\n\"body\":\"a\"\n}":                             "line 1: the message ends too soon",
		json + `{"body":"a"},`:                             `line 3: "," follows`,
		json + `{"body":'a'}`:                              "line 3: byte 9 is not valid JSON",
		json + `"a"`:                                       "line 3: a message is a JSON object",
		json + `{"body":"a","prority":1}`:                  `line 3: "prority" is not a field`,
		json + `{"id":"a"}`:                                "line 3: a message needs either",
		json + `{"body":null}`:                             "line 3: a message needs either",
		json + `{"body":"","priority":10}`:                 "line 3: priority is 10; set it from 0 to 9",
		json + `{"body":"","priority":"n/a"}`:              "line 3: priority is not a number; set it from 0 to 9",
		json + `{"body":"","persistent":"y"}`:              `line 3: "persistent" cannot be a JSON string; make it true or false`,
		json + `{"body":"","expiry":"1/2/30"}`:             `line 3: "1/2/30" is not a time`,
		json + `{"body":"","bodyType":"xml"}`:              "line 3: bodyType is",
		json + `{"bodyBase64":"!"}`:                        "line 3: illegal base64",
		json + `{"body":"","version":2,"x":1}`:             "line 3: the format is version 2",
		json + "{\"body\":\"\xe9\"}":                       "line 3: the line is not UTF-8",
		json + `{"body":"","id":"ID:AMQP_UUID:"}`:          "line 3: ",
		`{"properties":{"a":[1]}}`:                         `line 1: the value of "a" must name its type`,
		`{"properties":{"a":{"map":[[1]]}}}`:               `line 1: the value of "a" is not in the form`,
		`{"body":"","properties":{"a":{"array":[1,"b"]}}}`: `line 1: property "a": an array of long holds a string`,
		`{"properties":{"a":` + strings.Repeat(`{"list":[`, 40) + strings.Repeat("]}", 40) + "}}": "nested more than 32 deep",
		`{"body":"","properties":{"a":"` + strings.Repeat("x", message.MaxOverhead) + `"}}`:       "line 1: the message's properties and annotations take",
		`{"properties":{"a":{"byte":300}}}`:                                                       `line 1: the value of "a" is "300"`,
		json + `{"body":"caf\udce9"}`:                                                             `line 3: \udce9 is half of a character`,
		"{\x00}\x00":                                                                              "line 1: the line is not UTF-8",
		"\x00{\x00}":                                                                              "line 1: the line is not UTF-8",
		"*\x00\n\x00N\x00":                                                                        "line 2: the line is not UTF-8",
		"\xff\xfeN\x00\n\x00T\x00 \x00\x00\xd8":                                                   "line 2: the line is not UTF-8",
		dump + "A PAN caf\xe9":                                                                    `line 3: PAN is "caf\xe9", which is not UTF-8`,
		dump + "X 0":                                                                              "line 3: an X line",
		dump + "X 00 11":                                                                          "line 3: an X line",
		dump + `S "a`:                                                                             "line 3: an S line lacks",
		dump + `S "a"b"`:                                                                          `line 3: an S line has a bare "`,
		dump + "Z 00":                                                                             `line 3: "Z 00" is not a line`,
		dump + "A ZZZ 1":                                                                          `line 3: "ZZZ" is not an attribute`,
		dump + "A PRI high":                                                                       `line 3: PRI is "high"`,
		dump + "A PRI 1\nA PRI 2":                                                                 "line 4: PRI comes twice",
		dump + "A PRI 1\n":                                                                        "line 3: the message that starts on line 3 is incomplete",
		dump + "A PER 7\nX":                                                                       "starts on line 3, PER is 7",
		"* QLOAD\nX 00":                                                                           `line 2: "X 00" is outside a message`,
		ourHeader + "2 Created:":                                                                  "line 1: the format is version 2",
		strings.Replace(ours, "\nX ", "\n* ", 1):                                                  "does not have the size given here",
	} {
		r := NewReader(strings.NewReader(file))
		_, err := readAll(r)
		if _, again := r.Next(); err == nil || !strings.Contains(err.Error(), want) || again == nil {
			t.Errorf("%.200q gives %v, then %v; want %s", file, err, again, want)
		}
	}
}

func TestLineIsWhereTheMessageStarts(t *testing.T) {
	for _, file := range []string{"{\"body\":1}\r\n\r\n\r\n{\"body\":2}\r\n", "N\nX\n\nA PRI 1\nX\nX\n"} {
		r := NewReader(strings.NewReader(file))
		for _, want := range []int{1, 4} {
			if _, err := r.Next(); err != nil || r.start != want {
				t.Errorf("%q: line %d, want %d; %v", file, r.start, want, err)
			}
		}
	}
}

func TestLimits(t *testing.T) {
	for _, file := range []string{`{"body":"` + strings.Repeat("x", 100), "N\n" + strings.Repeat("X 00\n", 101)} {
		r := NewReader(strings.NewReader(file))
		r.lines.limit, r.dump.limit = 100, 100
		if _, err := r.Next(); err == nil || !strings.Contains(err.Error(), "the limit of 100 bytes") {
			t.Errorf("%.20q gives %v", file, err)
		}
	}
	if got, err := load(" \n"); got != nil || err != nil {
		t.Errorf("an empty file gives %v, %v", got, err)
	}
}
