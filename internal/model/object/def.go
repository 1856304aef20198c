// Package object describes what a queue manager can have defined, and holds the
// one table of attributes.
package object

// Kind is a type of object. The numbers are part of the on-disk format.
type Kind uint8

// The kinds of object.
const (
	QMgr Kind = iota + 1
	QLocal
	QAlias
	QModel
	Topic
	Sub
	Listener
	// Users and authority records have no table of attributes; see package auth.
	User
	AuthRec
	Channel
	Process
	Service
	QRemote
	// ChlAuth is a channel authentication rule. It has no table of attributes either.
	ChlAuth
	AuthInfo
	NameList
	// ClntConn is a channel of that type. It may have the name of a Channel, so it is a kind of its own.
	ClntConn
)

// Verifier is the attribute of a User that must never be shown.
const Verifier = "VERIFIER"

// Namespace is the kind among whose names an object's must be unique: all
// kinds of queue share one.
func (k Kind) Namespace() Kind {
	if k == QAlias || k == QModel || k == QRemote {
		return QLocal
	}
	return k
}

// ID identifies an object. It is never reused, even after a delete.
type ID uint64

// Def is an object's definition. It is never changed once the queue manager has
// it; an ALTER makes a new one with the same ID.
type Def struct {
	ID   ID
	Kind Kind
	Name string
	// Unix milliseconds.
	Created, Altered int64
	// Attrs holds, by MQSC keyword and in MQSC's spelling, the attributes that
	// differ from the table's defaults. A default therefore never changes.
	Attrs map[string]string
}

// SubtypeAttr names the attribute that says which other attributes an object has, if its kind has one.
func (k Kind) SubtypeAttr() string {
	switch k {
	case Channel:
		return "CHLTYPE"
	case AuthInfo:
		return "AUTHTYPE"
	}
	return ""
}
