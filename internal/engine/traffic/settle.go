package traffic

import (
	"cmp"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/commit"
	"github.com/keelq/keelq/internal/engine/dispatch"
	"github.com/keelq/keelq/internal/storage/record"
)

// Remove submits the removal of deliveries, of which it leaves out those that the client does
// not hold. done, if not nil, is called once, with nil when all the removals are durable.
func (m *Mover) Remove(client *dispatch.Client, deliveries []*dispatch.Delivery, done func(error)) {
	removal := func(part []*dispatch.Delivery, done func(error)) *Commit {
		c := m.NewCommit(nil, done)
		for _, d := range part {
			if client.Surrender(d) {
				c.remove(record.Got, d)
			}
		}
		return c
	}
	most := m.Budget.Log.OpsPerEntry()
	if len(deliveries) <= most {
		m.Pipeline.Submit(&removal(deliveries, done).Entry)
		return
	}
	var removed int
	var failure error
	left := (len(deliveries) + most - 1) / most
	for part := range slices.Chunk(deliveries, most) {
		c := removal(part, nil)
		c.Settled = func(err error) {
			if failure = cmp.Or(failure, err); err == nil {
				removed += len(part)
			}
			if left--; left > 0 {
				return
			} else if failure != nil && removed > 0 {
				failure = reason.OutcomeUnknown.Errorf("only %d of %d messages were removed: %w", removed, len(deliveries), failure)
			}
			m.Monitor.Confirm(done, failure)
		}
		m.Pipeline.Submit(&c.Entry)
	}
}

// Sent returns the entry that removes messages which a channel's partner has. The caller must append it.
func (m *Mover) Sent(who *record.Who, deliveries []*dispatch.Delivery) *commit.Entry {
	c := m.NewCommit(nil, nil)
	c.remove(record.Sent, deliveries...)
	c.Who = who
	return &c.Entry
}

// Record submits what must be logged of deliveries that have come back, without waiting.
// It returns the poison ones, which the caller must pass to MovePoison.
func (m *Mover) Record(r dispatch.Returned) (poison []*dispatch.Delivery) {
	for part := range slices.Chunk(r.Accepted, m.Budget.Log.OpsPerEntry()) {
		c := m.NewCommit(nil, nil)
		c.remove(record.Got, part...)
		m.Pipeline.Submit(&c.Entry)
	}
	most := m.Budget.Log.OpsPerEntry()
	if slices.ContainsFunc(r.Failed, func(d *dispatch.Delivery) bool { return d.Queue().BackoutDelay > 0 }) {
		most /= 1 + dispatch.MaxHoldOps
	}
	for part := range slices.Chunk(r.Failed, most) {
		c := m.NewCommit(nil, nil)
		c.Ops, c.Who = slices.Grow(c.Ops, len(part)), part[0].Who()
		for _, d := range part {
			c.Ops = d.BeginCount(c.Ops)
		}
		c.Settled = func(err error) {
			for _, d := range part {
				d.EndCount(err == nil)
			}
			m.Monitor.Broadcast()
		}
		m.Pipeline.Submit(&c.Entry)
	}
	return r.Poison
}

// LogIfRoom submits ops that no client waits for, unless the log cannot spare the room.
func (m *Mover) LogIfRoom(ops []record.Op) bool {
	c := m.NewCommit(nil, nil)
	c.Ops, c.Time = ops, time.Now().UnixMilli() // which keeps it out of the statistics of commits
	spare := m.Pipeline.CanNote(c.Bound())
	if spare {
		m.Pipeline.Submit(&c.Entry)
	}
	return spare
}
