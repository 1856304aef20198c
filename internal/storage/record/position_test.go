package record

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/object"
)

func largestPosition() *Position {
	most, name := Mark{math.MaxUint64, math.MaxUint64, math.MaxUint64}, strings.Repeat("Q", object.MaxNameBytes)
	return &Position{
		End: End{Channel: 1 << 62}, Arrived: most, Reset: math.MaxUint64, To: name, Queue: 1 << 62, Base: most, Released: true,
		Doubts: slices.Repeat([]Span{{Key{Lane: 9, Seq: math.MaxUint64}, math.MaxUint16}}, MaxSpans),
	}
}

func TestAPositionFitsTheRoomThatItsFirstHasClaimed(t *testing.T) {
	sender, receiver := largestPosition(), &Position{End: End{1 << 62, "QM2"}}
	room := receiver.Room()
	receiver.Arrived = sender.Arrived
	if size := len(sender.Append(nil)); int64(size) > new(Position).Room() {
		t.Errorf("a sender's takes %d bytes", size)
	}
	if size := len(receiver.Append(nil)); int64(size) > room {
		t.Errorf("a receiver's takes %d bytes", size)
	}
}

func TestDoubtsJoinAndDivide(t *testing.T) {
	var spans []Span
	for _, key := range []Key{{Lane: 4, Seq: 1}, {Lane: 4, Seq: 2}, {Lane: 4, Seq: 4}, {Lane: Volatile | 4, Seq: 5}, {Lane: Volatile | 4, Seq: 6}} {
		spans = WithDoubt(spans, key)
	}
	var logged Entry
	if err := logged.Decode(Commit, Version, encode(&Entry{Type: Commit, Position: &Position{Doubts: spans}})); err != nil {
		t.Fatal(err)
	}
	first, rest := CutDoubts(spans, 1)
	_, volatile := CutDoubts(logged.Position.Doubts, 4)
	got := [][]Span{first, rest, volatile}
	want := [][]Span{
		{{Key{Lane: 4, Seq: 1}, 1}},
		{{Key{Lane: 4, Seq: 2}, 1}, {Key{Lane: 4, Seq: 4}, 1}, {Key{Lane: Volatile | 4, Seq: 5}, 2}},
		{{Key{Lane: Volatile | 4, Seq: 0}, 1}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
