package replay

import (
	"bytes"
	"fmt"
	"sort"
	"sync"
	"unsafe"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Puts reads single messages from entries, in any order, at a cost that follows the
// message's size and not the entry's. An entry that it has to decode a second time
// gets an index, and from then on only the wanted content is read.
//
// It is safe for concurrent use. An index takes less memory than its messages' slots in
// the tails, and is kept as long as the Puts is.
type Puts struct {
	log *wal.Log

	mu sync.Mutex
	// indexes has a nil one for an entry of several ops that has been decoded once.
	indexes map[wal.Pos][]place
}

// place says where the message of ops first to last lies. The puts of a publication share one.
type place struct {
	first, last uint32
	meta        message.Meta
	part        wal.Part
	content     []byte // nil unless it is small, for the number of ops that share it
}

// keptPerOp is how much shared content an index keeps for each op that shares it.
const keptPerOp = 32

// NewPuts returns one that knows no entry yet.
func NewPuts(log *wal.Log) *Puts { return &Puts{log: log, indexes: map[wal.Pos][]place{}} }

// Put is a state.ReadPut. The content must not be changed.
func (p *Puts) Put(pos wal.Pos, op uint32) (message.Message, error) {
	if at := p.find(pos, op); at != nil {
		return p.read(at)
	}
	rec, err := p.log.ReadAt(pos)
	var e record.Entry
	if err == nil {
		err = Decode(p.log, &rec, &e)
	}
	if err != nil {
		return message.Message{}, err
	}
	p.decoded(&rec, &e)
	m, err := putOf(&e, pos, op)
	if len(m.Content) < len(rec.Payload)/4 {
		m.Content = bytes.Clone(m.Content) // or else it would keep all of the entry in memory
	}
	return m, err
}

func putOf(e *record.Entry, pos wal.Pos, op uint32) (message.Message, error) {
	if int(op) >= len(e.Ops) || e.Ops[op].Kind != record.Put {
		return message.Message{}, fmt.Errorf("log extent %s, offset %d, has no put as op %d: %w", wal.ExtentName(pos.Extent()), pos.Offset(), op, wal.ErrDamaged)
	}
	return e.Ops[op].Message, nil
}

// find returns nil if no index has that put.
func (p *Puts) find(pos wal.Pos, op uint32) *place {
	p.mu.Lock()
	index := p.indexes[pos]
	p.mu.Unlock()
	if i := sort.Search(len(index), func(i int) bool { return index[i].last >= op }); i < len(index) && index[i].first <= op {
		return &index[i]
	}
	return nil
}

func (p *Puts) read(at *place) (m message.Message, err error) {
	if m = (message.Message{Meta: at.meta, Content: at.content}); at.content == nil {
		m.Content, err = p.log.ReadPart(at.part)
	}
	return m, err
}

func (p *Puts) decoded(rec *wal.Record, e *record.Entry) {
	if len(e.Ops) < 2 {
		return
	}
	p.mu.Lock()
	_, again := p.indexes[rec.Pos]
	if !again {
		p.indexes[rec.Pos] = nil
	}
	p.mu.Unlock()
	if again {
		index := indexOf(rec, e)
		p.mu.Lock()
		p.indexes[rec.Pos] = index
		p.mu.Unlock()
	}
}

func indexOf(rec *wal.Record, e *record.Entry) (index []place) {
	var part wal.Part
	var kept []byte
	partAt := -1
	for i := 0; i < len(e.Ops); i++ {
		if e.Ops[i].Kind != record.Put {
			continue
		}
		m := &e.Ops[i].Message
		offset := offsetIn(rec.Payload, m.Content)
		shares := func(op *record.Op) bool {
			return op.Kind == record.Put && offsetIn(rec.Payload, op.Message.Content) == offset
		}
		if offset != partAt {
			part, partAt, kept = rec.Part(offset, offset+len(m.Content)), offset, nil
		}
		first := i
		for i+1 < len(e.Ops) && shares(&e.Ops[i+1]) && e.Ops[i+1].Message.Meta == m.Meta {
			i++
		}
		if kept == nil && len(m.Content) <= (i-first)*keptPerOp {
			kept = bytes.Clone(m.Content)
		}
		index = append(index, place{uint32(first), uint32(i), m.Meta, part, kept})
	}
	return index
}

// offsetIn is where content, which is a slice of payload, begins. It is 0 for no content.
func offsetIn(payload, content []byte) int {
	if len(content) == 0 {
		return 0
	}
	return int(uintptr(unsafe.Pointer(&content[0])) - uintptr(unsafe.Pointer(&payload[0]))) //nolint:gosec // no pointer is made from it
}
