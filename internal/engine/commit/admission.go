package commit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Await runs try until it gives something other than space.ErrNotYet, and releases the lock
// in between. try asks the Budget for room with r, and appends its entry if there is.
func (p *Pipeline) Await(ctx context.Context, r *space.Request, now time.Time, try func() error) error {
	budget := p.parts.Budget
	defer func() { budget.Finish(r, now) }()
	for {
		if err := budget.Attempt(r, now, try); !errors.Is(err, space.ErrNotYet) {
			return err
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		var timeout <-chan time.Time
		if until := r.Waiting(); !until.IsZero() {
			timeout = time.After(time.Until(until))
		}
		err := p.parts.Monitor.Wait(ctx, timeout)
		if now = time.Now(); err != nil {
			return err
		}
	}
}

// LogUnnumbered appends records that are no entries, such as the parts of a media image,
// each once admit has given it room. It waits until they are durable, and returns their positions.
func (p *Pipeline) LogUnnumbered(ctx context.Context, admit func(r *space.Request, size int) error, t record.Type, payloads ...[]byte) ([]wal.Pos, error) {
	positions, left := make([]wal.Pos, len(payloads)), 0
	var failure error
	for i, payload := range payloads {
		var r space.Request
		err := p.Await(ctx, &r, time.Now(), func() error {
			if err := cmp.Or(p.parts.Monitor.Stopped(), ctx.Err()); err != nil {
				return err
			}
			return admit(&r, len(payload))
		})
		if failure = cmp.Or(failure, err); failure != nil {
			break
		}
		left++
		e := &Entry{Entry: record.Entry{Type: t}, unnumbered: [][]byte{payload}}
		e.Settled = func(err error) { positions[i], left, failure = e.pos, left-1, cmp.Or(failure, err) }
		p.log.appendUnnumbered(e)
	}
	p.parts.Monitor.WaitWhile(func() bool { return left > 0 })
	return positions, failure
}
