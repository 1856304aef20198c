package transport

import (
	"bufio"
	"context"
	"net"
	"slices"
	"sync"
)

// maxChunk bounds the frames of a stream.
const maxChunk = 256 << 10

// Dial implements replica.Network. The context bounds only Dial itself.
func (n *Network) Dial(ctx context.Context, address string) (net.Conn, error) {
	w, err := n.connect(ctx, address, forStream)
	if err != nil {
		return nil, err
	}
	return n.newStream(w), nil
}

// stream carries its bytes in frames, and gives out none before its frame has been
// checked. A read or a write that fails, if only by its deadline, is the last.
type stream struct {
	*wire
	refusals *refusals

	reading       sync.Mutex
	in            frameReader
	chunk, unread []byte
	readFault     error

	writing    sync.Mutex
	out        frameWriter
	writeFault error
}

func (n *Network) newStream(w *wire) *stream {
	return &stream{wire: w, refusals: &n.refusals, in: frameReader{from: bufio.NewReader(w.Conn), limit: maxChunk}, out: frameWriter{to: w.Conn}}
}

func (s *stream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	for len(s.unread) == 0 && len(p) > 0 {
		if s.readFault != nil {
			return 0, s.readFault
		}
		if s.chunk, s.readFault = s.in.next(s.chunk); s.readFault != nil {
			s.refusals.accepted(s.RemoteAddr(), s.readFault)
		}
		s.unread = s.chunk
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *stream) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	written := 0
	for chunk := range slices.Chunk(p, maxChunk) {
		if s.writeFault == nil {
			s.writeFault = s.gatherer.gather(func() error { return writeFrames(&s.out, [][][]byte{{chunk}}) })
		}
		if s.writeFault != nil {
			break
		}
		written += len(chunk)
	}
	return written, s.writeFault
}

// gatherer lies under TLS, which would otherwise make a system call for each 16 KiB.
type gatherer struct {
	net.Conn
	mu        sync.Mutex // TLS may also write while it reads
	gathering bool
	records   []byte
}

func (g *gatherer) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.gathering {
		return g.Conn.Write(p)
	}
	g.records = append(g.records, p...)
	return len(p), nil
}

// gather makes one write of all that write causes.
func (g *gatherer) gather(write func() error) error {
	g.mu.Lock()
	g.gathering = true
	g.mu.Unlock()
	err := write()
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.records) > 0 && err == nil {
		_, err = g.Conn.Write(g.records)
	}
	g.gathering, g.records = false, g.records[:0]
	return err
}
