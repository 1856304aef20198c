package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"

	"github.com/keelq/keelq/internal/base/bulk"
)

// A frame, in little-endian order:
//
//	| length 4 | CRC-32C of the body 4 | CRC-32C of these eight bytes 4 | body |
//
// With a check of its own, a damaged length is found before anything waits for it.
const headerSize = 12

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrDamaged is matched by the error of reading what is not as it was sent.
var ErrDamaged = errors.New("damaged data")

const (
	// A part up to maxCopied is cheaper to copy than to hand to the kernel, or to TLS, by itself.
	maxCopied = 8 << 10
	// stageSize is the most that one write copies.
	stageSize = 256 << 10
)

// frameWriter gathers frames for one writev.
type frameWriter struct {
	to      io.Writer
	stage   []byte // headers and small parts
	listed  int    // how much of stage is in pieces
	pieces  [][]byte
	writing net.Buffers
}

// add may flush. The parts must not change until the next flush.
func (w *frameWriter) add(parts [][]byte) error {
	var length, sum uint32
	for _, part := range parts {
		length, sum = length+uint32(len(part)), bulk.Checksum(sum, castagnoli, part)
	}
	w.stage = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(w.stage, length), sum)
	w.stage = binary.LittleEndian.AppendUint32(w.stage, crc32.Checksum(w.stage[len(w.stage)-8:], castagnoli))
	for _, part := range parts {
		if len(part) > maxCopied {
			w.listStage()
			w.pieces = append(w.pieces, part)
		} else if w.stage = append(w.stage, part...); len(w.stage) >= stageSize {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *frameWriter) listStage() {
	if len(w.stage) > w.listed {
		w.pieces, w.listed = append(w.pieces, w.stage[w.listed:]), len(w.stage)
	}
}

func (w *frameWriter) flush() (err error) {
	if w.listStage(); len(w.pieces) == 1 {
		_, err = w.to.Write(w.pieces[0])
	} else {
		w.writing = w.pieces
		_, err = w.writing.WriteTo(w.to)
	}
	clear(w.pieces)
	w.stage, w.listed, w.pieces = w.stage[:0], 0, w.pieces[:0]
	return err
}

const (
	readBuffer = 64 << 10
	// Up to trustedLength is allocated on a header's word. Beyond it, room grows by
	// growth as the bytes arrive.
	trustedLength = 2 << 20
	growth        = 8
)

// frameReader reads frames of up to limit bytes.
type frameReader struct {
	from   io.Reader
	limit  int
	header [headerSize]byte
}

// next returns a frame's body, in room if that is enough. Its error is io.EOF only between frames.
func (r *frameReader) next(room []byte) ([]byte, error) {
	if _, err := io.ReadFull(r.from, r.header[:]); err != nil {
		return nil, err
	}
	length, sum := binary.LittleEndian.Uint32(r.header[:]), binary.LittleEndian.Uint32(r.header[4:])
	if binary.LittleEndian.Uint32(r.header[8:]) != crc32.Checksum(r.header[:8], castagnoli) {
		return nil, fmt.Errorf("%w: a frame's header has a wrong checksum", ErrDamaged)
	}
	if int64(length) > int64(r.limit) {
		return nil, fmt.Errorf("%w: a frame has %d bytes, and the limit is %d", ErrDamaged, length, r.limit)
	}
	body, err := r.body(room, int(length))
	switch {
	case errors.Is(err, io.EOF):
		return nil, io.ErrUnexpectedEOF
	case err != nil:
		return nil, err
	case bulk.Checksum(0, castagnoli, body) != sum:
		return nil, fmt.Errorf("%w: a frame of %d bytes has a wrong checksum", ErrDamaged, length)
	}
	return body, nil
}

func (r *frameReader) body(room []byte, length int) (body []byte, err error) {
	var first []byte
	if length > trustedLength {
		if first, err = r.body(nil, length/growth); err != nil {
			return nil, err
		}
	}
	if cap(room) < length {
		room = make([]byte, length)
	}
	body = room[:length]
	_, err = io.ReadFull(r.from, body[bulk.Copy(body, first):])
	return body, err
}
