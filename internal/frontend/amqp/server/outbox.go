package server

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
)

// outbox writes to a socket without ever making its caller wait. What the socket
// does not take at once is left to a goroutine that lives as long as the backlog.
type outbox struct {
	socket   net.Conn
	tryWrite func([]byte) int // nil if the socket cannot be written without waiting
	timeout  time.Duration    // for a client that reads nothing
	drained  func()           // called, with no lock held, when the backlog has shrunk
	failed   func(error)

	backlog atomic.Int64 // bytes in queued, and being written from it
	writer  sync.WaitGroup

	mu              sync.Mutex
	queued          []byte
	writing, closed bool
	lastWrite       time.Time
	heartbeat       *time.Timer
}

// write takes whole frames, and does not keep b.
func (o *outbox) write(b []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	o.lastWrite = time.Now()
	if !o.writing && o.tryWrite != nil {
		if b = b[o.tryWrite(b):]; len(b) == 0 {
			return
		}
	}
	if o.queued == nil {
		o.queued = getBuffer()
	}
	o.queued = append(o.queued, b...)
	o.backlog.Add(int64(len(b)))
	if !o.writing {
		o.writing = true
		o.writer.Go(o.drain)
	}
}

func (o *outbox) drain() {
	for {
		o.mu.Lock()
		b := o.queued
		o.queued, o.writing = nil, b != nil
		o.mu.Unlock()
		if b == nil {
			return
		}
		_ = o.socket.SetWriteDeadline(time.Now().Add(o.timeout))
		_, err := o.socket.Write(b)
		if err != nil {
			o.mu.Lock()
			o.closed, o.queued = true, nil
			o.mu.Unlock()
			o.failed(err)
			return
		}
		_ = o.socket.SetWriteDeadline(time.Time{})
		o.backlog.Add(-int64(len(b)))
		putBuffer(b)
		o.drained()
	}
}

// keepAlive sends an empty frame whenever nothing has been written for so long.
func (o *outbox) keepAlive(interval time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.heartbeat = time.AfterFunc(interval, func() {
		o.mu.Lock()
		quiet := time.Since(o.lastWrite)
		due := quiet >= interval && !o.writing
		if quiet >= interval {
			quiet = 0
		}
		if !o.closed {
			o.heartbeat.Reset(interval - quiet)
		}
		o.mu.Unlock()
		if due {
			o.write(frame.AppendHeartbeat(nil))
		}
	})
}

// seal takes no more. The backlog is still written.
func (o *outbox) seal() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	if o.heartbeat != nil {
		o.heartbeat.Stop()
	}
}

// Write buffers are pooled, so that an idle connection has none. The boxes are
// pooled as well, so that returning a buffer does not allocate.
var buffers, boxes sync.Pool

const maxPooledBuffer = 2 * (deliveryBacklog + maxFrameSize)

func getBuffer() []byte {
	box, ok := buffers.Get().(*[]byte)
	if !ok {
		return make([]byte, 0, 4<<10)
	}
	b := *box
	*box = nil
	boxes.Put(box)
	return b
}

func putBuffer(b []byte) {
	if cap(b) > maxPooledBuffer {
		return
	}
	box, ok := boxes.Get().(*[]byte)
	if !ok {
		box = new([]byte)
	}
	*box = b[:0]
	buffers.Put(box)
}
