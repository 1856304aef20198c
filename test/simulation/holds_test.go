package simulation

import (
	"maps"
	"strconv"
	"time"
)

// In some seeds, these queues hold a failed message back for that many milliseconds.
const (
	patientQueue                  = "A"
	backoutDelay, maxBackoutDelay = 300, 4000
)

// withDelay adds them to a queue's attributes. Other seeds have groups at format level 1.
func (w *world) withDelay(attributes map[string]string) map[string]string {
	if !w.model.patient {
		return attributes
	}
	all := map[string]string{"BODELAY": strconv.Itoa(backoutDelay), "BODELAYMX": strconv.Itoa(maxBackoutDelay)}
	maps.Copy(all, attributes)
	return all
}

// handing is a delivery. Its consumer is nil if that asked for the message by its id.
type handing struct {
	at       time.Time
	consumer any
	backouts uint32
}

// checkHold follows delivered. A higher count shows that the last delivery failed, and that
// this was logged. So the message was held from then on, and until then its consumer had its group.
func (m *model) checkHold(c *copyOf, queue string, h handing) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.patient || queue != patientQueue && queue != poisonQueue {
		return
	}
	group, last := groupOn{c.group, queue}, c.handed
	if c.handed = h; h.backouts > last.backouts && c.deliverAt == 0 { // which is put again when it is due
		c.due = last.at.Add(min(time.Duration(backoutDelay)<<min(h.backouts-1, 20), maxBackoutDelay) * time.Millisecond)
		for _, other := range m.handings[group] {
			if last.consumer != nil && other.consumer != last.consumer && other.at.After(last.at) && other.at.Before(c.due) {
				m.failf("a message of its group overtook %v, %v before that was due", c.place, c.due.Sub(other.at))
			}
		}
	}
	if h.consumer == nil {
		return
	} else if early := c.due.Sub(h.at); early > 0 {
		m.failf("message %v came %v early after failure %d", c.place, early, h.backouts)
	}
	if c.group != "" {
		m.handings[group] = append(m.handings[group], h)
	}
}
