package rest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/tunnel"
)

// serveCommands hands the connection to the server of the keelq command's calls.
func serveCommands(c *call) error {
	if !tunnel.IsRequest(c.r) {
		c.w.Header().Set("Upgrade", "websocket")
		return refuse(http.StatusUpgradeRequired, "this route is a WebSocket for keelq --url; if a proxy is in between, have it speak HTTP/1.1 and pass the headers Upgrade and Connection on")
	}
	c.connections.Add(1) // since net/http stops counting it
	defer c.connections.Add(-1)
	stream, err := tunnel.Accept(c.w.(*pacedWriter).ResponseWriter, c.r)
	if err != nil {
		return badRequest("%v", err)
	}
	c.finish() // it holds nothing between calls
	gate := &commandGate{opening: c, stream: stream}
	defer gate.release()
	c.Commands(stream, gate)
	return nil
}

// commandGate treats each call in a tunnel as a repeat of the request that opened it.
type commandGate struct {
	opening *call
	stream  *tunnel.Stream
	held    int64 // of the server's receiving
}

func (g *commandGate) Admit(ctx context.Context, application string) (*control.Caller, error) {
	c := &call{server: g.opening.server, w: g.opening.w, r: g.opening.r.WithContext(ctx)}
	if err := c.admitCaller(); err != nil {
		c.finish()
		return nil, err
	}
	c.client.Application = cmp.Or(application, c.client.Application)
	return &control.Caller{Manager: c.manager, Admin: c.admin(), Connect: c.session, Leave: func() { c.finish(); g.release() }}, nil
}

func (g *commandGate) release() {
	g.opening.receiving.Add(-g.held)
	g.held = 0
}

// Receive keeps the rules of a request's body: memory is taken as bytes arrive, and they must keep coming.
func (g *commandGate) Receive(from io.Reader, size int64) ([]byte, error) {
	g.release()
	if size <= transferChunk { // no more than a connection's buffers
		payload := make([]byte, size)
		_, err := io.ReadFull(from, payload)
		return payload, err
	}
	limits, start := &g.opening.Limits, time.Now()
	tooSlow := time.AfterFunc(limits.Timeout, g.stream.StopReads)
	defer tooSlow.Stop()
	var payload []byte
	for g.held < size {
		tooSlow.Reset(time.Until(limits.deadline(start, g.held)))
		n := int(min(size-g.held, transferChunk))
		if g.held += int64(n); g.opening.receiving.Add(int64(n)) > limits.Receiving {
			g.release()
			return nil, reason.ResourceProblem.Errorf("the HTTP port is receiving its limit of %d bytes at once; try again", limits.Receiving)
		}
		if len(payload) == cap(payload) {
			payload = bulk.Grow(payload, min(int(size)-len(payload), max(len(payload), n)))
		}
		payload = payload[:len(payload)+n]
		if _, err := io.ReadFull(from, payload[len(payload)-n:]); errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, reason.ConnectionBroken.Errorf("a message of %d bytes did not come in time; the network must carry at least %d bytes a second", size, limits.MinRate)
		} else if err != nil {
			return nil, err
		}
	}
	return payload, nil
}
