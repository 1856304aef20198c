package message

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
)

func stored(t *testing.T, digits string) Message {
	t.Helper()
	payload, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	m, err := FromAMQP(payload, 0)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestALetterSaysWhatItWasToldAndGoesBackAsItWas(t *testing.T) {
	const id, body = "005373 c00401 a10161 ", " 005375 a00178 005378 c10100"
	for name, properties := range map[string]string{
		"none":             "",
		"narrow":           "005374 c10602 a10170 5401",
		"wide":             "005374 d1 00000009 00000002 a10170 5401",
		"empty":            "005374 c10100",
		"null":             "005374 40",
		"long descriptor":  "00800000000000000074 c10602 a10170 5401",
		"a name twice":     "005374 c10b04 a10170 5401 a10170 5402",
		"a name as symbol": "005374 c10602 a30170 5401",
	} {
		original := stored(t, id+properties+body)
		m := original
		for count := uint32(1); count <= 3; count++ {
			want := DeadLetter{
				Reason: reason.QueueFull, Words: "é\n'\"", Source: "X", QMgr: "A", Channel: "A.B", DestQueue: "Q", DestQMgr: "B", By: "me", Time: 7, Backouts: 2,
			}
			letter := m.AsDeadLetter(want)
			want.Cause, want.Count = "q-full", count
			if got, ok := letter.DeadLetter(); !ok || got != want {
				t.Fatalf("%s: got %+v, want %+v", name, got, want)
			}
			if _, err := FromAMQP(letter.Content, 0); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			m = letter.Revived()
			if _, is := m.DeadLetter(); is {
				t.Fatalf("%s: it is still a letter", name)
			}
			if bare := m.Annotated(map[string]any{annotationCount: nil}); !bytes.Equal(bare.Content, original.Content) || m.Meta != original.Meta {
				t.Fatalf("%s: came back as %x", name, bare.Content)
			}
		}
	}
}

func TestNewFactsReplaceAllOldOnes(t *testing.T) {
	m, _ := Build(&Fields{
		Properties:  map[string]any{"own": 1, propertyReason: 1, propertyChannel: "C", propertySourceType: sourceSubscription, propertyCount: -5},
		Annotations: map[string]any{annotationSource: "PAY", annotationHead: []byte{0, 0x53, 0x75, 0xa0, 7}},
	})
	letter := m.AsDeadLetter(DeadLetter{Reason: reason.RejectedByConsumer})
	if got, _ := letter.DeadLetter(); got != (DeadLetter{Reason: reason.RejectedByConsumer, Cause: CauseRejected, Count: 2}) {
		t.Errorf("%+v", got)
	}
	back := letter.Revived()
	back = back.Revived()
	if f, err := back.Fields(); err != nil || len(f.Properties) != 1 || len(f.Annotations) != 1 {
		t.Errorf("%+v, %v", f, err)
	}
}

func TestALetterThatIsSetAsideAgainKeepsItsFirstDestination(t *testing.T) {
	m, _ := Build(&Fields{})
	for _, queue := range []string{"ORDERS", "BACKOUT", "CENTRAL"} {
		m = m.AsDeadLetter(DeadLetter{DestQueue: queue, Words: queue})
	}
	m = m.Revived()
	if got, _ := m.DeadLetter(); got.DestQueue != "ORDERS" || got.Words != "ORDERS" || got.Count != 3 {
		t.Errorf("%+v", got)
	}
}

func TestALetterOfTheFirstReleaseIsRead(t *testing.T) {
	m, _ := Build(&Fields{Annotations: map[string]any{annotationSource: "Q", annotationCause: "rejected", annotationBackouts: int64(3)}})
	want := DeadLetter{Reason: reason.RejectedByConsumer, Cause: CauseRejected, Source: "Q", DestQueue: "Q", Backouts: 3, Count: 1}
	if got, ok := m.DeadLetter(); !ok || got != want {
		t.Errorf("%+v", got)
	}
}

func TestALettersGrowthIsBounded(t *testing.T) {
	long := strings.Repeat("é\xff", 5000)
	m, _ := Build(&Fields{})
	letter := m
	for range 4 {
		letter = letter.AsDeadLetter(DeadLetter{Cause: long, Words: long, Source: long, Subscription: true, QMgr: long, Channel: long, DestQueue: long, DestQMgr: long, By: long})
	}
	got, _ := letter.DeadLetter()
	if grown := len(letter.Content) - len(m.Content); grown > MaxLetterGrowth || len(got.Words) > MaxWords || !utf8.ValidString(got.Words) || !strings.HasSuffix(got.Words, "…") {
		t.Errorf("it grew by %d bytes, and says %q", grown, got.Words)
	}
}
