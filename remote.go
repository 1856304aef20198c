package keelq

import "github.com/keelq/keelq/internal/model/address"

// QueueAt returns the address of a queue on another queue manager, for Put or as a ReplyTo.
// The queue manager that is given it needs a route there, but no QREMOTE for the queue.
func QueueAt(qmgr, queue string) string { return address.OfQueue(qmgr, queue) }

// ReplyQueue takes ReplyTo apart. qmgr is empty unless that names a queue manager, as it
// does in a message that has come from another. To reply, put to ReplyTo itself.
func (m *Message) ReplyQueue() (qmgr, queue string) { return address.Split(m.ReplyTo) }
