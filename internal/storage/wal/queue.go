package wal

// entry is a record that waits to be written.
type entry struct {
	Header
	size  int   // of the payload
	parts int   // how many of the queue's parts are its own
	cost  int64 // what it may still take of the log
}

// queue is records in Append order. Their parts share one slice, so that a
// record costs no allocation.
type queue struct {
	entries []entry
	parts   [][]byte
	bytes   int64 // of headers and payloads not yet taken

	entry, part int // the first not wholly taken
	started     bool
	taken       int // of the first entry's payload, if it is started
}

func (q *queue) empty() bool { return q.entry == len(q.entries) }

func (q *queue) push(e entry, parts [][]byte) {
	for _, part := range parts {
		if len(part) > 0 {
			q.parts = append(q.parts, part)
			e.parts++
		}
	}
	q.entries = append(q.entries, e)
	q.bytes += recordHeaderSize + int64(e.size)
}

// absorb moves all of from, of which nothing has been taken, to the end of q.
func (q *queue) absorb(from *queue) {
	if q.empty() {
		*q, *from = *from, queue{entries: q.entries[:0], parts: q.parts[:0]}
		return
	}
	q.entries = append(q.entries[:copy(q.entries, q.entries[q.entry:])], from.entries...)
	kept := copy(q.parts, q.parts[q.part:])
	clear(q.parts[kept:])
	q.parts = append(q.parts[:kept], from.parts...)
	q.entry, q.part, q.bytes = 0, 0, q.bytes+from.bytes
	clear(from.parts)
	*from = queue{entries: from.entries[:0], parts: from.parts[:0]}
}

// takeHeader encodes the first entry's header, for position p, at the start of
// space, which is the rest of a frame.
func (q *queue) takeHeader(space []byte, p Pos, seed uint32) {
	e := &q.entries[q.entry]
	h := recordHeader{Header: e.Header, size: e.size, here: min(e.size, len(space)-recordHeaderSize)}
	h.encode(space)
	sum := beginRecordSum(space, p, seed)
	for _, part := range q.parts[q.part:][:e.parts] {
		sum = checksum(sum, part)
	}
	le.PutUint32(space, sum)
	q.started, q.taken = true, 0
	q.bytes -= recordHeaderSize
}

// takePayload copies as much of the started entry as fits in space. If that is
// all of it, the entry leaves the queue.
func (q *queue) takePayload(space []byte) (n int) {
	size := q.entries[q.entry].size
	for q.taken < size && n < len(space) {
		part := &q.parts[q.part]
		copied := copy(space[n:], *part)
		n, q.taken = n+copied, q.taken+copied
		if *part = (*part)[copied:]; len(*part) == 0 {
			*part = nil // lets the caller's buffer be collected
			q.part++
		}
	}
	q.bytes -= int64(n)
	if q.taken == size {
		q.entry, q.started = q.entry+1, false
	}
	return n
}
