package message

import (
	"bytes"
	"errors"
	"testing"

	"github.com/keelq/keelq/internal/base/reason"
)

func TestPutHeaderKeepsWhatIsLeftToTheQueue(t *testing.T) {
	for _, persistence := range []Persistence{AsQueue, Persistent, NonPersistent} {
		for _, priority := range []uint8{DefaultPriority, 0, 4, 9} {
			sent, err := Build(&Fields{ID: "a", AbsoluteExpiry: 5000, Body: []byte("body")})
			if err != nil {
				t.Fatal(err)
			}
			sent.Persistence, sent.Priority = persistence, priority
			got, err := FromAMQP(append(AppendPutHeader(nil, &sent.Meta), sent.Content...), 1000)
			if err != nil || got.Meta != sent.Meta || !bytes.Equal(got.Content, sent.Content) {
				t.Errorf("sent %+v, got %+v, %v", sent.Meta, got.Meta, err)
			}
		}
	}
}

func TestOnlyAQueueManagerSetsThePutTime(t *testing.T) {
	payload := AppendPutTime(nil, &Meta{PutTime: 1234})
	if m, err := Received(payload, 0); err != nil || m.PutTime != 1234 {
		t.Errorf("Received: put time %d, %v", m.PutTime, err)
	}
	if m, err := FromAMQP(payload, 0); err != nil || m.PutTime != 0 {
		t.Errorf("FromAMQP: put time %d, %v", m.PutTime, err)
	}
}

func TestAMessageAnnotatedPastTheLimitCanBeReceived(t *testing.T) {
	full, err := Build(&Fields{Properties: map[string]any{"p": make([]byte, MaxOverhead-32)}})
	if err != nil {
		t.Fatal(err)
	}
	moved := full.Annotated(map[string]any{"x-opt-keelq-source-queue": "ORDERS"})
	if _, err := FromAMQP(moved.Content, 0); !errors.Is(err, reason.MessageTooBigForQMgr) {
		t.Errorf("as a new message: %v", err)
	}
	if got, err := Received(moved.Content, 0); err != nil || !bytes.Equal(got.Content, moved.Content) {
		t.Errorf("as a delivery: %v", err)
	}
}
