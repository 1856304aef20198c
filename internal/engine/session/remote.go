package session

import (
	"cmp"
	"context"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/traffic"
	"github.com/keelq/keelq/internal/engine/txn"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/message"
)

// OpenArrival opens the destination of messages that a channel brings, and never makes a queue.
// The producer takes them with their transmission headers. It removes the header for a queue or
// topic here, and writes one with a hop more if the destination is elsewhere.
func (s *Session) OpenArrival(ctx context.Context, qmgr, queue string) (*Producer, error) {
	s.lock()
	defer s.unlock()
	t, err := s.resolveAt(ctx, qmgr, queue, auth.Put, 0)
	if err != nil {
		return nil, err
	}
	t.arrivals = true
	return s.openProducer(t)
}

// resolveAt is resolve for a queue on any queue manager. It makes one only if that is named as this one.
func (s *Session) resolveAt(ctx context.Context, qmgr, name string, right auth.Rights, may making) (target, error) {
	c := s.hub.Catalog
	if c.IsSelf(qmgr) {
		return s.resolve(ctx, name, right, may)
	}
	if err := s.mayOpen(); err != nil {
		return target{}, err
	}
	if _, here := c.Gates(qmgr); right != auth.Put && !here {
		_, err := c.ResolveAt(qmgr, name)
		return target{}, cmp.Or(err, notHere(catalog.Destination{Queue: name, QMgr: qmgr}))
	}
	return s.locate(qmgr, name, right)
}

func notHere(to catalog.Destination) error {
	return reason.NotValidForType.Errorf("%v can only be put to from here; to get its messages, connect to %s", to, to.QMgr)
}

// locate finds what a pair of names stands for now. Even with an error, the target has its guard.
func (s *Session) locate(qmgr, name string, right auth.Rights) (target, error) {
	c := s.hub.Catalog
	found, err := c.ResolveAt(qmgr, name)
	t := target{Target: found, qmgr: qmgr, name: name, guard: guardOf(s.access.queueNeed(right, name))}
	if gates, here := c.Gates(qmgr); !here {
		t.guard = guardOf(auth.OnRoute(right, qmgr, gates, s.access.allows))
	}
	if denied := s.access.passes(&t.guard); denied != nil || err != nil {
		return t, cmp.Or(denied, err)
	} else if t.Model != nil {
		return t, errIsModel(name)
	}
	err = s.admit(&t, right)
	return t, err
}

// relocate resolves the producer's names again.
func (p *Producer) relocate() error {
	t, err := p.session.locate(p.to.qmgr, p.to.name, auth.Put)
	if p.to.guard = t.guard; err != nil {
		return err
	}
	p.countAsPutter(-1)
	p.to.Target = t.Target
	p.aim()
	p.countAsPutter(1)
	return nil
}

// ships reports whether a put takes a traffic.Shipment, going by the routes as they were last found.
func (p *Producer) ships() bool {
	return p.shipsByRoute || p.to.arrivals || p.queue != nil && p.queue.StreamQueue != ""
}

// pack is queuesAndBodySum for such a put.
func (p *Producer) pack(msg *message.Message) (*traffic.Shipment, []*txn.Queue, error) {
	h, given := p.session.hub, *msg
	if p.to.arrivals {
		given.Receipt = msg.TransmittedReceipt()
	} else {
		if given.Receipt == message.NoReceipt {
			given.Receipt = p.session.receipts.Of(msg)
		}
		given.Receipt = given.Receipt.Mixed(message.Hash(h.Catalog.Name)) // or it might equal one of the destination's own
	}
	s := &traffic.Shipment{Message: &given, Arrived: p.to.arrivals, Published: p.queue == nil, Moved: p.bypassWindow}
	err := h.Mover.Pack(s, func() ([]catalog.Route, error) {
		if p.generation != h.Catalog.Generation() {
			p.reroute()
		}
		return p.routes, p.routeErr
	})
	queues := make([]*txn.Queue, len(s.Legs))
	for i := range s.Legs {
		queues[i] = h.Txs.Queue(s.Legs[i].Queue.Def.ID)
		err = cmp.Or(err, s.Legs[i].Queue.Usable(), h.Mover.MayLeave(s, &s.Legs[i]))
	}
	if err != nil {
		return s, nil, err
	}
	return s, queues, nil
}
