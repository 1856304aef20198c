package engine

import (
	"cmp"
	"slices"
)

// ending says why deliveries come back that the client has not settled.
type ending uint8

const (
	rolledBack ending = iota // by the client
	clientLost
	// With these the client had no say, so no Default removes or rejects a message.
	timedOut // or the transaction failed
	aborted  // by the keeper, which must not wait for the room that it makes
	stolen
	cutOff // by an operator, or for want of rights
	managerStopped
)

// abandon gives each delivery the outcome that follows from its ending, and returns
// the poison messages that the caller must pass to sideline.
func (m *Manager) abandon(deliveries []*Delivery, why ending) (poison []*Delivery) {
	lost := why == clientLost || why == stolen || why == cutOff
	// Those that move are to arrive in their order.
	slices.SortFunc(deliveries, func(a, b *Delivery) int { return cmp.Compare(a.key.Seq, b.key.Seq) })
	culprit, proven := culpritAmong(deliveries)
	byOutcome := map[Outcome][]*Delivery{}
	for _, d := range deliveries {
		outcome := d.defaultOutcome(why)
		switch notHere := outcome & NotHere; {
		case why == managerStopped:
			outcome = Released
			d.flag()
		case lost && outcome == Failed|notHere:
			outcome = notHere | m.suspect(d, d == culprit, proven)
		}
		if d.state == inTransaction && outcome&^NotHere != Released {
			d.failures++
		}
		byOutcome[outcome] = append(byOutcome[outcome], d)
	}
	for part := range slices.Chunk(byOutcome[Accepted], m.opsPerEntry()) {
		for _, d := range part {
			d.setState(held)
		}
		m.submit(part[0].session.removal(part, nil))
	}
	delete(byOutcome, Accepted)
	for outcome, same := range byOutcome {
		poison = append(poison, m.giveBack(same, outcome, why != aborted && why != stolen && why != managerStopped)...)
	}
	return poison
}

func (d *Delivery) defaultOutcome(why ending) Outcome {
	asked := d.consumer.options.Default
	if asked == nil || why > clientLost && (*asked == Accepted || *asked == Rejected) {
		return Failed
	}
	return *asked
}
