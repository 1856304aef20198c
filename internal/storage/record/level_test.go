package record

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/model/roster"
)

func TestWhatCanBeDecodedHasALevel(t *testing.T) {
	for n := range 256 {
		err := new(Entry).Decode(Type(n), Version, []byte{0})
		declared := slices.ContainsFunc(features, func(f feature) bool { return n != 0 && f.typ == Type(n) })
		if unknown := err != nil && strings.Contains(err.Error(), "newer keelq"); !declared && !unknown {
			t.Errorf("type %d has no row in features, and is not refused as unknown: %v", n, err)
		}
		err = new(Entry).Decode(Commit, Version, []byte{0, 0, byte(n), 1, 0})
		declared = slices.ContainsFunc(features, func(f feature) bool { return n != 0 && f.op == OpKind(n) })
		if unknown := err != nil && strings.Contains(err.Error(), "newer keelq"); !declared && !unknown && (n < opPutAgain || n > opClock) {
			t.Errorf("op %d has no row in features, and is not refused as unknown: %v", n, err)
		}
	}
	for _, f := range features {
		if f.level < 1 || f.level > MaxLevel {
			t.Errorf("%s has level %d, and MaxLevel is %d", f.name, f.level, MaxLevel)
		}
	}
}

func TestAnEntryNeedsTheHighestLevelOfItsParts(t *testing.T) {
	defer func(own []feature) { features = own }(features)
	features = append(slices.Clip(features),
		feature{level: 5, name: "a field", in: func(e *Entry) bool { return e.Tx == 7 }},
		feature{level: 3, name: "a type", typ: 31},
		feature{level: 4, name: "an op", op: 99},
	)
	for _, c := range []struct {
		entry Entry
		level int
		part  string
	}{
		{Entry{Type: Commit, Ops: []Op{{Kind: Put}}}, 1, ""},
		{Entry{Type: 31}, 3, "a type"},
		{Entry{Type: 31, Ops: []Op{{Kind: Put}, {Kind: 99}}}, 4, "an op"},
		{Entry{Type: 31, Tx: 7, Ops: []Op{{Kind: 99}}}, 5, "a field"},
	} {
		if level, part := c.entry.Level(); level != c.level || part != c.part {
			t.Errorf("%+v needs level %d for %q; want %d for %q", c.entry, level, part, c.level, c.part)
		}
	}
}

func TestTheVersionOfARegroupIsTheGroupsLevel(t *testing.T) {
	payload := encode(&Entry{Type: Regroup, Members: &roster.Membership{}})
	var e Entry
	for level := 1; level <= MaxLevel; level++ {
		if err := e.Decode(Regroup, uint8(level), payload); err != nil || e.Members.Level != level {
			t.Errorf("level %d: got %+v, %v", level, e.Members, err)
		}
	}
	if err := e.Decode(Regroup, MaxLevel+1, payload); err == nil || !strings.Contains(err.Error(), "the group has moved up") {
		t.Errorf("got %v", err)
	}
}
