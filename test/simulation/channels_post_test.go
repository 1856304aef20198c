package simulation

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// post is the model: what has been put, and what has turned up.
type post struct {
	mu      sync.Mutex
	streams []*stream
	// rebuilt is the queue manager that has been restored or made anew, if any.
	rebuilt *branch
	// harm is the first that has come to a message from before that. It must not go unnoticed.
	harm error
}

// stream is the messages of one producer.
type stream struct {
	id      int
	address string
	// path begins where they are put, and ends with the queue manager on whose queue they are to turn up.
	path  []*branch
	queue string
	// tooLarge ones become dead letters where they are put, and in any order if the disk is full.
	tooLarge bool
	replies  *stream

	parcels []*parcel
	// next has, for each priority, the number after that of the last to turn up.
	next [message.MaxPriority + 1]int
}

// parcel is one message.
type parcel struct {
	*stream
	number, size       int
	priority           uint8
	persistent         bool
	confirmed, refused bool
	// lives counts the starts on its path until it was put. A later one excuses the loss of a non-persistent message.
	lives int
	// passed is set once a later one has turned up in its place, and excused if that was after such a start.
	passed, excused bool
	// old ones were put before a queue manager on their path was rebuilt.
	old bool

	seenBy *service
	seenAs record.Key
}

func (p *parcel) String() string {
	return fmt.Sprintf("message %d from %s to %s (priority %d, persistent: %v)", p.number, p.path[0].qmgr, p.address, p.priority, p.persistent)
}

func (p *parcel) body() string {
	return fmt.Sprintln(p.id, p.number) + strings.Repeat(string(rune('a'+p.number%26)), p.size)
}

func (s *stream) end() *branch { return s.path[len(s.path)-1] }

func (s *stream) livesNow() (sum int) {
	for _, b := range s.path {
		sum += int(b.lives.Load())
	}
	return sum
}

func (p *post) change(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
}

func (p *post) addStream(address, queue string, path ...*branch) *stream {
	s := &stream{id: len(p.streams), address: address, queue: queue, path: path}
	p.streams = append(p.streams, s)
	return s
}

// write returns the stream's next message.
func (p *post) write(s *stream, on *service, rng *rand.Rand) (*parcel, *message.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := &parcel{
		stream: s, number: len(s.parcels), size: rng.IntN(100), priority: [...]uint8{0, 4, 4, 4, 9}[rng.IntN(5)],
		persistent: rng.IntN(3) > 0, lives: s.livesNow() - int(on.branch.lives.Load()) + on.life,
	}
	if s.tooLarge {
		next.size += maxChannelBody
	} else if rng.IntN(12) == 0 {
		next.size += rng.IntN(maxChannelBody * 2 / 3 >> rng.IntN(4)) // some make a transaction log pieces
	}
	s.parcels = append(s.parcels, next)
	fields := message.Fields{Body: []byte(next.body()), ReplyTo: inQueue, GroupID: [...]string{"", "", "G", "H"}[rng.IntN(4)]}
	return next, enginetest.Build(fields, func(m *message.Message) {
		if m.Priority, m.Persistence = next.priority, message.NonPersistent; next.persistent {
			m.Persistence = message.Persistent
		}
	})
}

func (p *post) confirm(parcels ...*parcel) {
	p.change(func() {
		for _, parcel := range parcels {
			parcel.confirmed = true
		}
	})
}

func (p *post) refuse(parcels ...*parcel) {
	p.change(func() {
		for _, parcel := range parcels {
			parcel.refused = true
		}
	})
}

// see judges a delivery. A message that is delivered again has the same key, and a second copy another.
func (p *post) see(on *service, queue string, key record.Key, msg *message.Message) (*parcel, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var id, number int
	body := enginetest.Body(*msg)
	if _, err := fmt.Sscan(body, &id, &number); err != nil {
		return nil, fmt.Errorf("%s of %s has %.40q: %w", queue, on.branch.qmgr, body, err)
	}
	got := p.streams[id].parcels[number]
	var wrong error
	switch letter, _ := msg.DeadLetter(); {
	case on.branch != got.end() || queue != got.queue:
		return nil, fmt.Errorf("%v is on %s of %s: %+v", got, queue, on.branch.qmgr, letter)
	case body != got.body() || msg.Priority != got.priority || got.persistent != (msg.Persistence == message.Persistent):
		return nil, fmt.Errorf("%v has changed: %+v", got, msg.Meta)
	case got.refused:
		return nil, fmt.Errorf("%v has arrived, although it was refused", got)
	case got.seenBy != nil && (key != got.seenAs || !got.persistent && on != got.seenBy):
		wrong = fmt.Errorf("%v has arrived twice", got)
	case got.seenBy != nil:
		return got, nil
	case got.passed:
		wrong = fmt.Errorf("%v has been overtaken", got)
	}
	got.seenBy, got.seenAs = on, key
	on.branch.count("messages")
	for next := &got.next[got.priority]; *next <= number && !got.tooLarge; *next++ {
		if other := got.parcels[*next]; other.priority == got.priority && other.seenBy == nil {
			other.passed, other.excused = true, other.lives != other.livesNow()
		}
	}
	if !got.old {
		return got, wrong
	} else if got.end() != p.rebuilt {
		p.harm = cmp.Or(p.harm, wrong)
	}
	return got, nil
}

