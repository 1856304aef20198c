package msgfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/keelq/keelq/internal/textfile"
)

const (
	utf8Mark = "\xef\xbb\xbf"
	// indentation may stand in front of any line; Windows tools may end a file with ^Z.
	indentation = " \t\x1a"
)

// lineReader splits at LF, CRLF and CR. Unless the file is UTF-16 it leaves the
// bytes alone, because they may be a message's body in any character set.
type lineReader struct {
	in    *bufio.Reader
	limit int

	number  int    // of the line returned last
	line    []byte // that line
	ended   bool   // it had a line end
	again   bool   // next returns it once more
	afterCR bool
}

// begin detects the encoding, and returns the first byte that is not blank.
func (r *lineReader) begin() (byte, error) {
	head, err := r.in.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	if len(head) == 2 && (head[0] >= 0xfe && head[1] >= 0xfe || (head[0] == 0) != (head[1] == 0)) {
		r.in = bufio.NewReaderSize(textfile.NewReader(r.in), bufferSize)
	}
	for n := 1; n <= bufferSize; n++ {
		if head, err = r.in.Peek(n); err != nil {
			return 0, err
		}
		if bytes.IndexByte([]byte(indentation+"\r\n"+utf8Mark), head[n-1]) < 0 {
			return head[n-1], nil
		}
	}
	return 0, errNotMessages
}

// next returns the next line that is not blank, without its indentation. It is
// valid until the next call.
func (r *lineReader) next() ([]byte, error) {
	for {
		if !r.again {
			if err := r.read(); err != nil {
				return nil, err
			}
		}
		r.again = false
		// A mark may be on any line, because files get concatenated.
		if line := bytes.TrimLeft(bytes.TrimPrefix(r.line, []byte(utf8Mark)), indentation); len(line) > 0 {
			return line, nil
		}
	}
}

func (r *lineReader) read() error {
	r.line = r.line[:0]
	r.number++
	for {
		if _, err := r.in.Peek(1); errors.Is(err, io.EOF) && len(r.line) > 0 {
			r.ended = false
			return nil
		} else if errors.Is(err, io.EOF) {
			r.number--
			return io.EOF
		} else if err != nil {
			return err
		}
		chunk, _ := r.in.Peek(r.in.Buffered())
		if r.afterCR {
			if r.afterCR = false; chunk[0] == '\n' {
				_, _ = r.in.Discard(1) // cannot fail after Peek
				continue
			}
		}
		end := lineEnd(chunk)
		if len(r.line)+end > r.limit {
			return fmt.Errorf("the line is longer than the limit of %d bytes; check that this is a message file", r.limit)
		}
		r.line = append(r.line, chunk[:end]...)
		if end < len(chunk) {
			r.ended, r.afterCR = true, chunk[end] == '\r'
			_, _ = r.in.Discard(end + 1)
			return nil
		}
		_, _ = r.in.Discard(end)
	}
}

// lineEnd is the index of the first CR or LF, or len(b).
func lineEnd(b []byte) int {
	for _, c := range []byte("\n\r") {
		if i := bytes.IndexByte(b, c); i >= 0 {
			b = b[:i]
		}
	}
	return len(b)
}
