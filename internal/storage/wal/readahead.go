package wal

import "slices"

// nearBytes is how soon after the last record the next must start for reading
// ahead to be cheaper than reading it alone.
const nearBytes = 16 << 10

// Reader is ReadAt for one goroutine that mostly reads records in log order. It
// must be given only records that were durable when it was first used.
type Reader struct {
	log     *Log
	last    Pos // the end of the record before
	ahead   []byte
	aheadAt Pos
	seed    uint32 // of that extent
}

// NewReader allocates nothing until it is read from.
func (l *Log) NewReader() *Reader { return &Reader{log: l} }

// ReadAt is Log.ReadAt, except that the payload is valid only until the next call.
func (r *Reader) ReadAt(p Pos) (Record, error) {
	rec, ok := r.buffered(p)
	if !ok && p >= r.last && p-r.last < nearBytes && r.fill(p) == nil {
		rec, ok = r.buffered(p)
	}
	var err error
	if !ok {
		rec, err = r.log.ReadAt(p) // which also names any fault
	}
	r.last = p + recordHeaderSize + Pos(len(rec.Payload))
	return rec, err
}

func (r *Reader) fill(p Pos) error {
	r.ahead = r.ahead[:0]
	extent, err := r.log.acquire(p.Extent())
	if err != nil {
		return err
	}
	defer r.log.release(extent)
	size := int(min(readAheadBytes, r.log.cfg.extentSize()-p.Offset()))
	ahead := slices.Grow(r.ahead, size)[:size]
	if err := r.log.cfg.read(extent, ahead, p); err != nil {
		return err
	}
	r.ahead, r.aheadAt, r.seed = ahead, p, extent.seed
	return nil
}

// buffered returns the record if it lies whole in the buffer, and verifies.
func (r *Reader) buffered(p Pos) (Record, bool) {
	if p < r.aheadAt || p+recordHeaderSize > r.aheadAt+Pos(len(r.ahead)) {
		return Record{}, false
	}
	b := r.ahead[p-r.aheadAt:]
	h, ok := decodeRecordHeader(b, p)
	if !ok || h.here != h.size || recordHeaderSize+h.size > len(b) {
		return Record{}, false
	}
	payload := b[recordHeaderSize:][:h.size:h.size]
	return Record{Header: h.Header, Pos: p, Payload: payload}, checksum(beginRecordSum(b, p, r.seed), payload) == h.sum
}
