package message

import (
	"fmt"

	"github.com/keelq/keelq/internal/amqp/codec"
)

// Delivery annotations carry, for one hop, the parts of Meta that AMQP's header
// cannot express.
const (
	queuePersistenceAnnotation = "x-opt-keelq-queue-persistence"
	queuePriorityAnnotation    = "x-opt-keelq-queue-priority"
	putTimeAnnotation          = "x-opt-keelq-put-time"
)

// AppendPutHeader appends what a client sends in front of the Content of a message
// from Build, so that FromAMQP gives the same Meta.
func AppendPutHeader(b []byte, m *Meta) []byte {
	// The expiry is in the Content already.
	b = AppendHeader(b, &Meta{Persistence: m.Persistence, Priority: m.Priority}, 0, 0)
	var name string
	switch queuePersistence, queuePriority := m.Persistence == AsQueue, m.Priority == DefaultPriority; {
	case queuePersistence == queuePriority:
		return b
	case queuePersistence:
		name = queuePersistenceAnnotation
	default:
		name = queuePriorityAnnotation
	}
	b, start := codec.BeginMap(codec.AppendDescriptor(b, codec.DescDeliveryAnnotations))
	return codec.EndMap(codec.AppendBool(codec.AppendSymbol(b, name), true), start, 1)
}

// AppendPutTime appends the section that gives Received the PutTime. It goes
// between the header and the Content.
func AppendPutTime(b []byte, m *Meta) []byte {
	b, start := codec.BeginMap(codec.AppendDescriptor(b, codec.DescDeliveryAnnotations))
	return codec.EndMap(codec.AppendTimestamp(codec.AppendSymbol(b, putTimeAnnotation), m.PutTime), start, 1)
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
