package frame

import (
	"encoding/binary"
	"errors"
	"io"
)

// A Reader's buffer starts small, so that idle connections are cheap, and doubles
// while reads fill it. Only a larger frame takes it beyond busyBufferSize.
const (
	idleBufferSize = 4 << 10
	busyBufferSize = 128 << 10
)

// Reader cuts a stream into frames. It does its own buffering. After an error of
// the stream, such as a timeout, a call can be repeated and loses nothing.
type Reader struct {
	src        io.Reader
	buf        []byte
	start, end int // buf[start:end] is unread
	maxSize    uint32
}

// NewReader returns a Reader that refuses frames of more than maxSize bytes.
func NewReader(src io.Reader, maxSize uint32) *Reader {
	return &Reader{src: src, buf: make([]byte, idleBufferSize), maxSize: maxSize}
}

// SetMaxSize changes the limit for the frames that follow.
func (r *Reader) SetMaxSize(maxSize uint32) { r.maxSize = maxSize }

// ProtocolHeader reads eight bytes, whatever they are.
func (r *Reader) ProtocolHeader() (ProtocolHeader, error) {
	if err := r.fill(HeaderSize); err != nil {
		return ProtocolHeader{}, err
	}
	r.start += HeaderSize
	return ProtocolHeader(r.buf[r.start-HeaderSize:]), nil
}

// Ready reports whether a whole frame is buffered, so that Next will not wait.
func (r *Reader) Ready() bool {
	unread := r.buf[r.start:r.end]
	return len(unread) >= HeaderSize && uint64(len(unread)) >= uint64(binary.BigEndian.Uint32(unread))
}

// Next reads a frame, whose Body is valid until the next call. The error is an
// *Error for a malformed or oversized frame, and io.EOF only between frames.
func (r *Reader) Next() (Frame, error) {
	if err := r.fill(HeaderSize); err != nil {
		return Frame{}, err
	}
	header := r.buf[r.start:r.end]
	size, offset := binary.BigEndian.Uint32(header), 4*uint32(header[4])
	f := Frame{Type: Type(header[5]), Channel: binary.BigEndian.Uint16(header[6:])}
	switch {
	case size > r.maxSize:
		return Frame{}, Errorf(FramingError, "a frame of %d bytes is over the limit of %d; keep to the max-frame-size given in open", size, r.maxSize)
	case offset < HeaderSize || offset > size:
		return Frame{}, Errorf(FramingError, "a frame of %d bytes cannot have its body at offset %d", size, offset)
	case f.Type > TypeSASL:
		return Frame{}, Errorf(FramingError, "frame type %d is neither AMQP nor SASL", f.Type)
	}
	if err := r.fill(int(size)); err != nil {
		return Frame{}, err
	}
	end := r.start + int(size)
	f.Body = r.buf[r.start+int(offset) : end : end]
	r.start = end
	return f, nil
}

// fill makes n unread bytes available.
func (r *Reader) fill(n int) error {
	for r.end-r.start < n {
		r.makeRoom(n)
		got, err := r.src.Read(r.buf[r.end:])
		r.end += got
		if err != nil && r.end-r.start < n {
			if errors.Is(err, io.EOF) && r.end > r.start {
				return io.ErrUnexpectedEOF
			}
			return err
		}
	}
	return nil
}

// makeRoom moves the unread bytes to the front of a buffer with room for more.
// Growth follows the bytes that have arrived, not the size that a header claims.
func (r *Reader) makeRoom(need int) {
	buf := r.buf
	switch size := len(buf); {
	case r.end == size && size < max(need, busyBufferSize):
		buf = make([]byte, min(2*size, max(need, busyBufferSize)))
	case size > idleBufferSize && r.start == r.end && 0 < r.end && r.end <= HeaderSize:
		// A heartbeat came alone: the busy time is over.
		buf = make([]byte, idleBufferSize)
	case r.start == 0:
		return
	}
	r.end = copy(buf, r.buf[r.start:r.end])
	r.buf, r.start = buf, 0
}
