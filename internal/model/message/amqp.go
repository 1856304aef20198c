package message

import (
	"cmp"
	"fmt"
	"math"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/codec"
)

// MaxOverhead bounds the bytes of a new message that BodySize does not count:
// properties, annotations, footer and framing.
const MaxOverhead = 1 << 20

// DeliveryTimeAnnotation is the message annotation that delays a message until a
// time in Unix milliseconds.
const DeliveryTimeAnnotation = "x-opt-delivery-time"

// amqpPriority is the standard's default.
const amqpPriority = 4

// UnstatedPriority is that of a header which gives none. It follows the queue's DEFPRTY,
// but is 4 where that is 0: clients leave out a 4 that the application has set, and it
// must not fall behind 1, 2 and 3 on a queue where nobody chose a default.
const UnstatedPriority = DefaultPriority - 1

// PriorityOn is the message's priority on a queue with that DEFPRTY.
func (m *Meta) PriorityOn(queueDefault uint8) uint8 {
	switch m.Priority {
	case DefaultPriority:
		return queueDefault
	case UnstatedPriority:
		return cmp.Or(queueDefault, amqpPriority)
	}
	return m.Priority
}

var (
	headerType = &codec.Composite{Name: "header", Fields: []string{
		"durable", "priority", "ttl", "first-acquirer", "delivery-count",
	}}
	propertiesType = &codec.Composite{Name: "properties", Fields: []string{
		"message-id", "user-id", "to", "subject", "reply-to", "correlation-id", "content-type", "content-encoding",
		"absolute-expiry-time", "creation-time", "group-id", "group-sequence", "reply-to-group-id",
	}}
)

// FromAMQP makes a message of a transfer's payload, without allocating: Content
// is part of payload. It fills in all of Meta but PutTime. What the header does not say
// is left to the queue. Delivery annotations are dropped.
//
// Everything but the inside of the body is checked, so stored content always parses.
func FromAMQP(payload []byte, now int64) (Message, error) {
	return sent(payload, now, MaxOverhead)
}

// MaxGrownOverhead is MaxOverhead with all that a message can gain on its way.
const MaxGrownOverhead = MaxOverhead + MaxLetterGrowth + 4<<10

// FromExport is FromAMQP for content that may have been stored before, and grown there.
func FromExport(content []byte) (Message, error) { return sent(content, 0, MaxGrownOverhead) }

func sent(payload []byte, now int64, maxOverhead int) (Message, error) {
	m, err := parse(payload, now, maxOverhead)
	m.PutTime, m.Redelivered = 0, false // the queue manager's to say, not the sender's
	return m, err
}

// Received is FromAMQP for a client, of what a queue manager has sent. That may
// exceed MaxOverhead, by what was added on its way, and may have a PutTime (see
// AppendPutTime).
func Received(payload []byte, now int64) (Message, error) {
	m, err := parse(payload, now, math.MaxInt)
	// A stored message leaves nothing to its queue, so AMQP's defaults apply.
	if m.Priority == UnstatedPriority {
		m.Priority = amqpPriority
	}
	m.Persistence = cmp.Or(m.Persistence, NonPersistent)
	m.Redelivered = m.Redelivered || err == nil && DeliveryCount(payload) > 0
	return m, err
}

func parse(payload []byte, now int64, maxOverhead int) (Message, error) {
	var s sections
	if err := s.split(payload); err != nil {
		return Message{}, malformed(err)
	}
	if overhead := len(payload) - s.bodySize; overhead > maxOverhead {
		return Message{}, reason.MessageTooBigForQMgr.Errorf(
			"the message's properties and annotations take %d bytes, and the limit is %d; move large values to the body", overhead, maxOverhead)
	}
	if uint64(s.bodySize) > math.MaxUint32 {
		return Message{}, bodyTooBig(s.bodySize)
	}
	header, hop := s.get(codec.DescHeader), s.get(codec.DescDeliveryAnnotations)
	m := Message{
		Meta:    Meta{BodySize: uint32(s.bodySize), Priority: DefaultPriority},
		Content: payload[len(header)+len(hop) : len(payload) : len(payload)],
	}
	// These run in order, and each may amend what those before it have read.
	err := cmp.Or(
		m.readHeader(header, now),
		m.readDeliveryAnnotations(hop),
		m.readProperties(s.get(codec.DescProperties)),
		checkMap(s.get(codec.DescMessageAnnotations), "message-annotations", &m.DeliverAt),
		checkMap(s.get(codec.DescApplicationProperties), "application-properties", nil),
		checkMap(s.get(codec.DescFooter), "footer", nil),
	)
	if err != nil {
		return Message{}, malformed(err)
	}
	return m, nil
}

func malformed(err error) error {
	return reason.MessageError.Errorf("the message is not valid AMQP 1.0: %w; correct the sender", err)
}

func bodyTooBig(size int) error {
	return reason.MessageTooBigForQMgr.Errorf("a body of %d bytes is more than AMQP can carry; split it", size)
}

