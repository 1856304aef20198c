package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// Object returns the definition with that name among all kinds that share kind's
// names, or nil. The queue manager's own has kind QMgr and the empty name.
func (m *Manager) Object(kind object.Kind, name string) *object.Def {
	m.mu.Lock()
	defer m.unlock()
	if o := m.state.Lookup(kind, name); o != nil {
		return o.Def
	}
	return nil
}

// Objects returns the definitions of those kinds, sorted by name. Temporary ones
// are among them; see IsTemporary.
func (m *Manager) Objects(kinds ...object.Kind) []*object.Def {
	var defs []*object.Def
	m.mu.Lock()
	for o := range m.state.Objects() {
		defs = append(defs, o.Def)
	}
	m.unlock()
	defs = slices.DeleteFunc(defs, func(d *object.Def) bool { return !slices.Contains(kinds, d.Kind) })
	slices.SortFunc(defs, func(a, b *object.Def) int { return strings.Compare(a.Name, b.Name) })
	return defs
}

// IsTemporary reports whether the object is one that is never logged.
func IsTemporary(d *object.Def) bool { return d.ID&record.Temporary != 0 }

// Define creates or changes an object, durably. build gets the present definition
// of that name, or nil, and returns the attributes that the object is to have,
// which it has checked. No other definition changes while it runs, and it may call
// Object. An object cannot change its kind.
func (m *Manager) Define(ctx context.Context, kind object.Kind, name string, build func(old *object.Def) (attrs map[string]string, err error)) error {
	if kind != object.QMgr {
		if err := object.CheckName(name); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.unlock()
	defer m.reviewAccess(kind)
	return m.changeDefinitions(ctx, func() (err error) {
		var old *object.Def
		if o := m.state.Lookup(kind, name); o != nil {
			old = o.Def
		}
		var attrs map[string]string
		if m.unlocked(func() { attrs, err = build(old) }); err != nil {
			return err
		}
		if old != nil && old.Kind != kind {
			return reason.ObjectTypeError.Errorf("%s is a %v and cannot become a %v; delete it first", name, old.Kind, kind)
		}
		if old != nil && m.state.Object(old.ID) == nil {
			return reason.UnknownObject.Errorf("%v %s was temporary, and has just been deleted", kind, name)
		}
		def := (&object.Def{Kind: kind, Name: name}).With(attrs)
		if kind == object.Sub {
			if _, err := readSubscription(def); err != nil {
				return err
			}
		}
		return m.define(old, def)
	})
}

// changeDefinitions runs change while no other does, so that what it has checked
// still holds when its entry is applied.
func (m *Manager) changeDefinitions(ctx context.Context, change func() error) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if m.group.following {
		return m.refusal()
	}
	m.unlocked(func() {
		select {
		case m.changing <- struct{}{}:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	})
	if err != nil {
		return err
	}
	defer func() { <-m.changing }()
	return change()
}

func (m *Manager) define(old, def *object.Def) error {
	def.Altered = time.Now().UnixMilli()
	def.ID, def.Created = m.state.LastID+1, def.Altered
	if old != nil {
		def.ID, def.Created = old.ID, old.Created
	}
	if err := m.awaitRoomForDefinition(old, def); err != nil {
		return err
	}
	return m.change(record.Entry{Type: record.Define, Def: def}, nil)
}

func (m *Manager) change(entry record.Entry, settled func(error)) error {
	if m.stopped != nil {
		return m.stopped
	}
	if err := m.fitsLog(entry.Bound()); err != nil {
		return err
	}
	return m.commitAndWait(&pending{entry: entry, settled: settled}, m.submit)
}

func (m *Manager) find(kind object.Kind, name string) (*state.Object, error) {
	o := m.state.Lookup(kind, name)
	if o == nil || o.Def.Kind != kind {
		return nil, reason.UnknownObject.Errorf("%v %s does not exist on %s; check the name and its case", kind, name, m.cfg.Name)
	}
	return o, nil
}

// Delete removes an object. It refuses a queue that is in use, and without purge
// one that holds messages.
func (m *Manager) Delete(ctx context.Context, kind object.Kind, name string, purge bool) error {
	m.mu.Lock()
	defer m.unlock()
	defer m.reviewAccess(kind)
	return m.changeDefinitions(ctx, func() error {
		o, err := m.find(kind, name)
		if err != nil {
			return err
		}
		if q := m.queues[o.Def.ID]; q != nil {
			if err := q.idle(); err != nil {
				return err
			}
			if depth := q.Depth + q.claimedDepth; depth > 0 && !purge {
				return reason.QueueNotEmpty.Errorf("%v holds %d messages; get them first, or add PURGE to lose them", q, depth)
			}
		}
		return m.delete(o.Def)
	})
}

func (m *Manager) delete(def *object.Def) error {
	q := m.queues[def.ID]
	if q != nil {
		q.deleted = true
		m.generation++
	}
	err := m.change(record.Entry{Type: record.Delete, Object: def.ID}, nil)
	if err != nil && q != nil {
		q.deleted = false
		m.generation++
	}
	return err
}

// Clear removes all of a local queue's messages with one small log entry. It
// refuses a queue that is in use. A damaged queue is whole again after it.
func (m *Manager) Clear(ctx context.Context, name string) error {
	m.mu.Lock()
	defer m.unlock()
	return m.changeDefinitions(ctx, func() error {
		o, err := m.find(object.QLocal, name)
		if err != nil {
			return err
		}
		q := m.queues[o.Def.ID]
		if err := q.idle(); err != nil {
			return err
		}
		q.clearing = true
		defer func() { q.clearing = false }()
		return m.change(record.Entry{Type: record.Clear, Object: o.Def.ID}, func(err error) {
			if err == nil {
				m.cleared(q)
				m.checkDepth(q)
			}
		})
	})
}

// cleared follows the applying of a clear.
func (m *Manager) cleared(q *queue) {
	m.mend(q)
	q.stranded, q.overdue = stranded{}, overdue{}
	m.scheduleCheckpoint(0)
}

func (q *queue) idle() error {
	if open := len(q.consumers) + len(q.producers); open > 0 {
		return reason.ObjectInUse.Errorf("%v is open (handles: %d); DISPLAY QSTATUS('%s') TYPE(HANDLE) shows by whom", q, open, q.def.Name)
	}
	if q.uncommitted+q.delivered > 0 {
		return reason.ObjectInUse.Errorf("%v has uncommitted work; DISPLAY CONN(*) shows whose, and STOP CONN ends it", q)
	}
	return nil
}

// defined follows the applying of a definition.
func (m *Manager) defined(def *object.Def) {
	if def.Kind != object.QLocal || !IsTemporary(def) {
		m.generation++
	}
	m.directory.Define(def)
	switch def.Kind {
	case object.QMgr:
		m.limits, m.media.policy = readLimits(def), readImagePolicy(def)
		m.reviewImages()
	case object.Topic:
		m.topics.objects[def.ID] = def
	case object.QAlias:
		for s := range m.sessions {
			for c := range m.sessions[s].consumers {
				if c.alias != nil && c.alias.ID == def.ID {
					c.alias = def
					m.wake(c)
				}
			}
		}
	case object.QLocal, object.Sub:
		q := m.queues[def.ID]
		if q == nil {
			q = &queue{Queue: m.state.Object(def.ID).Queue}
			m.queues[def.ID] = q
			if bare := m.media.bare; m.recoverable(def) {
				m.adopt(q, &media.Image{Point: bare, Taken: bare.Resume, Time: def.Created})
			}
		} else if def.Text("IMGRCOVQ") != q.def.Text("IMGRCOVQ") {
			m.reviewImages()
		}
		q.def, q.settings = def, readSettings(def)
		if def.Kind == object.Sub {
			m.subscribed(q)
		}
		m.watchDeadline(q)
		m.wakeAll(q)
	}
}

// reviewImages follows a change in what is recoverable, or how often it is imaged.
func (m *Manager) reviewImages() {
	if m.cfg.linear() {
		m.scheduleCheckpoint(reclaimDelay)
	}
}

// deleted follows the applying of a deletion.
func (m *Manager) deleted(id object.ID) {
	q := m.queues[id]
	if q == nil || q.subscription != nil || !q.temporary() {
		m.generation++
	}
	if q != nil {
		q.deleted = true
		m.mend(q)
	}
	if owner := m.owners[id]; owner != nil {
		delete(owner.temporaries, id)
	}
	m.directory.Delete(id)
	delete(m.owners, id)
	delete(m.queues, id)
	delete(m.topics.objects, id)
	delete(m.topics.subscriptions, id)
}
