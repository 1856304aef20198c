package catalog

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/object"
)

// The names that the queue manager makes up are this and 16 hex digits. A queue
// with such a name is never created on use: if it is missing, it has been deleted.
const dynamicPrefix = "AMQ."

func IsDynamicName(name string) bool {
	digits, ok := strings.CutPrefix(name, dynamicPrefix)
	return ok && len(digits) == 16 && strings.Trim(digits, "0123456789ABCDEF") == ""
}

// DynamicName is not reused after a restart, when replies may still be on their way.
func DynamicName() string {
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	return fmt.Sprintf("%s%X", dynamicPrefix, random)
}

// Target is what a queue name stands for: a queue, a model, or else a topic string.
type Target struct {
	Alias *object.Def   // the QALIAS through which, if any
	Path  []*object.Def // all the aliases and remote queues on the way, in order
	Queue *Queue
	// Remote is the queue that is meant, if Queue is the transmission queue that leads there.
	Remote Destination
	Model  *object.Def
	Topic  string
}

// ErrNoSuchQueue is matched by the error for a valid name that is not defined.
var ErrNoSuchQueue = errors.New("does not exist")

// Resolve follows aliases and remote queues, and makes nothing.
func (c *Catalog) Resolve(name string) (t Target, err error) {
	err = c.resolveHere(&t, name)
	return t, err
}

func (c *Catalog) resolveHere(t *Target, name string) error {
	def := c.Def(object.QLocal, name)
	if def == nil || def.Kind == object.QLocal && c.queues[def.ID].deleted {
		if err := object.CheckName(name); err != nil {
			return err
		}
		if IsDynamicName(name) {
			return reason.UnknownObject.Errorf("queue %s %w on %s; a dynamic queue had that name, and a temporary one goes when its connection ends, so a requester must ask again", name, ErrNoSuchQueue, c.Name)
		}
		// Whether that one exists is not looked up, since the client may have no right to know.
		folded := ""
		if upper := strings.ToUpper(name); upper != name {
			folded = " (if MQSC defined it without quotes, it is " + upper + ")"
		}
		return reason.UnknownObject.Errorf("queue %s %w on %s; check the name and its case%s, or define it with DEFINE QLOCAL(%s)",
			name, ErrNoSuchQueue, c.Name, folded, quoted(name))
	}
	switch def.Kind {
	case object.QModel:
		t.Model = def
	case object.QLocal:
		t.Queue = c.queues[def.ID]
	case object.QRemote:
		return c.followRemote(t, def)
	default:
		return c.followAlias(t, def)
	}
	return nil
}

func (c *Catalog) followAlias(t *Target, alias *object.Def) error {
	if err := t.pass(alias); err != nil {
		return err
	}
	t.Alias = alias
	kind, baseName := object.QLocal, alias.Text("TARGET")
	if alias.Text("TARGTYPE") == "TOPIC" {
		kind = object.Topic
	}
	switch base := c.Def(kind, baseName); {
	case base == nil:
		return reason.UnknownAliasBase.Errorf("alias %s leads to '%s', which does not exist; define that, or alter the alias's TARGET", alias.Name, baseName)
	case base.Kind == object.QRemote:
		return c.followRemote(t, base)
	case base.Kind != kind:
		return reason.AliasBaseTypeError.Errorf("alias %s leads to %s, which is a %v; make its TARGET a local or remote queue, or a topic", alias.Name, baseName, base.Kind)
	case kind == object.Topic:
		t.Topic = base.Text("TOPICSTR")
	default:
		t.Queue = c.queues[base.ID]
	}
	return nil
}

// LocalQueue finds the queue of this queue manager that a name stands for.
func (c *Catalog) LocalQueue(name string) (*Queue, error) {
	t, err := c.Resolve(name)
	if err == nil && (t.Queue == nil || !t.Remote.IsZero()) {
		return nil, reason.ObjectTypeError.Errorf("%s is not a local queue or an alias of one", name)
	}
	return t.Queue, err
}

// Address returns what a client means by text where a queue's name belongs. It prefers
// a queue that is defined, so that any name can be reached.
func (c *Catalog) Address(text string) (address.Address, error) {
	if !address.IsURI(text) || c.Def(object.QLocal, text) != nil {
		return address.Address{Name: text}, nil
	}
	a, err := address.Parse(text, false)
	if whole := a.QMgr + "/" + a.Name; err == nil && !c.IsSelf(a.QMgr) && c.Def(object.QLocal, whole) != nil {
		a.QMgr, a.Name = "", whole
	}
	return a, err
}

// NearMiss names a queue that differs from a missing one only in case or blanks, if the
// client may know of it.
func (c *Catalog) NearMiss(name string, mayKnow func(name string) bool) error {
	for _, other := range c.state.QueuesLike(name) {
		if other != name && mayKnow(other) {
			return reason.UnknownObject.Errorf("queue %q does not exist on %s, but %s does; names must match in case and blanks, so use that one, or if you mean another queue, DEFINE QLOCAL(%s)",
				name, c.Name, other, quoted(name))
		}
	}
	return nil
}

// CheckNewName refuses to make a queue on first use if its name seems to mean something
// else: its messages would then lie where nobody looks.
func (c *Catalog) CheckNewName(name string, mayKnow func(name string) bool) error {
	if err := c.NearMiss(name, mayKnow); err != nil {
		return err
	}
	why := address.Suspect(name)
	if why == "" && slices.ContainsFunc(c.state.QueuesLike(name), func(other string) bool { return other != name }) {
		why = "differs from another queue's only in case"
	}
	if why == "" && c.remoteNames[name] > 0 {
		why = "is one that a QREMOTE or DEFXMITQ gives to something on the way to another queue manager"
	}
	if why == "" {
		return nil
	}
	return reason.UnknownObject.Errorf("queue %q does not exist on %s, and is not made on first use because its name %s; give a queue's plain name, or if you mean this one, DEFINE QLOCAL(%s)",
		name, c.Name, why, quoted(name))
}

// quoted is a name as MQSC takes it.
func quoted(name string) string { return "'" + strings.ReplaceAll(name, "'", "''") + "'" }

// BackoutRoute finds where poison messages go, given their queue's BOQNAME. That may be
// remote, but the dead-letter queue, which stands in for a blank one, may not.
func (c *Catalog) BackoutRoute(named string) (Route, error) {
	if named != "" {
		return c.RouteTo("", named)
	}
	q, err := c.LocalQueue(c.backoutQueue(""))
	return Route{Queue: q}, err
}

func (c *Catalog) backoutQueue(named string) string {
	return cmp.Or(named, c.Limits.DeadLetterQueue, "SYSTEM.DEAD.LETTER.QUEUE")
}

// BackoutQueues are all that are so named and exist.
func (c *Catalog) BackoutQueues() map[object.ID]bool {
	ids := map[object.ID]bool{}
	for name := range c.backoutNames {
		if to, err := c.BackoutRoute(name); err == nil {
			ids[to.Queue.Def.ID] = true
		}
	}
	return ids
}
