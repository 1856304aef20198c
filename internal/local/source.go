package local

import (
	"context"

	"github.com/keelq/keelq/internal/object"
	"github.com/keelq/keelq/internal/qmgr"
	"github.com/keelq/keelq/internal/reason"
	"github.com/keelq/keelq/internal/selector"
)

// Source chooses messages of a queue.
type Source struct {
	Queue         string `json:"queue"`
	MessageID     string `json:"messageId,omitempty"`
	CorrelationID string `json:"correlationId,omitempty"`
	Selector      string `json:"selector,omitempty"`
	// Count, if not 0, is the most messages to take.
	Count int64 `json:"count,omitempty"`
	// Whole is for work on a queue as a whole. It includes messages whose delivery
	// time has not come, and never creates the queue.
	Whole bool `json:"whole,omitempty"`
}

// Chooses reports whether s may leave out some of the queue's messages.
func (s *Source) Chooses() bool {
	return s.MessageID != "" || s.CorrelationID != "" || s.Selector != ""
}

// opened is a Source that is being read.
type opened struct {
	*qmgr.Consumer
	m       *qmgr.Manager
	session *qmgr.Session
}

func (c *call) open(s Source, browse bool) (*opened, error) {
	m, err := c.host.Manager()
	if err != nil {
		return nil, err
	}
	session, err := c.session()
	if err != nil {
		return nil, err
	}
	return open(c.ctx, m, session, s, browse)
}

func open(ctx context.Context, m *qmgr.Manager, session *qmgr.Session, s Source, browse bool) (_ *opened, err error) {
	options := qmgr.ConsumerOptions{Browse: browse, Delayed: s.Whole, MessageID: s.MessageID, CorrelationID: s.CorrelationID}
	if s.Selector != "" {
		if options.Selector, err = selector.Parse(s.Selector); err != nil {
			return nil, err
		}
	}
	if s.Whole && m.Object(object.QLocal, s.Queue) == nil {
		return nil, unknownQueue(m, s.Queue)
	}
	consumer, err := session.OpenConsumer(ctx, s.Queue, options)
	if err != nil {
		return nil, err
	}
	return &opened{Consumer: consumer, m: m, session: session}, nil
}

func unknownQueue(m *qmgr.Manager, name string) error {
	return reason.UnknownObject.Errorf("queue manager %s has no queue %q; names are case-sensitive, and keelq status lists them", m.Name(), name)
}

// status is empty once the queue has been deleted.
func (o *opened) status() (status qmgr.QueueStatus) {
	if def := o.m.Object(object.QLocal, o.Name()); def != nil {
		status, _ = o.m.QueueStatus(def.ID)
	}
	return status
}

// expected is how many messages s will give if nothing changes, or 0 if that is unknown.
func (o *opened) expected(s Source) int64 {
	switch depth := o.status().Depth; {
	case s.Chooses():
		return 0
	case s.Count > 0:
		return min(s.Count, depth)
	default:
		return depth
	}
}
