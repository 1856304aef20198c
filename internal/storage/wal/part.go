package wal

// Part is a stretch of a record's payload that can be read again without the rest.
// The record's checksum cannot vouch for it alone, so it has one of its own.
type Part struct {
	pos                 Pos
	offset, length, sum uint32
}

// Part describes Payload[from:to].
func (r *Record) Part(from, to int) Part {
	return Part{r.Pos, uint32(from), uint32(to - from), checksum(0, r.Payload[from:to])}
}

// ReadPart is ReadAt for a part of a record.
func (l *Log) ReadPart(part Part) ([]byte, error) {
	b := make([]byte, part.length)
	err := l.healing(part.pos, func() error {
		err := l.readPart(part.pos, int(part.offset), b)
		if err == nil && checksum(0, b) != part.sum {
			err = l.cfg.damage(part.pos, "the record has changed since it was last read")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// readPart goes through the record's pieces, of which each frame has one, until into is full.
func (l *Log) readPart(p Pos, skip int, into []byte) error {
	for first := true; len(into) > 0; first = false {
		r, err := l.acquire(p.Extent())
		if err != nil {
			return err
		}
		start, size, err := l.pieceAt(r, p, first)
		if err == nil && skip < size {
			n := min(size-skip, len(into))
			err, into = l.cfg.read(r, into[:n], start+Pos(skip)), into[n:]
		}
		if l.release(r); err != nil {
			return err
		}
		if skip, p = max(skip-size, 0), start+Pos(size); p.Offset() == l.cfg.extentSize() {
			p = ExtentStart(p.Extent() + 1)
		}
	}
	return nil
}

// pieceAt locates the payload that follows a record's header, or else that a frame carries.
func (l *Log) pieceAt(r *reader, p Pos, first bool) (start Pos, size int, err error) {
	length := frameHeaderSize
	if first {
		length = recordHeaderSize
	}
	head := make([]byte, length)
	if err := l.cfg.read(r, head, p); err != nil {
		return 0, 0, err
	}
	if first {
		if h, ok := decodeRecordHeader(head, p); ok {
			size = h.here
		} else {
			err = l.cfg.damage(p, "the record's header is not valid")
		}
	} else if h, ok := decodeFrameHeader(head, p, r.seed, l.cfg.extentSize()); ok && h.carried > 0 {
		size = int(h.carried)
	} else {
		err = l.cfg.damage(p, "the frame does not continue the record before it")
	}
	return p + Pos(length), size, err
}
