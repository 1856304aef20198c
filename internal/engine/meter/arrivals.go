package meter

import (
	"slices"
	"sort"

	"github.com/keelq/keelq/internal/storage/record"
)

// Arrivals tells when messages came to a queue that kept the put time which they had elsewhere:
// those that were moved or imported. It has marks in each lane, and nothing for each message.
type Arrivals map[record.Lane][]arrival

// arrival says that no message from seq on was there before at. Both ascend within a lane.
type arrival struct {
	seq uint64
	at  int64
}

const maxArrivals = 1024

// Note comes before such a message is put. next is the key that the lane's next message
// will have, and the lane has no message before the sequence first.
func (a *Arrivals) Note(next record.Key, first uint64, now int64) {
	marks := (*a)[next.Lane]
	switch last := len(marks) - 1; {
	case last >= 0 && marks[last].at >= now:
		return
	case last >= 0 && marks[last].seq >= next.Seq:
		marks[last].at = now
		return
	case len(marks) == maxArrivals:
		marks = thin(slices.Delete(marks, 0, max(after(marks, first)-1, 0)))
	case *a == nil:
		*a = Arrivals{}
	}
	(*a)[next.Lane] = append(marks, arrival{next.Seq, now})
}

// thin leaves about half as many as there may be, evenly over their time.
func thin(marks []arrival) []arrival {
	step, kept := (marks[len(marks)-1].at-marks[0].at)/(maxArrivals/2)+1, marks[:1]
	for _, m := range marks[1:] {
		if m.at-kept[len(kept)-1].at >= step {
			kept = append(kept, m)
		}
	}
	return kept
}

func after(marks []arrival, seq uint64) int {
	return sort.Search(len(marks), func(i int) bool { return marks[i].seq > seq })
}

// Earliest is a time before which the message was not on the queue, or 0.
func (a Arrivals) Earliest(key record.Key) int64 {
	marks := a[key.Lane]
	if i := after(marks, key.Seq); i > 0 {
		return marks[i-1].at
	}
	return 0
}
