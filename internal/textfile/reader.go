// Package textfile reads text as people's editors save it.
package textfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	byteOrderMark = '\uFEFF'
	// maxChunk bounds what is held of a line that has not ended yet.
	maxChunk = 4096
)

// NewReader returns r's text as valid UTF-8 with \n line ends. It accepts UTF-8
// and UTF-16, with or without a byte order mark, and CRLF or CR line ends. A
// byte that is not UTF-8 is taken as Latin-1.
//
// It never waits for input beyond the end of a line, so it suits pipes.
func NewReader(r io.Reader) io.Reader {
	return &reader{in: bufio.NewReader(r), last: '\n'}
}

type reader struct {
	in     *bufio.Reader
	decode func() (rune, error) // nil until the encoding is known
	last   rune                 // the character read before this one
	begun  bool                 // detect has passed a leading line end
	buf    []byte
	unread []byte // the part of buf that Read has yet to return
	err    error
}

func (r *reader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.err == nil {
		r.fill()
	}
	if len(r.unread) == 0 {
		return 0, r.err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// fill decodes up to the end of the next line.
func (r *reader) fill() {
	r.buf = r.buf[:0]
	for ended := false; !ended && len(r.buf) < maxChunk; {
		var c rune
		if c, r.err = r.next(); r.err != nil {
			break
		}
		switch {
		case c == '\n' && r.last == '\r':
		case c == '\n' || c == '\r':
			r.buf, ended = append(r.buf, '\n'), true
		case c == byteOrderMark && len(r.buf) == 0 && (r.last == '\n' || r.last == '\r'):
			// On any line, because files get concatenated.
		default:
			r.buf = utf8.AppendRune(r.buf, c)
		}
		r.last = c
	}
	r.unread = r.buf
}

func (r *reader) next() (rune, error) {
	if r.decode == nil {
		return r.detect()
	}
	return r.decode()
}

// detect chooses the encoding from the first two bytes: a byte order mark, or
// the zero half of a UTF-16 character. It returns the first character.
func (r *reader) detect() (rune, error) {
	head, err := r.in.Peek(1)
	if err != nil {
		return 0, err
	}
	if !r.begun && (head[0] == '\n' || head[0] == '\r') {
		// A whole line already: the second byte may be long in coming.
		r.begun = true
		c, err := r.in.ReadByte()
		return rune(c), err
	}
	r.decode = r.readUTF8
	if r.begun {
		if head[0] == 0 {
			_, _ = r.in.Discard(1) // cannot fail after Peek
			r.decode = r.utf16Decoder(binary.LittleEndian)
		}
		return r.decode()
	}
	switch head, err = r.in.Peek(2); {
	case errors.Is(err, io.EOF):
	case err != nil:
		return 0, err
	case head[0] == 0xFF && head[1] == 0xFE, head[0] != 0 && head[1] == 0:
		r.decode = r.utf16Decoder(binary.LittleEndian)
	case head[0] == 0xFE && head[1] == 0xFF, head[0] == 0 && head[1] != 0:
		r.decode = r.utf16Decoder(binary.BigEndian)
	}
	return r.decode()
}

func (r *reader) readUTF8() (rune, error) {
	c, size, err := r.in.ReadRune()
	if c != utf8.RuneError || size != 1 {
		return c, err
	}
	_ = r.in.UnreadRune() // cannot fail after ReadRune
	latin1, err := r.in.ReadByte()
	return rune(latin1), err
}

func (r *reader) utf16Decoder(order binary.ByteOrder) func() (rune, error) {
	peek := func() (rune, error) {
		unit, err := r.in.Peek(2)
		if err != nil {
			return 0, err
		}
		return rune(order.Uint16(unit)), nil
	}
	return func() (rune, error) {
		c, err := peek()
		if errors.Is(err, io.EOF) && r.in.Buffered() > 0 {
			c, err = utf8.RuneError, nil // half a character ends the file
		}
		if err != nil {
			return 0, err
		}
		_, _ = r.in.Discard(min(2, r.in.Buffered()))
		if !utf16.IsSurrogate(c) {
			return c, nil
		}
		low, err := peek()
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if c = utf16.DecodeRune(c, low); c != utf8.RuneError {
			_, _ = r.in.Discard(2)
		}
		return c, nil
	}
}
