package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// The names that the queue manager makes up are this and 16 hex digits. A queue
// with such a name is never created on use: if it is missing, it has been deleted.
const dynamicPrefix = "AMQ."

func isDynamicName(name string) bool {
	digits, ok := strings.CutPrefix(name, dynamicPrefix)
	return ok && len(digits) == 16 && strings.Trim(digits, "0123456789ABCDEF") == ""
}

// target is what a queue name stands for.
type target struct {
	alias   *object.Def
	queue   *queue
	topic   string // if queue is nil
	dynamic bool   // a temporary queue made from a model for this opening
	made    bool   // by this opening, on its first use
	guard   guard

	overrides address.Overrides
}

var errNoSuchQueue = errors.New("does not exist")

// lookup follows an alias, and makes nothing. It returns a model as such.
func (m *Manager) lookup(name string) (t target, model *object.Def, err error) {
	o := m.state.Lookup(object.QLocal, name)
	if o == nil || o.Queue != nil && m.queues[o.Def.ID].deleted {
		if err := object.CheckName(name); err != nil {
			return t, nil, err
		}
		// Whether that one exists is not looked up, since the client may have no right to know.
		folded := ""
		if upper := strings.ToUpper(name); upper != name {
			folded = " (if MQSC defined it without quotes, it is " + upper + ")"
		}
		return t, nil, reason.UnknownObject.Errorf("queue %s %w on %s; check the name and its case%s, or define it with DEFINE QLOCAL(%s)",
			name, errNoSuchQueue, m.cfg.Name, folded, quoted(name))
	}
	switch o.Def.Kind {
	case object.QModel:
		return t, o.Def, nil
	case object.QLocal:
		return target{queue: m.queues[o.Def.ID]}, nil, nil
	}
	t.alias = o.Def
	kind, baseName := object.QLocal, o.Def.Text("TARGET")
	if o.Def.Text("TARGTYPE") == "TOPIC" {
		kind = object.Topic
	}
	switch base := m.state.Lookup(kind, baseName); {
	case base == nil:
		err = reason.UnknownAliasBase.Errorf("alias %s leads to '%s', which does not exist; define that, or alter the alias's TARGET", name, baseName)
	case base.Def.Kind != kind:
		err = reason.AliasBaseTypeError.Errorf("alias %s leads to %s, which is a %v; make its TARGET a local queue or a topic", name, baseName, base.Def.Kind)
	case kind == object.Topic:
		t.topic = base.Def.Text("TOPICSTR")
	default:
		t.queue = m.queues[base.Def.ID]
	}
	return t, nil, err
}

// localQueue finds the queue that the queue manager's own puts to name go to.
func (m *Manager) localQueue(name string) (*queue, error) {
	t, _, err := m.lookup(name)
	if err == nil && t.queue == nil {
		err = reason.ObjectTypeError.Errorf("%s is not a local queue or an alias of one", name)
	}
	return t.queue, err
}

// Address returns what a client means by text where a queue's name belongs.
func (m *Manager) Address(text string) (address.Address, error) {
	m.mu.Lock()
	defer m.unlock()
	return m.parseAddress(text)
}

// parseAddress prefers a queue that is defined, so that any name can be reached.
func (m *Manager) parseAddress(text string) (address.Address, error) {
	if !address.IsURI(text) || m.state.Lookup(object.QLocal, text) != nil {
		return address.Address{Name: text}, nil
	}
	a, err := address.Parse(text, false)
	if err != nil || a.QMgr == "" || a.QMgr == m.cfg.Name {
		return a, err
	}
	if a.Name = a.QMgr + "/" + a.Name; m.state.Lookup(object.QLocal, a.Name) != nil {
		return a, nil
	}
	return a, reason.UnknownRemoteQMgr.Errorf("%.300q names queue manager %.60q, and this is %s; connect to that one, or leave its name out, as in queue:///NAME", text, a.QMgr, m.cfg.Name)
}

// making says which queues an opening may make.
type making uint8

const (
	makeOnUse making = 1 << iota
	// makeFromModel is only for a client that will learn the new queue's name.
	makeFromModel
)

