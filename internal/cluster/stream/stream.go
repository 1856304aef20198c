// Package stream carries chunks over a connection between two keelq processes. A chunk is
// its length in 4 bytes, and then that many bytes.
package stream

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/keelq/keelq/internal/base/bulk"
)

const (
	maxWriteBytes = 1 << 20 // under one deadline
	trustedBytes  = 4 << 20
	maxJSONBytes  = 64 << 10
)

// Stream is either end. One goroutine may read while another writes.
type Stream struct {
	conn    net.Conn
	reader  *bufio.Reader
	Timeout time.Duration // of silence
	unwatch func() bool
}

// New returns a stream that ends with ctx.
func New(ctx context.Context, conn net.Conn, timeout time.Duration) *Stream {
	return &Stream{conn, bufio.NewReader(conn), timeout, context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

// Close may be called from any goroutine, and again.
func (s *Stream) Close() {
	s.unwatch()
	_ = s.conn.Close()
}

// Write and Read renew the deadline, so only silence ends a long transfer.
func (s *Stream) Write(b []byte) (written int, err error) {
	for n := 0; written < len(b) && err == nil; written += n {
		_ = s.conn.SetWriteDeadline(time.Now().Add(s.Timeout)) // if it is closed, the write says so
		n, err = s.conn.Write(b[written:min(len(b), written+maxWriteBytes)])
	}
	return written, err
}

func (s *Stream) Read(b []byte) (int, error) {
	_ = s.conn.SetReadDeadline(time.Now().Add(s.Timeout)) // likewise
	return s.reader.Read(b)
}

// WriteChunk sends the parts, joined, after their length.
func (s *Stream) WriteChunk(parts ...[]byte) error {
	_, err := s.Write(binary.LittleEndian.AppendUint32(nil, uint32(bulk.Size(parts))))
	for i := 0; i < len(parts) && err == nil; i++ {
		_, err = s.Write(parts[i])
	}
	return err
}

// ReadChunk allocates more than trustedBytes only as data arrive.
func (s *Stream) ReadChunk(limit int64) ([]byte, error) {
	var head [4]byte
	if _, err := io.ReadFull(s, head[:]); err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(head[:]))
	if size > limit {
		return nil, fmt.Errorf("the other end sent %d bytes where %d are allowed", size, limit)
	}
	if size <= trustedBytes {
		b := make([]byte, size)
		_, err := io.ReadFull(s, b)
		return b, err
	}
	b, err := io.ReadAll(io.LimitReader(s, size))
	if err == nil && int64(len(b)) < size {
		err = io.ErrUnexpectedEOF
	}
	return b, err
}

// WriteJSON sends v as a chunk.
func (s *Stream) WriteJSON(v any) error {
	b, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.WriteChunk(b)
}

// ReadJSON reads what WriteJSON sent.
func (s *Stream) ReadJSON(v any) error {
	b, err := s.ReadChunk(maxJSONBytes)
	if err != nil {
		return err
	}
	return json.Unmarshal(b, v)
}
