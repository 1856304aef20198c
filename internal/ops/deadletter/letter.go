package deadletter

import (
	"cmp"
	"strconv"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/ops/msgfile"
)

// letter is a dead letter, with what IBM's message descriptor would say of it.
type letter struct {
	message.DeadLetter
	msg         *message.Message
	destination engine.Origin
	here        string // this queue manager
}

func readLetter(m *message.Message, here string) (*letter, bool) {
	facts, is := m.DeadLetter()
	return &letter{facts, m, engine.OriginOf(&facts), here}, is
}

// described returns a field of the descriptor that the message was imported with, if it was.
func (l *letter) described(tag string) string { return msgfile.KeptField(l.msg, tag) }

func (l *letter) describedNumber(tag string, otherwise int) int {
	if n, err := strconv.Atoi(l.described(tag)); err == nil {
		return n
	}
	return otherwise
}

func (l *letter) applicationName() string {
	property := l.msg.Property("JMSXAppID")
	return cmp.Or(l.described("PAN"), property.Str())
}

func (l *letter) format() string {
	if kept := l.described("FMT"); kept != "" || l.msg.BodyKind() != message.Text {
		return kept
	}
	return formats["MQFMT_STRING"]
}

// messageType follows IBM's JMS, for which a message with somewhere to reply to is a request.
func (l *letter) messageType() int {
	if l.replyTo().Name != "" {
		return l.describedNumber("MST", request)
	}
	return l.describedNumber("MST", datagram)
}

func (l *letter) persistence() int {
	if l.msg.Persistence == message.Persistent {
		return 1
	}
	return 0
}

// user is who the sender says it is.
func (l *letter) user() string {
	field := l.msg.Standard(message.StandardUserID)
	switch id := field.Any().(type) {
	case []byte:
		return string(id)
	case string:
		return id
	}
	return ""
}

// replyTo has no Name unless replies are to go to a queue.
func (l *letter) replyTo() engine.Origin {
	field := l.msg.Standard(message.StandardReplyTo)
	a, err := address.Parse(field.Str(), false)
	if err != nil || a.Topic || a.Name == "" {
		return engine.Origin{QMgr: l.described("RTM")}
	}
	return engine.Origin{Name: a.Name, QMgr: cmp.Or(a.QMgr, l.described("RTM"), l.QMgr, l.here)}
}

// target is where a rule that puts sends the letter.
func (r *Rule) target(l *letter) engine.Origin {
	if r.Action == Retry {
		return l.destination
	}
	to := engine.Origin{Name: r.forwardQueue, QMgr: r.forwardQMgr}
	switch r.forwardQueue {
	case destQueue:
		to.Name, to.Subscription = l.destination.Name, l.Subscription
	case replyQueue:
		to.Name = l.replyTo().Name
	}
	switch r.forwardQMgr {
	case destQMgr:
		to.QMgr = l.DestQMgr
	case replyQMgr:
		to.QMgr = l.replyTo().QMgr
	case "":
		to.QMgr = l.here
	}
	return to
}
