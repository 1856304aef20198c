package recovery

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/wal"
)

var entryReaders atomic.Uint64

// readEntries passes fn the entries of the span that the log still has. It is called without the lock.
func (p *Parts) readEntries(ctx context.Context, span replay.Span, fn func(*wal.Record) error) error {
	holder := wal.Holder{Kind: wal.Archiving, Name: fmt.Sprintf("reading %d for an archive", entryReaders.Add(1))}
	held := p.Log.Status().Oldest
	p.Log.Hold(holder, wal.ExtentStart(held))
	defer p.Log.Release(holder)
	return replay.Entries(p.Log, p.Log.Written(), span, func(rec *wal.Record) error {
		if rec.Pos.Extent() > held {
			held = rec.Pos.Extent()
			p.Log.Hold(holder, rec.Pos)
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		return fn(rec)
	}, func(damage *wal.DamageError) {
		if p.Config.Shape().Linear { // a circular log's oldest extent may have been caught as it was reused
			p.Errors.Rarely("archive source", errlog.Entry{
				ID: "KLQ0018E", Text: "A log extent that is being archived is damaged: " + damage.Finding(),
				Explanation: "The archive takes those entries from another member, if one has them. Media recovery cannot pass that point.",
				Action:      "Run `keelq image`, then check the disk.",
			})
		}
	})
}

// ReadEntries passes fn the applied entries above after and up to through that the log still has,
// for another member's archive.
func (c *Commands) ReadEntries(ctx context.Context, after, through uint64, fn func(*wal.Record) error) error {
	unlock := c.lock()
	span := replay.Span{After: after, Through: c.r.State.Index, Term: c.r.State.Term}
	unlock()
	err := c.r.readEntries(ctx, span.UpTo(through), fn)
	if err == nil && span.Through < through { // as after a restart, when its log may have the rest
		err = fmt.Errorf("it has applied only up to entry %d", span.Through)
	}
	return err
}
