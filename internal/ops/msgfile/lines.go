package msgfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/keelq/keelq/internal/base/textfile"
)

// indentation may stand in front of any line; Windows tools may end a file with ^Z.
const indentation = " \t\x1a"

// lineReader splits at LF, CRLF and CR.
type lineReader struct {
	text  *textfile.Reader
	in    *bufio.Reader
	limit int

	number int    // of the line returned last
	line   []byte // that line
	ended  bool   // it had a line end
	again  bool   // next returns it once more
}

func newLineReader(r io.Reader) lineReader {
	text := textfile.NewReader(r)
	return lineReader{text: text, in: bufio.NewReaderSize(textfile.WithLF(text), bufferSize), limit: maxLine}
}

// begin returns the first byte that is not blank.
func (r *lineReader) begin() (byte, error) {
	for n := 1; n <= bufferSize; n++ {
		head, err := r.in.Peek(n)
		if err != nil {
			return 0, err
		}
		if strings.IndexByte(indentation+"\n"+textfile.Mark, head[n-1]) < 0 {
			return head[n-1], nil
		}
	}
	return 0, errNotMessages
}

var errNotText = fmt.Errorf("the line is %w", textfile.ErrNotText)

// unlessNotText returns err, unless the encoding of the line explains it.
func unlessNotText(line []byte, err error) error {
	if textfile.IndexNotText(string(line)) >= 0 {
		return errNotText
	}
	return err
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
		if line := bytes.TrimLeft(bytes.TrimPrefix(r.line, []byte(textfile.Mark)), indentation); len(line) > 0 {
			return line, nil
		}
	}
}

func (r *lineReader) read() error {
	r.line = r.line[:0]
	r.number++
	for {
		chunk, err := r.in.ReadSlice('\n')
		chunk, r.ended = bytes.CutSuffix(chunk, []byte("\n"))
		if len(r.line)+len(chunk) > r.limit {
			return fmt.Errorf("the line is longer than the limit of %d bytes; check that this is a message file", r.limit)
		}
		r.line = append(r.line, chunk...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case !errors.Is(err, io.EOF):
			return err
		case len(r.line) > 0:
			return nil
		default:
			r.number--
			return io.EOF
		}
	}
}
