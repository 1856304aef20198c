package messaging

import (
	"cmp"
	"context"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
)

// Source chooses messages of a queue.
type Source struct {
	Queue         string `json:"queue"`
	MessageID     string `json:"messageId,omitempty"`
	CorrelationID string `json:"correlationId,omitempty"`
	Selector      string `json:"selector,omitempty"`
	// Handle chooses the one message that a browse showed with it.
	Handle string `json:"handle,omitempty"`
	// Count, if not 0, is the most messages to take.
	Count int64 `json:"count,omitempty"`
	// Whole is for work on a queue as a whole. It includes messages whose delivery
	// time has not come, and never creates the queue.
	Whole bool `json:"whole,omitempty"`
}

// Chooses reports whether s may leave out some of the queue's messages.
func (s *Source) Chooses() bool {
	return s.MessageID != "" || s.CorrelationID != "" || s.Selector != "" || s.Handle != ""
}

// Reader is a Source that is being read. It must be closed.
type Reader struct {
	*engine.Consumer
	Client
	source Source
}

// Open begins to read. options say how; what is read is the Source's to say.
func (c Client) Open(ctx context.Context, s Source, options engine.ConsumerOptions) (_ *Reader, err error) {
	options.Delayed, options.Existing = s.Whole, s.Whole
	options.MessageID, options.CorrelationID = s.MessageID, s.CorrelationID
	if options.Handle, err = engine.ParseMessageHandle(s.Handle); err != nil {
		return nil, err
	}
	if s.Selector != "" {
		if options.Selector, err = selector.Parse(s.Selector); err != nil {
			return nil, err
		}
	}
	consumer, err := c.Session.OpenConsumer(ctx, s.Queue, options)
	if err != nil {
		return nil, err
	}
	return &Reader{consumer, c, s}, nil
}

// Forever is a wait that only the context ends.
const Forever time.Duration = -1

// Take returns the next message, or no delivery if none comes within wait. One that is
// there, but must wait for the log, is given up on only when ctx ends.
func (r *Reader) Take(ctx context.Context, wait time.Duration) (*engine.Delivery, message.Message, error) {
	if ctx.Err() != nil {
		return nil, message.Message{}, context.Cause(ctx)
	}
	switch wait {
	case 0:
		return r.Poll(ctx)
	case Forever:
		return r.Receive(ctx)
	}
	limit, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	return r.Await(ctx, limit.Done())
}

// Status is empty once the queue has been deleted.
func (r *Reader) Status() (status engine.QueueStatus) {
	if def := r.Manager.Object(object.QLocal, r.Name()); def != nil {
		status, _ = r.Manager.QueueStatus(def.ID)
	}
	return status
}

// Expected is how many messages there will be if nothing changes, or 0 if that is unknown.
func (r *Reader) Expected() int64 {
	if r.source.Chooses() {
		return 0
	}
	depth := r.Status().Depth
	return min(cmp.Or(r.source.Count, depth), depth)
}

// Withheld counts the messages of that status which others keep from a Reader that has come to
// the end. Those of another consumer's message group are not locked, so then all that are left count.
func (r *Reader) Withheld(status *engine.QueueStatus) int64 {
	if r.SkippedGroup() {
		return status.Depth
	}
	return status.Depth - status.Available
}