func (m *Meta) readHeader(section []byte, now int64) error {
	if section == nil {
		return nil
	}
	d := open(section)
	outer := d.EnterList()
	if !d.Null() {
		if m.Persistence = NonPersistent; d.Bool() {
			m.Persistence = Persistent
		}
	}
	m.Priority = UnstatedPriority
	if !d.Null() {
		m.Priority = min(d.Ubyte(), MaxPriority)
	}
	if ttl := d.Uint(); ttl != 0 {
		m.Expiry = now + int64(ttl)
	}
	d.Bool()
	d.Uint()
	d.LeaveComposite(outer, headerType)
	return d.Err()
}

func (m *Meta) readProperties(section []byte) error {
	if section == nil {
		return nil
	}
	var p properties
	if err := p.decode(section); err != nil {
		return err
	}
	m.IDHash, m.CorrelationHash, m.GroupHash = p.id.hash(), p.correlationID.hash(), Hash(p.groupID)
	if p.absoluteExpiry != 0 && (m.Expiry == 0 || p.absoluteExpiry < m.Expiry) {
		m.Expiry = max(p.absoluteExpiry, 1)
	}
	return nil
}

// properties is the properties section, decoded in place.
type properties struct {
	id, correlationID            wireID
	userID, to, subject, replyTo []byte
	contentType, contentEncoding []byte
	absoluteExpiry, creationTime int64
	groupID, replyToGroupID      []byte
	groupSequence                uint32
}

func (p *properties) decode(section []byte) error {
	d := open(section)
	outer := d.EnterList()
	p.id = readID(&d)
	if d.More() { // many messages have only an id
		if d.Peek() == codec.KindString { // as some script clients send it
			p.userID = d.Text()
		} else {
			p.userID = d.Binary()
		}
		p.to, p.subject, p.replyTo = d.Text(), d.Text(), d.Text()
		p.correlationID = readID(&d)
		p.contentType, p.contentEncoding = d.Text(), d.Text()
		p.absoluteExpiry, p.creationTime = d.Timestamp(), d.Timestamp()
		p.groupID, p.groupSequence, p.replyToGroupID = d.Text(), uint32(d.Long()), d.Text()
	}
	d.LeaveComposite(outer, propertiesType)
	return d.Err()
}

// readKey reads a map's key; nil for a numeric one, which only annotations should have.
func readKey(d *codec.Decoder) []byte {
	if d.Peek() == codec.KindUlong {
		d.Skip()
		return nil
	}
	return d.Mandatory().Text()
}

// checkMap validates a section that is a map and, unless deliverAt is nil, finds
// the delivery time in it.
func checkMap(section []byte, name string, deliverAt *int64) error {
	if section == nil {
		return nil
	}
	d := open(section)
	d.EnterMap()
	var key []byte
	for d.More() {
		if key = readKey(&d); deliverAt != nil && string(key) == DeliveryTimeAnnotation {
			*deliverAt = max(0, readTime(&d))
		} else {
			d.Validate()
		}
	}
	switch {
	case d.Err() == nil:
		return nil
	case key == nil:
		return fmt.Errorf("%s: %w", name, d.Err())
	}
	return fmt.Errorf("%s, key %.64q: %w", name, key, d.Err())
}

// readTime also takes a double, which is what numbers are in JavaScript.
func readTime(d *codec.Decoder) int64 {
	if d.Peek() != codec.KindDouble {
		return d.Timestamp()
	}
	ms := d.Double()
	if !(math.Abs(ms) < 1<<62) {
		d.Fail(fmt.Errorf("%v is not a time", ms))
		return 0
	}
	return int64(ms)
}

// AppendHeader appends the header section to send in front of the Content, with
// the time to live that is left. deliveryCount counts earlier failed deliveries, and
// firstAcquirer says that no other link has had the message.
//
// For a message that is yet to be put and leaves everything to the queue, that is
// nothing. In any other header AsQueue is written as durable and DefaultPriority as 4.
func AppendHeader(b []byte, m *Meta, deliveryCount uint32, firstAcquirer bool, now int64) []byte {
	if m.Persistence == AsQueue && m.Priority == DefaultPriority && m.Expiry == 0 && deliveryCount == 0 {
		return b
	}
	b, l := codec.BeginList(b, codec.DescHeader)
	b = codec.AppendBool(l.Field(b, 0), m.Persistence != NonPersistent)
	b = codec.AppendUbyte(l.Field(b, 1), m.PriorityOn(amqpPriority))
	// A ttl of 0 would mean none, and one cut to fit would expire the message early.
	if left := max(m.Expiry-now, 1); m.Expiry != 0 && left <= math.MaxUint32 {
		b = codec.AppendUint(l.Field(b, 2), uint32(left))
	}
	if firstAcquirer {
		b = codec.AppendBool(l.Field(b, 3), true)
	}
	if deliveryCount != 0 {
		b = codec.AppendUint(l.Field(b, 4), deliveryCount)
	}
	return l.End(b)
}

// DeliveryCount returns the delivery count in the header of a payload that
// FromAMQP accepts.
func DeliveryCount(payload []byte) uint32 {
	d := listField(payload, codec.DescHeader, 4)
	return d.Uint()
}
