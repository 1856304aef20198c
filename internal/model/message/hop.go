package message

import (
	"fmt"

	"github.com/keelq/keelq/internal/model/codec"
)

// Delivery annotations carry, for one hop, the parts of Meta that AMQP's header
// cannot express.
const (
	queuePersistenceAnnotation = "x-opt-keelq-queue-persistence"
	queuePriorityAnnotation    = "x-opt-keelq-queue-priority"
	receiptAnnotation          = "x-opt-keelq-receipt"
	redeliveredAnnotation      = "x-opt-keelq-redelivered"
	putTimeAnnotation          = "x-opt-keelq-put-time"
)

// AppendPutHeader appends what a client sends in front of the Content of a message
// from Build, so that FromAMQP gives the same Meta.
func AppendPutHeader(b []byte, m *Meta) []byte {
	// The expiry is in the Content already.
	b = AppendHeader(b, &Meta{Persistence: m.Persistence, Priority: m.Priority}, 0, false, 0)
	queuePersistence, queuePriority := m.Persistence == AsQueue, m.Priority == DefaultPriority
	if queuePersistence == queuePriority && m.Receipt == NoReceipt {
		return b
	}
	b, start := codec.BeginMap(codec.AppendDescriptor(b, codec.DescDeliveryAnnotations))
	b, pairs := appendReceipt(b, m)
	if queuePersistence != queuePriority {
		name := queuePriorityAnnotation
		if queuePersistence {
			name = queuePersistenceAnnotation
		}
		b, pairs = codec.AppendBool(codec.AppendSymbol(b, name), true), pairs+1
	}
	return codec.EndMap(b, start, pairs)
}

// AppendPutTime appends the section that gives Received the PutTime, the Receipt and
// Redelivered. It goes between the header and the Content.
func AppendPutTime(b []byte, m *Meta) []byte {
	b, start := codec.BeginMap(codec.AppendDescriptor(b, codec.DescDeliveryAnnotations))
	b, pairs := appendReceipt(b, m)
	if m.Redelivered {
		b, pairs = codec.AppendBool(codec.AppendSymbol(b, redeliveredAnnotation), true), pairs+1
	}
	return codec.EndMap(codec.AppendTimestamp(codec.AppendSymbol(b, putTimeAnnotation), m.PutTime), start, pairs+1)
}

func appendReceipt(b []byte, m *Meta) (_ []byte, pairs int) {
	if m.Receipt == NoReceipt {
		return b, 0
	}
	return codec.AppendUint(codec.AppendSymbol(b, receiptAnnotation), uint32(m.Receipt)), 1
}

func (m *Meta) readDeliveryAnnotations(section []byte) error {
	if section == nil {
		return nil
	}
	d := open(section)
	d.EnterMap()
	for d.More() {
		switch string(readKey(&d)) {
		case queuePersistenceAnnotation:
			if d.Bool() {
				m.Persistence = AsQueue
			}
		case queuePriorityAnnotation:
			if d.Bool() {
				m.Priority = DefaultPriority
			}
		case receiptAnnotation:
			m.Receipt = Receipt(d.Uint())
		case redeliveredAnnotation:
			m.Redelivered = d.Bool()
		case putTimeAnnotation:
			m.PutTime = d.Timestamp()
		default:
			d.Skip()
		}
	}
	if err := d.Err(); err != nil {
		return fmt.Errorf("delivery-annotations: %w", err)
	}
	return nil
}
