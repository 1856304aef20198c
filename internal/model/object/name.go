package object

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
)

// MaxNameBytes is the length of the longest object name.
const MaxNameBytes = 255

// Kinds lists every kind that DEFINE and ALTER apply to, each before those that may refer to it.
var Kinds = []Kind{QMgr, QLocal, QModel, QRemote, QAlias, Topic, Sub, Listener, Channel, ClntConn, Process, Service, NameList, AuthInfo}

var kindNames = map[Kind]string{
	QMgr: "QMGR", QLocal: "QLOCAL", QAlias: "QALIAS", QModel: "QMODEL", QRemote: "QREMOTE", Topic: "TOPIC", Sub: "SUB",
	Listener: "LISTENER", User: "USER", AuthRec: "AUTHREC", ChlAuth: "CHLAUTH",
	Channel: "CHANNEL", ClntConn: "CLNTCONN", Process: "PROCESS", Service: "SERVICE", NameList: "NAMELIST", AuthInfo: "AUTHINFO",
}

// String is the kind's MQSC keyword.
func (k Kind) String() string {
	if name, ok := kindNames[k]; ok {
		return name
	}
	return fmt.Sprintf("KIND%d", uint8(k))
}

// ParseKind is the reverse of String for Kinds, in any letter case.
func ParseKind(keyword string) (Kind, bool) {
	for _, kind := range Kinds {
		if strings.EqualFold(kindNames[kind], keyword) {
			return kind, true
		}
	}
	return 0, false
}

// MarshalText makes a kind its keyword in JSON.
func (k Kind) MarshalText() ([]byte, error) { return []byte(kindNames[k]), nil }

// UnmarshalText is the reverse of MarshalText.
func (k *Kind) UnmarshalText(keyword []byte) error {
	var known bool
	if *k, known = ParseKind(string(keyword)); !known && len(keyword) > 0 {
		return reason.ObjectTypeError.Errorf("%.40q is not a type of object; give one of %v", keyword, Kinds)
	}
	return nil
}

// CheckName reports why name cannot be an object's, if it cannot.
func CheckName(name string) error {
	switch {
	case name == "":
		return reason.ObjectNameError.Errorf("the name is empty; give 1 to %d bytes", MaxNameBytes)
	case len(name) > MaxNameBytes:
		return reason.ObjectNameError.Errorf("the name that starts %.32q has %d bytes; give at most %d", name, len(name), MaxNameBytes)
	case !Printable(name):
		return reason.ObjectNameError.Errorf("the name %q is not printable UTF-8; remove its control characters and stray bytes", name)
	}
	return nil
}

// Printable reports whether s is UTF-8 that cannot break a line or steer a terminal.
func Printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(c rune) bool { return !unicode.IsGraphic(c) })
}
