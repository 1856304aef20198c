package message

import (
	"encoding/binary"
	"math"

	"github.com/keelq/keelq/internal/base/wire"
)

// Meta in log entries and queue files. A field in brackets is there only if its
// flag is set.
//
//	| flags 1 | priority 1 | put time varint | body size uvarint |
//	| [expiry varint] | [deliver at varint] | [id 4] | [correlation 4] | [group 4] |
const (
	flagPersistent = 1 << iota
	flagExpiry
	flagDeliverAt
	flagID
	flagCorrelation
	flagGroup
	knownFlags = 1<<iota - 1
)

// MaxMetaSize bounds what Meta.Append adds.
const MaxMetaSize = 2 + 3*binary.MaxVarintLen64 + binary.MaxVarintLen32 + 3*4

// Append appends the stored form of m.
func (m *Meta) Append(b []byte) []byte {
	flags := len(b)
	b = append(b, 0, m.Priority)
	if m.Persistence == Persistent {
		b[flags] |= flagPersistent
	}
	b = binary.AppendVarint(b, m.PutTime)
	b = binary.AppendUvarint(b, uint64(m.BodySize))
	for i, t := range [...]int64{m.Expiry, m.DeliverAt} {
		if t != 0 {
			b[flags] |= flagExpiry << i
			b = binary.AppendVarint(b, t)
		}
	}
	for i, h := range [...]uint32{m.IDHash, m.CorrelationHash, m.GroupHash} {
		if h != 0 {
			b[flags] |= flagID << i
			b = binary.LittleEndian.AppendUint32(b, h)
		}
	}
	return b
}

// ReadMeta reads what Meta.Append wrote.
func ReadMeta(r *wire.Reader) Meta {
	flags := r.Byte()
	m := Meta{Priority: r.Byte(), PutTime: r.Varint(), Persistence: NonPersistent}
	size := r.Uvarint()
	if flags&^knownFlags != 0 || m.Priority > MaxPriority || size > math.MaxUint32 {
		r.Fail()
	}
	m.BodySize = uint32(size)
	if flags&flagPersistent != 0 {
		m.Persistence = Persistent
	}
	for i, t := range [...]*int64{&m.Expiry, &m.DeliverAt} {
		if flags&(flagExpiry<<i) != 0 {
			*t = r.Varint()
		}
	}
	for i, h := range [...]*uint32{&m.IDHash, &m.CorrelationHash, &m.GroupHash} {
		if flags&(flagID<<i) != 0 {
			*h = r.Uint32()
		}
	}
	return m
}
