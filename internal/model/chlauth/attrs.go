package chlauth

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// MaxListItems is the length of the longest USERLIST or ADDRLIST.
const MaxListItems = 1000

// Separator stands between the items of a list. A comma can be part of a user's name.
const Separator = "\n"

// matchers are the attributes that say whom a type of rule matches. The first is required.
var matchers = map[Type][]string{
	SSLPeerMap: {"SSLPEER", "SSLCERTI", "ADDRESS"}, UserMap: {"CLNTUSER", "ADDRESS"}, QMgrMap: {"QMNAME", "ADDRESS"},
	AddressMap: {"ADDRESS"}, BlockUser: {"USERLIST"}, BlockAddr: {"ADDRLIST"},
}

// choices has the default first.
var choices = map[string][]string{
	"USERSRC":  {string(Mapped), string(NoAccess), string(Channel)},
	"CHCKCLNT": {string(AsQMgr), string(RequiredOfAdmins), string(Required)},
	"WARN":     {"NO", "YES"},
}

// Choices lists the values of an attribute that has only a few.
func Choices(keyword string) []string { return choices[keyword] }

// widths are in characters, and for a list those of an item.
var widths = map[string]int{
	"CHLAUTH": object.MaxNameBytes, "QMNAME": object.MaxNameBytes, "DESCR": 64, "CUSTOM": 128, "ADDRESS": 256, "ADDRLIST": 256,
	"SSLPEER": 1024, "SSLCERTI": 1024, "CLNTUSER": 1024, "MCAUSER": 1024, "USERLIST": 1024,
}

// List is the keyword of the type's list, or "" for a map.
func (t Type) List() string {
	if t == BlockUser || t == BlockAddr {
		return matchers[t][0]
	}
	return ""
}

// Attrs lists what a rule of the type can have besides its profile and TYPE.
func (t Type) Attrs() []string {
	effect := []string{"MCAUSER", "USERSRC", "CHCKCLNT", "WARN"}
	if t.List() != "" {
		effect = []string{"WARN"}
	}
	return slices.Concat([]string{"DESCR", "CUSTOM"}, matchers[t], effect)
}

// ParseType takes any letter case.
func ParseType(text string) (Type, error) {
	t := Type(strings.ToUpper(strings.TrimSpace(text)))
	if matchers[t] == nil {
		return t, reason.OptionsError.Errorf("a rule's TYPE cannot be %.40q; give one of %v", text, Types)
	}
	return t, nil
}

// tidy returns attributes as they are stored: checked, with no blank and no default.
func tidy(profile string, given map[string]string) (map[string]string, error) {
	t, err := ParseType(given["TYPE"])
	if err != nil {
		return nil, err
	}
	attrs := map[string]string{"TYPE": string(t)}
	if attrs["CHLAUTH"], err = tidyValue("CHLAUTH", profile); err != nil {
		return nil, err
	}
	for _, keyword := range slices.Sorted(maps.Keys(given)) {
		if keyword == "TYPE" {
			continue
		}
		value, err := tidyValue(keyword, given[keyword])
		switch {
		case err != nil:
			return nil, err
		case value == "":
			continue
		case !slices.Contains(t.Attrs(), keyword):
			return nil, reason.OptionsError.Errorf("a rule of TYPE(%s) has no %.40s; it takes %s", t, keyword, strings.Join(t.Attrs(), ", "))
		}
		attrs[keyword] = value
	}
	switch profile := attrs["CHLAUTH"]; {
	case profile == "":
		return nil, reason.ObjectNameError.Errorf("the rule is for no channel; give a name, or a pattern such as 'APP.*'")
	case t == BlockAddr && profile != "*":
		return nil, reason.OptionsError.Errorf("TYPE(BLOCKADDR) acts before a channel is named; give CHLAUTH('*'), or use TYPE(ADDRESSMAP) with USERSRC(NOACCESS)")
	}
	return attrs, nil
}

func tidyValue(keyword, value string) (string, error) {
	if keyword != BlockUser.List() && keyword != BlockAddr.List() {
		return tidyItem(keyword, value)
	}
	var list []string
	for _, item := range items(value) {
		item, err := tidyItem(keyword, item)
		if err != nil {
			return "", err
		}
		if item != "" && !slices.Contains(list, item) {
			list = append(list, item)
		}
		if len(list) > MaxListItems {
			return "", reason.OptionsError.Errorf("%s would have more than %d items; use patterns, or maps with USERSRC(NOACCESS)", keyword, MaxListItems)
		}
	}
	return strings.Join(list, Separator), nil
}

func tidyItem(keyword, value string) (string, error) {
	if value = strings.TrimRight(value, " "); keyword != "DESCR" && keyword != "CUSTOM" {
		value = strings.TrimLeft(value, " ")
	}
	values, upper := choices[keyword], strings.ToUpper(value)
	switch {
	case value == "", values != nil && upper == values[0]:
		return "", nil
	case slices.Contains(values, upper), keyword == "USERLIST" && upper == Admins:
		return upper, nil
	case values != nil:
		return "", reason.OptionsError.Errorf("%s cannot be %.40q; give one of %s", keyword, value, strings.Join(values, ", "))
	case widths[keyword] == 0:
		return "", reason.OptionsError.Errorf("a rule has no attribute %.40q; see HELP SET CHLAUTH", keyword)
	case utf8.RuneCountInString(value) > widths[keyword]:
		return "", reason.OptionsError.Errorf("the %s that starts %.32q is too long; give at most %d characters", keyword, value, widths[keyword])
	case !object.Printable(value):
		return "", reason.OptionsError.Errorf("%s %.80q is not printable UTF-8; remove its control characters and stray bytes", keyword, value)
	// Scripts list names such as *NOBODY, which match nobody on purpose.
	case keyword == "CLNTUSER" && strings.Contains(value, "*"), keyword == "USERLIST" && strings.Contains(value[min(1, len(value)-1):], "*"):
		return "", reason.OptionsError.Errorf("%s takes no pattern such as %.40q; name each user, or match all with TYPE(ADDRESSMAP) ADDRESS('*')", keyword, value)
	}
	return value, nil
}

// checkMatcher refuses a rule that does not say whom it is for.
func (r *Rule) checkMatcher() error {
	if keyword := matchers[r.Type][0]; r.attrs[keyword] == "" {
		return reason.OptionsError.Errorf("a rule of TYPE(%s) needs %s; add it", r.Type, keyword)
	}
	return nil
}

// checkEffect refuses a rule that would not do all that it says.
func (r *Rule) checkEffect() error {
	fault := ""
	switch {
	case r.checkMatcher() != nil:
		return r.checkMatcher()
	case r.Source == Mapped && r.MCAUser == "":
		fault = "maps to nobody; add MCAUSER, or give USERSRC(CHANNEL) or USERSRC(NOACCESS)"
	case r.Source != Mapped && r.MCAUser != "":
		fault = "would not use its MCAUSER; leave that out, or give USERSRC(MAP)"
	case r.Source != NoAccess && r.Warn:
		fault = "refuses nobody, so has nothing to warn of; leave out WARN(YES), or give USERSRC(NOACCESS)"
	case r.Type == QMgrMap && r.Check != AsQMgr:
		fault = "is for queue managers, and CHCKCLNT for clients; leave that out"
	case len(r.issuer) > 0 && r.issuer[0].field == serialNumber:
		fault = "would never apply, since an issuer's name has no SERIALNUMBER; put that in SSLPEER"
	default:
		return nil
	}
	return reason.OptionsError.Errorf("%v %s", r, fault)
}
