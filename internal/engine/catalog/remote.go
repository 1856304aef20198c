package catalog

import (
	"cmp"
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
)

// Destination is a queue on another queue manager.
type Destination struct{ Queue, QMgr string }

func (d Destination) IsZero() bool { return d.QMgr == "" }

func (d Destination) String() string { return "queue " + d.Queue + " on " + d.QMgr }

// maxPath bounds the definitions that a name leads through.
const maxPath = 16

// IsSelf reports whether a queue manager's name, which may be blank, is this one's own.
func (c *Catalog) IsSelf(qmgr string) bool { return qmgr == "" || qmgr == c.Name }

// Gates names the queues on the route to a queue manager that answer for all of it: the one
// that has its name, and its transmission queue. here says that it is this one, or an alias of it.
func (c *Catalog) Gates(qmgr string) (queues []string, here bool) {
	var t Target
	if c.leave(&t, Destination{QMgr: qmgr}) == nil && t.Queue == nil {
		return nil, true
	}
	if c.Def(object.QLocal, qmgr) != nil {
		queues = append(queues, qmgr)
	}
	if t.Queue != nil {
		queues = append(queues, t.Queue.Def.Name)
	}
	return queues, false
}

// ResolveAt is Resolve for a queue on any queue manager, whose name is resolved first.
func (c *Catalog) ResolveAt(qmgr, name string) (t Target, err error) {
	if err = object.CheckName(name); err == nil {
		err = c.resolveAt(&t, Destination{name, qmgr})
	}
	return t, err
}

func (c *Catalog) resolveAt(t *Target, to Destination) error {
	if err := c.leave(t, to); err != nil || t.Queue != nil {
		return err
	}
	return c.resolveHere(t, to.Queue)
}

// followRemote resolves a QREMOTE that has been named as a queue.
func (c *Catalog) followRemote(t *Target, def *object.Def) error {
	to := Destination{def.Text("RNAME"), def.Text("RQMNAME")}
	switch err := t.pass(def); {
	case err != nil:
		return err
	case to.Queue == "":
		return reason.RemoteQueueNameError.Errorf("QREMOTE %s has no RNAME, so it stands for a queue manager and not for a queue; give it one, or put to %s", def.Name, address.OfQueue(def.Name, "NAME"))
	case c.IsSelf(to.QMgr):
		return reason.UnknownRemoteQMgr.Errorf("QREMOTE %s has RQMNAME(%s), which is not another queue manager; name one, or use a QALIAS for a queue on %s", def.Name, quoted(to.QMgr), c.Name)
	case def.Text("XMITQ") != "":
		return c.transmit(t, to, def.Text("XMITQ"), namedXmitQ)
	}
	return c.resolveAt(t, to)
}

// leave follows the aliases of a destination's queue manager, and sets t.Queue to the
// transmission queue that leads there. It leaves that nil if it is this queue manager.
func (c *Catalog) leave(t *Target, to Destination) error {
	for !c.IsSelf(to.QMgr) {
		def := c.Def(object.QLocal, to.QMgr)
		switch {
		case def == nil, len(t.Path) > 0 && def == t.Path[len(t.Path)-1]: // a definition may name itself
			return c.transmitByDefault(t, to)
		case def.Kind != object.QRemote:
			return c.transmit(t, to, def.Name, namedXmitQ)
		case def.Text("RNAME") != "":
			return reason.UnknownRemoteQMgr.Errorf("%s is used as a queue manager's name, and QREMOTE %[1]s has an RNAME; clear that to make it a queue manager alias", def.Name)
		}
		if err := t.pass(def); err != nil {
			return err
		}
		if to.QMgr = def.Text("RQMNAME"); !c.IsSelf(to.QMgr) && def.Text("XMITQ") != "" {
			return c.transmit(t, to, def.Text("XMITQ"), namedXmitQ)
		}
	}
	return nil
}

func (t *Target) pass(def *object.Def) error {
	if slices.Contains(t.Path, def) || len(t.Path) == maxPath {
		return reason.UnknownRemoteQMgr.Errorf("the definitions that begin with %s lead in a circle, or through more than %d; alter %v %s", t.Path[0].Name, maxPath, def.Kind, def.Name)
	}
	t.Path = append(t.Path, def)
	return nil
}

// xmitQRole is how a transmission queue was chosen, with IBM's reasons for its faults.
type xmitQRole struct {
	name                 string
	unknown, kind, usage reason.Code
}

