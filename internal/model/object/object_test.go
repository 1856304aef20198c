package object

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
)

func TestTableIsConsistent(t *testing.T) {
	for _, kind := range Kinds {
		if parsed, _ := ParseKind(strings.ToLower(kind.String())); parsed != kind {
			t.Errorf("%v parses as %v", kind, parsed)
		}
		for _, attr := range Attrs(kind) {
			if Lookup(kind, attr.Name) != attr {
				t.Errorf("%v has %s twice", kind, attr.Name)
			}
			if attr.Help == "" {
				t.Errorf("%v %s has no help", kind, attr.Name)
			}
			for _, value := range append([]string{attr.Default}, attr.Harmless...) {
				if got, err := attr.Parse(value); got != value || err != nil {
					t.Errorf("%v %s(%s) parses as %q, %v", kind, attr.Name, value, got, err)
				}
			}
		}
	}
}

func TestSystemObjectsFollowTheTable(t *testing.T) {
	for _, def := range slices.AppendSeq(Defaults(), maps.Values(standIns)) {
		if !reflect.DeepEqual(def, def.With(nil)) {
			t.Errorf("%s stores a default", def.Name)
		}
		for name, value := range def.Attrs {
			if _, err := Lookup(def.Kind, name).Parse(value); err != nil {
				t.Errorf("%s: %v", def.Name, err)
			}
		}
	}
}

func TestValues(t *testing.T) {
	plain := &Def{Kind: QLocal, Name: "Q"}
	deep := plain.With(map[string]string{"MAXDEPTH": "9", "PUT": "ENABLED"})
	if !reflect.DeepEqual(deep.Attrs, map[string]string{"MAXDEPTH": "9"}) || plain.Attrs != nil {
		t.Errorf("With made %v and left %v", deep.Attrs, plain.Attrs)
	}
	if back := deep.With(map[string]string{"MAXDEPTH": "5000"}); !reflect.DeepEqual(back, plain) {
		t.Errorf("setting the default left %v", back.Attrs)
	}
	sub := &Def{Kind: Sub}
	got := []any{plain.Int("MAXDEPTH"), deep.Int("MAXDEPTH"), plain.Int("CAPEXPRY"), sub.Int("MAXDEPTH"), sub.Text("MSGDLVSQ")}
	if want := []any{int64(5000), int64(9), int64(-1), int64(999999999), "PRIORITY"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"a", "orders/été 1", strings.Repeat("x", 255)} {
		if err := CheckName(name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", "a\nb", "\xff", "a\u202eb", "a\u2028", strings.Repeat("é", 128)} {
		if err := CheckName(name); !errors.Is(err, reason.ObjectNameError) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
