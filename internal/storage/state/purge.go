package state

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// Purge is what a Clear or a Delete removed from a local queue, and how much of that an undo
// has brought back. It has the messages' keys; their contents are in the log. It never changes.
type Purge struct {
	Index uint64 // of the entry
	Time  int64
	Queue object.ID
	Name  string
	// Deleted is the queue's last definition, once it has been deleted. ByDelete says that this entry did that.
	Deleted  *object.Def
	ByDelete bool

	Removed       Total // of the persistent messages
	NonPersistent int64
	// Next is, for each lane, the sequence below which all have been brought back.
	Next Sequences

	// An undo that has finished leaves neither of these.
	lanes    []purgedLane
	backouts map[record.Key]uint32
}

type purgedLane struct {
	id        record.Lane
	end, seen uint64 // its next sequence then, and its seen mark
	live      Frozen
}

// Left is the number of persistent messages that have not been brought back.
func (p *Purge) Left() (n int64) {
	for _, l := range p.lanes {
		n += int64(l.live.lenFrom(p.Next[l.id]))
	}
	return n
}

// Undone reports whether none is left.
func (p *Purge) Undone() bool { return len(p.lanes) == 0 }

// NextRemoved returns the first of the lane's removed messages at or after from.
func (p *Purge) NextRemoved(from record.Key) (seq uint64, ok bool) {
	if l := p.lane(from.Lane); l != nil {
		return l.live.next(from.Seq)
	}
	return 0, false
}

// End is the sequence that the lane's next put would have got. It is 0 if the lane had no message.
func (p *Purge) End(lane record.Lane) uint64 {
	if l := p.lane(lane); l != nil {
		return l.end
	}
	return 0
}

// Backouts returns a removed message's count, and whether it may have been delivered.
func (p *Purge) Backouts(key record.Key) (count uint32, seen bool) {
	count, seen = p.backouts[key]
	l := p.lane(key.Lane)
	return count, seen || l != nil && key.Seq < l.seen
}

func (p *Purge) lane(id record.Lane) *purgedLane {
	for i := range p.lanes {
		if p.lanes[i].id == id {
			return &p.lanes[i]
		}
	}
	return nil
}

// advanced returns the purge as it is after a commit of its undo.
func (p *Purge) advanced(next Sequences) *Purge {
	after, left := *p, false
	for lane := range next {
		after.Next[lane] = max(p.Next[lane], next[lane])
		_, more := p.NextRemoved(record.Key{Lane: record.Lane(lane), Seq: after.Next[lane]})
		left = left || more
	}
	if !left {
		after.Next, after.lanes, after.backouts = Sequences{}, nil, nil
	}
	return &after
}

// size is about what it takes in a manifest.
func (p *Purge) size() int64 {
	size := 96 + len(p.Name) + 10*len(p.backouts)
	for _, l := range p.lanes {
		size += 16 + 12*len(l.live.spans)
	}
	if p.Deleted != nil {
		size += len(record.AppendDef(nil, p.Deleted))
	}
	return int64(size)
}

// Append appends the stored form. Numbers are varints, and lists start with their count.
//
//	| index | time | queue | name | by a delete 1 | deleted 1 | [definition] | messages | bytes | non-persistent |
//	| lanes: id 1, next, end, seen mark, live set | backouts |
func (p *Purge) Append(b []byte) []byte {
	b = binary.AppendVarint(binary.AppendUvarint(b, p.Index), p.Time)
	b = wire.AppendBytes(binary.AppendUvarint(b, uint64(p.Queue)), p.Name)
	if b = wire.AppendBool(wire.AppendBool(b, p.ByDelete), p.Deleted != nil); p.Deleted != nil {
		b = record.AppendDef(b, p.Deleted)
	}
	b = wire.AppendUvarints(b, uint64(p.Removed.Messages), uint64(p.Removed.Bytes), uint64(p.NonPersistent), uint64(len(p.lanes)))
	for _, l := range p.lanes {
		b = l.live.Append(wire.AppendUvarints(append(b, byte(l.id)), p.Next[l.id], l.end, l.seen))
	}
	return AppendBackouts(b, p.backouts)
}

// ReadPurge reads what Append wrote.
func ReadPurge(r *wire.Reader) *Purge {
	p := &Purge{Index: r.Uvarint(), Time: r.Varint(), Queue: object.ID(r.Uvarint()), Name: r.Text(), ByDelete: r.Bool()}
	if r.Bool() {
		p.Deleted = record.ReadDef(r)
	}
	p.Removed, p.NonPersistent = Total{int64(r.Uvarint()), int64(r.Uvarint())}, int64(r.Uvarint())
	for range r.Count(4) {
		id := record.Lane(r.Byte())
		if id > record.Waiting {
			r.Fail()
			break
		}
		p.Next[id] = r.Uvarint()
		p.lanes = append(p.lanes, purgedLane{id, r.Uvarint(), r.Uvarint(), ReadFrozen(r)})
	}
	p.backouts = ReadBackouts(r)
	return p
}

// AppendBackouts appends a count, and then each lane 1, sequence and backout count.
func AppendBackouts(b []byte, backouts map[record.Key]uint32) []byte {
	b = wire.AppendUvarints(b, uint64(len(backouts)))
	if len(backouts) == 0 {
		return b // sorting nothing would still allocate
	}
	for _, key := range slices.SortedFunc(maps.Keys(backouts), record.Key.Compare) {
		b = wire.AppendUvarints(append(b, byte(key.Lane)), key.Seq, uint64(backouts[key]))
	}
	return b
}

// ReadBackouts reads what AppendBackouts wrote.
func ReadBackouts(r *wire.Reader) (backouts map[record.Key]uint32) {
	if n := r.Count(3); n > 0 {
		backouts = make(map[record.Key]uint32, n)
		for range n {
			key := record.Key{Lane: record.Lane(r.Byte()), Seq: r.Uvarint()}
			if backouts[key] = uint32(r.Uvarint()); !key.Lane.Valid() {
				r.Fail()
			}
		}
	}
	return backouts
}
