package commit

import (
	"context"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// A standby's log is a Standalone one, since all that it is sent has been committed. It
// differs only in where its entries come from.

// Copied prepares an entry of the source's log for Follow. It needs no lock, and keeps the payload.
func Copied(rec wal.Record) (*Entry, error) {
	e := &Entry{copied: &rec}
	if err := e.Decode(record.Type(rec.Type), rec.Version, rec.Payload); err != nil {
		return nil, fmt.Errorf("entry %d, from the source: %w", rec.Index, err)
	}
	return e, nil
}

// Follow waits for room, and appends the next of the source's entries, under its own index.
func (s *Standalone) Follow(ctx context.Context, e *Entry) error {
	p, request := s.pipeline, space.Request{}
	return p.Await(ctx, &request, time.Now(), func() error {
		if err := p.parts.Monitor.Stopped(); err != nil {
			return err
		} else if !s.following || e.copied.Index != s.lastIndex+1 {
			return fmt.Errorf("entry %d cannot follow entry %d here", e.copied.Index, s.lastIndex)
		} else if err := p.parts.Budget.AdmitCopied(&request, e.Ops, len(e.copied.Payload)); err != nil {
			return err
		}
		p.hand(e, [][]byte{e.copied.Payload}, len(e.copied.Payload))
		p.writing = append(p.writing, e)
		return nil
	})
}

// NotServing is how a site that does not hold the tenure answers clients and commands.
func NotServing(name string, h *site.History) error {
	if h.Superseded != nil {
		return reason.QMgrNotAvailable.Errorf("queue manager %s has been superseded here by its standby %q, and serves nobody; connect to that site, and see `keelq standby --help`", name, h.Superseded.By.Name)
	}
	return reason.QMgrNotAvailable.Errorf("queue manager %s is a standby here, and serves nobody; connect to its source, or make it serve with `keelq promote`", name)
}
