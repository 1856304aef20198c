package transfer

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/record"
)

const (
	// maxUnwritten bounds the bytes that a sender holds for its connection, one message aside.
	maxUnwritten = 4 << 20
	// drainTime is how long a sender that is ending waits for the next confirmation.
	drainTime = 3 * time.Second
)

// batch is the messages that the receiver commits together, unless one of them makes it wait.
type batch struct {
	messages []message.Message
	bytes    int64
	opened   time.Time
	last     uint64 // the number of its last message
}

// sender has three goroutines. One takes messages and logs their numbers, one writes the batches
// whose numbers are durable, and one reads confirmations. None waits for a batch before the next.
type sender struct {
	*conversation
	outlet  *engine.Outlet
	siding  *engine.Siding
	speaker *speaker
	wake    chan struct{} // for pump

	// Only pump uses these.
	open              batch
	numbered, removed uint64
	ending            error // why it takes no more
	reportedAside     bool

	mu      sync.Mutex
	news    news
	queued  []batch
	durable uint64
	// timed is the batch whose round trip is being measured, if timedAt is not zero.
	timed   uint64
	timedAt time.Time
}

// news is what the other goroutines have for pump.
type news struct {
	arrived   uint64
	logging   int // entries
	unwritten int64
	broken    error
}

// send returns when stopping has ended and the messages that are out have been confirmed, or at once when ctx ends.
func (c *conversation) send(ctx, stopping context.Context) (err error) {
	s := &sender{conversation: c, siding: c.session.NewSiding(), wake: make(chan struct{}, 1)}
	if err := s.resume(stopping); err != nil {
		return err
	}
	c.running("MQGET")
	s.speaker = c.link.speak(s.writeDurable)
	heard := make(chan struct{})
	go func() {
		defer close(heard)
		err := s.listen()
		s.tell(func(n *news) { n.broken = cmp.Or(n.broken, err) })
	}()
	err = s.pump(ctx, stopping)
	c.link.interrupt()
	<-heard
	s.speaker.end()

	// What is known is logged even now, so that as little as possible stays in doubt.
	last := s.outlet.Record
	if end, ok := errors.AsType[*closing](err); ok && end.settled {
		last = s.outlet.Finish
	}
	logged := make(chan struct{})
	if last(ctx, s.tell(nil).arrived, func(error) { close(logged) }) == nil {
		select {
		case <-logged:
		case <-ctx.Done():
		}
	}
	return err
}

// resume brings the two ends to one position.
func (s *sender) resume(ctx context.Context) (err error) {
	defer s.interruptOn(ctx)()
	if s.outlet, err = s.session.AsChannel(s.Def).OpenOutlet(ctx, s.settings.XmitQ, s.partner, func() { chans.Signal(s.wake) }); err != nil {
		return failed(idCannotOpen, err)
	} else if err := s.link.send(kindAsk, nil); err != nil {
		return err
	}
	payload, err := s.link.expect(kindPosition)
	if err != nil {
		return err
	}
	r := wire.NewReader(payload)
	partner := engine.ChannelPartner{Name: s.partner, Arrived: record.ReadMark(&r), Expects: r.Uvarint()}
	if r.End() != nil {
		return garbled("a position that cannot be read")
	}
	agreed, err := s.outlet.Resume(ctx, partner)
	if m, ok := errors.AsType[*engine.MismatchError](err); ok {
		return s.mismatch(m)
	} else if err != nil {
		return failed(idCannotGet, err)
	}
	overruled := ""
	if m := agreed.Overruled; m != nil {
		overruled = fmt.Sprintf("%s; %d messages that were in doubt are sent again", m.Cause, m.InDoubt)
		s.reportOverruled(overruled)
	}
	s.numbered, s.removed, s.news.arrived = agreed.Base.Number, agreed.Base.Number, agreed.Base.Number
	return s.link.send(kindBegin, wire.AppendBytes(agreed.Base.Append(nil), overruled))
}

