package selector

import (
	"cmp"

	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
)

var (
	persistent    = stringValue([]byte("PERSISTENT"))
	nonPersistent = stringValue([]byte("NON_PERSISTENT"))
)

// jmsPriority stands in for a priority that no queue has decided yet.
const jmsPriority = 4

// isHeader reports whether JMS defines the name. Every other is an application property.
func isHeader(name string) bool {
	_, ok := headerValue(name, &message.Message{}, 0)
	return ok
}

func headerValue(name string, m *message.Message, backouts uint32) (v value, ok bool) {
	switch name {
	case "JMSMessageID":
		if d := m.Standard(message.StandardID); !d.Null() {
			v = stringValue([]byte(message.JMSMessageID(m.ID())))
		}
	case "JMSCorrelationID":
		if d := m.Standard(message.StandardCorrelationID); !d.Null() {
			v = stringValue([]byte(m.CorrelationID()))
		}
	case "JMSPriority":
		v = longValue(int64(m.PriorityOn(jmsPriority)))
	case "JMSDeliveryMode":
		v = persistent
		if m.Persistence == message.NonPersistent {
			v = nonPersistent
		}
	case "JMSTimestamp":
		v = longValue(timestamp(m))
	case "JMSExpiration":
		v = longValue(m.Expiry)
	case "JMSDeliveryTime":
		v = longValue(cmp.Or(m.DeliverAt, timestamp(m)))
	case "JMSType":
		v = decodeValue(m.Standard(message.StandardSubject))
	case "JMSRedelivered":
		v = boolValue(backouts > 0)
	case "JMSXDeliveryCount":
		v = longValue(int64(backouts) + 1)
	case "JMSXGroupID":
		v = decodeValue(m.Standard(message.StandardGroupID))
	case "JMSXGroupSeq":
		v = decodeValue(m.Standard(message.StandardGroupSequence))
	case "JMSXUserID":
		if d := m.Standard(message.StandardUserID); d.Peek() == codec.KindBinary {
			v = stringValue(d.Binary())
		} else {
			v = decodeValue(d)
		}
	default:
		return v, false
	}
	return v, true
}

func timestamp(m *message.Message) int64 {
	d := m.Standard(message.StandardCreationTime)
	return cmp.Or(d.Timestamp(), m.PutTime)
}
