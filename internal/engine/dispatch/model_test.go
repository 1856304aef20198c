package dispatch

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/transcript"
)

// model does random work on a queue, and compares each search with one from the head.
type model struct {
	*script
	*rand.Rand
	t       *testing.T
	groups  int
	order   []record.Key // of delivery
	getters []*Consumer
	out     []*Delivery
	failed  map[record.Key]time.Time // those that are held back, and when each failed
}

var seeds = flag.Uint64("seeds", 12, "for the model")

func TestSearchesAgreeWithOneFromTheHead(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{script: newScript(&transcript.Step{}), Rand: rand.New(rand.NewPCG(seed, 0)), t: t, groups: []int{2, 6, 100}[seed%3]}
			if m.failed = map[record.Key]time.Time{}; seed%12 >= 6 {
				m.alter(map[string]string{"BODELAY": "20"})
			}
			for range 5 {
				m.getters = append(m.getters, m.openOne())
			}
			for range 3000 {
				m.step()
			}
		})
	}
}

// pass lets time go by, and now and then changes the delays of those that wait.
func (m *model) pass() {
	if m.IntN(100) == 0 {
		m.alter(map[string]string{"BODELAY": fmt.Sprint(1 + m.IntN(50)), "BODELAYMX": fmt.Sprint(1 + m.IntN(300))})
	}
	m.advance(m.now.Add(time.Millisecond))
	maps.DeleteFunc(m.failed, func(key record.Key, at time.Time) bool {
		q := m.queue
		return !q.Has(key) || m.now.Sub(at).Milliseconds() > min(q.BackoutDelay<<(q.Backouts(key)-1), q.MaxBackoutDelay)
	})
	if int(m.queue.Retries.Held()) != len(m.failed) {
		m.t.Fatalf("%d are held; want %d", m.queue.Retries.Held(), len(m.failed))
	}
	for l := range m.queue.Lanes() {
		if h := m.queue.Retries.holds; h != nil && h.lanes[l.ID].skipped != h.lanes[l.ID].held.size()+h.lanes[l.ID].behind.size() {
			m.t.Fatalf("lane %d miscounts: %+v", l.ID, h.lanes[l.ID])
		}
	}
}

func (m *model) step() {
	if m.queue.BackoutDelay > 0 {
		m.pass()
	}
	switch n, i := m.IntN(100), m.IntN(len(m.getters)); {
	case n < 25:
		m.putOne()
	case n < 55:
		m.poll(m.getters[min(i, m.IntN(len(m.getters)))]) // so that some lag
	case n < 95 && len(m.out) > 0:
		i = m.IntN(len(m.out))
		d := m.out[i]
		m.out = slices.Delete(m.out, i, i+1)
		if d.client.Surrender(d); n < 62 {
			m.remove(d)
		} else {
			m.record(GiveBack([]*Delivery{d}, []Outcome{Released, Released, Failed, Released | NotHere}[m.IntN(4)], false))
			if d.HasFailed() && m.queue.BackoutDelay > 0 {
				m.failed[d.key] = m.now
			}
		}
	case n < 97:
		m.getters[i].Close()
		m.getters[i] = m.openOne()
	case n == 97 && m.IntN(20) == 0:
		m.state.Apply(&record.Entry{Type: record.Clear, Object: 1}, 1)
		m.queue.Cleared()
	case n == 98 && m.IntN(3) == 0:
		m.checkpoint()
	case n == 99:
		m.checkNobodyOversleeps()
	}
}

func (m *model) openOne() *Consumer {
	c, o := &Consumer{}, Options{Notify: func() {}}
	switch m.IntN(4) {
	case 0:
		o.Selector = testkit.Must(selector.Parse("JMSType = '0'"))
	case 1:
		o.CorrelationID = "0"
	}
	if o.Delayed = m.queue.BackoutDelay > 0 && m.IntN(10) == 0; o.Delayed {
		o.CorrelationID = "1" // so that it takes no turn from those who cannot have what it can
	}
	if m.IntN(2) == 0 {
		o.Affinity = m.IntN(2)
	}
	new(Client).Open(c, m.queue, o)
	return c
}

