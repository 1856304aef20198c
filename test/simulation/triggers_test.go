package simulation

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/trigger"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var triggerSeeds = flag.Int("triggers", 4, "how many seeds TestTriggers runs")

const (
	initQueue = "INIT"
	// mostStarts is far more than a round's messages and failures can earn.
	mostStarts = 5000
)

// triggering is a workload in which only triggered programs get messages. They and their monitor
// fail at random. Once all is calm, no queue may be left with enough messages for a trigger.
type triggering struct {
	*enginetest.Rig
	rng    *rand.Rand
	queues []string
	calm   atomic.Bool
	starts atomic.Int64
}

func newTriggering(t *testing.T, seed uint64) *triggering {
	w := &triggering{rng: rand.New(rand.NewPCG(seed, 7))}
	w.Rig = enginetest.New(t, func(c *engine.Config) { c.FS, c.TailMemory = simdisk.New(seed), 64<<(10+w.rng.IntN(6)) })
	w.Define(object.Process, "P")
	w.Define(object.QLocal, initQueue, fmt.Sprint("MAXDEPTH=", 1+w.rng.IntN(4)))
	for i := range 6 {
		w.queues = append(w.queues, fmt.Sprint("Q", i))
		w.Define(object.QLocal, w.queues[i], "TRIGGER=YES", "PROCESS=P", "INITQ="+initQueue, "TRIGTYPE="+[]string{"FIRST", "EVERY", "DEPTH"}[i%3],
			fmt.Sprint("TRIGDPTH=", 1+w.rng.IntN(4)), fmt.Sprint("TRIGMPRI=", w.rng.IntN(2)), fmt.Sprint("BOTHRESH=", w.rng.IntN(3)), fmt.Sprint("BOQNAME=Q", (i+1)%6),
			fmt.Sprint("BODELAY=", 4000*w.rng.IntN(2)), "BODELAYMX=20000")
	}
	return w
}

func (w *triggering) newRand() *rand.Rand { return rand.New(rand.NewPCG(w.rng.Uint64(), 8)) }

func (w *triggering) mishap(rng *rand.Rand) bool { return rng.IntN(8) == 0 && !w.calm.Load() }

func dawdle(rng *rand.Rand) { time.Sleep(time.Duration(rng.IntN(4)*rng.IntN(200)) * time.Millisecond) }

// produce ignores refusals, since only the messages that are there count.
func (w *triggering) produce(s *engine.Session, rng *rand.Rand) {
	for range 30 {
		var tx *engine.Tx
		if dawdle(rng); rng.IntN(3) == 0 {
			tx = s.Begin()
		}
		for range 1 + rng.IntN(3) {
			_ = enginetest.PutIn(s, tx, w.queues[rng.IntN(len(w.queues))], enginetest.Text(strings.Repeat("x", 10<<rng.IntN(12)), func(m *message.Message) {
				if m.Priority, m.Persistence = uint8(rng.IntN(3)), message.Persistence(rng.IntN(3)); rng.IntN(5) == 0 {
					m.DeliverAt = time.Now().UnixMilli() + rng.Int64N(5000)
				}
			}))
		}
		if tx != nil && rng.IntN(4) == 0 {
			tx.Rollback()
		} else if tx != nil {
			_ = enginetest.Commit(tx)
		}
	}
}

// monitor returns when its connection ends, or by mishap with a trigger in hand.
func (w *triggering) monitor(m *engine.Manager, s *engine.Session, rng *rand.Rand) {
	c, err := s.OpenConsumer(ctx, initQueue, engine.ConsumerOptions{})
	for err == nil && w.starts.Add(1) < mostStarts {
		d, msg, failure := c.Receive(ctx)
		if err = failure; err != nil || w.mishap(rng) {
			return
		}
		queue := m.Object(object.QLocal, testkit.Must(trigger.Parse(&msg)).Queue)
		switch depth := queue.Text("TRIGTYPE") == "DEPTH"; {
		case !depth && w.mishap(rng):
			s.Return([]*engine.Delivery{d}, engine.Rejected)
		case w.program(m, queue, rng) == nil:
			err = enginetest.Ack(s, d)
		case depth: // it has not set TRIGGER again, and on a full disk TriggerFailed could not either
			time.Sleep(time.Second)
			s.Return([]*engine.Delivery{d}, engine.Released)
		default:
			m.TriggerFailed(queue.ID)
			err = enginetest.Ack(s, d)
		}
	}
}

