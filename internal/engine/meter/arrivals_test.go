package meter

import (
	"testing"

	"github.com/keelq/keelq/internal/storage/record"
)

func TestArrivalsStayFewAndClose(t *testing.T) {
	const messages = 100_000 // one each millisecond, and none leaves
	var a Arrivals
	for seq := range uint64(messages) {
		a.Note(record.Key{Seq: seq}, 0, int64(seq)+1)
	}
	if len(a[0]) > maxArrivals {
		t.Errorf("%d marks", len(a[0]))
	}
	for seq := range uint64(messages) {
		if early := int64(seq) + 1 - a.Earliest(record.Key{Seq: seq}); early < 0 || early > messages/100 {
			t.Fatalf("message %d is taken to have come %d ms before it did", seq, early)
		}
	}
}
