package session

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

const unlimitedDepth = "999999999"

// target is what a producer or consumer is opened on.
type target struct {
	catalog.Target
	// qmgr and name are what was asked for. qmgr is blank if that was this queue manager.
	qmgr, name string
	guard      guard
	arrivals   bool // it takes messages that a channel brings
	dynamic    bool // a temporary queue made from a model for this opening
	made       bool // by this opening, on its first use
	overrides  address.Overrides
}

// making says which queues an opening may make.
type making uint8

const (
	makeOnUse making = 1 << iota
	// makeFromModel is only for a client that will learn the new queue's name.
	makeFromModel
)

// resolve finds or makes what a name stands for. It releases the lock while it logs a definition.
func (s *Session) resolve(ctx context.Context, name string, right auth.Rights, may making) (target, error) {
	h := s.hub
	g := guardOf(s.access.queueNeed(right, name))
	for made := false; ; made = true {
		if err := s.mayOpen(); err != nil {
			return target{}, err
		}
		if err := s.access.passes(&g); err != nil {
			return target{}, err
		}
		t, err := h.Catalog.Resolve(name)
		switch missing := errors.Is(err, catalog.ErrNoSuchQueue) && len(t.Path) == 0; {
		case t.Model != nil && (may&makeFromModel == 0 || len(t.Path) > 0):
			err = errIsModel(name)
		case t.Model != nil && t.Model.Text("DEFTYPE") != "PERMDYN":
			def := s.defineTemporary(dynamicDef(t.Model))
			return target{Target: catalog.Target{Queue: h.Catalog.Queue(def.ID)}, dynamic: true, guard: g}, nil
		case t.Model != nil:
			def := dynamicDef(t.Model)
			name, err = def.Name, h.Editor.Exclusively(ctx, func() error { return h.Editor.Put(nil, def) })
		case missing && !made && object.StandIn(object.QLocal, name) != nil:
			err = h.Editor.DefineIfMissing(ctx, object.StandIn(object.QLocal, name).With(nil))
		case missing && may&makeOnUse != 0 && h.AutoCreateQueues && !catalog.IsDynamicName(name):
			err = s.createOnUse(ctx, name, right)
		case missing:
			err = cmp.Or(h.Catalog.NearMiss(name, s.access.mayKnow(right)), err)
		case err == nil:
			found := target{Target: t, name: name, guard: g, made: made}
			err = s.admit(&found, right)
			return found, err
		}
		if err != nil {
			return target{}, err
		}
	}
}

func errIsModel(name string) error {
	return reason.ObjectTypeError.Errorf("%s is a model queue, which holds no messages; name a local queue, or make a temporary one", name)
}

// admit checks what follows from where a name has led: a topic takes a right of its own,
// and a queue elsewhere takes only puts.
func (s *Session) admit(t *target, right auth.Rights) error {
	switch {
	case right != auth.Put && !t.Remote.IsZero():
		return notHere(t.Remote)
	case right == auth.Put && t.Queue == nil:
		t.guard = guard{needs: [3]auth.Need{t.guard.needs[0], auth.OnTopicString(auth.Publish, t.Topic)}}
		return s.access.passes(&t.guard)
	}
	return nil
}

// createOnUse defines a queue that a client has named.
func (s *Session) createOnUse(ctx context.Context, name string, right auth.Rights) error {
	h, mayKnow := s.hub, s.access.mayKnow(right)
	if refusal, ok := errors.AsType[*reason.Error](s.access.authorize(auth.OnQueue(auth.Create, name))); ok {
		return refusal.Code.Errorf("queue %s does not exist yet, and %w", name, refusal.Cause)
	}
	if err := h.Catalog.CheckNewName(name, mayKnow); err != nil {
		return err
	}
	def := &object.Def{Kind: object.QLocal, Name: name}
	if like, err := h.Catalog.Find(object.QLocal, "SYSTEM.DEFAULT.LOCAL.QUEUE"); err == nil {
		def.Attrs = like.Attrs
	}
	return h.Editor.ExclusivelyUntil(ctx, func() error {
		if h.Catalog.Def(object.QLocal, name) != nil {
			return nil // someone else has just made it
		}
		if err := h.Catalog.CheckNewName(name, mayKnow); err != nil {
			return err
		}
		return h.Editor.Put(nil, def.With(map[string]string{"MAXDEPTH": unlimitedDepth}))
	})
}

func dynamicDef(model *object.Def) *object.Def {
	def := &object.Def{Kind: object.QLocal, Name: catalog.DynamicName(), Attrs: maps.Clone(model.Attrs)}
	return def.With(map[string]string{"DEFTYPE": model.Text("DEFTYPE")})
}

// CreateTemporaryQueue makes a queue that is never logged, and returns its name.
// Anyone may put to it, only this session may get, and it ends with the session.
func (s *Session) CreateTemporaryQueue() (string, error) {
	def := &object.Def{Kind: object.QLocal, Name: catalog.DynamicName()}
	return s.createTemporary(def.With(map[string]string{"DEFTYPE": "TEMPDYN", "MAXDEPTH": unlimitedDepth, "MAXMSGL": "104857600"}))
}

// CreateTemporaryTopic is the same for a topic, and returns its topic string.
func (s *Session) CreateTemporaryTopic() (string, error) {
	def := &object.Def{Kind: object.Topic, Name: catalog.DynamicName()}
	return s.createTemporary(def.With(map[string]string{"TOPICSTR": def.Name}))
}

func (s *Session) createTemporary(def *object.Def) (string, error) {
	s.lock()
	defer s.unlock()
	if s.err != nil {
		return "", s.err
	}
	if err := s.access.authorize(temporaryNeed); err != nil {
		return "", err
	}
	if limit := s.hub.Catalog.Limits.MaxHandles; len(s.access.temporaries) >= limit {
		return "", reason.HandleNotAvailable.Errorf("this connection has %d temporary queues and topics, which is the limit; delete some, or raise it with ALTER QMGR MAXHANDS(n)", limit)
	}
	return s.defineTemporary(def).Name, nil
}

func (s *Session) defineTemporary(def *object.Def) *object.Def {
	s.hub.Editor.PutTemporary(def)
	s.access.temporaries[def.ID] = struct{}{}
	s.hub.owners[def.ID] = s
	return def
}

// DeleteTemporary deletes a temporary queue or topic that this session made, with
// its messages. Any other name is ignored.
func (s *Session) DeleteTemporary(name string) {
	s.lock()
	defer s.unlock()
	for _, kind := range [...]object.Kind{object.QLocal, object.Topic} {
		if def := s.hub.Catalog.Def(kind, name); def != nil && s.access.owns(def) {
			s.hub.Editor.RemoveTemporary(def.ID)
		}
	}
}