func (s *sender) mismatch(m *engine.MismatchError) error {
	action := "Check which messages are missing or would arrive twice. Then"
	if m.Misnamed {
		action = "Check CONNAME. If that partner is meant,"
	}
	return refusal(idMismatch, fmt.Sprintf("%s use RESET CHANNEL('%s') on %s, or RESET CHANNEL('%[2]s') SEQNUM(%[4]d) on %s. All that is on the transmission queue is then sent, the %d messages in doubt too.",
		action, s.settings.Name, s.Manager.Name(), m.Next, s.partner, m.InDoubt), "%s", m.Cause)
}

// tell changes the news, if change is not nil, and returns it.
func (s *sender) tell(change func(*news)) news {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change != nil {
		change(&s.news)
		chans.Signal(s.wake)
	}
	return s.news
}

func (s *sender) pump(ctx, stopping context.Context) error {
	alarm, active := time.NewTimer(time.Hour), time.Now()
	defer alarm.Stop()
	for {
		n := s.tell(nil)
		if err := cmp.Or(context.Cause(ctx), n.broken); err != nil {
			return err
		}
		if s.ending == nil {
			if s.ending = cmp.Or(context.Cause(stopping), s.gather(stopping, n.unwritten)); s.ending != nil {
				active = time.Now()
			}
		}
		// While the log is busy a batch may as well grow.
		holding := time.Until(s.open.opened.Add(s.settings.BatchInterval))
		ship := len(s.open.messages) > 0 && (s.isFull() || n.logging == 0 && (holding <= 0 || s.ending != nil || !s.outlet.HasRoom()))
		if ship || n.arrived > s.removed && n.logging == 0 {
			if err := s.record(ctx, n.arrived, ship); err != nil {
				return failed(idCannotGet, err)
			}
			active = time.Now()
			continue
		}

		var due <-chan time.Time
		wait := func(d time.Duration) { alarm.Reset(d); due = alarm.C }
		stopped, idle := stopping.Done(), time.Since(active)
		switch out := len(s.open.messages) > 0 || s.removed < s.numbered; {
		case s.ending != nil && (!out || idle >= drainTime):
			return s.ending
		case s.ending != nil:
			stopped = ctx.Done()
			wait(drainTime - idle)
		case len(s.open.messages) > 0 && holding > 0:
			wait(holding)
		case !s.siding.Due().IsZero():
			wait(time.Until(s.siding.Due()))
		case out || s.settings.Disconnect == 0:
		case idle >= s.settings.Disconnect:
			return ErrIdle
		default:
			wait(s.settings.Disconnect - idle)
		}
		select {
		case <-s.wake:
		case <-due:
		case <-stopped:
		}
	}
}

func (s *sender) isFull() bool {
	return len(s.open.messages) >= s.batchSize || s.open.bytes >= min(cmp.Or(s.settings.BatchBytes, maxUnwritten), maxUnwritten)
}

// gather adds to the open batch what there is now.
func (s *sender) gather(ctx context.Context, unwritten int64) error {
	s.siding.Reconsider()
	for !s.isFull() && s.outlet.HasRoom() && unwritten < maxUnwritten && ctx.Err() == nil {
		d, msg, err := s.outlet.Poll(ctx)
		if d == nil {
			return failed(idCannotGet, err)
		}
		if why := s.cannotSend(&msg); why != nil {
			if err := s.deadLetter(ctx, d, &msg, why); err != nil {
				return err
			}
			continue
		}
		if s.outlet.Add(d); len(s.open.messages) == 0 {
			s.open.opened = time.Now()
		}
		s.open.messages, s.open.bytes = append(s.open.messages, msg), s.open.bytes+int64(len(msg.Content))
	}
	return nil
}

func (s *sender) cannotSend(msg *message.Message) error {
	if _, ok := msg.Transmission(); !ok {
		return errNoHeader
	} else if int64(msg.BodySize) > s.maxBody {
		return reason.MessageTooBigForChannel.Errorf("a message of %d bytes is too large for channel %s, which takes %d; raise its MAXMSGL at both ends", msg.BodySize, s.settings.Name, s.maxBody)
	} else if len(msg.Content)+message.MaxMetaSize > int(s.link.limit) {
		return reason.MessageTooBigForChannel.Errorf("a message of %d bytes with its properties is too large for channel %s; raise its MAXMSGL at both ends", len(msg.Content), s.settings.Name)
	}
	return nil
}

