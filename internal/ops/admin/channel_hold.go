package admin

import (
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// A channel may have an exit, or another rule that keelq does not enforce, so that its definition
// survives a move from IBM MQ. It is then stopped, and nothing starts it.

// unenforced is blank for a channel that has no such rule.
func unenforced(def *object.Def) string {
	var rules []string
	for _, attr := range object.Attrs(object.Channel) {
		if attr.EffectOf(def.Text(attr.Name)) == object.Refused {
			rules = append(rules, fmt.Sprintf("%s (%s)", attr.Name, attr.Help))
		}
	}
	return strings.Join(rules, " and ")
}

// holdChannel refuses to give such a rule to a channel that may be in use. old has no name if def is new.
func holdChannel(old, def *object.Def) (*object.Def, error) {
	switch rules := unenforced(def); {
	case rules == "":
		return def, nil
	case old.Name != "" && old.Text(object.ChannelState) != object.ChannelStopped:
		return nil, reason.NotSupported.Errorf("nothing was changed, because channel %s would go on without its %s; leave that out, or stop the channel first", def.Name, rules)
	}
	return def.With(map[string]string{object.ChannelState: object.ChannelStopped}), nil
}

func mayRun(def *object.Def) error {
	if rules := unenforced(def); rules != "" {
		return reason.NotSupported.Errorf("running channel %s, which has %s; if it can do without, remove that with ALTER CHANNEL", def.Name, rules)
	}
	return nil
}