var (
	namedXmitQ   = xmitQRole{"transmission queue", reason.UnknownXmitQ, reason.XmitQTypeError, reason.XmitQUsageError}
	defaultXmitQ = xmitQRole{"default transmission queue", reason.UnknownDefXmitQ, reason.DefXmitQTypeError, reason.DefXmitQUsageError}
)

func (c *Catalog) transmitByDefault(t *Target, to Destination) error {
	if err := object.CheckName(to.QMgr); err != nil {
		return err
	}
	if c.Limits.DefaultXmitQ == "" {
		return reason.UnknownRemoteQMgr.Errorf("this is %s, and it has no route to queue manager %s; check that name and its case, or make one with DEFINE QLOCAL(%s) USAGE(XMITQ) and a channel",
			c.Name, to.QMgr, quoted(to.QMgr))
	}
	return c.transmit(t, to, c.Limits.DefaultXmitQ, defaultXmitQ)
}

func (c *Catalog) transmit(t *Target, to Destination, name string, role xmitQRole) error {
	switch def := c.Def(object.QLocal, name); {
	case def == nil:
		return role.unknown.Errorf("the %s for %s is %s, which does not exist on %s; make it with DEFINE QLOCAL(%s) USAGE(XMITQ)", role.name, to.QMgr, name, c.Name, quoted(name))
	case def.Kind != object.QLocal || IsTemporary(def):
		return role.kind.Errorf("the %s for %s is %s, which is not a permanent local queue of %s; name one that has USAGE(XMITQ)", role.name, to.QMgr, name, c.Name)
	case !c.queues[def.ID].Transmits:
		return role.usage.Errorf("the %s for %s is %s, which has USAGE(NORMAL); name another, or use ALTER QLOCAL(%s) USAGE(XMITQ)", role.name, to.QMgr, name, quoted(name))
	default:
		t.Queue, t.Remote = c.queues[def.ID], to
		return nil
	}
}

// Forwards refuses to send on a message that has crossed that many channels.
func (c *Catalog) Forwards(hops int, to Destination) error {
	if hops < c.Limits.MaxHops {
		return nil
	}
	return reason.TooManyHops.Errorf("a message for %v has crossed %d channels, which is the limit of %s; look for a circle in the routes to %s, or raise the limit with ALTER QMGR MAXHOPS(n)",
		to, hops, c.Name, to.QMgr)
}

// ReplyAddress is what a message's reply-to becomes when it leaves: an address that means the
// same on any queue manager. It is "" if the message's own needs no change.
func (c *Catalog) ReplyAddress(msg *message.Message) string {
	text := msg.ReplyTo()
	if topic, _ := msg.JMSTopic(message.JMSReplyToAnnotation); topic || text == "" {
		return ""
	}
	a, err := c.Address(text)
	if topic := c.Def(object.Topic, a.Name); err != nil || a.Topic || a.QMgr != "" || topic != nil && IsTemporary(topic) {
		return ""
	}
	a.QMgr = c.Name
	if alias := c.Def(object.QLocal, a.Name); alias != nil && alias.Kind == object.QRemote {
		a.Name, a.QMgr = cmp.Or(alias.Text("RNAME"), a.Name), cmp.Or(alias.Text("RQMNAME"), c.Name)
	}
	return a.URI()
}

// remoteNames are those that a definition gives to what is elsewhere, or leads there.
func remoteNames(def *object.Def) []string {
	switch def.Kind {
	case object.QMgr:
		return []string{def.Text("DEFXMITQ")}
	case object.QRemote:
		return []string{def.Text("RNAME"), def.Text("RQMNAME"), def.Text("XMITQ")}
	}
	return nil
}

// countRoutes adds a definition to the counts of what it sends elsewhere or, with n of -1, removes it.
func (c *Catalog) countRoutes(def *object.Def, n int) {
	if q := c.queues[def.ID]; q != nil && q.Transmits {
		c.xmitQs += n
	}
	for _, name := range remoteNames(def) {
		c.remoteNames.add(name, n)
	}
	c.streamNames.add(def.Attrs["STREAMQ"], n)
}

// nameCounts says how many definitions have each name. It leaves out the blank one.
type nameCounts map[string]int

func (c nameCounts) add(name string, n int) {
	if name == "" {
		return
	}
	if c[name] += n; c[name] == 0 {
		delete(c, name)
	}
}

// HasXmitQs reports whether any message can leave for another queue manager.
func (c *Catalog) HasXmitQs() bool { return c.xmitQs > 0 }

// InTransit reports whether the queue would hold the message for a channel to take.
func InTransit(q *Queue, msg *message.Message) bool {
	if !q.Transmits {
		return false
	}
	_, has := msg.Transmission()
	return has
}
