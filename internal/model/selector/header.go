package selector

import (
	"cmp"

	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
)

// header is a name that JMS defines. Every other name is an application property.
type header uint8

const (
	headerMessageID header = iota
	headerCorrelationID
	headerPriority
	headerDeliveryMode
	headerTimestamp
	headerExpiration
	headerDeliveryTime
	headerType
	headerRedelivered
	headerDeliveryCount
	headerGroupID
	headerGroupSeq
	headerUserID
)

var headers = map[string]header{
	"JMSMessageID":      headerMessageID,
	"JMSCorrelationID":  headerCorrelationID,
	"JMSPriority":       headerPriority,
	"JMSDeliveryMode":   headerDeliveryMode,
	"JMSTimestamp":      headerTimestamp,
	"JMSExpiration":     headerExpiration,
	"JMSDeliveryTime":   headerDeliveryTime,
	"JMSType":           headerType,
	"JMSRedelivered":    headerRedelivered,
	"JMSXDeliveryCount": headerDeliveryCount,
	"JMSXGroupID":       headerGroupID,
	"JMSXGroupSeq":      headerGroupSeq,
	"JMSXUserID":        headerUserID,
}

var (
	persistent    = stringValue([]byte("PERSISTENT"))
	nonPersistent = stringValue([]byte("NON_PERSISTENT"))
)

// jmsPriority stands in for a priority that no queue has decided yet.
const jmsPriority = 4

func (h header) of(m *message.Message, backouts uint32) value {
	switch h {
	case headerMessageID:
		if d := m.Standard(message.StandardID); !d.Null() {
			return stringValue([]byte(message.JMSMessageID(m.ID())))
		}
	case headerCorrelationID:
		if d := m.Standard(message.StandardCorrelationID); !d.Null() {
			return stringValue([]byte(m.CorrelationID()))
		}
	case headerPriority:
		return longValue(int64(m.PriorityOn(jmsPriority)))
	case headerDeliveryMode:
		if m.Persistence == message.NonPersistent {
			return nonPersistent
		}
		return persistent
	case headerTimestamp:
		return longValue(timestamp(m))
	case headerExpiration:
		return longValue(m.Expiry)
	case headerDeliveryTime:
		return longValue(cmp.Or(m.DeliverAt, timestamp(m)))
	case headerType:
		return decodeValue(m.Standard(message.StandardSubject))
	case headerRedelivered:
		return boolValue(backouts > 0)
	case headerDeliveryCount:
		return longValue(int64(backouts) + 1)
	case headerGroupID:
		return decodeValue(m.Standard(message.StandardGroupID))
	case headerGroupSeq:
		return decodeValue(m.Standard(message.StandardGroupSequence))
	case headerUserID:
		d := m.Standard(message.StandardUserID)
		if d.Peek() == codec.KindBinary {
			return stringValue(d.Binary())
		}
		return decodeValue(d)
	}
	return value{}
}

func timestamp(m *message.Message) int64 {
	d := m.Standard(message.StandardCreationTime)
	return cmp.Or(d.Timestamp(), m.PutTime)
}