var errNoHeader = reason.NoTransmissionHeader.Errorf("the message does not say where it is going; put to a remote queue, and not to the transmission queue itself")

func (s *sender) deadLetter(ctx context.Context, d *engine.Delivery, msg *message.Message, why error) error {
	letter, err := s.letter(msg, s.settings.XmitQ, why)
	var setAside bool
	if err == nil {
		setAside, err = s.siding.DeadLetter(d, &letter)
	}
	switch {
	case setAside:
		s.reportAside(msg, why, err)
	case err != nil:
		return cmp.Or(context.Cause(ctx), s.stuck(msg, why, err))
	default:
		s.reportLetter(msg, why)
	}
	return nil
}

func (s *sender) reportAside(msg *message.Message, why, noRoom error) {
	if s.reportedAside {
		return
	}
	s.reportedAside = true
	s.Manager.Report(errlog.Entry{
		ID: "KLQ0703W", Text: fmt.Sprintf("Channel %s cannot send %s: %v; and has no room to put it on the dead-letter queue: %v", s.settings.Name, msg.Mention(), why, noRoom),
		Explanation: "It stays on the transmission queue, and is moved as soon as there is. Later messages go on.",
	})
}

// record logs the removal of what has arrived. With ship, the open batch is written once that is durable.
func (s *sender) record(ctx context.Context, arrived uint64, ship bool) error {
	s.mu.Lock()
	if s.news.logging++; ship {
		s.numbered += uint64(len(s.open.messages))
		s.open.last, s.news.unwritten = s.numbered, s.news.unwritten+s.open.bytes
		s.queued, s.open = append(s.queued, s.open), batch{messages: make([]message.Message, 0, len(s.open.messages))}
	}
	s.mu.Unlock()
	numbered := s.numbered
	s.removed = arrived
	return s.outlet.Record(ctx, arrived, func(err error) {
		s.tell(func(n *news) {
			if n.logging, n.broken = n.logging-1, cmp.Or(n.broken, failed(idCannotGet, err)); err == nil {
				s.durable = max(s.durable, numbered)
			}
		})
		if ship {
			chans.Signal(s.speaker.wake)
		}
	})
}

func (s *sender) writeDurable() {
	meta := make([]byte, 0, message.MaxMetaSize)
	for b, ok := s.nextDurable(); ok; b, ok = s.nextDurable() {
		for i := range b.messages {
			s.link.write(kindMessage, b.messages[i].Append(meta), b.messages[i].Content)
		}
		s.link.write(kindBatch, binary.AppendUvarint(meta, b.last))
		s.Progress.countBatch(len(b.messages))
		s.tell(func(n *news) { n.unwritten -= b.bytes })
	}
}

func (s *sender) nextDurable() (b batch, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queued) == 0 || s.queued[0].last > s.durable {
		return b, false
	}
	b, s.queued[0], s.queued = s.queued[0], batch{}, s.queued[1:]
	if s.timedAt.IsZero() {
		s.timed, s.timedAt = b.last, time.Now()
	}
	return b, true
}

// listen also finds out about a write that has failed, and may yet read why.
func (s *sender) listen() error {
	for {
		payload, err := s.link.expect(kindArrived)
		if err != nil {
			return err
		}
		arrived, _ := binary.Uvarint(payload)
		var took time.Duration
		s.tell(func(n *news) {
			if arrived < n.arrived || arrived > max(s.durable, n.arrived) {
				err = garbled("a confirmation of message %d, when those after %d up to %d are out", arrived, n.arrived, s.durable)
			} else if n.arrived = arrived; !s.timedAt.IsZero() && arrived >= s.timed {
				took, s.timedAt = time.Since(s.timedAt), time.Time{}
			}
		})
		if err != nil {
			return err
		} else if took > 0 {
			s.Progress.update(func(p *channel.Progress) { p.NetworkTime.Add(float64(took.Microseconds())) })
		}
	}
}
