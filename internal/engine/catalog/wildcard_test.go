package catalog

import (
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/testkit"
)

func TestATopicBlocksWildcardsAboveIt(t *testing.T) {
	definitions := []string{
		"TOPIC SYSTEM.BASE.TOPIC WILDCARD=BLOCK", "TOPIC BALL TOPICSTR=sport/ball WILDCARD=BLOCK",
		"TOPIC OPEN TOPICSTR=sport/ball/open", "TOPIC PAY TOPICSTR=sport/ball/pay WILDCARD=BLOCK",
	}
	for pattern := range strings.FieldsSeq("# sport/# sport/+ +/ball/# sport/#/open sport/ball/# sport/ball/+ sport/ball/pay") {
		definitions = append(definitions, "SUB "+pattern+" TOPICSTR="+pattern)
	}
	c := catalogOf(definitions...)
	reached := func(topic string) string {
		var names []string
		for _, r := range testkit.Must(c.Routes(topic, 1, "")) {
			names = append(names, r.Queue.Def.Name)
		}
		return strings.Join(names, " ")
	}
	for topic, subscriptions := range map[string]string{
		"sport/ballet":     "# sport/# sport/+",
		"sport/ball":       "sport/ball/#",
		"sport/ball/open":  "sport/ball/# sport/ball/+",
		"sport/ball/pay":   "sport/ball/pay",
		"sport/ball/pay/x": "",
	} {
		want(t, topic, reached(topic), subscriptions)
	}
	c.Deleted(c.TopicAt("sport/ball").ID)
	want(t, "once it has gone", reached("sport/ball"), "# sport/# sport/+ +/ball/# sport/ball/#")
	want(t, "the other stays", reached("sport/ball/pay"), "sport/ball/pay")
}
