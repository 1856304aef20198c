// Package auth knows who may log in and what they may do. Users and authority
// records are definitions like any other; a Directory is their index.
package auth

import (
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
)

// Rights is a set of IBM MQ's authorities. They are stored by name.
type Rights uint32

// The rights, in the order of rightNames. Those that are not exported are kept for
// the sake of IBM MQ's scripts, and allow nothing.
const (
	_ Rights = 1 << iota // ALTUSR
	Browse
	Change
	Clear
	Connect
	Create
	Control
	ControlExtended
	Delete
	Display
	Get
	Inquire
	passAll
	passID
	Publish
	Put
	Resume
	set
	SetAll
	setID
	Subscribe
	system

	everyRight = system<<1 - 1
	allAdmin   = Change | Clear | Control | ControlExtended | Delete | Display
)

var rightNames = strings.Fields("ALTUSR BROWSE CHG CLR CONNECT CRT CTRL CTRLX DLT DSP GET INQ PASSALL PASSID PUB PUT RESUME SET SETALL SETID SUB SYSTEM")

// As in IBM MQ, ALL leaves out CRT.
var rightSets = map[string]Rights{
	"NONE": 0, "ALL": everyRight &^ Create, "ALLADM": allAdmin, "ALLMQI": everyRight &^ (allAdmin | Create | system),
}

// RightKeywords lists what ParseRights accepts.
func RightKeywords() []string {
	return slices.Concat([]string{"ALL", "ALLADM", "ALLMQI", "NONE"}, rightNames)
}

// ParseRights adds up keywords, in any letter case.
func ParseRights(keywords []string) (rights Rights, err error) {
	for _, keyword := range keywords {
		word := strings.ToUpper(keyword)
		if set, ok := rightSets[word]; ok {
			rights |= set
		} else if i := slices.Index(rightNames, word); i >= 0 {
			rights |= 1 << i
		} else {
			return 0, reason.OptionsError.Errorf("%.40q is not a right; give any of %s", keyword, strings.Join(RightKeywords(), ", "))
		}
	}
	return rights, nil
}

func (r Rights) names() (names []string) {
	for i, name := range rightNames {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// String is the list as MQSC writes it.
func (r Rights) String() string {
	if r == 0 {
		return "NONE"
	}
	return strings.Join(r.names(), ",")
}

// Type is an OBJTYPE.
type Type string

// The types that keelq has objects of.
const (
	QMgr     Type = "QMGR"
	Queue    Type = "QUEUE"
	Topic    Type = "TOPIC"
	Listener Type = "LISTENER"
	// RemoteQMgr is the name of another queue manager.
	RemoteQMgr Type = "RQMNAME"
	Channel    Type = "CHANNEL"
	ClntConn   Type = "CLNTCONN"
	Process    Type = "PROCESS"
	Service    Type = "SERVICE"
	AuthInfo   Type = "AUTHINFO"
	NameList   Type = "NAMELIST"
)

// Types lists every OBJTYPE of IBM MQ.
var Types = strings.Fields("AUTHINFO CHANNEL CLNTCONN COMMINFO LISTENER NAMELIST PROCESS QMGR QUEUE RQMNAME SERVICE TOPIC")

// Exists reports whether keelq has objects of the type.
func (t Type) Exists() bool { return t != "COMMINFO" }

// Of is the part of r that means something on an object of the type.
func (t Type) Of(r Rights) Rights {
	switch t {
	case QMgr:
		return r &^ (Browse | Clear | Get | Put | Publish | Subscribe | Resume)
	case Queue:
		return r &^ (Connect | Control | ControlExtended | Publish | Subscribe | Resume | system)
	case RemoteQMgr:
		return r & (Put | Inquire | passAll | passID | SetAll | setID)
	case Topic:
		return r &^ (Browse | Connect | ControlExtended | Get | Inquire | Put | system)
	case Process, NameList:
		return r & (Change | Create | Delete | Display | Inquire | set)
	case AuthInfo:
		return r & (Change | Create | Delete | Display | Inquire)
	case ClntConn:
		return r & (Change | Create | Delete | Display)
	case Listener, Service:
		return r & (Change | Create | Control | Delete | Display)
	case Channel:
		return r & (Change | Create | Control | ControlExtended | Delete | Display)
	}
	return r
}

// Need is what an operation asks of its user. The zero Need asks only for the
// right to connect, which every other includes.
type Need struct {
	// AnyOf is met by any one of its rights.
	AnyOf Rights
	Type  Type
	// Name is an object's or, with Below, a topic string.
	Name string
	// Below lets a right on any topic object at or above the string count.
	Below bool
	// Admin names work that only administrators may do, as in "manage users".
	Admin string
}

// OnQMgr needs one of the rights on the queue manager.
func OnQMgr(anyOf Rights) Need { return Need{AnyOf: anyOf, Type: QMgr, Name: Self} }

// OnQueue needs one of the rights on a queue of any type.
func OnQueue(anyOf Rights, name string) Need { return Need{AnyOf: anyOf, Type: Queue, Name: name} }

// OnChannel needs one of the rights on a channel.
func OnChannel(anyOf Rights, name string) Need { return Need{AnyOf: anyOf, Type: Channel, Name: name} }

// OnRoute is the need for sending to any queue of another queue manager: one of the rights on one
// of the queues that lead there, if the user is allowed that, or else the right to put on its name.
func OnRoute(anyOf Rights, qmgr string, gates []string, allows func(Need) bool) Need {
	for _, gate := range gates {
		if need := OnQueue(anyOf, gate); allows(need) {
			return need
		}
	}
	return Need{AnyOf: Put, Type: RemoteQMgr, Name: qmgr}
}

// OnTopicString needs one of the rights on a topic object at or above topic.
func OnTopicString(anyOf Rights, topic string) Need {
	return Need{AnyOf: anyOf, Type: Topic, Name: topic, Below: true}
}
