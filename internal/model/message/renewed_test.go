package message

import (
	"reflect"
	"testing"
)

func TestARenewedMessageLosesOnlyItsTimes(t *testing.T) {
	for name, f := range map[string]Fields{
		"a bare body":    {Body: []byte("x")},
		"only an expiry": {Body: []byte{}, AbsoluteExpiry: 5},
		"everything": {
			ID: "a", CorrelationID: "b", AbsoluteExpiry: 5, CreationTime: 3, GroupID: "g", Body: []byte("x"), BodyKind: Text,
			Properties: map[string]any{"kept": "yes", "mark": "old"}, Annotations: map[string]any{"x-opt-a": "c"},
		},
	} {
		m, err := Build(&f)
		if err != nil {
			t.Fatal(err)
		}
		m.PutTime = 4
		renewed, err := m.Renewed(map[string]any{"mark": true})
		if err != nil {
			t.Fatal(err)
		}
		want, _ := m.Fields()
		if want.AbsoluteExpiry = 0; want.Properties == nil {
			want.Properties = map[string]any{}
		}
		want.Properties["mark"] = true
		parsed, err := FromAMQP(renewed.Content, 0)
		if got, _ := renewed.Fields(); err != nil || !reflect.DeepEqual(got, want) || parsed.Meta != renewed.Meta {
			t.Errorf("%s: got %+v with %+v (%v), want %+v with %+v", name, got, renewed.Meta, err, want, parsed.Meta)
		}
	}
}
