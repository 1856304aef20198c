package address

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/model/message"
)

// Overrides are what a URI's options say about each message that is put to it. As
// in IBM MQ, they prevail over the message. The zero value changes nothing.
type Overrides struct {
	persistence *message.Persistence
	priority    *uint8
	lifetime    *int64 // milliseconds; 0 is unlimited
}

// Apply changes a message that is being put at that time.
func (o *Overrides) Apply(m *message.Meta, now int64) {
	if o.persistence != nil {
		m.Persistence = *o.persistence
	}
	if o.priority != nil {
		m.Priority = *o.priority
	}
	if o.lifetime != nil {
		if m.Expiry = 0; *o.lifetime > 0 {
			m.Expiry = now + *o.lifetime
		}
	}
}

// IBM's values for "as the application says" and "as the queue says".
const (
	asApplication = -2
	asQueue       = -1
)

// alreadySo lists the values of other options that describe what keelq does anyway.
// Those that allow something are met by not doing it, and no MQRFH2 is ever added.
var alreadySo = map[string][]string{
	"targetclient":         {"0", "1"},
	"ccsid":                {"0", "1208"},
	"encoding":             {"273", "546"},
	"failifquiesce":        {"0", "1"},
	"putasyncallowed":      {"-1", "0", "1"},
	"readaheadallowed":     {"-1", "0", "1"},
	"readaheadclosepolicy": {"1", "2"},
	"mdreadenabled":        {"false"},
	"mdwriteenabled":       {"false"},
	"mdmessagecontext":     {"0"},
	"messagebody":          {"0", "2"},
	"brokerversion":        {"1"},
	"wildcardformat":       {"0"},
}

func parseOptions(text string) (o Overrides, err error) {
	for option := range strings.FieldsFuncSeq(text, func(c rune) bool { return c == '&' }) {
		name, value, _ := strings.Cut(strings.ToLower(option), "=")
		if !o.set(name, value) {
			return o, fmt.Errorf("keelq cannot honour its option %.60q; remove that", option)
		}
	}
	return o, nil
}

func (o *Overrides) set(name, value string) bool {
	n, err := strconv.ParseInt(value, 10, 48)
	switch {
	case name != "persistence" && name != "priority" && name != "expiry":
		return slices.Contains(alreadySo[name], value)
	case err != nil:
		return false
	case n == asApplication:
	case name == "persistence" && n == asQueue:
		o.persistence = new(message.AsQueue)
	case name == "persistence" && n == 1:
		o.persistence = new(message.NonPersistent)
	case name == "persistence" && (n == 2 || n == 3): // 3 asks for less: to outlast a clean stop
		o.persistence = new(message.Persistent)
	case name == "priority" && n == asQueue:
		o.priority = new(uint8(message.DefaultPriority))
	case name == "priority" && n >= 0 && n <= message.MaxPriority:
		o.priority = new(uint8(n))
	case name == "expiry" && n >= 0:
		o.lifetime = &n
	default:
		return false
	}
	return true
}
