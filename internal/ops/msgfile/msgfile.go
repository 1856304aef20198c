// Package msgfile reads and writes files of messages, as JSON Lines or in the
// format of IBM's dmpmqmsg. A message that is written and read back is the same,
// byte for byte. Memory follows the largest message, not the file.
//
// The formats are described in docs/reference/message-files.md.
package msgfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/keelq/keelq/internal/model/message"
)

// Format is a kind of message file.
type Format int

// The formats.
const (
	JSONLines Format = iota
	Dmpmqmsg
)

func (f Format) String() string {
	if f == Dmpmqmsg {
		return "dmpmqmsg"
	}
	return "JSON Lines"
}

const (
	formatVersion = 1

	// maxBody is the highest MAXMSGL, and room for the framing of an AMQP body.
	maxBody = 104 << 20
	// maxLine holds such a body as escaped text and once more in base64.
	maxLine = 384 << 20

	bufferSize = 64 << 10
)

func checkVersion(version int) error {
	if version > formatVersion {
		return fmt.Errorf("the format is version %d, and this keelq reads up to %d; use the release that wrote it, or a later one", version, formatVersion)
	}
	return nil
}

// Writer writes messages to a file.
type Writer struct {
	out    *bufio.Writer // keeps its first error, and returns it from then on
	format Format
	queue  string
}

// NewWriter starts a file. The names only tell its readers where it came from.
func NewWriter(w io.Writer, f Format, qmgrName, queueName string) *Writer {
	out := bufio.NewWriterSize(w, bufferSize)
	if f == Dmpmqmsg {
		writeDumpHeader(out, qmgrName, queueName)
	}
	return &Writer{out: out, format: f, queue: queueName}
}

// Remarks are what a queue knows of a message. They are shown in a file, and are not read back.
type Remarks struct {
	Backouts  uint32
	Handle    string
	HeldUntil int64 // Unix milliseconds
}

// Write adds a message. IBM's format shows only its backout count.
func (w *Writer) Write(m *message.Message, r Remarks) error {
	d, err := draftOf(m)
	if err != nil {
		return err
	}
	if w.format == Dmpmqmsg {
		return writeDump(w.out, d, r.Backouts)
	}
	return writeJSON(w.out, d, w.queue, r)
}

// Flush passes on all that was written. More may be written after it.
func (w *Writer) Flush() error { return w.out.Flush() }

// Reader reads the messages of a file in either format.
type Reader struct {
	lines    lineReader
	dump     dumpReader
	detected bool
	format   Format
	start    int // the line on which the latest message starts
	err      error
}

// NewReader returns a Reader of r, which may be UTF-16 if it has a byte order mark.
func NewReader(r io.Reader) *Reader {
	reader := &Reader{lines: newLineReader(r)}
	reader.dump = dumpReader{lines: &reader.lines, limit: maxBody}
	return reader
}

// Format tells the file's format from its first character, which it may have to
// wait for.
func (r *Reader) Format() Format {
	if r.detected {
		return r.format
	}
	r.detected = true
	switch first, err := r.lines.begin(); {
	case err != nil:
		r.fail(err)
	case first == '*' || first == 'A' || first == 'N':
		r.format = Dmpmqmsg
	case first == '[':
		r.fail(errors.New("this is a JSON array; write one message a line, as jq -c '.[]' does"))
	case first == 0:
		r.fail(errNotText)
	case first != '{':
		r.fail(errNotMessages)
	}
	return r.format
}

var errNotMessages = errors.New(`this is neither JSON Lines, such as {"body":"hi"}, nor a dmpmqmsg file; for lines of plain text, use "keelq put"`)

// Next returns the next message, or io.EOF after the last. Any other error names
// its line, and ends the reading: the messages before it were whole.
func (r *Reader) Next() (m message.Message, err error) {
	format := r.Format()
	if r.err != nil {
		return m, r.err
	}
	var d *draft
	if format == Dmpmqmsg {
		d, err = r.dump.next()
		r.start = r.dump.start
	} else {
		d, err = readJSON(&r.lines)
		r.start = r.lines.number
	}
	if err != nil {
		r.fail(err)
		return m, r.err
	}
	if m, err = d.message(); err != nil {
		r.err = fmt.Errorf("line %d: %w", r.start, err)
	}
	return m, r.err
}

func (r *Reader) fail(err error) {
	if r.err = err; !errors.Is(err, io.EOF) {
		r.err = fmt.Errorf("line %d: %w", max(r.lines.number, 1), err)
	}
}
