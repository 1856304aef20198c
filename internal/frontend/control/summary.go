package control

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/messaging"
	"github.com/keelq/keelq/internal/ops/status"
)

// Summary describes what a queue holds.
type Summary struct {
	Queue    string `json:"queue"`
	Messages int64  `json:"messages"`
	// MessageBytes counts bodies; DataBytes adds their ids and properties.
	MessageBytes     int64     `json:"messageBytes"`
	DataBytes        int64     `json:"dataBytes"`
	FileBytes        int64     `json:"fileBytes"`
	ReclaimableBytes int64     `json:"reclaimableBytes"`
	AverageBytes     int64     `json:"averageBytes"`
	LargestBytes     int64     `json:"largestBytes"`
	Oldest           time.Time `json:"oldest,omitzero"`
	// Unread counts the messages that are missing from MessageBytes, the average, the
	// largest and the oldest: because they were locked, or else because of Fault.
	Unread int64  `json:"unread"`
	Fault  string `json:"fault,omitempty"`
}

// progressEvery is the number of messages between two reports of a summary's progress.
const progressEvery = 8192

// Summarize reads the local queues with these exact or generic names. With no
// names, it reads all but the unremarkable ones.
var Summarize = defineOpen("summary", func(c *call, m *engine.Manager, names []string) ([]Summary, error) {
	queues, err := c.chooseQueues(m, names)
	if err != nil {
		return nil, err
	}
	var progress Progress
	for _, q := range queues {
		progress.Total += q.Depth
	}
	summaries := make([]Summary, len(queues))
	for i, q := range queues {
		s := &summaries[i]
		*s = Summary{Queue: q.Name, Messages: q.Depth, Unread: q.Depth, DataBytes: q.DataBytes, FileBytes: q.FileBytes, ReclaimableBytes: q.ReclaimableBytes}
		if err := c.readQueue(s, &progress); c.ctx.Err() != nil {
			return nil, context.Cause(c.ctx)
		} else if err != nil {
			s.Fault = err.Error()
		}
		if read := s.Messages - s.Unread; read > 0 {
			s.AverageBytes = s.MessageBytes / read
		}
	}
	return summaries, nil
})

func (c *call) chooseQueues(m *engine.Manager, names []string) (chosen []status.Queue, err error) {
	if err := c.checkNames(names); err != nil {
		return nil, err
	}
	all := c.admin(m).Visible().LocalQueues()
	if len(names) == 0 {
		return slices.DeleteFunc(all, func(q status.Queue) bool { return q.Unremarkable() }), nil
	}
	taken := make([]bool, len(all))
	for _, name := range names {
		matched := false
		for i, q := range all {
			if admin.MatchName(name, q.Name) {
				if matched = true; !taken[i] {
					chosen, taken[i] = append(chosen, q), true
				}
			}
		}
		if matched || strings.HasSuffix(name, "*") {
			continue
		}
		if err := c.admin(m).AllowDisplay(object.QLocal, name); err != nil {
			return nil, err
		}
		if def := m.Object(object.QLocal, name); def != nil {
			return nil, reason.ObjectTypeError.Errorf("%s is a %v, which holds no messages; name a local queue", name, def.Kind)
		}
		return nil, unknownQueue(m, name)
	}
	return chosen, nil
}

func (c *call) readQueue(s *Summary, progress *Progress) error {
	if s.Messages == 0 {
		return nil
	}
	from, err := c.open(messaging.Source{Queue: s.Queue, Whole: true}, true)
	if err != nil {
		return err
	}
	defer from.Close()
	for ; s.Unread > 0 && c.ctx.Err() == nil; s.Unread-- {
		d, m, err := from.Next()
		if d == nil {
			return err
		}
		s.MessageBytes += int64(m.BodySize)
		s.LargestBytes = max(s.LargestBytes, int64(m.BodySize))
		if put := time.UnixMilli(m.PutTime); s.Oldest.IsZero() || put.Before(s.Oldest) {
			s.Oldest = put
		}
		if progress.Done++; progress.Done%progressEvery == 0 {
			c.progress(*progress)
		}
	}
	return nil
}
