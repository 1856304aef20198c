package space

import (
	"errors"

	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
)

// AdmitCopied is Admit for an entry of a standby's source. That may be larger than this log was
// made for, so the log is overdrawn if nothing else helps. Puts must fit the reserve all
// the same, so that the queues can be drained after a promotion.
func (b *Budget) AdmitCopied(r *Request, ops []record.Op, size int) error {
	backlog, l := b.view.Backlog(), b.Log
	if backlog.Bytes > 4*b.limits.BufferSize {
		r.forBuffer = true
		return ErrNotYet
	}
	var bytes, messages, ids int64
	for i := range ops {
		if op := &ops[i]; op.Kind == record.Put {
			bytes, messages = bytes+int64(len(op.Message.Content))+checkpoint.MessageOverhead, messages+1
			if op.Once != nil {
				ids++
			}
		}
	}
	need := l.cost(size) + l.forSyncpoint(bytes+backlog.Bytes)
	if messages > 0 {
		need += l.margin
		// Nothing is claimed for the entries being written.
		if err := b.admitToDisk(r, bytes+backlog.Bytes, messages, ids); err != nil {
			return err
		} else if err := b.admitToTails(ops); err != nil {
			return err
		}
	}
	err := l.Ask(need, r.Now)
	l.demand.Overdraw = l.demand.Overdraw || errors.Is(err, ErrNotYet)
	return err
}

// SpareForStandbys is how much log may be kept for standbys, given how much is.
func (b *Budget) SpareForStandbys(kept int64) int64 {
	// A syncpoint log cannot grow, so it lets go of its other file well before that is needed.
	if syncpoint := b.Log.forSyncpoint(0); syncpoint > 0 && kept > 0 && b.Log.Unreserved() < b.limits.ExtentSize/4 {
		return 0
	}
	return b.Group.SpareLog(kept)
}