// program takes one message, and leaves the rest to further triggers.
func (w *triggering) program(m *engine.Manager, queue *object.Def, rng *rand.Rand) error {
	s, err := m.Connect(engine.Client{})
	if dawdle(rng); err != nil {
		return err
	}
	defer s.Close()
	c, err := s.OpenConsumer(ctx, queue.Name, engine.ConsumerOptions{})
	if err != nil || w.mishap(rng) {
		return cmp.Or(err, errors.New("it has failed"))
	}
	waited := make(chan struct{})
	defer time.AfterFunc(2*time.Second, func() { close(waited) }).Stop()
	switch d, _, err := c.Await(ctx, waited); {
	case err != nil:
		return err
	case d == nil:
	case w.mishap(rng):
		s.Return([]*engine.Delivery{d}, engine.Failed)
	default:
		_ = enginetest.Ack(s, d) // or else it comes back
	}
	if dawdle(rng); queue.Text("TRIGTYPE") != "DEPTH" {
		return nil
	}
	return m.Define(ctx, object.QLocal, queue.Name, func(old *object.Def) (map[string]string, error) {
		return old.With(map[string]string{"TRIGGER": "YES"}).Attrs, nil
	})
}

// round ends in a power cut, and is judged unless that comes early.
func (w *triggering) round(last bool) {
	m, cut := w.Manager, func() bool { return false }
	w.calm.Store(false)
	w.starts.Store(0)
	if !last && w.rng.IntN(4) > 0 {
		cut = testkit.CutPowerAt(w.Disk, 1+w.rng.IntN(600))
	}
	var monitors sync.WaitGroup
	for range 1 + w.rng.IntN(2) {
		rng := w.newRand()
		monitors.Go(func() {
			for s, err := m.Connect(engine.Client{}); err == nil; s, err = m.Connect(engine.Client{}) {
				w.monitor(m, s, rng)
				s.Close()
				time.Sleep(time.Second)
			}
		})
	}
	defer monitors.Wait()
	defer w.PowerCut()
	w.produce(w.Session, w.newRand())
	if w.rng.IntN(2) == 0 {
		w.Disk.SetCapacity(w.Disk.Used())
		_ = m.Recovery().Checkpoint(ctx) // which finds it full
		w.produce(w.Session, w.newRand())
		w.Disk.SetCapacity(simdisk.DefaultCapacity)
	}
	w.calm.Store(true)
	if time.Sleep(20 * time.Minute); cut() {
		return
	}
	w.Disk.SetHook(nil)
	w.judge()
}

func (w *triggering) judge() {
	if w.starts.Load() >= mostStarts {
		w.Error("programs are started in a loop")
	}
	for _, name := range w.queues {
		def := w.Object(object.QLocal, name)
		all, err := surveyQueue(w.Manager, w.Session, def)
		w.Must(err)
		enough, n := int64(1), int64(0)
		if def.Text("TRIGTYPE") == "DEPTH" {
			enough = def.Int("TRIGDPTH")
		}
		for i := range all {
			if int64(all[i].message.Priority) >= def.Int("TRIGMPRI") {
				n++
			}
		}
		if n >= enough {
			w.Errorf("%s, with %v, is left with %d messages that count: %+v", name, def.Attrs, n, w.Queue(name).Trigger)
		}
	}
}

func TestTriggers(t *testing.T) {
	first, seeds := cmp.Or(*from, 1+rand.Uint64N(1<<40)), uint64(*triggerSeeds)
	if *seed != 0 {
		first, seeds = *seed, 1
	}
	for s := first; s < first+seeds; s++ {
		t.Run(fmt.Sprint("seed=", s), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := newTriggering(t, s)
				for range 3 {
					w.round(false)
					w.Start()
				}
				if w.round(true); t.Failed() {
					t.Logf("repeat with: go test ./test/simulation -run TestTriggers -seed %d -count 20", s)
				}
			})
		})
	}
}
