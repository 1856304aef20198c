package msgfile

import (
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/message"
)

// draft is a message as a file shows it.
type draft struct {
	message.Fields
	persistence message.Persistence
	priority    uint8
	putTime     int64
	redelivered bool
	destination string // that its transmission header names
	// Where these are nil, the content decides.
	expiry, deliverAt *int64

	exact *exactEncoding
}

func newDraft() *draft { return &draft{priority: message.DefaultPriority} }

func draftOf(m *message.Message) (*draft, error) {
	all, err := m.Fields()
	if err != nil {
		return nil, err
	}
	fields, _ := showable(all)
	built, err := message.Rebuild(&fields)
	if err != nil {
		return nil, err
	}
	if len(fields.Body) > maxBody {
		return nil, bodyTooBig(maxBody)
	}
	d := &draft{Fields: fields, persistence: m.Persistence, priority: m.Priority, putTime: m.PutTime, redelivered: m.Redelivered}
	if m.Expiry != 0 || built.Expiry != 0 {
		d.expiry = new(m.Expiry)
	}
	if m.DeliverAt != 0 || built.DeliverAt != 0 {
		d.deliverAt = new(m.DeliverAt)
	}
	if to, ok := m.Transmission(); ok {
		d.destination = address.OfQueue(to.QMgr, to.Queue)
	}
	d.exact = exactEncodingOf(m, &all, built.Content)
	return d, nil
}

func bodyTooBig(limit int) error {
	return fmt.Errorf("the body is larger than the limit of %d bytes; split the message", limit)
}

func (d *draft) message() (message.Message, error) {
	if len(d.Body) > maxBody {
		return message.Message{}, bodyTooBig(maxBody)
	}
	m, err := d.encode()
	if err != nil {
		return m, err
	}
	m.Persistence, m.Priority, m.PutTime = d.persistence, d.priority, d.putTime
	if d.expiry != nil {
		m.Expiry = *d.expiry
	}
	if d.deliverAt != nil {
		m.DeliverAt = *d.deliverAt
	}
	return m, nil
}

// encode gives the sender's own bytes, unless the fields have been edited.
func (d *draft) encode() (message.Message, error) {
	m, err := message.Rebuild(&d.Fields)
	if err != nil {
		return m, err
	}
	if d.exact != nil {
		if original, ok := d.exact.original(d.Body, m.Content); ok {
			original.Expiry, original.DeliverAt = m.Expiry, m.DeliverAt // as the fields show them
			return original, nil
		}
		if lost := d.exact.unshown(); len(lost) > 0 {
			return m, fmt.Errorf(`the message has been edited, and would lose its %.200s; undo the edit, or accept that by removing its "amqp" field`, strings.Join(lost, " and its "))
		}
	}
	return message.FromAMQP(m.Content, 0) // what is new has a sender's limits
}
