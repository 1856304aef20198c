package wal

import (
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
)

// flight is a frame, from its packing to its report.
type flight struct {
	header    frameHeader
	buffer    []byte
	data      bool
	completed []Pos  // the records that it completes
	spent     int64  // the cost that it pays off
	after     Cursor // the next frame
	resume    Cursor // a replay from here meets every record that is not complete

	began time.Time
	took  time.Duration
	err   error

	// These are for a write that overlaps others.
	file       vfs.File
	launchedAt time.Time
	fly        func() // made once, so that a launch allocates nothing
	ended      atomic.Bool
}

func (f *flight) leavesExtent() bool { return f.after.Pos.Extent() != f.header.pos.Extent() }

func (f *flight) write(to vfs.File) {
	f.began = time.Now()
	f.err = writeDurably(to, f.buffer[:f.header.size()], f.header.pos.Offset())
	f.took = time.Since(f.began)
}

// reserve returns size bytes of the buffer, which grows as far as it is needed.
func (f *flight) reserve(size, most int64) []byte {
	if int64(len(f.buffer)) < size {
		f.buffer = make([]byte, min(2*size, most))
	}
	return f.buffer[:size]
}

func (f *flight) shrink() {
	if len(f.buffer) > maxIdleBufferBytes {
		f.buffer, f.completed = nil, nil
	}
}

// packer turns queued records into a chain of frames. It does no I/O.
type packer struct {
	work       queue
	at         Cursor // the next frame
	epoch      uint32
	extentSize int64

	splitPos  Pos    // where the record that is partly packed starts
	splitFrom Cursor // and its first frame
}

// pack makes f the next frame. All before durable has been synced.
func (p *packer) pack(f *flight, j job, durable Pos, seed uint32) {
	h := &f.header
	*h = frameHeader{previous: p.at.previous, epoch: p.epoch, pos: p.at.Pos, durable: durable, committed: j.committed}
	if j.seal {
		h.flags = flagSealed
	}
	f.data, f.completed, f.spent = j.data, f.completed[:0], 0
	if j.data {
		p.fillBody(f, f.reserve(min(j.space, roundUpToPage(frameHeaderSize+p.work.bytes)), j.space), seed)
	}
	h.finish(f.reserve(h.size(), j.space), seed)

	next := h.following(p.extentSize)
	p.at = Cursor{Pos: next, proven: next, previous: h.sum, epoch: p.epoch}
	if f.after, f.resume = p.at, p.at; p.work.started {
		f.resume = p.splitFrom
		f.resume.proven = next
	}
}

func (p *packer) fillBody(f *flight, frame []byte, seed uint32) {
	q, h, at := &p.work, &f.header, frameHeaderSize
	for !q.empty() && (q.started || len(frame)-at >= recordHeaderSize) {
		e, continued, began := &q.entries[q.entry], q.started, at
		if !continued {
			p.splitPos, p.splitFrom = h.pos+Pos(at), p.at
			q.takeHeader(frame[at:], p.splitPos, seed)
			at += recordHeaderSize
		}
		n := q.takePayload(frame[at:])
		at += n
		if continued {
			h.carried = uint32(n)
		}
		if q.started {
			// The record pays as it goes, or Room would count its written part twice.
			share := int64(at - began)
			if began == frameHeaderSize {
				share += frameHeaderSize
			}
			e.cost -= share
			f.spent += share
			break
		}
		f.spent += e.cost
		f.completed = append(f.completed, p.splitPos)
	}
	h.length = uint32(at - frameHeaderSize)
}
