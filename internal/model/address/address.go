// Package address reads what clients write where a queue's name or a topic string
// belongs: a plain name, or a URI as IBM's JMS classes take it.
package address

import (
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
)

const (
	queueScheme = "queue://"
	topicScheme = "topic://"
)

// Address is a queue or a topic string.
type Address struct {
	Name  string
	Topic bool
	// QMgr is the queue manager that a queue's URI names, if it names one.
	QMgr string
	Overrides

	options string // as they were written
}

// A queue manager's name may have a slash, which in a URI would end it.
var (
	qmgrEscaper   = strings.NewReplacer("%", "%25", "/", "%2F")
	qmgrUnescaper = strings.NewReplacer("%25", "%", "%2F", "/")
)

// OfQueue is the URI of a queue on that queue manager.
func OfQueue(qmgr, name string) string { return queueScheme + qmgrEscaper.Replace(qmgr) + "/" + name }

// URI is a queue's address as Parse reads it.
func (a *Address) URI() string {
	if a.options == "" {
		return OfQueue(a.QMgr, a.Name)
	}
	return OfQueue(a.QMgr, a.Name) + "?" + a.options
}

// IsURI reports whether Parse would do more than take text as a name.
func IsURI(text string) bool { return hasScheme(text, queueScheme) || IsTopicURI(text) }

// IsTopicURI reports whether text stands for a topic, wherever it is given.
func IsTopicURI(text string) bool { return hasScheme(text, topicScheme) }

func hasScheme(text, scheme string) bool {
	return len(text) >= len(scheme) && strings.EqualFold(text[:len(scheme)], scheme)
}

// Parse reads these forms, each URI with or without "?option=value&…".
//
//	ORDERS   queue://ORDERS   queue:///ORDERS   queue://QM1/ORDERS
//	topic://prices/eur   topic:///prices/eur
//
// A plain name is a topic string if topic is set.
func Parse(text string, topic bool) (a Address, err error) {
	if !IsURI(text) {
		return Address{Name: text, Topic: topic}, checkTopicSyntax(text, topic)
	}
	path, options, _ := strings.Cut(text[len(queueScheme):], "?")
	switch qmgr, name, hasQMgr := strings.Cut(path, "/"); {
	case IsTopicURI(text):
		a.Name, a.Topic = strings.TrimPrefix(path, "/"), true
	case topic:
		return a, reason.TopicStringError.Errorf("%.300q is a queue's address, where a topic is needed; give a topic string, or use it as a queue", text)
	case hasQMgr:
		a.Name, a.QMgr = name, qmgrUnescaper.Replace(qmgr)
	default:
		a.Name = path
	}
	a.options = options
	if a.Overrides, err = parseOptions(options); err != nil {
		return a, reason.OptionsError.Errorf("the address %.300q cannot be used: %w", text, err)
	}
	return a, nil
}

// NotAQueue refuses a get from a topic's URI.
func NotAQueue(text string) error {
	return reason.ObjectTypeError.Errorf("%.300q is a topic, which holds no messages; subscribe to it instead", text)
}

// Split returns the queue manager and the queue that an address names. Anything but a
// queue's URI is taken for a name as it stands, with no queue manager.
func Split(text string) (qmgr, name string) {
	if a, err := Parse(text, false); err == nil && !a.Topic {
		return a.QMgr, a.Name
	}
	return "", text
}
