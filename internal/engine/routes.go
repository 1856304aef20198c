package engine

import (
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/model/object"
)

// Routes answers where names lead, for those who define them and those who check them.
type Routes struct{ m *Manager }

// Routes does no I/O, and nor do its methods.
func (m *Manager) Routes() Routes { return Routes{m} }

// Place is what a queue's name leads to.
type Place struct {
	// Def is that of a local queue, a model, or the transmission queue for Remote. It is nil for a Topic.
	Def    *object.Def
	Remote Destination
	Topic  string
}

// Destination is a queue on another queue manager.
type Destination = catalog.Destination

// Find resolves a queue of any queue manager, whose name may be blank for this one.
func (r Routes) Find(qmgr, name string) (Place, error) {
	r.m.lock()
	defer r.m.unlock()
	t, err := r.m.catalog.ResolveAt(qmgr, name)
	p := Place{Def: t.Model, Remote: t.Remote, Topic: t.Topic}
	if t.Queue != nil {
		p.Def = t.Queue.Def
	}
	return p, err
}

// Gates are those of the catalog.
func (r Routes) Gates(qmgr string) (queues []string, here bool) {
	r.m.lock()
	defer r.m.unlock()
	return r.m.catalog.Gates(qmgr)
}

// IsStreamedTo reports whether some queue or model has that name as its STREAMQ.
func (r Routes) IsStreamedTo(name string) bool {
	r.m.lock()
	defer r.m.unlock()
	return r.m.catalog.IsStreamedTo(name)
}

// RouteFault is a definition whose messages would be refused, or not copied, because of where it leads.
type RouteFault struct {
	Def *object.Def
	Err error
}

// Faults lists them, in no order.
func (r Routes) Faults() (faults []RouteFault) {
	r.m.lock()
	defer r.m.unlock()
	for _, kind := range [...]object.Kind{object.QMgr, object.QRemote, object.QLocal, object.Sub} {
		for def := range monitor.Paced(r.m.monitor, r.m.catalog.Defs(kind)) {
			if err := r.m.catalog.RouteFault(def); err != nil {
				faults = append(faults, RouteFault{def, err})
			}
		}
	}
	return faults
}

// Topics copies the counts of the topic strings that publishers have opened.
func (r Routes) Topics() map[string]*meter.Topic {
	r.m.lock()
	defer r.m.unlock()
	all := make(map[string]*meter.Topic, len(r.m.meter.Topics))
	for name, t := range r.m.meter.Topics {
		all[name] = new(*t)
	}
	return all
}
