package rest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/messaging"
)

// get sends all of the answer but its end before it removes the message. So a message
// that cannot be sent keeps its place, and a whole answer means that the removal is on disk.
func (v ibmVersion) get(c *call) error {
	wait := time.Duration(min(c.number("wait", 0, 0, math.MaxInt64), maxWait.Milliseconds())) * time.Millisecond
	from, err := v.open(c, false)
	if err != nil {
		return err
	}
	d, m, err := c.receive(from, wait)
	if d == nil {
		return c.done(err)
	}
	a, err := v.textResponse(&m, c.manager.Name())
	if err = cmp.Or(err, context.Cause(c.ctx())); err != nil {
		from.Session.Return([]*engine.Delivery{d}, engine.Released)
		return err
	}
	end, err := c.begin(a)
	if err != nil || c.ctx().Err() != nil {
		from.Session.Return([]*engine.Delivery{d}, engine.Released)
		panic(http.ErrAbortHandler)
	}
	if err := messaging.Remove(from.Session, d); err != nil {
		panic(http.ErrAbortHandler) // an answer that is cut short is the only refusal left
	}
	// A client that seems to have gone is still sent the end if the message cannot be put back.
	var refusal error
	if c.ctx().Err() != nil {
		if refusal = putBack(from, &m); refusal == nil {
			panic(http.ErrAbortHandler)
		}
	}
	if err = c.write(end); err != nil && refusal == nil {
		refusal = putBack(from, &m)
	}
	if refusal != nil {
		c.manager.Report(errlog.Entry{
			ID:          "KLQ0251W",
			Text:        fmt.Sprintf("Message %.200q was taken from %s for the REST client at %s, which may not have received it.", m.ID(), from.Name(), c.r.RemoteAddr),
			Explanation: fmt.Sprintf("The client left while the removal was being logged. The message could not be put again: %v", refusal),
			Action:      "Have the message sent again. A client that gets through a lease of /api/v1 loses none in this way.",
		})
	}
	return nil
}

// begin sends all but the last byte, which it returns. An empty body is sent in chunks,
// so that its end follows too.
func (c *call) begin(a response) (end []byte, err error) {
	maps.Copy(c.w.Header(), a.header)
	c.w.Header().Set("Content-Type", a.contentType)
	if len(a.body) > 0 {
		c.w.Header().Set("Content-Length", strconv.Itoa(len(a.body)))
	}
	last := max(len(a.body)-1, 0)
	return a.body[last:], c.write(a.body[:last])
}

// putBack saves a message whose client left while it was being removed.
func putBack(from *messaging.Reader, m *message.Message) error {
	producer, err := from.PutBack()
	if err != nil {
		return err
	}
	defer producer.Close()
	ctx, cancel := context.WithTimeout(context.Background(), putTimeout)
	defer cancel()
	_, err = messaging.Put(ctx, producer, m)
	return err
}
