// Package message is the message and its encoding.
//
// A message's content is stored in AMQP 1.0's encoding whichever way it
// arrived, so what an AMQP client sent is forwarded byte for byte, and nothing
// is stored twice. Storage looks only at Meta.
package message

// MaxPriority is the highest priority; the lowest is 0.
const MaxPriority = 9

// DefaultPriority in a message being put stands for the queue's DEFPRTY.
const DefaultPriority = 0xff

// Persistence says whether a message survives a restart.
type Persistence uint8

// A message that has been put is either Persistent or NonPersistent.
const (
	AsQueue Persistence = iota // follow the queue's DEFPSIST
	Persistent
	NonPersistent
)

// Meta is what queues need to know about a message without decoding it.
// Times are Unix milliseconds, and 0 means none.
type Meta struct {
	PutTime   int64
	Expiry    int64
	DeliverAt int64
	// Hashes of the message, correlation and message group id (see Hash); 0 if absent.
	IDHash, CorrelationHash, GroupHash uint32
	// BodySize is the application's payload in bytes, which MAXMSGL limits.
	BodySize uint32
	// Receipt goes with a message that is delivered or being put, and is not stored.
	Receipt     Receipt
	Priority    uint8
	Persistence Persistence
	// Redelivered says that an application may have had the message before, whether or
	// not that counted as a backout. It is set by each delivery, and never stored.
	Redelivered bool
}

// DeliveryCount is the number of earlier deliveries as AMQP and JMS have it, where only
// one above 0 tells of a redelivery.
func (m *Meta) DeliveryCount(backouts uint32) uint32 {
	if m.Redelivered {
		return max(backouts, 1)
	}
	return backouts
}

// HasExpired reports whether its time had run out by then.
func (m *Meta) HasExpired(now int64) bool { return m.Expiry != 0 && m.Expiry <= now }

// Message is a message as queues hold it.
type Message struct {
	Meta
	// Content is these AMQP sections, each optional: message annotations,
	// properties, application properties, body, footer. It is never changed once
	// the message has been put, so it can be shared.
	Content []byte
}

// Hash is the stored hash of an id in its text form: 32-bit FNV-1a, with 0 kept
// for the empty id. It is part of the on-disk format.
func Hash[T string | []byte](id T) uint32 {
	if len(id) == 0 {
		return 0
	}
	h := uint32(2166136261)
	for i := range len(id) {
		h = (h ^ uint32(id[i])) * 16777619
	}
	return max(h, 1)
}
