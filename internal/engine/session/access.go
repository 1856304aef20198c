package session

import (
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// access decides what one session may use.
type access struct {
	directory   *auth.Directory
	catalog     *catalog.Catalog
	subject     auth.Subject
	temporaries map[object.ID]struct{} // that it has made
}

// guard holds what a producer or consumer needs for as long as it is open.
type guard struct {
	// The later ones are for what passes several gates, such as an alias and its topic.
	needs      [3]auth.Need
	generation uint64 // at which they were last met
}

func guardOf(need auth.Need) guard { return guard{needs: [3]auth.Need{need}} }

// passes costs one comparison until a definition changes.
func (a *access) passes(g *guard) error {
	if g.generation == a.catalog.Generation() {
		return nil
	}
	return a.recheck(g)
}

func (a *access) recheck(g *guard) error {
	for i, need := range g.needs {
		if i > 0 && need == (auth.Need{}) {
			continue
		}
		if err := a.authorize(need); err != nil {
			return err
		}
	}
	g.generation = a.catalog.Generation()
	return nil
}

func (a *access) authorize(need auth.Need) error { return a.directory.Authorize(a.subject, need) }
func (a *access) allows(need auth.Need) bool     { return a.directory.Allows(a.subject, need) }
func (a *access) owns(d *object.Def) bool {
	_, ok := a.temporaries[d.ID]
	return ok
}

// temporaryNeed is what it takes to make a temporary queue or topic without
// naming a model.
var temporaryNeed = auth.OnQueue(auth.Get, object.DefaultModelQueue)

// queueNeed is what it takes to use the queue of that name, whether or not there
// is one. An alias or a model answers for itself, not for what it leads to.
func (a *access) queueNeed(right auth.Rights, name string) auth.Need {
	if a.isOpenTemporary(object.QLocal, name, right == auth.Put) {
		return auth.Need{}
	}
	return auth.OnQueue(right, name)
}

// topicNeed is the same for a topic string.
func (a *access) topicNeed(right auth.Rights, topic string) auth.Need {
	if a.isOpenTemporary(object.Topic, topic, right == auth.Publish) {
		return auth.Need{}
	}
	return auth.OnTopicString(right, topic)
}

// isOpenTemporary is true if a name needs no right. A temporary queue or topic is its maker's,
// and takes replies from whoever was told its name; anyone may learn that it has gone.
func (a *access) isOpenTemporary(kind object.Kind, name string, sending bool) bool {
	def := a.catalog.Def(kind, name)
	return catalog.IsDynamicName(name) && (def == nil || catalog.IsTemporary(def) && (sending || a.owns(def)))
}

// subscriptionGuard is for using, replacing or deleting a subscription that exists.
// Another user's takes the right to resume as well.
func (a *access) subscriptionGuard(q *catalog.Queue) guard {
	topic := q.Subscriber.Topic
	g := guardOf(a.topicNeed(auth.Subscribe, topic))
	if name := q.Subscriber.Destination; name != "" {
		g.needs[1] = auth.OnQueue(auth.Get, name)
	}
	switch owner := q.Def.Text("SUBUSER"); {
	case owner == a.subject.User:
	case q.Def.Text("VARUSER") == "FIXED":
		g.needs[2] = auth.Need{Admin: "use another user's subscription that has VARUSER(FIXED)"}
	case owner != "":
		g.needs[2] = auth.OnTopicString(auth.Resume, topic)
	}
	return g
}
func (a *access) mayUse(q *catalog.Queue) error {
	g := a.subscriptionGuard(q)
	return a.recheck(&g)
}

// mayKnow returns a test of whether the session has that right on a queue, and so may be told its name.
func (a *access) mayKnow(right auth.Rights) func(name string) bool {
	return func(name string) bool { return a.allows(auth.OnQueue(right, name)) }
}
