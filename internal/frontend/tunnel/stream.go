// Package tunnel carries a stream of bytes through the HTTP port, as a WebSocket, which
// reverse proxies pass on. It knows nothing of what the bytes mean.
package tunnel

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

// Path is where the HTTP port takes a tunnel.
const Path = "/api/v1/commands"

const (
	// defaultPatience is how long one end waits for a sign of life from the other.
	defaultPatience = 30 * time.Second
	// beatsPerPatience leaves room for some heartbeats to be late.
	beatsPerPatience = 6
	// lingerTime is how long a server that closes waits for the client to do so.
	lingerTime = time.Second
	pieceSize  = 64 << 10
)

// ErrSilent is matched by the error of a read from an end that has hung, or been cut off.
var ErrSilent = errors.New("nothing came from the other end")

// Stream is one end of a tunnel. The bytes go in binary messages, whose bounds mean nothing. An
// empty one is a heartbeat, which tells a long wait from a hang and keeps proxies from timing out.
// One goroutine may read while others write.
type Stream struct {
	ws       *websocket.Conn
	patience time.Duration
	isServer bool
	message  io.Reader // being read
	closed   chan struct{}
	closing  sync.Once
	writing  sync.Mutex

	mu           sync.Mutex
	readsStopped bool
}

func newStream(ws *websocket.Conn, patience time.Duration, isServer bool) *Stream {
	s := &Stream{ws: ws, patience: patience, isServer: isServer, closed: make(chan struct{})}
	go s.beat()
	return s
}

func (s *Stream) beat() {
	ticks := time.NewTicker(s.patience / beatsPerPatience)
	defer ticks.Stop()
	for {
		select {
		case <-s.closed:
			return
		case <-ticks.C:
			if s.writing.TryLock() { // else the other end has something to read
				_ = s.writePiece(nil) // the next read or write fails too
				s.writing.Unlock()
			}
		}
	}
}

// IsRequest reports whether r asks for a tunnel.
func IsRequest(r *http.Request) bool { return websocket.IsWebSocketUpgrade(r) }

// Accept takes over the connection of a request whose origin has been checked. It writes no refusal.
func Accept(w http.ResponseWriter, r *http.Request) (*Stream, error) {
	upgrader := websocket.Upgrader{
		HandshakeTimeout: defaultPatience, ReadBufferSize: pieceSize,
		CheckOrigin: func(*http.Request) bool { return true },
		Error:       func(http.ResponseWriter, *http.Request, int, error) {},
	}
	ws, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return nil, err
	}
	return newStream(ws, defaultPatience, true), nil
}

func (s *Stream) Read(b []byte) (n int, err error) {
	for n == 0 && err == nil && len(b) > 0 {
		if !s.awaitPeer() {
			return 0, os.ErrDeadlineExceeded
		}
		if s.message == nil {
			_, s.message, err = s.ws.NextReader()
		} else if n, err = s.message.Read(b); errors.Is(err, io.EOF) {
			s.message, err = nil, nil
		}
	}
	if os.IsTimeout(err) && s.awaitPeer() {
		_ = s.ws.Close() // a write may be stuck too
		err = fmt.Errorf("%w for %v", ErrSilent, s.patience)
	}
	return n, err
}

// awaitPeer sets the time by which the other end must be heard, unless reads have been stopped.
func (s *Stream) awaitPeer() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.readsStopped {
		_ = s.ws.SetReadDeadline(time.Now().Add(s.patience)) // else the read fails too
	}
	return !s.readsStopped
}

// StopReads makes a read that is under way fail, and all later ones. Writes go on.
func (s *Stream) StopReads() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.readsStopped {
		s.readsStopped = true
		_ = s.ws.NetConn().SetReadDeadline(time.Now())
	}
}

func (s *Stream) Write(b []byte) (n int, _ error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for piece := range slices.Chunk(b, pieceSize) {
		if err := s.writePiece(piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

// writePiece gives up on a client that does not read, since that may be holding messages. A server
// may well not read, while a put waits for room.
func (s *Stream) writePiece(piece []byte) error {
	if s.isServer {
		_ = s.ws.SetWriteDeadline(time.Now().Add(s.patience)) // it cannot fail
	}
	return s.ws.WriteMessage(websocket.BinaryMessage, piece)
}

// Close ends the tunnel. A server first drops what is still arriving, or the reset that
// TCP would answer that with could overtake its last words.
func (s *Stream) Close() (err error) {
	s.closing.Do(func() {
		close(s.closed)
		s.StopReads()
		deadline := time.Now().Add(lingerTime)
		said := s.ws.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), deadline)
		if conn := s.ws.NetConn(); s.isServer && said == nil && conn.SetReadDeadline(deadline) == nil {
			_, _ = io.Copy(io.Discard, conn)
		}
		err = s.ws.Close()
	})
	return err
}
