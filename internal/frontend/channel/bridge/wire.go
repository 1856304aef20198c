package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

const (
	maxFrameSize = 128 << 10
	// readAhead is how many frames may wait for the channel's loop. Beyond it TCP holds the broker back.
	readAhead = 128
	// maxUnwritten is more than the largest message and all else in flight, so only
	// a broker that asks for answers and reads none can reach it.
	maxUnwritten = 256 << 20
	// lastWords is how long the reader gets to find out why a write has failed.
	lastWords = time.Second
)

// wire moves frames over a socket. It has a goroutine for each direction, so that heartbeats
// go on while the channel's loop waits for the disk, and the loop never waits for the socket.
type wire struct {
	socket net.Conn
	// silence is how long the broker may send nothing; 0 is for ever.
	silence time.Duration
	// frames has no heartbeats, and each frame has memory of its own. It is closed once readErr is set.
	frames  chan frame.Frame
	readErr error
	// out belongs to the loop, which appends frames to it and then calls flush.
	out []byte

	pending   chan struct{}
	heartbeat chan time.Duration
	closed    chan struct{}
	workers   sync.WaitGroup

	mu        sync.Mutex
	unwritten []byte
}

func newWire(socket net.Conn, silence time.Duration) *wire {
	w := &wire{
		socket: socket, silence: silence, frames: make(chan frame.Frame, readAhead),
		pending: make(chan struct{}, 1), heartbeat: make(chan time.Duration, 1), closed: make(chan struct{}),
	}
	w.workers.Go(func() {
		w.readErr = w.readFrames()
		close(w.frames)
	})
	w.workers.Go(w.writeFrames)
	return w
}

// Read is the socket's, with the limit on silence.
func (w *wire) Read(b []byte) (int, error) {
	if w.silence > 0 {
		_ = w.socket.SetReadDeadline(time.Now().Add(w.silence)) // if that fails, so does the read
	}
	n, err := w.socket.Read(b)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("it sent nothing for %v, not even a heartbeat", w.silence)
	case errors.Is(err, io.EOF):
		err = errors.New("the other end closed it")
	}
	return n, err
}

func (w *wire) readFrames() error {
	reader := frame.NewReader(w, maxFrameSize)
	if header, err := reader.ProtocolHeader(); err != nil {
		return err
	} else if header != frame.HeaderAMQP {
		return fmt.Errorf("it answered %q, which is not AMQP 1.0", header[:])
	}
	for {
		f, err := reader.Next()
		if err != nil {
			return err
		}
		if len(f.Body) == 0 {
			continue
		}
		f.Body = bytes.Clone(f.Body)
		select {
		case w.frames <- f:
		case <-w.closed:
			return net.ErrClosed
		}
	}
}

func (w *wire) write(body frame.Body) { w.out = body.Append(w.out, 0) }

// flush hands what the loop has written to the writer.
func (w *wire) flush() error {
	if len(w.out) == 0 {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case len(w.unwritten) == 0:
		w.unwritten, w.out = w.out, w.unwritten
	case len(w.unwritten) > maxUnwritten:
		return errors.New("it does not read what is sent to it")
	default:
		w.unwritten, w.out = append(w.unwritten, w.out...), reused(w.out)
	}
	chans.Signal(w.pending)
	return nil
}

// reused empties a buffer, and lets go of one that a burst has made large.
func reused(b []byte) []byte {
	if cap(b) > 1<<20 {
		return nil
	}
	return b[:0]
}

func (w *wire) writeFrames() {
	var beat <-chan time.Time
	var batch []byte
	for {
		batch = reused(batch)
		select {
		case <-w.pending:
			w.mu.Lock()
			batch, w.unwritten = w.unwritten, batch
			w.mu.Unlock()
		case interval := <-w.heartbeat:
			beat = time.Tick(interval)
		case <-beat:
			batch = frame.AppendHeartbeat(batch)
		case <-w.closed:
			return
		}
		if len(batch) == 0 {
			continue
		}
		if _, err := w.socket.Write(batch); err != nil {
			chans.Wait(w.closed, lastWords)
			_ = w.socket.Close()
			return
		}
	}
}

func (w *wire) close() {
	close(w.closed)
	_ = w.socket.Close()
	w.workers.Wait()
}
