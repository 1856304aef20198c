package msgfile

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

// sections are a message's, by descriptor.
type sections map[codec.Descriptor]any

// sent is a message as any client might encode it, with the text "old" as its body.
func sent(t *testing.T, s sections) message.Message {
	t.Helper()
	if s[codec.DescValue] == nil {
		s[codec.DescValue] = "old"
	}
	var payload []byte
	for section := codec.DescMessageAnnotations; section <= codec.DescFooter; section++ {
		if value, ok := s[section]; ok {
			var err error
			payload, err = codec.AppendAny(codec.AppendDescriptor(payload, section), value)
			testkit.Check(t, err)
		}
	}
	m, err := message.FromAMQP(payload, 0)
	testkit.Check(t, err)
	return m
}

func pair(key, value any) codec.Pair { return codec.Pair{Key: key, Value: value} }

var newBody = strings.NewReplacer(`"old"`, `"newer"`, "X 6F6C64", `S "newer"`, "end 3", "end 5")

func TestEveryTypeOfValueShowsAndSurvivesAnEdit(t *testing.T) {
	for shown, value := range map[string]any{
		`{"list":["a",{"int":1},{"list":[]}]}`:    []any{"a", int32(1), []any{}},
		`{"map":[["z",null],[7,{"map":[]}]]}`:     codec.Map{pair("z", nil), pair(int64(7), codec.Map(nil))},
		`{"array":[{"short":1},{"short":2}]}`:     codec.Array{Kind: codec.KindShort, Elements: []any{int16(1), int16(2)}},
		`{"described":[{"symbol":"url"},"http"]}`: codec.Described{Descriptor: codec.Symbol("url"), Value: "http"},
		`{"list":[{"amqp":"dAECAwQ="}]}`:          []any{codec.Decimal32{1, 2, 3, 4}},
		`{"amqp":"4AIAYQ=="}`:                     codec.Array{Kind: codec.KindShort, Elements: []any{}},
		`{"amqp":"oQRjYWbp"}`:                     "caf\xe9",
	} {
		m := sent(t, sections{
			codec.DescMessageAnnotations:    codec.Map{pair(codec.Symbol("x-v"), value)},
			codec.DescApplicationProperties: codec.Map{pair("v", value), pair("region", "EU")},
		})
		checkRoundTrip(t, m)
		for _, format := range formats {
			file := export(t, format, m)
			if want := fmt.Sprintf(`"properties":{"region":"EU","v":%s},"annotations":{"x-v":%[1]s}`, shown); !strings.Contains(file, want) {
				t.Errorf("%s is not in %s", want, file)
			}
			_, f := loadOne(t, strings.Replace(newBody.Replace(file), `"EU"`, `"US"`, 1))
			if string(f.Body) != "newer" || !reflect.DeepEqual(f.Properties, map[string]any{"region": "US", "v": value}) || !reflect.DeepEqual(f.Annotations["x-v"], value) {
				t.Errorf("%v, %s: the edit gives %+v", format, shown, f)
			}
		}
	}
}

func TestRemovingThePropertiesIsAnEditToo(t *testing.T) {
	file := export(t, JSONLines, sent(t, sections{codec.DescApplicationProperties: codec.Map{pair("v", []any{})}}))
	if _, f := loadOne(t, strings.Replace(file, `"properties":{"v":{"list":[]}},`, "", 1)); f.Properties != nil {
		t.Errorf("got %+v", f)
	}
}

var exactField = regexp.MustCompile(`,"amqp":\{[^}]*\}`)

func TestAnEditThatWouldLoseSomethingIsRefusedByName(t *testing.T) {
	region := pair("region", "EU")
	for name, s := range map[string]sections{
		"its footer":                   {codec.DescFooter: codec.Map{pair(codec.Symbol("x-sum"), "s")}},
		"its annotation 7":             {codec.DescMessageAnnotations: codec.Map{pair(uint64(7), "v")}},
		`its property "caf\xe9"`:       {codec.DescApplicationProperties: codec.Map{region, pair("caf\xe9", "v")}},
		`its second property "region"`: {codec.DescApplicationProperties: codec.Map{region, region}},
		"its subject":                  {codec.DescProperties: []any{nil, nil, nil, "caf\xe9"}},
	} {
		if s[codec.DescApplicationProperties] == nil {
			s[codec.DescApplicationProperties] = codec.Map{region}
		}
		m := sent(t, s)
		checkRoundTrip(t, m)
		for _, format := range formats {
			edited := newBody.Replace(export(t, format, m))
			if _, err := load(edited); err == nil || !strings.Contains(err.Error(), "lose "+name+";") {
				t.Errorf("%v, %s: %v", format, name, err)
			}
			if _, f := loadOne(t, exactField.ReplaceAllString(edited, "")); string(f.Body) != "newer" || f.Properties["region"] != "EU" {
				t.Errorf("%v, %s: the remedy gives %+v", format, name, f)
			}
		}
	}
}

func TestAnEarlierExportThatShowsNoPropertiesKeepsThem(t *testing.T) {
	const line = `{"body":"old","version":1,"amqp":{"before":"AFN0wQoCoQF2wAQBoQFhAFN3oQM="}}`
	if _, f := loadOne(t, line); !reflect.DeepEqual(f.Properties, map[string]any{"v": []any{"a"}}) {
		t.Errorf("got %+v", f)
	}
	if _, err := load(newBody.Replace(line)); err == nil || !strings.Contains(err.Error(), "lose its properties") {
		t.Errorf("an edit gives %v", err)
	}
}

func TestNoLineOfADumpIsTooLongForQload(t *testing.T) {
	for _, filler := range []string{" ", `\`, "é😀", "x"} {
		for _, size := range []int{200, 430, 5000} {
			m := build(t, message.Fields{Body: []byte("old"), Properties: map[string]any{"p": strings.Repeat(filler, size), "q": strings.Repeat(filler, size)}})
			file := export(t, Dmpmqmsg, m)
			for line := range strings.Lines(file) {
				if len(line+"\r") > 1023 {
					t.Fatalf("a line has %d bytes", len(line))
				}
			}
			for _, saved := range []string{file, strings.ReplaceAll(file, "\n", " \r\n"), "\uFEFF" + file} {
				if got, _ := loadOne(t, saved); !same(got, m) {
					t.Errorf("%d of %q came back as %.80q", size, filler, got.Content)
				}
			}
			for cut := strings.Index(file, "{"); cut < strings.Index(file, "\nA "); cut += 499 {
				if _, err := load(file[:cut]); err == nil || !strings.Contains(err.Error(), "cut short") {
					t.Errorf("cut at %d: %v", cut, err)
				}
			}
		}
	}
}
