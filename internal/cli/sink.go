package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"sort"

	"github.com/keelq/keelq/internal/frontend/control"
)

// sink writes messages out, and knows how many of them are safe to remove from
// their queue.
type sink struct {
	file *os.File
	// encode appends a message to buffer.
	encode   func(*control.Delivery) error
	buffer   bytes.Buffer
	ends     []int // of each message in buffer
	handOver handover
	// kept is the length of the whole messages that have arrived.
	kept int64
}

// A handover writes a batch of messages, which end at ends, and returns how many of
// them, from the first, have arrived whole.
type handover func(ctx context.Context, batch []byte, ends []int) (int, error)

// newSink with lastCopy takes care that the bytes have gone further than the
// kernel's buffers.
func newSink(file *os.File, lastCopy bool) *sink {
	s := &sink{file: file}
	s.handOver = s.writeAll
	if info, err := file.Stat(); lastCopy && err == nil {
		if toPipe := pipeHandover(file, info.Mode()); toPipe != nil {
			s.handOver = toPipe
		} else if info.Mode().IsRegular() {
			s.handOver = s.writeAndSync
		}
	}
	return s
}

const pipeModes = fs.ModeNamedPipe | fs.ModeSocket

// isPipe says whether another program reads what is written to path, at its own
// pace. - is standard output.
func isPipe(a *app, path string) bool {
	info, err := a.stdout.Stat()
	if path != "-" {
		info, err = os.Stat(path)
	}
	return err == nil && info.Mode()&pipeModes != 0
}

func (s *sink) writeAll(_ context.Context, batch []byte, ends []int) (int, error) {
	written, err := s.file.Write(batch)
	return sort.SearchInts(ends, written+1), err
}

func (s *sink) writeAndSync(ctx context.Context, batch []byte, ends []int) (int, error) {
	n, err := s.writeAll(ctx, batch, ends)
	if syncErr := s.file.Sync(); syncErr != nil {
		return 0, cmp.Or(err, syncErr)
	}
	return n, err
}

// write returns how many messages, from the first, have arrived whole.
func (s *sink) write(ctx context.Context, batch []control.Delivery) (int, error) {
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
	if len(s.ends) == 0 {
		return 0, encodeErr
	}
	n, err := s.handOver(ctx, s.buffer.Bytes(), s.ends)
	if n > 0 {
		s.kept += int64(s.ends[n-1])
	}
	if err != nil {
		return n, fmt.Errorf("cannot write the messages out: %w", err)
	}
	return n, encodeErr
}