// resolve is lookup for a client. It releases the mutex while it logs a definition.
func (s *Session) resolve(ctx context.Context, name string, right auth.Rights, may making) (target, error) {
	m := s.m
	g := guardOf(s.queueNeed(right, name))
	for made := false; ; made = true {
		if err := s.mayOpen(); err != nil {
			return target{}, err
		}
		if err := s.passes(&g); err != nil {
			return target{}, err
		}
		t, model, err := m.lookup(name)
		switch missing := errors.Is(err, errNoSuchQueue); {
		case model != nil && may&makeFromModel == 0:
			err = reason.ObjectTypeError.Errorf("%s is a model queue, which holds no messages; name a local queue, or make a temporary one", name)
		case model != nil && model.Text("DEFTYPE") != "PERMDYN":
			def := s.defineTemporary(dynamicDef(model))
			return target{queue: m.queues[def.ID], dynamic: true, guard: g}, nil
		case model != nil:
			def := dynamicDef(model)
			name, err = def.Name, m.changeDefinitions(ctx, func() error { return m.define(nil, def) })
		case missing && may&makeOnUse != 0 && m.cfg.AutoCreateQueues && !isDynamicName(name):
			err = s.createOnUse(ctx, name, right)
		case missing:
			err = cmp.Or(s.nearMiss(name, right), err)
		case err == nil && t.queue == nil && right == auth.Put:
			t.guard = guard{needs: [3]auth.Need{g.needs[0], auth.OnTopicString(auth.Publish, t.topic)}}
			return t, s.passes(&t.guard)
		default:
			t.guard, t.made = g, made
			return t, err
		}
		if err != nil {
			return target{}, err
		}
	}
}

// dynamicName is not reused after a restart, when replies may still be on their way.
func dynamicName() string {
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	return fmt.Sprintf("%s%X", dynamicPrefix, random)
}

func dynamicDef(model *object.Def) *object.Def {
	def := &object.Def{Kind: object.QLocal, Name: dynamicName(), Attrs: maps.Clone(model.Attrs)}
	return def.With(map[string]string{"DEFTYPE": model.Text("DEFTYPE")})
}

// CreateTemporaryQueue makes a queue that is never logged, and returns its name.
// Anyone may put to it, only this session may get, and it ends with the session.
func (s *Session) CreateTemporaryQueue() (string, error) {
	def := &object.Def{Kind: object.QLocal, Name: dynamicName()}
	return s.createTemporary(def.With(map[string]string{"DEFTYPE": "TEMPDYN", "MAXDEPTH": unlimitedDepth, "MAXMSGL": "104857600"}))
}

// CreateTemporaryTopic is the same for a topic, and returns its topic string.
func (s *Session) CreateTemporaryTopic() (string, error) {
	def := &object.Def{Kind: object.Topic, Name: dynamicName()}
	return s.createTemporary(def.With(map[string]string{"TOPICSTR": def.Name}))
}

func (s *Session) createTemporary(def *object.Def) (string, error) {
	s.m.mu.Lock()
	defer s.m.unlock()
	if s.err != nil {
		return "", s.err
	}
	if err := s.authorize(temporaryNeed); err != nil {
		return "", err
	}
	if limit := s.m.limits.maxHandles; len(s.temporaries) >= limit {
		return "", reason.HandleNotAvailable.Errorf("this connection has %d temporary queues and topics, which is the limit; delete some, or raise it with ALTER QMGR MAXHANDS(n)", limit)
	}
	return s.defineTemporary(def).Name, nil
}

// DeleteTemporary deletes a temporary queue or topic that this session made, with
// its messages. Any other name is ignored.
func (s *Session) DeleteTemporary(name string) {
	m := s.m
	m.mu.Lock()
	defer m.unlock()
	for _, kind := range [...]object.Kind{object.QLocal, object.Topic} {
		if o := m.state.Lookup(kind, name); o != nil && s.owns(o.Def) {
			m.deleteTemporary(o.Def.ID)
		}
	}
}

func (s *Session) owns(d *object.Def) bool {
	_, ok := s.temporaries[d.ID]
	return ok
}

func (s *Session) defineTemporary(def *object.Def) *object.Def {
	s.m.defineTemporary(def)
	s.temporaries[def.ID] = struct{}{}
	s.m.owners[def.ID] = s
	return def
}

func (m *Manager) defineTemporary(def *object.Def) {
	m.lastTemporary++
	def.ID, def.Created = m.lastTemporary, time.Now().UnixMilli()
	def.Altered = def.Created
	m.apply(&pending{entry: record.Entry{Type: record.Define, Def: def}})
}

func (m *Manager) deleteTemporary(id object.ID) {
	m.apply(&pending{entry: record.Entry{Type: record.Delete, Object: id}})
}
