package traffic

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/state"
)

// Shipment is a put whose message does not lie on each queue as it was given: it leaves for
// another queue manager, has come from one, or reaches a streaming queue.
type Shipment struct {
	// Message has the Receipt that a duplicate window at its destination is to see.
	Message *message.Message
	// Arrived says that a channel has brought it, so that its header counts.
	Arrived bool
	// Published says that it goes to subscriptions.
	Published bool
	// Moved says that no duplicate window may take it for a resend.
	Moved bool
	// KeepLock is for a small message whose sender cannot release the lock.
	KeepLock bool

	// Legs are the routes whose filters it has passed, and BodySum is set if a window needs it.
	Legs    []Leg
	BodySum uint32

	hops     int
	plan     plan
	tally    map[*catalog.Queue]state.Total // of the ops so far, once there is a copy
	firstLeg [1]Leg
}

// Leg is a route, with the message as it is to lie there.
type Leg struct {
	catalog.Route
	Message message.Message

	copies  []Leg // for the queue's STREAMQ
	copyErr error // why there are none
}

// plan is all that packing takes from the definitions.
type plan struct {
	legs    []Leg
	replyTo string
	summed  bool
}

// maxPackedLocked is the most that is copied or checksummed under the lock.
const maxPackedLocked = 64 << 10

// Pack fills in the shipment's Legs. It releases the lock to evaluate selectors and to copy
// large messages, and then asks for the routes again, so that its result holds when it returns.
func (m *Mover) Pack(s *Shipment, routes func() ([]catalog.Route, error)) error {
	if s.Arrived {
		header, has := s.Message.Transmission()
		if has {
			s.hops = header.Hops + 1
		}
	}
	for packed := false; ; packed = true {
		found, err := routes()
		if err != nil {
			return err
		}
		room := s.firstLeg[:0]
		if packed {
			room = nil
		}
		p, slow := m.plan(s.Message, found, room)
		if packed && p.replyTo == s.plan.replyTo && p.summed == s.plan.summed && sameLegs(p.legs, s.plan.legs) {
			return nil
		}
		if s.plan = p; !slow || s.KeepLock {
			s.pack()
			return nil
		}
		m.Monitor.Unlocked(s.pack)
	}
}

// plan reports whether packing may take too long to do under the lock.
func (m *Mover) plan(msg *message.Message, routes []catalog.Route, room []Leg) (p plan, slow bool) {
	count, leaves := 0, false
	note := func(r catalog.Route) Leg {
		count, leaves, slow = count+1, leaves || !r.Remote.IsZero(), slow || r.Filter != nil
		return Leg{Route: r}
	}
	p.legs = slices.Grow(room, len(routes))
	for _, r := range routes {
		leg := note(r)
		if p.summed = p.summed || r.Queue.Window() != nil; r.Queue.StreamQueue != "" {
			var copies []catalog.Route
			copies, leg.copyErr = m.Catalog.Streams(r.Queue)
			for _, c := range copies {
				leg.copies = append(leg.copies, note(c))
			}
		}
		p.legs = append(p.legs, leg)
	}
	if leaves {
		p.replyTo = m.Catalog.ReplyAddress(msg)
	}
	return p, slow || count*len(msg.Content) > maxPackedLocked
}

func sameLegs(a, b []Leg) bool {
	return slices.EqualFunc(a, b, func(a, b Leg) bool {
		return a.Route == b.Route && (a.copyErr == nil) == (b.copyErr == nil) && sameLegs(a.copies, b.copies)
	})
}

// pack needs no lock, and leaves the plan's routes as they are.
func (s *Shipment) pack() {
	if s.plan.summed && s.Message.IDHash != 0 {
		s.BodySum = s.Message.BodySum()
	}
	given := forms{source: *s.Message, replyTo: s.plan.replyTo, hops: s.hops}
	var copied *forms
	s.Legs = s.passing(s.plan.legs)
	nth := 0
	for i := range s.Legs {
		leg := &s.Legs[i]
		if nth++; i == 0 || leg.Remote != s.Legs[i-1].Remote {
			nth = 0
		}
		if leg.Remote.IsZero() && !s.Arrived && !s.Published {
			leg.Message = *s.Message
		} else {
			leg.Message = given.to(leg.Remote, s.receipt(nth))
		}
		if leg.copies = s.passing(leg.copies); len(leg.copies) > 0 && copied == nil {
			copied = &forms{source: s.Message.WithoutExpiry(), replyTo: s.plan.replyTo, hops: s.hops}
		}
		for j := range leg.copies {
			leg.copies[j].Message = copied.to(leg.copies[j].Remote, freshReceipt())
		}
	}
}

// passing returns legs itself if there is nothing to choose, and otherwise a new list.
func (s *Shipment) passing(legs []Leg) []Leg {
	if !slices.ContainsFunc(legs, func(l Leg) bool { return l.Filter != nil || l.copies != nil }) {
		return legs
	}
	return slices.DeleteFunc(slices.Clone(legs), func(l Leg) bool { return l.Filter != nil && !l.Filter.Matches(s.Message, 0) })
}

// receipt is what goes with the nth copy of the message to one remote queue. The copies are no
// duplicates of each other, but a resend of them all repeats their receipts.
func (s *Shipment) receipt(nth int) message.Receipt {
	const spread = 0x9E3779B1
	switch {
	case s.Moved:
		return freshReceipt()
	case nth == 0:
		return s.Message.Receipt
	}
	return max(s.Message.Receipt, message.FirstReceipt).Mixed(uint32(nth) * spread)
}

// freshReceipt makes a duplicate window store a message whatever it has had.
func freshReceipt() message.Receipt {
	return message.FirstReceipt + rand.N(math.MaxUint32-message.FirstReceipt) //nolint:gosec // it only has to differ
}

// forms makes a message into what queues hold, sharing content where it can.
type forms struct {
	source  message.Message
	replyTo string
	hops    int

	bare, leaving message.Message
}

// to returns the message for a remote queue, or with the zero Destination for a local one.
func (f *forms) to(remote catalog.Destination, receipt message.Receipt) message.Message {
	if remote.IsZero() {
		if f.bare.Content == nil {
			f.bare = f.source.WithoutTransmission()
		}
		return f.bare
	}
	if f.leaving.Content == nil {
		if f.leaving = f.source; f.replyTo != "" {
			f.leaving = f.source.WithReplyTo(f.replyTo)
		}
	}
	f.leaving.Receipt = receipt
	return f.leaving.WithTransmission(message.Transmission{Queue: remote.Queue, QMgr: remote.QMgr, Hops: f.hops})
}

// MayLeave refuses a leg by which the message would cross too many channels.
func (m *Mover) MayLeave(s *Shipment, leg *Leg) error {
	if leg.Remote.IsZero() {
		return nil
	}
	return m.Catalog.Forwards(s.hops, leg.Remote)
}
