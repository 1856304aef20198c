package segment

import (
	"fmt"
	"math"
	"slices"

	"github.com/keelq/keelq/internal/base/invariant"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// writeBufferSize is how much a Writer gathers for one write. Writes end at multiples
// of it, so that no page is written twice. Long content is written from where it lies.
const writeBufferSize = 128 << 10

// Writer appends runs to a file. It buffers, and never syncs. After an error
// every call fails, and the runs not yet flushed are lost.
type Writer struct {
	file    vfs.File
	id      FileID
	flushed int64 // the file offset of buffer[0]
	buffer  []byte
	err     error

	// The run in progress. The slices are reused from run to run.
	begun   bool
	ref     Ref
	dir     directory
	page    []Entry // not yet encoded
	index   []byte  // the encoded pages
	keys    [filterCount][]filterKey
	scratch []byte
}

// NewWriter writes to f, which a Store will know as file, from offset on.
func NewWriter(f vfs.File, file FileID, offset int64) *Writer {
	return &Writer{file: f, id: file, flushed: offset}
}

// Reset is NewWriter, with the memory of w, which may be the zero value.
func (w *Writer) Reset(f vfs.File, file FileID, offset int64) {
	w.file, w.id, w.flushed, w.buffer, w.err, w.begun = f, file, offset, w.buffer[:0], nil, false
}

// Offset is where the next byte goes.
func (w *Writer) Offset() int64 { return w.flushed + int64(len(w.buffer)) }

func (w *Writer) runOffset() int64 { return w.Offset() - w.ref.Offset }

// Begin starts a run.
func (w *Writer) Begin(queue uint64, lane uint8) {
	if w.begun && w.err == nil {
		panic("segment: Begin inside a run")
	}
	w.begun = true
	w.ref = Ref{File: w.id, Offset: w.Offset(), Queue: queue, Lane: lane}
	w.dir = directory{pages: w.dir.pages[:0], blocks: w.dir.blocks[:0]}
	w.page, w.index = w.page[:0], w.index[:0]
	for i := range w.keys {
		w.keys[i] = w.keys[i][:0]
	}
}

// Add appends a message to the run, and keeps no reference to it. It panics
// unless seq ascends.
func (w *Writer) Add(seq, after uint64, deadline int64, m *message.Message) error {
	ref := &w.ref
	switch {
	case w.err != nil:
		return w.err
	case !w.begun:
		panic("segment: Add outside a run")
	case ref.Count > 0 && seq <= ref.Last:
		panic(fmt.Sprintf("segment: sequence %d after %d in queue %d", seq, ref.Last, ref.Queue))
	case m.Priority > message.MaxPriority:
		panic(fmt.Sprintf("segment: priority %d could not be read back", m.Priority))
	case ref.Count == maxRunMessages || int64(len(m.Content)) > maxContentSize:
		w.err = fmt.Errorf("a run holds at most %d messages, each of at most %d bytes", maxRunMessages, int64(maxContentSize))
		return w.err
	}
	w.scratch = m.Append(w.scratch[:0])
	e := Entry{
		Seq: seq, After: after, Deadline: deadline,
		IDHash: m.IDHash, CorrelationHash: m.CorrelationHash, GroupHash: m.GroupHash,
		Size: uint32(len(m.Content)), offset: w.runOffset(), metaSize: uint8(len(w.scratch)),
	}
	e.checksum = extendChecksum(ref.checksum(e.offset, w.scratch), m.Content)
	w.write(w.scratch)
	w.write(m.Content)
	w.addEntry(e)
	return w.err
}

func (w *Writer) addEntry(e Entry) {
	ref := &w.ref
	if ref.Count == 0 {
		ref.First = e.Seq
	}
	ref.Last = e.Seq
	ref.Count++
	ref.Bytes += int64(e.Size)
	ref.MinDeadline = earlier(ref.MinDeadline, e.Deadline)
	for i, hash := range [filterCount]uint32{e.IDHash, e.CorrelationHash} {
		if hash != 0 {
			w.keys[i] = append(w.keys[i], newFilterKey(hash, len(w.dir.pages)))
		}
	}
	if w.page = append(w.page, e); len(w.page) == pageEntries {
		w.endPage()
	}
}

// endPage leaves the page's offset and checksum to End, when its place is known.
func (w *Writer) endPage() {
	index, info := appendPage(w.index, w.page)
	if invariant.Enabled && w.err == nil {
		read := make([]Entry, len(w.page))
		err := decodePage(read, index[len(w.index):], info, math.MaxInt64)
		invariant.Check(err == nil && slices.Equal(read, w.page), "index page %+v would not be read back as it is: %v", info, err)
	}
	w.dir.pages = append(w.dir.pages, info)
	w.dir.blocks = append(w.dir.blocks, block{length: uint32(len(index) - len(w.index))})
	w.index, w.page = index, w.page[:0]
}

// End completes the run, which can be read after the next Flush. A run of no
// messages writes nothing.
func (w *Writer) End() (Ref, error) {
	if !w.begun && w.err == nil {
		panic("segment: End outside a run")
	}
	w.begun = false
	if w.ref.Count > 0 && w.err == nil {
		w.dir.count, w.dir.recordsEnd = int(w.ref.Count), w.runOffset()
		w.writeIndex()
		w.writeFilters()
		w.scratch = seal(w.dir.append(w.scratch[:0], &w.ref), w.runOffset(), formatVersion, &w.ref)
		if invariant.Enabled && w.err == nil {
			_, err := decodeDirectory(w.scratch[:len(w.scratch)-trailerSize], &w.ref)
			invariant.Check(err == nil, "the directory of run %+v could not be read back: %v", w.ref, err)
		}
		w.write(w.scratch)
	}
	if w.err != nil {
		return Ref{}, w.err
	}
	return w.ref, nil
}

func (w *Writer) writeIndex() {
	if len(w.page) > 0 {
		w.endPage()
	}
	rest := w.index
	for i, page := range w.dir.blocks {
		w.dir.blocks[i], rest = w.writeBlock(rest[:page.length]), rest[page.length:]
	}
}

func (w *Writer) writeFilters() {
	for which, keys := range w.keys {
		keys = distinct(keys)
		shape := w.dir.addFilter(which, len(keys))
		for number := range shape.blocks {
			w.scratch, keys = shape.appendBlock(w.scratch[:0], number, keys)
			w.dir.blocks = append(w.dir.blocks, w.writeBlock(w.scratch))
		}
	}
}

func (w *Writer) writeBlock(b []byte) block {
	offset := w.runOffset()
	w.write(b)
	return block{offset, uint32(len(b)), w.ref.checksum(offset, b)}
}

func (w *Writer) write(b []byte) {
	if room := int(writeBufferSize - w.Offset()%writeBufferSize); len(b) >= room {
		w.gather(b[:room])
		_ = w.Flush() // the error stays
		whole := (len(b) - room) / writeBufferSize * writeBufferSize
		w.writeOut(b[room:][:whole])
		b = b[room+whole:]
	}
	w.gather(b)
}

// gather grows the buffer at most twice, where append would copy it a dozen times.
func (w *Writer) gather(b []byte) {
	if need := len(w.buffer) + len(b); need > cap(w.buffer) {
		size := writeBufferSize
		if need <= size/16 {
			size /= 16
		}
		w.buffer = slices.Grow(w.buffer, size-len(w.buffer))
	}
	w.buffer = append(w.buffer, b...)
}

// Flush hands all that is buffered to the file.
func (w *Writer) Flush() error {
	w.writeOut(w.buffer)
	w.buffer = w.buffer[:0]
	return w.err
}

func (w *Writer) writeOut(b []byte) {
	if w.err == nil && len(b) > 0 {
		_, w.err = w.file.WriteAt(b, w.flushed)
		w.flushed += int64(len(b))
	}
}
