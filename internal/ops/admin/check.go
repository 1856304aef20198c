package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// Change is the result of a request that succeeded.
type Change struct {
	// Warnings say what the operator may not expect, such as an attribute that
	// was stored but has no effect.
	Warnings []string `json:"warnings,omitempty"`
	// Settled are warnings that an earlier request may have had, and that no longer hold.
	Settled []string `json:"-"`
}

// AboutSecurity begins a warning that a summary must put first.
const AboutSecurity = "security: "

// Check holds attributes against the table, which needs no queue manager, and
// returns them as they are stored. A rule that would not be enforced
// gives reason.NotSupported.
func Check(kind object.Kind, attrs map[string]string) (map[string]string, Change, error) {
	parsed := make(map[string]string, len(attrs))
	var change Change
	var refusals []string
	if err := lackingChannelType(kind, attrs); err != nil {
		return nil, Change{}, err
	}
	for _, name := range slices.Sorted(maps.Keys(attrs)) {
		attr := object.Lookup(kind, strings.ToUpper(name))
		if attr == nil || attr.Effect == object.ReadOnly {
			return nil, Change{}, reason.OptionsError.Errorf("%v has no attribute %.40q that can be set", kind, name)
		}
		if _, twice := parsed[attr.Name]; twice {
			return nil, Change{}, reason.OptionsError.Errorf("%s is given twice", attr.Name)
		}
		value, err := attr.Parse(attrs[name])
		if err != nil {
			return nil, Change{}, reason.OptionsError.Errorf("%w", err)
		}
		parsed[attr.Name] = value
		switch attr.EffectOf(value) {
		case object.Warned:
			warning := fmt.Sprintf("%s is stored but has no effect: %s", attr.Name, attr.Help)
			if attr.Guards {
				warning = AboutSecurity + warning
			}
			change.Warnings = append(change.Warnings, warning)
		case object.Refused:
			refusals = append(refusals, fmt.Sprintf("%s (%s)", attr.Name, attr.Help))
		}
	}
	if len(refusals) > 0 && kind == object.Channel { // which holdChannel keeps from running
		change.Warnings = append(change.Warnings, AboutSecurity+"the channel stays stopped while it has "+strings.Join(refusals, " or "))
	} else if len(refusals) > 0 {
		return nil, Change{}, reason.NotSupported.Errorf("nothing was changed, because keelq cannot honour all of it; leave out %s", strings.Join(refusals, " and "))
	}
	return parsed, change, nil
}
