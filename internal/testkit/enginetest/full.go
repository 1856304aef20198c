package enginetest

import (
	"time"

	"github.com/keelq/keelq/internal/base/reason"
)

// FillDisk puts messages until no checkpoint makes room for more, and returns how many. It is for a bubble of synctest.
func (r *Rig) FillDisk(queue, body string) (puts int) {
	r.Disk.SetCapacity(0)
	for refusals := 0; refusals < 2; time.Sleep(time.Duration(refusals) * 10 * time.Second) {
		if err := Put(r.Session, queue, Text(body)); err == nil {
			puts, refusals = puts+1, 0
		} else {
			r.WantReason(err, reason.QueueSpace)
			refusals++
		}
	}
	return puts
}
