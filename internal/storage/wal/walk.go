package wal

import (
	"cmp"
	"errors"
	"slices"
)

const (
	readAheadBytes = 256 << 10

	// minProbePages is the least that is searched for frames in each extent
	// after the one in which the log seems to end.
	minProbePages = 64
)

// walker follows the chain of frames.
type walker struct {
	log     *Log
	at      Cursor // the next frame
	chained bool   // at.previous is known
	records assembler

	last     frameHeader // the last good frame
	unproven []pages     // it, and those before it that it does not vouch for
	dataEnd  Pos         // of the last frame with a body
	tornEnd  Pos         // of the last writes, if only a part of them reached the disk

	extent  *reader
	ahead   []byte // bytes of extent, from aheadAt on
	aheadAt Pos
	beyond  int64 // if not 0, it reads only so far past what it is asked for
}

func (w *walker) close() { w.log.release(w.extent) }

// walk reads up to stop or, if that is 0, to the end of the log.
func (w *walker) walk(stop Pos) error {
	for w.at.Pos != stop {
		h, frame, err := w.frameAt(w.at.Pos)
		if err != nil {
			return err
		}
		if frame == nil {
			return w.judgeEnd()
		}
		if w.chained && h.previous != w.at.previous {
			return w.log.cfg.damage(h.pos, "the frame does not follow from the one before it, so files from different copies of the queue manager are mixed")
		}
		if err := w.records.add(&h, frame, w.extent.seed); err != nil {
			return err
		}
		w.keep(h, frame)
		w.at.Pos, w.at.previous, w.at.epoch, w.chained = h.following(w.log.cfg.extentSize()), h.sum, h.epoch, true
		if h.length > 0 {
			w.dataEnd = w.at.Pos
		}
	}
	return nil
}

// keep makes a frame the last.
func (w *walker) keep(h frameHeader, frame []byte) {
	var buffer []byte
	for len(w.unproven) > 0 && w.unproven[0].pos < h.durable {
		buffer = w.unproven[0].bytes
		w.unproven = slices.Delete(w.unproven, 0, 1)
	}
	w.last, w.unproven = h, append(w.unproven, pages{h.pos, append(buffer[:0], frame...)})
}

// frameAt returns the frame at p, or nil if no whole frame is there.
func (w *walker) frameAt(p Pos) (frameHeader, []byte, error) {
	h, frame, err := w.frameAsItIs(p)
	if frame == nil && w.log.cfg.heal(p.Extent()) { // what looks like the end may be whole in another copy
		w.ahead, w.tornEnd = w.ahead[:0], 0
		return w.frameAsItIs(p)
	}
	return h, frame, err
}

func (w *walker) frameAsItIs(p Pos) (frameHeader, []byte, error) {
	h, ok, err := w.headerAt(p)
	if !ok {
		return h, nil, err
	}
	frame, err := w.bytesAt(p, h.size())
	if err != nil {
		return h, nil, err
	}
	if checksum(w.extent.seed, frame[frameHeaderSize:]) != h.bodySum {
		w.tornEnd = p + Pos(h.size())
		return h, nil, nil
	}
	return h, frame, nil
}

// headerAt looks for a frame's header at p. One from an earlier epoch than the
// chain has reached was left behind a torn tail, and does not count.
func (w *walker) headerAt(p Pos) (frameHeader, bool, error) {
	b, err := w.bytesAt(p, frameHeaderSize)
	if err != nil {
		return frameHeader{}, false, err
	}
	h, ok := decodeFrameHeader(b, p, w.extent.seed, w.log.cfg.extentSize())
	return h, ok && h.epoch >= w.at.epoch, nil
}

// bytesAt returns n bytes of one extent, valid until the next call.
func (w *walker) bytesAt(p Pos, n int64) ([]byte, error) {
	if w.extent == nil || w.extent.number != p.Extent() {
		r, err := w.log.acquire(p.Extent())
		if err != nil {
			return nil, err
		}
		w.log.release(w.extent)
		w.extent = r
	}
	if p < w.aheadAt || p+Pos(n) > w.aheadAt+Pos(len(w.ahead)) {
		size := int(min(n+cmp.Or(w.beyond, max(0, readAheadBytes-n)), w.log.cfg.extentSize()-p.Offset()))
		w.ahead, w.aheadAt = slices.Grow(w.ahead[:0], size)[:size], p
		if err := w.log.cfg.read(w.extent, w.ahead, p); err != nil {
			return nil, err
		}
	}
	return w.ahead[p-w.aheadAt:][:n], nil
}

// judgeEnd decides whether the lack of a frame at w.at is the end of the log.
// It is damage if anything says that a frame there had been synced.
func (w *walker) judgeEnd() error {
	cfg, end := &w.log.cfg, w.at.Pos
	if end < w.at.proven {
		return cfg.damage(end, "no valid frame is here, but the log is known to have been on disk up to %v", w.at.proven)
	}
	if whole, isCopy := w.copiedUpTo(); !isCopy {
		if err := w.seekWitness(end+pageSize, cfg.extentSize()); err != nil {
			return err
		}
	} else if end.Offset()+max(pageSize, int64(w.tornEnd)-int64(end)) <= whole {
		return cfg.damage(end, "no valid frame is here, but the copy was whole up to offset %d", whole)
	}

	w.log.mu.Lock()
	next := w.log.nextExtent()
	w.log.mu.Unlock()
	// An extent that was ever used has frames from its start. The search goes
	// on to the second of them, in case the first is damaged too.
	probe := min(int64(max(cfg.BufferPages, minProbePages)+2)*pageSize, cfg.extentSize())
	for n := end.Extent() + 1; n < next; n++ {
		if _, err := w.bytesAt(ExtentStart(n), frameHeaderSize); err != nil {
			if damage, ok := errors.AsType[*DamageError](err); ok && w.tornEnd == 0 {
				damage.remedy = remedySpare
			}
			return err
		}
		if err := w.seekWitness(ExtentStart(n), probe); err != nil {
			return err
		}
	}
	return w.log.noted.checkEnd(cfg, end)
}

