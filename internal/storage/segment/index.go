package segment

import (
	"encoding/binary"
	"math"

	"github.com/keelq/keelq/internal/base/wire"
)

// pageEntries is the number of entries in every index page but a run's last.
const pageEntries = 128

// Entry is what the index knows of a message. It holds no pointer, so cached
// pages cost the garbage collector nothing.
type Entry struct {
	Seq   uint64
	After uint64 // an ordering hint, opaque here; 0 takes no space
	// Deadline is when the queue must look at the message again, in Unix
	// milliseconds; 0 if never.
	Deadline                           int64
	IDHash, CorrelationHash, GroupHash uint32
	Size                               uint32 // of the content

	offset   int64 // of the record
	checksum uint32
	metaSize uint8
}

func (e *Entry) record() block { return block{e.offset, uint32(e.metaSize) + e.Size, e.checksum} }

// PageInfo summarizes an index page.
type PageInfo struct {
	First, Last uint64
	MinDeadline int64 // 0 if no entry has one
}

// An index page is the offset of its first record, and then its entries. Fields
// with no size are varints, and one in brackets is there only if its flag is set.
//
//	| flags 1 | sequence step | meta size 1 | content size | record checksum 4 |
//	| [after step] | [deadline step] | [id 4] | [correlation 4] | [group 4] |
//
// A step is the difference from the last such value in the page. Sequences start
// from the page's first, which the directory has, and the others from 0.
const (
	hasAfter = 1 << iota
	hasDeadline
	hasID
	hasCorrelation
	hasGroup
	knownFlags = 1<<iota - 1
)

// maxContentSize keeps the length of a record within 32 bits.
const maxContentSize = math.MaxUint32 - math.MaxUint8

func appendPage(b []byte, entries []Entry) ([]byte, PageInfo) {
	info := PageInfo{First: entries[0].Seq, Last: entries[0].Seq}
	var after uint64
	var deadline int64
	b = binary.AppendUvarint(b, uint64(entries[0].offset))
	for i := range entries {
		e, flags := &entries[i], len(b)
		b = binary.AppendUvarint(append(b, 0), e.Seq-info.Last)
		b = binary.AppendUvarint(append(b, e.metaSize), uint64(e.Size))
		b = binary.LittleEndian.AppendUint32(b, e.checksum)
		if e.After != 0 {
			b[flags] |= hasAfter
			b, after = binary.AppendVarint(b, int64(e.After-after)), e.After
		}
		if e.Deadline != 0 {
			b[flags] |= hasDeadline
			b, deadline = binary.AppendVarint(b, e.Deadline-deadline), e.Deadline
		}
		for j, hash := range [...]uint32{e.IDHash, e.CorrelationHash, e.GroupHash} {
			if hash != 0 {
				b[flags] |= hasID << j
				b = binary.LittleEndian.AppendUint32(b, hash)
			}
		}
		info.Last, info.MinDeadline = e.Seq, earlier(info.MinDeadline, e.Deadline)
	}
	return b, info
}

// decodePage fills entries from a page that must agree with want, and whose
// records must end by recordsEnd.
func decodePage(entries []Entry, b []byte, want PageInfo, recordsEnd int64) error {
	r := wire.NewReader(b)
	got := PageInfo{First: want.First, Last: want.First}
	offset := int64(readAtMost(&r, uint64(recordsEnd)))
	var after uint64
	var deadline int64
	for i := range entries {
		flags, step := r.Byte(), readAtMost(&r, want.Last-got.Last)
		if flags&^knownFlags != 0 || (step == 0) != (i == 0) {
			r.Fail()
		}
		e := &entries[i]
		*e = Entry{Seq: got.Last + step, offset: offset, metaSize: r.Byte()}
		e.Size = uint32(readAtMost(&r, maxContentSize))
		e.checksum = r.Uint32()
		if flags&hasAfter != 0 {
			after += uint64(r.Varint())
			e.After = after
		}
		if flags&hasDeadline != 0 {
			deadline += r.Varint()
			e.Deadline = deadline
		}
		if flags&hasID != 0 {
			e.IDHash = r.Uint32()
		}
		if flags&hasCorrelation != 0 {
			e.CorrelationHash = r.Uint32()
		}
		if flags&hasGroup != 0 {
			e.GroupHash = r.Uint32()
		}
		offset = e.record().end()
		got.Last, got.MinDeadline = e.Seq, earlier(got.MinDeadline, e.Deadline)
	}
	if got != want || offset > recordsEnd {
		r.Fail()
	}
	return r.End()
}
