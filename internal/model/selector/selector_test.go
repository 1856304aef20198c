package selector

import (
	"errors"
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
)

const uuid = "ID:AMQP_UUID:0f8fad5b-d9cb-469f-a165-70867728950e"

func build(t testing.TB, f *message.Fields) *message.Message {
	t.Helper()
	m, err := message.Build(f)
	if err != nil {
		t.Fatal(err)
	}
	return &m
}

func sample(t testing.TB) *message.Message {
	m := build(t, &message.Fields{
		ID: "order-7", CorrelationID: uuid, Subject: "car", GroupID: "g", GroupSequence: 3, UserID: []byte("ann"), CreationTime: 1000,
		Properties: map[string]any{
			"color": "blue", "weight": int32(2500), "small": int8(-3), "big": uint64(math.MaxUint64), "low": int64(math.MinInt64),
			"price": 1.5, "single": float32(1.1), "nan": math.NaN(), "on": true, "off": false, "digits": "2", "empty": "",
			"quote": "it's", "pct": "5%_x", "größe": "naïve", "my-name": "x", "blob": []byte{1}, "nil": nil, "when": time.UnixMilli(5),
		},
	})
	m.Priority, m.Persistence = 7, message.NonPersistent
	return m
}

func mustParse(t testing.TB, text string) *Selector {
	t.Helper()
	s, err := Parse(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return s
}

var conditions = map[truth][]string{
	yes: {
		"TRUE", "on", "not off", "on = true", "on <> off", "(weight > 1) = TRUE",
		"JMSType = 'car' AND color = 'blue' AND weight >= 2500", "off AND off OR on", "NOT weight < 5",
		"weight = 2500.0", "weight = 25E2", "weight = 0x9C4", "weight = 04704", "weight = 2500L", "weight = 2500.", "price > .5d",
		"single = 1.1f", "single <> 1.1", "small = -3", "-small = +3", "- -3 = 3", "big > 9223372036854775807", "low = -9223372036854775808",
		"1 + 2 * 3 = 7", "(1 + 2) * 3 = 9", "8 - 2 - 1 = 5", "7 / 2 = 3", "7 / 2.0 = 3.5", "weight-1=2499", "price / 0 > 1E300", "nan <> nan",
		"weight BETWEEN 2500 AND 2500 AND on", "price NOT BETWEEN 2 AND 3", "weight NOT BETWEEN absent AND 3", "when = 5",
		"color IN ('red', 'blue')", "color NOT IN ('red')", "quote = 'it''s'", "empty = ''", `"my-name" = 'x'`,
		"color LIKE 'b%'", "color LIKE '_l%e'", "color NOT LIKE 'B%'", "empty LIKE '%'", "größe LIKE 'na_ve'", `pct LIKE '5\%\__' ESCAPE '\'`,
		"absent IS NULL", "nil IS NULL", "Color IS NULL", "blob IS NOT NULL", "absent OR on", "ın IS NULL",
		"JMSPriority = 7", "JMSDeliveryMode = 'NON_PERSISTENT'", "JMSTimestamp = 1000", "JMSExpiration = 0", "JMSDeliveryTime = 1000",
		"JMSRedelivered", "JMSXDeliveryCount = 3", "JMSXGroupID = 'g'", "JMSXGroupSeq = 3", "JMSXUserID = 'ann'",
		"JMSMessageID = 'ID:AMQP_NO_PREFIX:order-7'", "'order-7' = JMSMessageID", "JMSMessageID LIKE 'ID:%order-7'",
		"JMSCorrelationID IN ('x', '" + uuid + "')", "JMSCorrelationID LIKE 'ID:AMQP_UUID:0f8f%'", "JMSCorrelationID <> 'x'",
	},
	no: {
		"FALSE", "off", "absent AND off", "color = 'Blue'", "digits = 2", "digits <> 2", "digits > 1", "on = 1", "color < digits", "color > digits",
		"blob = blob", "nan = nan", "nan >= 0", "weight BETWEEN 3000 AND absent", "color BETWEEN 1 AND 2", "color NOT BETWEEN 1 AND 2",
		"weight IN ('2500')", "weight LIKE '%'", "color LIKE 'b.*'", "color LIKE 'blu'", "empty LIKE '_'", "größe LIKE 'na__ve'",
		"empty IS NULL", "JMSMessageID = 'ID:order-7'", "JMSMessageID IS NULL", "JMSCorrelationID = ''",
	},
	unknown: {
		"absent", "color", "absent = 1", "absent <> 'a'", "absent = absent", "absent AND on", "absent OR off", "absent + 1 > 0", "digits + 1 = 3",
		"weight / 0 = 1", "absent IN ('a')", "absent NOT IN ('a')", "absent LIKE '%'", "absent NOT LIKE '%'", "absent BETWEEN 1 AND 2",
	},
}

func TestConditions(t *testing.T) {
	m := sample(t)
	// The padding changes no result, but makes lookups eager.
	for _, padding := range []string{"", strings.Repeat(" AND on", maxLazyLookups+1)} {
		for want, texts := range conditions {
			for _, text := range texts {
				plain := mustParse(t, "("+text+")"+padding).Matches(m, 2)
				negated := mustParse(t, "NOT ("+text+")"+padding).Matches(m, 2)
				if plain != (want == yes) || negated != (want == no) {
					t.Errorf("%s%s: %v, and negated %v", text, padding, plain, negated)
				}
			}
		}
	}
}

func TestEmptyMessageAndBlankSelector(t *testing.T) {
	m := &message.Message{Meta: message.Meta{PutTime: 9}}
	for text, want := range map[string]bool{
		"": true, " \n": true, "JMSTimestamp = 9 AND JMSType IS NULL AND JMSMessageID IS NULL": true,
		"JMSCorrelationID <> 'x'": false, "JMSCorrelationID = ''": false,
	} {
		if s := mustParse(t, text); s.Matches(m, 0) != want || s.String() != text {
			t.Errorf("%q is not %v", text, want)
		}
	}
}

var mistakes = map[string]string{
	"a =":                      "at its end: expected a name",
	"é = 1 b":                  `at character 7 ("b"): expected an operator`,
	"a = 'x":                   "character 5 (\"'x\"): the quote is never closed",
	"(a = 1":                   "expected )",
	"a != 1":                   "write <>",
	"a == 1":                   "character 4",
	"a.b = 1":                  "double quotes",
	"a = NULL":                 "write IS NULL",
	"a IS 1":                   "expected NULL",
	"a NOT 1":                  "expected BETWEEN, IN or LIKE",
	"a IN ()":                  "expected a string",
	"a IN (1)":                 "expected a string",
	"a LIKE b":                 "expected a string",
	"a LIKE 'x' ESCAPE 'ab'":   "one character",
	"a LIKE 'x!' ESCAPE '!'":   "ends with its escape",
	"a BETWEEN 1 OR 2":         "expected AND",
	"a > 'x'":                  "expected a number, found a string",
	"a + TRUE = 1":             "expected a number, found a condition",
	"a + 1":                    "expected a condition, found a number",
	"1 AND a":                  "expected a condition",
	"2 LIKE '2'":               "expected a string, found a number",
	"a = 9223372036854775808":  "fit 64 bits",
	"a = 09":                   "octal",
	"a = 1e999":                "out of range",
	"a = 1x":                   "not a number",
	"a = '\xff'":               "not UTF-8",
	"and = 1":                  "character 1",
	strings.Repeat("(", 65):    "character 65 (\"(\"): it is nested more than 64 deep",
	strings.Repeat("NOT ", 99): "nested more than",
	strings.Repeat("-", 99):    "nested more than",
}

func TestErrorsSayWhere(t *testing.T) {
	check := func(text, want string) {
		if _, err := Parse(text); !errors.Is(err, reason.SelectorSyntax) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
	for text, want := range mistakes {
		check(text, want)
	}
	check(strings.Repeat("a", MaxLength+1), "the limit is 16384")
	mustParse(t, strings.Repeat("(", MaxDepth)+"a"+strings.Repeat(")", MaxDepth)+strings.Repeat(" OR (a)", 2000))
}

func TestEquality(t *testing.T) {
	for text, want := range map[string][2]string{
		"JMSCorrelationID = 'c'": {"", "c"},
		"a AND ('c' = JMSCorrelationID AND JMSMessageID IN ('ID:1'))": {"ID:1", "c"},
		"JMSMessageID = 'ID:AMQP_NO_PREFIX:m'":                        {"m", ""},
		"JMSCorrelationID = '" + strings.ToUpper(uuid) + "'":          {"", uuid},
		"JMSCorrelationID = 'c' OR a":                                 {},
		"JMSCorrelationID <> 'c'":                                     {},
		"NOT JMSCorrelationID = 'c'":                                  {},
		"JMSCorrelationID IN ('c', 'd')":                              {},
		"(JMSCorrelationID = 'c') = FALSE":                            {},
		"":                                                            {},
	} {
		if id, correlationID := mustParse(t, text).Equality(); [2]string{id, correlationID} != want {
			t.Errorf("%s: got %q, %q", text, id, correlationID)
		}
	}
}

func checkLike(t *testing.T, like, text string) {
	t.Helper()
	expression := "(?s)^" + strings.NewReplacer("%", ".*", "_", ".").Replace(regexp.QuoteMeta(like)) + "$"
	if got := compilePattern(like, noEscape).matches([]byte(text)); got != regexp.MustCompile(expression).MatchString(text) {
		t.Fatalf("%q LIKE %q is %v", text, like, got)
	}
}

func TestLikeAgreesWithRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	random := func(alphabet ...string) (s string) {
		for range r.IntN(6) {
			s += alphabet[r.IntN(len(alphabet))]
		}
		return s
	}
	for range 3000 {
		prefix := strings.Repeat("a", []int{0, 0, 61, 254}[r.IntN(4)])
		checkLike(t, prefix+random("a", "é", "€", "%", "%", "_"), prefix+random("a", "é", "è", "€", "\n"))
	}
}

func TestLikeDoesNotBacktrack(t *testing.T) {
	m := build(t, &message.Fields{Properties: map[string]any{"p": strings.Repeat("a", 20_000)}})
	if mustParse(t, "p LIKE '"+strings.Repeat("%a", 5000)+"b'").Matches(m, 0) {
		t.Error("matched")
	}
}

const typical = "color IN ('red', 'blue') AND weight > 100 AND quote LIKE 'it%' AND JMSCorrelationID = '" + uuid + "'"

func TestMatchingAllocatesNothing(t *testing.T) {
	s, m := mustParse(t, typical), sample(t)
	if n := testing.AllocsPerRun(10, func() { s.Matches(m, 0) }); n != 0 || !s.Matches(m, 0) {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkMatches(b *testing.B) {
	s, m := mustParse(b, typical), sample(b)
	for b.Loop() {
		s.Matches(m, 0)
	}
}

func FuzzParse(f *testing.F) {
	for _, texts := range conditions {
		for _, text := range texts {
			f.Add(text)
		}
	}
	for text := range mistakes {
		f.Add(text)
	}
	m := sample(f)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(text)
		if err != nil {
			if !errors.Is(err, reason.SelectorSyntax) || !utf8.ValidString(err.Error()) {
				t.Fatal(err)
			}
			return
		}
		id, correlationID := s.Equality()
		if s.Matches(m, 0) && (id != "" && id != m.ID() || correlationID != "" && correlationID != m.CorrelationID()) {
			t.Fatalf("a match lacks the ids %q, %q", id, correlationID)
		}
	})
}

func FuzzLike(f *testing.F) {
	f.Add("%a_é%", "xa€éy")
	f.Fuzz(func(t *testing.T, like, text string) {
		if utf8.ValidString(like) && utf8.ValidString(text) && len(like) < 500 {
			checkLike(t, like, text)
		}
	})
}
