package rest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
)

// Limits bound what clients can hold.
type Limits struct {
	// Connections beyond this many are answered with 503, and beyond twice as many
	// are closed unanswered.
	Connections int
	// Receiving is the bytes of all request bodies together.
	Receiving int64
	// Leases are counted over all users.
	Leases int
	// Timeout is the time for a TLS handshake, and for a request's headers. A body,
	// in either direction, has that and a second for each MinRate bytes.
	Timeout time.Duration
	MinRate int64
}

// DefaultLimits are those of docs/reference/limits.md.
var DefaultLimits = Limits{Connections: 1024, Receiving: 256 << 20, Leases: 10_000, Timeout: 10 * time.Second, MinRate: 64 << 10}

const (
	idleTimeout    = 2 * time.Minute
	stopTimeout    = time.Second
	maxHeaderBytes = 64 << 10
	// maxCommandBody is for requests that carry no message.
	maxCommandBody = 1 << 20
	// minBatchBody is the limit of a batch, unless one message may need more.
	minBatchBody = 16 << 20
	maxBatch     = 1000
	// maxPage is in rows or messages. A page of messages also ends with the one that
	// takes it past maxPageBytes.
	maxPage      = 1000
	defaultPage  = 100
	maxPageBytes = 4 << 20
	maxWait      = 10 * time.Minute
	maxLease     = time.Hour
	defaultLease = 30 * time.Second
	// putTimeout is how long a put waits for room on its queue or in the log.
	putTimeout = 4 * time.Second
	// transferChunk is how much of a body is read or written under one deadline.
	transferChunk = 64 << 10
)

func (l *Limits) deadline(start time.Time, bytes int64) time.Time {
	return start.Add(l.Timeout + time.Duration(bytes)*time.Second/time.Duration(l.MinRate))
}

// roomKey has, in the context of a connection, a function that says why there is no room for it.
type roomKey struct{}

func (s *server) admit(ctx context.Context, conn net.Conn) context.Context {
	n, limit := s.connections.Add(1), int64(s.Limits.Connections)
	if n > 2*limit {
		_ = conn.Close()
	}
	return context.WithValue(ctx, roomKey{}, func() error {
		if n > limit {
			return refuse(http.StatusServiceUnavailable, "the HTTP port has %d connections, which is the limit; try again, and reuse connections", limit)
		}
		if err := descriptors.Refusal(conn); err != nil {
			return &refusal{http.StatusServiceUnavailable, err}
		}
		return nil
	})
}

// noRoom is nil unless the call's connection is over a limit.
func (c *call) noRoom() error {
	if look, ok := c.r.Context().Value(roomKey{}).(func() error); ok {
		return look()
	}
	return nil
}

func (c *call) maxMessageLength() int64 {
	return c.manager.Object(object.QMgr, "").Int("MAXMSGL")
}

// messageBody reads a body that is one message.
func (c *call) messageBody() ([]byte, error) {
	ofQMgr := c.maxMessageLength()
	limit := ofQMgr
	if def := c.manager.Object(object.Channel, c.client.Channel); def != nil {
		limit = min(cmp.Or(def.Int("MAXMSGL"), ofQMgr), ofQMgr)
	}
	switch body, err := c.body(limit); {
	case statusOf(err) != http.StatusRequestEntityTooLarge:
		return body, err
	case limit < ofQMgr:
		return nil, channel.TooLarge("the message", c.client.Channel, limit, "was not put")
	default:
		return nil, reason.MessageTooBigForQMgr.Errorf("%w, or raise MAXMSGL of the queue manager and of the queue", err)
	}
}

// body reads the whole body. Memory is taken as bytes arrive, so a client cannot
// hold any by announcing a length.
func (c *call) body(limit int64) ([]byte, error) {
	tooLarge := func() error {
		return refuse(http.StatusRequestEntityTooLarge, "the body is over the limit of %d bytes; send less", limit)
	}
	busy := func() error {
		return refuse(http.StatusServiceUnavailable, "the HTTP port is receiving its limit of %d bytes at once; try again", c.Limits.Receiving)
	}
	switch length := c.r.ContentLength; {
	case length == 0:
		return nil, nil
	case length > limit:
		return nil, tooLarge()
	case c.receiving.Load()+length > c.Limits.Receiving:
		return nil, busy()
	case length > 0:
		limit = length
	}
	var body []byte
	start, control := time.Now(), http.NewResponseController(c.w)
	for {
		_ = control.SetReadDeadline(c.Limits.deadline(start, int64(len(body)))) // else the read fails too
		if len(body) == cap(body) {
			body = bulk.Grow(body, int(min(limit+1-int64(len(body)), int64(max(len(body), transferChunk)))))
		}
		n, err := c.r.Body.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		c.received += int64(n)
		switch all := c.receiving.Add(int64(n)); {
		case int64(len(body)) > limit:
			return nil, tooLarge()
		case all > c.Limits.Receiving:
			return nil, busy()
		case errors.Is(err, io.EOF):
			c.bodyRead = true
			return body, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, refuse(http.StatusRequestTimeout, "only %d bytes of the body came in time, so nothing was done; send at least %d bytes a second", len(body), c.Limits.MinRate)
		case err != nil:
			return nil, badRequest("the body broke off after %d bytes, so nothing was done: %v; send it again", len(body), err)
		}
	}
}

// pacedWriter gives a client that reads too slowly no more time than one that
// sends too slowly.
type pacedWriter struct {
	http.ResponseWriter
	limits  *Limits
	start   time.Time // of the answer, which may follow a long wait
	written int64
}

func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *pacedWriter) extend(bytes int) {
	if w.start.IsZero() {
		w.start = time.Now()
	}
	w.written += int64(bytes)
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(w.limits.deadline(w.start, w.written)) // else the write fails too
}

func (w *pacedWriter) WriteHeader(status int) {
	w.extend(0)
	w.ResponseWriter.WriteHeader(status)
}

func (w *pacedWriter) Write(b []byte) (total int, err error) {
	for chunk := range slices.Chunk(b, transferChunk) {
		w.extend(len(chunk))
		n, err := w.ResponseWriter.Write(chunk)
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}
