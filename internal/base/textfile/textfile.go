// Package textfile reads what people's editors save. A byte order mark chooses
// UTF-8 or UTF-16, and nothing is guessed: without one, bytes stay as they are.
// Whoever knows comments from values then asks IndexNotText about the values.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Mark is the byte order mark. Where files have been joined, it starts later lines too.
const Mark = "\uFEFF"

// ErrNotText follows its subject, as in "the line is not UTF-8…".
var ErrNotText = errors.New("not UTF-8 text; save the file as UTF-8, or as UTF-16 with a byte order mark")

// IndexNotText returns the offset of the first byte of s that is not UTF-8, or -1. A NUL
// counts as one, since that is how UTF-16 looks without its mark.
func IndexNotText(s string) int {
	for i, c := range s {
		if c == 0 || c == utf8.RuneError && !strings.HasPrefix(s[i:], replacement) {
			return i
		}
	}
	return -1
}

const replacement = "\uFFFD"

// Unreplace is for text from a decoder that puts U+FFFD for what it cannot read. It
// puts as many bytes that are not UTF-8 there, so that the loss is noticed.
func Unreplace(text []byte) []byte {
	return bytes.ReplaceAll(text, []byte(replacement), []byte("\xff\xff\xff"))
}

// Reader gives its input's bytes or, after a byte order mark, its text as UTF-8. What
// is broken in the input is not UTF-8 in the output. It never waits for input beyond
// the end of a line, so it suits pipes.
type Reader struct {
	io.Reader
	decoder decoder
}

// NewReader returns a Reader of r.
func NewReader(r io.Reader) *Reader {
	text := &Reader{decoder: decoder{Transformer: unicode.BOMOverride(transform.Nop)}}
	text.Reader = transform.NewReader(bufio.NewReaderSize(r, 64<<10), &text.decoder)
	return text
}

// Marked says, once something has been read, whether the input began with a mark.
func (r *Reader) Marked() bool { return r.decoder.marked }

// decoder keeps the library's decoder from waiting, and from hiding a fault.
type decoder struct {
	transform.Transformer
	begun, marked bool
}

func (d *decoder) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	// It would wait for the three bytes of a mark even if a shorter line has ended.
	shortLine := !d.begun && len(src) < len(Mark) && bytes.ContainsAny(src, "\r\n")
	nDst, nSrc, err = d.Transformer.Transform(dst, src, atEOF || shortLine)
	in, out := src[:nSrc], dst[:nDst]
	if !d.begun && nSrc > 0 {
		d.begun, d.marked = true, !bytes.Equal(in, out)
	}
	if converted := d.marked && !bytes.HasSuffix(in, out); converted {
		copy(out, Unreplace(out))
	}
	return nDst, nSrc, err
}

// WithLF returns r with each CRLF and each CR as LF.
func WithLF(r io.Reader) io.Reader { return &lfReader{in: r} }

type lfReader struct {
	in      io.Reader
	afterCR bool
}

func (r *lfReader) Read(p []byte) (int, error) {
	n, err := r.in.Read(p)
	if !r.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	kept := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			kept = append(kept, '\n')
		} else if c != '\n' || !r.afterCR {
			kept = append(kept, c)
		}
		r.afterCR = c == '\r'
	}
	if len(kept) == 0 && n > 0 && err == nil {
		return r.Read(p)
	}
	return len(kept), err
}