// checkReached is for a cursor with no frame after it. The frame before it must
// then be there, or this is an older copy of the log, which never got so far.
func (w *walker) checkReached() error {
	cfg, end := &w.log.cfg, w.at.Pos
	if end.Offset() == pageSize {
		return nil // the extent before may have been released
	}
	head := make([]byte, frameHeaderSize)
	for p := end - pageSize; p.Offset() >= pageSize && end-p <= maxFramePages*pageSize; p -= pageSize {
		r, err := w.log.acquire(p.Extent())
		if err != nil {
			return err
		}
		err = cfg.read(r, head, p)
		w.log.release(r)
		if err != nil {
			return err
		}
		if h, ok := decodeFrameHeader(head, p, r.seed, cfg.extentSize()); ok && h.sum == w.at.previous {
			return nil
		} else if ok {
			break
		}
	}
	return cfg.damage(end, "the checkpoint was taken here, but the log does not reach so far, so it is damaged or an older copy")
}

// seekWitness searches one extent, from p up to the offset limit, for a frame
// that was written after the one at w.at had been synced.
func (w *walker) seekWitness(p Pos, limit int64) error {
	for ; p.Offset() < limit; p += pageSize {
		h, ok, err := w.headerAt(p)
		if err != nil {
			return err
		}
		if ok && h.durable > w.at.Pos {
			return w.log.cfg.damage(w.at.Pos, "no valid frame is here, but the frame at %v shows that one had been confirmed", p)
		}
		if ok && p.Extent() == w.at.Pos.Extent() {
			w.tornEnd = max(w.tornEnd, p+Pos(h.size())) // it was in flight together with the missing one
		}
		if !ok && w.strayedTo(p) {
			return w.log.cfg.damage(w.at.Pos, "no valid frame is here, but one that belongs here or later lies at %v", p)
		}
	}
	return nil
}

// strayedTo reports whether p, which headerAt has just read, holds a frame from the
// end of the log or beyond. No crash moves a frame, but a disk that swaps blocks does.
func (w *walker) strayedTo(p Pos) bool {
	b := w.ahead[p-w.aheadAt:]
	own := Pos(le.Uint64(b[16:]))
	if own < w.at.Pos || own.Extent() != p.Extent() {
		return false
	}
	h, ok := decodeFrameHeader(b, own, w.extent.seed, w.log.cfg.extentSize())
	return ok && h.epoch >= w.at.epoch
}

// assembler turns consecutive frames into records.
type assembler struct {
	cfg     *Config
	deliver func(Record) error

	// inStep is false while carried bytes may belong to a record that began
	// before the first frame.
	inStep bool

	split    Record // the record being put together; its Pos is 0 if there is none
	header   recordHeader
	beginSum uint32
}

func (a *assembler) incomplete() bool { return a.split.Pos != 0 }

func (a *assembler) add(f *frameHeader, frame []byte, seed uint32) error {
	body := frame[frameHeaderSize:][:f.length]
	if err := a.carry(f, body[:f.carried]); err != nil {
		return err
	}
	for at := int(f.carried); at < len(body); {
		a.inStep = true
		p := f.pos + frameHeaderSize + Pos(at)
		h, ok := decodeRecordHeader(body[at:], p)
		end := at + recordHeaderSize + h.here
		if !ok || end > len(body) || (h.here < h.size && end < len(body)) {
			return a.cfg.damage(p, "the record's header is not valid")
		}
		a.header, a.beginSum = h, beginRecordSum(body[at:], p, seed)
		record := Record{Header: h.Header, Pos: p, Payload: body[end-h.here : end : end]}
		if h.here < h.size {
			record.Payload = append(slices.Grow(a.split.Payload[:0], h.size), record.Payload...)
			a.split = record
		} else if err := a.finish(record); err != nil {
			return err
		}
		at = end
	}
	return nil
}

// carry adds the bytes with which frame f continues a split record.
func (a *assembler) carry(f *frameHeader, carried []byte) error {
	lacking := a.header.size - len(a.split.Payload)
	switch {
	case len(carried) == 0:
		// A record still incomplete was cut short by a crash, and never confirmed.
		a.split.Pos, a.inStep = 0, true
		return nil
	case !a.inStep:
		return nil
	case !a.incomplete() || len(carried) > lacking || (len(carried) < lacking && f.carried < f.length):
		return a.cfg.damage(f.pos, "the frame does not continue the record before it")
	}
	a.split.Payload = append(a.split.Payload, carried...)
	if len(carried) < lacking {
		return nil
	}
	record := a.split
	a.split.Pos = 0
	return a.finish(record)
}

func (a *assembler) finish(r Record) error {
	if checksum(a.beginSum, r.Payload) != a.header.sum {
		return a.cfg.damage(r.Pos, "the record's checksum is wrong")
	}
	return a.deliver(r)
}
