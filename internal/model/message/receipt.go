package message

import (
	"hash/crc32"

	"github.com/keelq/keelq/internal/model/codec"
)

// Receipt stands for one stay of a message on a queue, and is the same for each
// delivery from that stay. A put that carries one passes on what was got, so a
// duplicate window can tell it from a resend of the put that came before the get.
type Receipt uint32

const (
	// NoReceipt leaves it to the queue manager to know whether the sender got the message.
	NoReceipt Receipt = iota
	// Resent says that the sender repeats a put of its own.
	Resent
	// FirstReceipt is the lowest that stands for a stay.
	FirstReceipt
)

// Mixed returns another receipt for each salt. One that stands for no stay remains as it is.
func (r Receipt) Mixed(salt uint32) Receipt {
	if r < FirstReceipt {
		return r
	}
	return max(r+Receipt(salt), FirstReceipt)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// BodySum is the CRC-32C of the body's bytes, or of its encoding if it is neither one
// binary value nor text. It is part of the on-disk format.
func (m *Message) BodySum() uint32 {
	var s sections
	_ = s.split(m.Content) // checked when the message was made
	d := open(s.body)
	switch {
	case s.bodyKind == Encoded || len(s.body) == 0:
	case s.bodyKind == Text:
		return crc32.Checksum(d.Text(), castagnoli)
	default:
		if body := d.Binary(); !d.More() {
			return crc32.Checksum(body, castagnoli)
		}
	}
	return crc32.Checksum(s.body, castagnoli)
}

// PayloadSum is a checksum of the application's properties and the body.
func (m *Message) PayloadSum() uint32 {
	var s sections
	_ = s.split(m.Content) // checked when the message was made
	return crc32.Update(crc32.Checksum(s.get(codec.DescApplicationProperties), castagnoli), castagnoli, s.body)
}
