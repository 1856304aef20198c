package space

import "github.com/keelq/keelq/internal/storage/record"

// A producer that causes much work is the first to wait, so that the others need not.
const (
	// ManyCopies make an entry wide. It takes little of the log, and long to apply.
	ManyCopies = 32
	// maxWideOps bounds the wide entries being written, which one hold of the lock may have to apply.
	maxWideOps = 10_000
	// shortTail is the most unwritten messages of a lane whose producers are not to blame for the others.
	shortTail = 1000
)

// admitToTails bounds the messages that no checkpoint has written. A tenth more are left
// for the queues that have few of them.
func (l *Load) admitToTails(ops []record.Op) error {
	most := l.maxSlots()
	if l.view.State.Persistent.Slots <= most {
		l.beyondSlots = 0
		return nil
	}
	if l.beyondSlots+len(ops) > most/10 || l.view.Checkpoints().Failure != nil || !l.areLight(ops) {
		return l.awaitCheckpoint()
	}
	l.beyondSlots += len(ops)
	l.WantCheckpoint()
	return nil
}

func (l *Load) areLight(ops []record.Op) bool {
	if len(ops) >= ManyCopies {
		return false
	}
	for i := range ops {
		if o := l.view.State.Object(ops[i].Queue); o != nil && o.Queue.Lane(ops[i].Lane) != nil {
			if _, tail := o.Queue.Lane(ops[i].Lane).Tail(); len(tail) > shortTail {
				return false
			}
		}
	}
	return true
}
