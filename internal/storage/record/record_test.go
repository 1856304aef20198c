package record

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

func put(queue object.ID, lane Lane, content []byte) Op {
	meta := message.Meta{PutTime: 1e12, Expiry: 2e12, IDHash: 7, BodySize: 3, Priority: 4, Persistence: message.Persistent}
	return Op{Kind: Put, Queue: queue, Key: Key{Lane: lane}, Message: message.Message{Meta: meta, Content: content}}
}

func once(op Op, nth int) Op {
	op.Once = new(FingerprintOf("order-7", nth))
	return op
}

// The sum is that of: printf '\0order-7' | sha256sum
func TestFingerprintsNeverChange(t *testing.T) {
	if got := fmt.Sprintf("%x", FingerprintOf("order-7", 0)); got != "0f942fc6175440ec479f72a63072bcaa" {
		t.Errorf("got %s", got)
	}
}

func samples() []Entry {
	shared := bytes.Repeat([]byte("published"), 100)
	return []Entry{
		{Type: Commit, Time: 1e12, Tx: 9, Ops: []Op{
			put(1, 4, shared), put(2, Waiting, shared), put(3, 0, []byte{}),
			{Kind: Remove, Queue: 1, Key: Key{Lane: 9, Seq: 1 << 40}, Size: 1 << 26},
			{Kind: Backout, Queue: 1, Key: Key{Seq: 5}, Count: 3},
		}},
		{Type: Piece, Time: 1, Tx: 1, Ops: []Op{put(1, 0, []byte("a"))}},
		{Type: Commit, Clock: 1e12, Ops: []Op{once(put(1, 4, shared), 0), once(put(1, 4, shared), 1), put(2, 4, shared)}},
		{Type: Commit, Time: 1e12, Clock: 1e12},
		{Type: Rollback, Tx: 1},
		{Type: Define, Def: &object.Def{ID: 4, Kind: object.QLocal, Name: "Q", Created: 1, Altered: 2, Attrs: map[string]string{"DESCR": "é", "MAXDEPTH": "1"}}},
		{Type: Delete, Object: 4},
		{Type: Clear, Object: 4},
	}
}

func encode(e *Entry) []byte {
	parts, _ := new(Encoder).Encode(e)
	return slices.Concat(parts...)
}

// The log reads the parts after later entries have been encoded.
func TestEntriesRoundTrip(t *testing.T) {
	var enc Encoder
	var encoded [][][]byte
	entries := slices.Repeat(samples(), 200)
	for i := range entries {
		parts, size := enc.Encode(&entries[i])
		if size > entries[i].Bound() {
			t.Fatalf("%v takes %d bytes, over its bound", entries[i].Type, size)
		}
		encoded = append(encoded, slices.Clone(parts))
	}
	for i, want := range entries {
		var got Entry
		if err := got.Decode(want.Type, Version, slices.Concat(encoded[i]...)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestOnlyWhatMustBeLoggedIs(t *testing.T) {
	content := bytes.Repeat([]byte("x"), 1000)
	e := Entry{Type: Commit, Ops: []Op{put(1, Volatile, []byte(strings.Repeat("v", 1000)))}}
	if e.Logged() {
		t.Error("a non-persistent put is logged")
	}
	e.Ops = append(e.Ops, put(1, 0, content), put(2, 0, content))
	if size := len(encode(&e)); !e.Logged() || size > 1100 {
		t.Errorf("a publication to two queues takes %d bytes", size)
	}
}

func TestANewerVersionIsRefused(t *testing.T) {
	if err := new(Entry).Decode(Commit, Version+1, []byte{0, 0}); err == nil || !strings.Contains(err.Error(), "newer keelq") {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, e := range samples() {
		f.Add(byte(e.Type), encode(&e))
	}
	f.Fuzz(func(t *testing.T, kind byte, payload []byte) {
		var e, again Entry
		if e.Decode(Type(kind), Version, payload) != nil {
			return
		}
		if err := again.Decode(e.Type, Version, encode(&e)); err != nil || !reflect.DeepEqual(e, again) {
			t.Errorf("%+v came back as %+v, %v", e, again, err)
		}
	})
}

func FuzzImageData(f *testing.F) {
	item := ImageItem{Queue: 3, Key: Key{Lane: 2, Seq: 77}, Message: put(0, 0, []byte("body")).Message}
	f.Add(item.Append(item.Append(nil)))
	f.Fuzz(func(t *testing.T, payload []byte) {
		var items []ImageItem
		var encoded []byte
		if ReadImageData(Version, payload, func(item *ImageItem) { items, encoded = append(items, *item), item.Append(encoded) }) != nil {
			return
		}
		var again []ImageItem
		if err := ReadImageData(Version, encoded, func(item *ImageItem) { again = append(again, *item) }); err != nil || !reflect.DeepEqual(items, again) {
			t.Errorf("%+v came back as %+v, %v", items, again, err)
		}
	})
}
