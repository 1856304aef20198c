package message

import (
	"bytes"
	"math"
	"strings"
	"testing"
)

func built(t *testing.T, f Fields) Message {
	t.Helper()
	m, err := Build(&f)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestAHeaderComesAndGoesWithoutATrace(t *testing.T) {
	first, second := Transmission{"ORDERS", "QM2", 0}, Transmission{strings.Repeat("é", 120), "QM3", 300}
	for name, f := range map[string]Fields{
		"bare":      {},
		"usual":     {ID: "1", ReplyTo: "R", Properties: map[string]any{"a": 1}, Body: []byte("x")},
		"annotated": {Annotations: map[string]any{"x-opt-jms-msg-type": int8(5), "x-long": strings.Repeat("a", 200)}, Body: []byte("x")},
	} {
		m := built(t, f)
		if _, has := m.Transmission(); has {
			t.Errorf("%s: it has a header", name)
		}
		m.Receipt = 77
		sent := m.WithTransmission(first)
		if got := sent.TransmittedReceipt(); got != 77 {
			t.Errorf("%s: the receipt is %d", name, got)
		}
		sent.Receipt = NoReceipt
		sent = sent.WithTransmission(second)
		if got, has := sent.Transmission(); got != second || !has || sent.TransmittedReceipt() != Resent {
			t.Errorf("%s: the header is %+v, with the receipt %d", name, got, sent.TransmittedReceipt())
		}
		if _, err := FromAMQP(sent.Content, 0); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if back := sent.WithoutTransmission(); !bytes.Equal(back.Content, m.Content) {
			t.Errorf("%s: %x came back as %x", name, m.Content, back.Content)
		}
	}
}

func TestAHeaderThatAClientWroteIsReadWithCare(t *testing.T) {
	for _, c := range []struct {
		queue, hops any
		want        Transmission
	}{
		{"Q", int32(3), Transmission{"Q", "QM2", 3}},
		{"Q", int64(-5), Transmission{"Q", "QM2", 0}},
		{"Q", int64(math.MaxInt64), Transmission{"Q", "QM2", math.MaxInt16}},
		{"Q", "many", Transmission{"Q", "QM2", 0}},
		{7, int32(1), Transmission{}},
		{"", int32(1), Transmission{}},
	} {
		m := built(t, Fields{Annotations: map[string]any{toQueueAnnotation: c.queue, toQMgrAnnotation: "QM2", hopsAnnotation: c.hops, followsAnnotation: "x"}})
		if got, has := m.Transmission(); got != c.want || has != (c.want.Queue != "") || m.TransmittedReceipt() != Resent {
			t.Errorf("%v, %v: got %+v", c.queue, c.hops, got)
		}
		if bare, want := m.WithoutTransmission(), built(t, Fields{}); !bytes.Equal(bare.Content, want.Content) {
			t.Errorf("%v, %v: %x is left", c.queue, c.hops, bare.Content)
		}
	}
}

func TestChangingOneFieldLeavesTheRest(t *testing.T) {
	f := Fields{ID: "1", ReplyTo: "R", AbsoluteExpiry: 5000, GroupID: "g", Annotations: map[string]any{"x-a": "b"}, Properties: map[string]any{"a": 1}, Body: []byte("x")}
	m := built(t, f)
	f.ReplyTo = "queue://QM1/" + strings.Repeat("R", 255)
	if got, want := m.WithReplyTo(f.ReplyTo), built(t, f); !bytes.Equal(got.Content, want.Content) {
		t.Errorf("got %x, want %x", got.Content, want.Content)
	}
	f.ReplyTo, f.AbsoluteExpiry = "R", 0
	if got, want := m.WithoutExpiry(), built(t, f); !bytes.Equal(got.Content, want.Content) || got.Expiry != 0 {
		t.Errorf("got %x with expiry %d, want %x", got.Content, got.Expiry, want.Content)
	}
}