func (p *parcel) isMissing() bool {
	return p.confirmed && p.seenBy == nil && (p.persistent || !p.excused && (p.passed || p.lives == p.livesNow()))
}

// missing names the first message that has yet to turn up and passes the test.
func (p *post) missing(test func(*parcel) bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.streams {
		for _, parcel := range s.parcels {
			if parcel.isMissing() && test(parcel) {
				return fmt.Errorf("%v has not arrived", parcel)
			}
		}
	}
	return nil
}

// rebuild notes that the queue manager has lost its data, or the end of them.
func (p *post) rebuild(b *branch) {
	p.change(func() {
		p.rebuilt = b
		for _, s := range p.streams {
			for _, parcel := range s.parcels {
				parcel.old = slices.Contains(s.path, b)
			}
		}
	})
}

// use gives work a session wherever the queue manager serves, again and again, until it returns nil or ctx ends.
func (b *branch) use(ctx context.Context, work func(*service, *engine.Session) error) {
	for done := false; !done && !chans.Wait(ctx.Done(), 100*time.Millisecond); {
		if on := b.service(); on != nil {
			if session, err := on.manager.Connect(engine.Client{Application: "post", Trusted: true}); err == nil {
				done = work(on, session) == nil
				session.Close()
			}
		}
	}
}

// burst puts that many messages, in a transaction or without waiting for each. It reports whether a persistent one was confirmed.
func (p *post) burst(ctx context.Context, s *stream, on *service, session *engine.Session, rng *rand.Rand, count int) (stored bool, err error) {
	producer, err := session.OpenProducer(ctx, s.address)
	if err != nil {
		return false, err
	}
	defer producer.Close()
	var tx *engine.Tx
	if rng.IntN(3) == 0 {
		tx = session.Begin()
	}
	var parcels []*parcel
	var outcomes sync.WaitGroup
	outcome := func(of ...*parcel) func(error) {
		outcomes.Add(1)
		return func(err error) {
			if err == nil {
				p.confirm(of...)
			}
			outcomes.Done()
		}
	}
	for ; count > 0 && err == nil; count-- {
		parcel, msg := p.write(s, on, rng)
		if tx != nil {
			err = tx.Put(ctx, producer, msg)
		} else if err = producer.Put(ctx, msg, outcome(parcel)); err != nil {
			outcomes.Done()
		}
		if err != nil {
			p.refuse(parcel)
		} else {
			parcels = append(parcels, parcel)
		}
	}
	if tx != nil {
		tx.Commit(outcome(parcels...))
	}
	outcomes.Wait()
	p.change(func() {
		stored = slices.ContainsFunc(parcels, func(p *parcel) bool { return p.confirmed && p.persistent })
	})
	return stored, err
}

// produce goes on until it has put a persistent message after the storm, so that each channel must run once more.
func (f *federation) produce(s *stream, rng *rand.Rand) {
	s.path[0].use(f.working, func(on *service, session *engine.Session) error {
		for {
			most, pause := 2<<rng.IntN(4), time.Second>>rng.IntN(4)
			if s.queue != inQueue {
				most, pause = 1, 5*time.Second
			}
			last := f.storming.Err() != nil
			if stored, err := f.burst(f.working, s, on, session, rng, 1+rng.IntN(most)); stored && last {
				return nil
			} else if err != nil {
				return err
			}
			chans.Wait(f.storming.Done(), time.Duration(rng.Int64N(int64(pause))))
		}
	})
}

// consume empties a queue, with rests in which that fills.
func (f *federation) consume(b *branch, queue string, rng *rand.Rand) {
	b.use(f.working, func(on *service, session *engine.Session) error {
		c, err := session.OpenConsumer(f.working, queue, engine.ConsumerOptions{Existing: true, Default: new(engine.Released)})
		for err == nil {
			if err = f.answer(on, session, c, queue, rng); rng.IntN(20) == 0 {
				chans.Wait(f.storming.Done(), someTime(rng))
			}
		}
		return err
	})
}

// answer gets some messages, and puts their replies in the same transaction.
func (f *federation) answer(on *service, session *engine.Session, c *engine.Consumer, queue string, rng *rand.Rand) error {
	tx := session.Begin()
	defer tx.Rollback()
	var replies []*parcel
	d, msg, err := c.Receive(f.working)
	for left := rng.IntN(10); d != nil; left-- {
		got, wrong := f.see(on, queue, d.Key(), &msg)
		if wrong != nil {
			on.branch.fail(wrong)
			return wrong
		}
		if err = tx.Ack(d, false); err == nil && got.replies != nil {
			reply, content := f.write(got.replies, on, rng)
			replies, err = append(replies, reply), enginetest.PutIn(session, tx, msg.ReplyTo(), content)
		}
		if d = nil; err == nil && left > 0 {
			d, msg, err = c.Next()
		}
	}
	if err != nil {
		f.refuse(replies...)
	} else if err = enginetest.Commit(tx); err == nil {
		f.confirm(replies...)
	}
	return err
}
