package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"sort"

	"github.com/keelq/keelq/internal/local"
)

// sink writes messages out, and knows how many of them are safe to remove from
// their queue.
type sink struct {
	file *os.File
	// encode appends a message to buffer.
	encode func(*local.Delivery) error
	buffer bytes.Buffer
	ends   []int // of each message in buffer
	// confirm returns how many of the bytes just written have arrived.
	confirm func(written int) (int, error)
	// kept is the length of the whole messages that have arrived.
	kept int64
}

// newSink with lastCopy takes care that the bytes have gone further than the
// kernel's buffers.
func newSink(file *os.File, lastCopy bool) *sink {
	s := &sink{file: file, confirm: func(written int) (int, error) { return written, nil }}
	info, err := file.Stat()
	switch {
	case !lastCopy || err != nil:
	case info.Mode().IsRegular():
		s.confirm = func(written int) (int, error) {
			if err := file.Sync(); err != nil {
				return 0, err
			}
			return written, nil
		}
	case info.Mode()&fs.ModeNamedPipe != 0:
		s.confirm = func(written int) (int, error) {
			unread, err := awaitPipe(file)
			return max(0, written-unread), err
		}
	}
	return s
}

// write returns how many messages, from the first, have arrived whole.
func (s *sink) write(batch []local.Delivery) (int, error) {
	s.buffer.Reset()
	s.ends = s.ends[:0]
	var encodeErr error
	for i := range batch {
		whole := s.buffer.Len()
		if encodeErr = s.encode(&batch[i]); encodeErr != nil {
			s.buffer.Truncate(whole)
			break
		}
		s.ends = append(s.ends, s.buffer.Len())
	}
	written, writeErr := s.file.Write(s.buffer.Bytes())
	arrived, confirmErr := s.confirm(written)
	n := sort.SearchInts(s.ends, arrived+1)
	if n > 0 {
		s.kept += int64(s.ends[n-1])
	}
	if err := cmp.Or(writeErr, confirmErr); err != nil {
		return n, fmt.Errorf("cannot write the messages out: %w", err)
	}
	return n, encodeErr
}
