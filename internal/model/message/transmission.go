package message

import (
	"math"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/model/codec"
)

// The message annotations that make up a transmission header. They are part of the on-disk format.
const (
	toQueueAnnotation = "x-opt-keelq-to-queue"
	toQMgrAnnotation  = "x-opt-keelq-to-qmgr"
	hopsAnnotation    = "x-opt-keelq-hops"
	// followsAnnotation has the Receipt that came with the put, for the destination's duplicate window.
	followsAnnotation = "x-opt-keelq-follows"

	// transmissionSize bounds what they take besides the two names.
	transmissionSize = 128
)

// Transmission is the header of a message on a transmission queue: where it is going.
type Transmission struct {
	Queue, QMgr string
	// Hops counts the channels that it has crossed to reach that transmission queue.
	Hops int
}

func isTransmissionKey(key []byte) bool {
	switch string(key) {
	case toQueueAnnotation, toQMgrAnnotation, hopsAnnotation, followsAnnotation:
		return true
	}
	return false
}

// Transmission returns the message's header, if it has one that names a queue and a queue manager.
func (m *Message) Transmission() (t Transmission, ok bool) {
	d := codec.NewDecoder(m.Content)
	seek(&d, codec.DescMessageAnnotations)
	for d.EnterMap(); d.More(); d.Skip() {
		key := readKey(&d)
		switch value := d; string(key) { // a value of the wrong type fails only the copy
		case toQueueAnnotation:
			t.Queue = value.Str()
		case toQMgrAnnotation:
			t.QMgr = value.Str()
		case hopsAnnotation:
			t.Hops = int(min(max(value.Long(), 0), math.MaxInt16))
		}
	}
	if t.Queue == "" || t.QMgr == "" {
		return Transmission{}, false
	}
	return t, true
}

// TransmittedReceipt is the Receipt that the message had when it was given its header, or Resent.
func (m *Message) TransmittedReceipt() Receipt {
	d := m.Annotation(followsAnnotation)
	return max(Receipt(d.Long()), Resent)
}

// WithTransmission returns a copy of m with that header in place of any that it has. The
// header also keeps m's Receipt. Meta and all other content are kept byte for byte.
func (m *Message) WithTransmission(t Transmission) Message {
	annotations, rest := m.cutAnnotations()
	b := make([]byte, 0, len(m.Content)+transmissionSize+len(t.Queue)+len(t.QMgr))
	b, start := codec.BeginMap(codec.AppendDescriptor(b, codec.DescMessageAnnotations))
	b, pairs := appendAllButTransmission(b, annotations)
	// In the order of their names, as Build has them, so that an export needs no second encoding.
	if m.Receipt >= FirstReceipt {
		b, pairs = codec.AppendLong(codec.AppendSymbol(b, followsAnnotation), int64(m.Receipt)), pairs+1
	}
	b = codec.AppendLong(codec.AppendSymbol(b, hopsAnnotation), int64(t.Hops))
	b = codec.AppendString(codec.AppendSymbol(b, toQMgrAnnotation), t.QMgr)
	b = codec.AppendString(codec.AppendSymbol(b, toQueueAnnotation), t.Queue)
	return Message{Meta: m.Meta, Content: bulk.Append(codec.EndMap(b, start, pairs+3), rest)}
}

// WithoutTransmission returns m without any part of a header. It copies the content only
// if there are other annotations beside one.
func (m *Message) WithoutTransmission() Message {
	annotations, rest := m.cutAnnotations()
	header, others := false, false
	d := open(annotations)
	for d.EnterMap(); d.More(); d.Skip() {
		is := isTransmissionKey(readKey(&d))
		header, others = header || is, others || !is
	}
	switch {
	case !header:
		return *m
	case !others:
		return Message{Meta: m.Meta, Content: rest}
	}
	b, start := codec.BeginMap(codec.AppendDescriptor(make([]byte, 0, len(m.Content)), codec.DescMessageAnnotations))
	b, pairs := appendAllButTransmission(b, annotations)
	return Message{Meta: m.Meta, Content: bulk.Append(codec.EndMap(b, start, pairs), rest)}
}

func appendAllButTransmission(b, annotations []byte) (_ []byte, pairs int) {
	d := open(annotations)
	for d.EnterMap(); d.More(); {
		pair := d.Rest()
		key := readKey(&d)
		if d.Skip(); !isTransmissionKey(key) {
			b, pairs = append(b, d.Since(pair)...), pairs+1
		}
	}
	return b, pairs
}
