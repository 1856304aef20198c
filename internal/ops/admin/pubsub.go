package admin

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// maxTopicBytes is the longest topic string that can be published on.
const maxTopicBytes = 10240

func (a *Admin) checkTopic(old, def *object.Def) error {
	if err := checkTopicString(old, def); err != nil || old != nil {
		return err
	}
	topic := def.Text("TOPICSTR")
	if slices.ContainsFunc(strings.Split(topic, "/"), func(level string) bool { return level == "#" || level == "+" }) {
		return reason.TopicStringError.Errorf("TOPICSTR %.80q has a wildcard level; only a subscription's may", topic)
	}
	if other := a.m.TopicAt(topic); other != nil && topic != "" {
		return reason.TopicStringError.Errorf("TOPIC %s already has TOPICSTR %.80q; alter that topic, or choose another string", other.Name, topic)
	}
	return nil
}

func checkTopicString(old, def *object.Def) error {
	topic := def.Text("TOPICSTR")
	system := def.Name == def.Kind.Template() || (def.Kind == object.Topic && def.Name == object.BaseTopic)
	switch {
	case system && topic != "":
		return reason.TopicStringError.Errorf("%s can have no topic string; define another %v for it", def.Name, def.Kind)
	case !system && topic == "":
		return reason.TopicStringError.Errorf("%v %s needs a topic string; add TOPICSTR('...')", def.Kind, def.Name)
	case len(topic) > maxTopicBytes || !utf8.ValidString(topic):
		return reason.TopicStringError.Errorf("the topic string of %v %s is not valid; give at most %d bytes of UTF-8", def.Kind, def.Name, maxTopicBytes)
	}
	return unchanged(old, def, "TOPICSTR")
}

func unchanged(old, def *object.Def, attrs ...string) error {
	for _, attr := range attrs {
		if old != nil && old.Text(attr) != def.Text(attr) {
			return reason.OptionsError.Errorf("%v %s has %s %.80q, which cannot change; delete it and define it again", def.Kind, def.Name, attr, old.Text(attr))
		}
	}
	return nil
}

// resolveSub returns the subscription as it is stored. TOPICOBJ becomes part of
// TOPICSTR, so that deleting the topic cannot change what is subscribed to, and
// DESTCLAS is only checked, since it follows from DEST.
func (a *Admin) resolveSub(old, def *object.Def, given map[string]string) (*object.Def, error) {
	topic := def.Text("TOPICSTR")
	if name := given["TOPICOBJ"]; name != "" {
		parent, err := a.expect(object.Topic, name, a.lookup(object.Topic, name))
		if err != nil {
			return nil, err
		}
		levels := []string{parent.Text("TOPICSTR"), given["TOPICSTR"]}
		topic = strings.Join(slices.DeleteFunc(levels, func(s string) bool { return s == "" }), "/")
	}
	def = def.With(map[string]string{"TOPICSTR": topic, "TOPICOBJ": "", "DESTCLAS": "MANAGED"})
	if class, ok := given["DESTCLAS"]; ok && class != destClass(def) && def.Name != object.DefaultSub {
		return nil, reason.OptionsError.Errorf("DESTCLAS(%s) does not go with DEST('%s'); PROVIDED needs a DEST, and MANAGED has none", class, def.Text("DEST"))
	}
	if err := checkTopicString(old, def); err != nil || def.Name == object.DefaultSub {
		return def, err
	}
	if old != nil && destClass(old) != destClass(def) {
		// The messages that it holds, or has delivered, would be out of its subscriber's reach.
		return nil, reason.OptionsError.Errorf("SUB %s has DESTCLAS(%s), which cannot change; delete it and define it again", def.Name, destClass(old))
	}
	return def, unchanged(old, def, "SELECTOR")
}

func destClass(sub *object.Def) string {
	if sub.Text("DEST") == "" {
		return "MANAGED"
	}
	return "PROVIDED"
}