func (m *model) putOne() {
	fields := message.Fields{Subject: fmt.Sprint(m.IntN(4)), CorrelationID: fmt.Sprint(m.IntN(4))}
	if m.IntN(5) > 0 {
		fields.GroupID = fmt.Sprint(m.IntN(m.groups))
	}
	msg := testkit.Must(message.Build(&fields))
	msg.Priority, msg.Persistence = uint8(m.IntN(5)/4), message.Persistent
	if m.IntN(5) == 0 {
		msg.Persistence = message.NonPersistent
	}
	at := slices.IndexFunc(m.order, func(key record.Key) bool { return uint8(key.Lane&^record.Volatile) < msg.Priority })
	if at < 0 {
		at = len(m.order)
	}
	m.order = slices.Insert(m.order, at, m.store(&msg))
}

// fromTheHead returns the zero key if there is nothing for the consumer.
func (m *model) fromTheHead(c *Consumer) record.Key {
	heldGroups := map[uint32]bool{}
	for key := range m.failed {
		heldGroups[m.messages[key].GroupHash] = m.messages[key].GroupHash != 0
	}
	for _, key := range m.order {
		if _, held := m.failed[key]; (held || len(heldGroups) > 0 && heldGroups[m.messages[key].GroupHash]) && !c.Options.Delayed {
			continue
		}
		if _, refused := c.refused[key]; !refused && m.queue.Lane(key.Lane).IsFree(key.Seq) {
			if msg := m.messages[key]; c.mayHaveGroup(msg.GroupHash) && c.Matches(&msg, 0) {
				return key
			}
		}
	}
	return record.Key{}
}

func (m *model) poll(c *Consumer) {
	want := m.fromTheHead(c)
	for {
		found, ok, err := c.Find(0)
		switch msg := m.messages[found.Key]; {
		case errors.Is(err, ErrYield):
		case errors.Is(err, ErrPageWanted):
			r := c.WantedPage()
			entries := segment.EntriesFrom(m.indexes[r.From.Lane], r.From.Seq)
			inRun := len(entries) - len(segment.EntriesFrom(entries, r.Run.Ref.Last+1))
			c.GivePage(r, entries[:min(inRun, 3)])
		case ok && !c.Matches(&msg, 0):
			c.Pass(found.Key)
		case ok && (found.Key != want || !c.IsAt(want)) || !ok && want.Seq != 0:
			m.t.Fatalf("found %v (%v), and the first is %v", found.Key, ok, want)
		case ok:
			d := c.Take(found)
			c.Deliver(d, &msg)
			c.Served()
			m.out = append(m.out, d)
			return
		default:
			c.Arm(false)
			return
		}
	}
}

func (m *model) checkNobodyOversleeps() {
	for {
		i := slices.IndexFunc(m.getters, func(c *Consumer) bool { return !c.Armed() })
		if i < 0 {
			break
		}
		m.poll(m.getters[i])
	}
	for _, c := range m.getters {
		if key := m.fromTheHead(c); key.Seq != 0 {
			m.t.Fatalf("a consumer was not woken for %v", key)
		}
	}
}

func TestReturnsThatAConsumerNeverReadsStayFew(t *testing.T) {
	s := newScript(&transcript.Step{})
	s.store(new(testkit.Must(message.Build(&message.Fields{}))))
	var idle, busy Consumer
	for _, c := range []*Consumer{&idle, &busy} {
		new(Client).Open(c, s.queue, Options{Notify: func() {}})
	}
	for range 1000 {
		d, _, _ := s.next(&busy)
		s.record(GiveBack([]*Delivery{d}, Released, false))
	}
	if n := len(s.queue.returns.notes); n > 2*untidy {
		t.Errorf("the queue has %d notes of one message", n)
	}
}
