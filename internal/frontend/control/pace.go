package control

import "time"

const (
	// pacedBatchTime is how long a receiver should need for a batch.
	pacedBatchTime = 100 * time.Millisecond
	// maxPaceGrowth keeps one quick batch from being followed by a huge one.
	maxPaceGrowth = 4
)

// pace sizes batches to their receiver, so that a slow one neither keeps many
// messages from other consumers nor has many to see again if it is killed. The zero
// pace allows one message.
type pace struct{ next int }

func (p *pace) limit() int64 { return int64(max(p.next, 1)) }

// observe notes that the receiver needed so long for n messages.
func (p *pace) observe(n int, needed time.Duration) {
	p.next = int(time.Duration(n) * pacedBatchTime / max(needed, pacedBatchTime/maxPaceGrowth))
}
