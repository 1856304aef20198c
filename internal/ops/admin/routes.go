package admin

import (
	"fmt"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
)

// sending is either of the rights that let a definition send messages to an object.
const sending = auth.Put | auth.Change

// routeNeeds keeps a definition from sending messages where its author could not: a QREMOTE
// and a DESTQMGR hand out a route, and a STREAMQ puts on the queue manager's own authority.
func (a *caller) routeNeeds(old, def *object.Def) []auth.Need {
	differs := func(attr string) bool { return isNew(old, def, attr) }
	switch def.Kind {
	case object.QRemote:
		if differs("RNAME") || differs("RQMNAME") || differs("XMITQ") {
			return a.remoteNeeds(def)
		}
	case object.Sub:
		if def.Text("DEST") != "" && (differs("DEST") || differs("DESTQMGR")) {
			return []auth.Need{a.queueAtNeed(def.Text("DESTQMGR"), def.Text("DEST"))}
		}
	case object.QAlias:
		if def.Text("TARGTYPE") == "TOPIC" && (differs("TARGET") || differs("TARGTYPE")) && a.m.Routes().IsStreamedTo(def.Name) {
			return []auth.Need{a.publishNeed(def.Text("TARGET"))}
		}
	case object.QLocal, object.QModel:
		if def.Text("STREAMQ") != "" && differs("STREAMQ") {
			return a.streamNeeds(def)
		}
	}
	return nil
}

func isNew(old, def *object.Def, attr string) bool {
	return old == nil || old.Text(attr) != def.Text(attr)
}

func (a *caller) remoteNeeds(def *object.Def) []auth.Need {
	qmgr, queue, xmitQ := def.Text("RQMNAME"), def.Text("RNAME"), def.Text("XMITQ")
	_, here := a.m.Routes().Gates(qmgr)
	switch self := qmgr == "" || qmgr == a.Name(); {
	case xmitQ != "" && !self:
		return []auth.Need{auth.OnQueue(sending, xmitQ)}
	case queue != "" && self: // only a reply alias
		return nil
	case queue == "" && here: // through which a QREMOTE would reach any local queue
		return []auth.Need{auth.OnQMgr(auth.Change)}
	}
	return []auth.Need{a.queueAtNeed(qmgr, queue)}
}

// queueAtNeed is what it takes to have messages sent to a queue of that queue manager.
func (a *caller) queueAtNeed(qmgr, queue string) auth.Need {
	gates, here := a.m.Routes().Gates(qmgr)
	if here {
		return auth.OnQueue(sending, queue)
	}
	return auth.OnRoute(sending, qmgr, gates, a.allows)
}

func (a *caller) streamNeeds(def *object.Def) []auth.Need {
	target := def.Text("STREAMQ")
	needs := []auth.Need{auth.OnQueue(sending, target)}
	if alias := a.m.Object(object.QAlias, target); alias != nil && alias.Kind == object.QAlias && alias.Text("TARGTYPE") == "TOPIC" {
		needs = append(needs, a.publishNeed(alias.Text("TARGET")))
	}
	if def.Name == def.Kind.Template() {
		needs = append(needs, auth.Need{Admin: "have the messages of all new queues copied"})
	}
	return needs
}

// publishNeed is for a topic object, which need not exist.
func (a *caller) publishNeed(name string) auth.Need {
	if topic := a.m.Object(object.Topic, name); topic != nil {
		return auth.OnTopicString(auth.Publish, topic.Text("TOPICSTR"))
	}
	return auth.Need{AnyOf: auth.Publish, Type: auth.Topic, Name: name}
}

// checkRoutes refuses what can never work, and warns of what cannot yet. It follows the check of rights,
// since it speaks of other objects.
func (a *Admin) checkRoutes(old, def *object.Def, given map[string]string, change *Change) error {
	changed := func(attr string) bool { return isNew(old, def, attr) }
	switch def.Kind {
	case object.QMgr:
		if to, _ := a.m.Routes().Find("", def.Text("DEADQ")); changed("DEADQ") && !to.Remote.IsZero() {
			return reason.ObjectTypeError.Errorf("DEADQ(%s) leads to %v, and what a channel cannot send could not go there; name a local queue", def.Text("DEADQ"), to.Remote)
		}
	case object.Sub:
		if given["DEST"]+given["DESTQMGR"] != "" && def.Text("DEST") != "" {
			a.warnOfDestination(def, change)
		}
	case object.QLocal, object.QModel:
		if def.Text("STREAMQ") != "" && (changed("STREAMQ") || changed("USAGE")) {
			return a.checkStream(def, change)
		}
	}
	return nil
}

func (a *Admin) warnOfDestination(sub *object.Def, change *Change) {
	qmgr, dest := sub.Text("DESTQMGR"), sub.Text("DEST")
	if _, here := a.m.Routes().Gates(qmgr); here && a.m.Object(object.QLocal, dest) == nil {
		change.Warnings = append(change.Warnings, fmt.Sprintf("queue %s does not exist; publications that match this subscription fail until it is defined", dest))
	} else if _, err := a.m.Routes().Find(qmgr, dest); err != nil {
		change.Warnings = append(change.Warnings, "publications that match this subscription fail for now: "+reason.Text(err))
	}
}

func (a *Admin) checkStream(def *object.Def, change *Change) error {
	const instead = "a copy is never copied again; for several copies, stream to an alias of a topic"
	target := def.Text("STREAMQ")
	to, err := a.m.Routes().Find("", target)
	switch {
	case def.Text("USAGE") == "XMITQ":
		return reason.OptionsError.Errorf("%s cannot have both USAGE(XMITQ) and a STREAMQ; stream the queues that its messages are for", def.Name)
	case target == def.Name || to.Def != nil && to.Def.Name == def.Name:
		return reason.OptionsError.Errorf("STREAMQ(%s) leads back to %s itself; name another queue", target, def.Name)
	case a.m.Routes().IsStreamedTo(def.Name):
		return reason.OptionsError.Errorf("%s cannot have a STREAMQ, because it is another queue's, and %s", def.Name, instead)
	case err != nil && def.Text("STRMQOS") == "MUSTDUP":
		change.Warnings = append(change.Warnings, fmt.Sprintf("puts to %s fail for now: %s", def.Name, reason.Text(err)))
	case err != nil:
		change.Warnings = append(change.Warnings, fmt.Sprintf("messages on %s are not copied for now: %s", def.Name, reason.Text(err)))
	case to.Def == nil || !to.Remote.IsZero():
	case to.Def.Kind == object.QModel:
		return reason.OptionsError.Errorf("STREAMQ(%s) is a model queue, which holds no messages; name a local, alias or remote queue", target)
	case to.Def.Text("USAGE") == "XMITQ":
		return reason.OptionsError.Errorf("STREAMQ(%s) is a transmission queue; name a QREMOTE instead", target)
	case to.Def.Text("STREAMQ") != "":
		return reason.OptionsError.Errorf("STREAMQ(%s) has a STREAMQ of its own, and %s", target, instead)
	}
	return nil
}
