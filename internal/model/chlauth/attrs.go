package chlauth

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
)

// A USERLIST or ADDRLIST is kept short enough for one command of a dump.
const (
	maxListItems = 1000
	maxListBytes = 64 << 10 // with each item's quotes and comma
)

// Separator stands between the items of a list. A comma can be part of a user's name.
const Separator = "\n"

// matchers are the attributes that say whom a type of rule matches. The first is required.
var matchers = map[Type][]string{
	SSLPeerMap: {"SSLPEER", "SSLCERTI", "ADDRESS"}, UserMap: {"CLNTUSER", "ADDRESS"}, QMgrMap: {"QMNAME", "ADDRESS"},
	AddressMap: {"ADDRESS"}, BlockUser: {"USERLIST"}, BlockAddr: {"ADDRLIST"},
}

// Attrs are the attributes of rules, in the order in which IBM MQ shows them. The Max of a list is an item's.
var Attrs = []*object.Attr{
	{Name: "TYPE", Type: object.Keyword, Keywords: strings.Fields("SSLPEERMAP USERMAP QMGRMAP ADDRESSMAP BLOCKUSER BLOCKADDR"), Help: "What the rule matches"},
	{Name: "DESCR", Max: 64, Help: "Description"},
	{Name: "CUSTOM", Max: 128, Effect: object.Kept, Help: "Reserved by IBM MQ"},
	{Name: "SSLPEER", Max: 1024, Help: "The subject of the caller's certificate, as in 'CN=hq*,O=Example'"},
	{Name: "SSLCERTI", Max: 1024, Help: "The issuer of the caller's certificate"},
	{Name: "ADDRESS", Max: 256, Help: "The caller's IP address, with * and ranges, as in '10.1.2.1-20'"},
	{Name: "CLNTUSER", Max: 1024, Help: "The user that a client has logged in as"},
	{Name: "QMNAME", Max: object.MaxNameBytes, Help: "The name of the queue manager that calls, which may have *"},
	{Name: "ADDRLIST", Max: 256, Help: "The IP addresses whose connections are closed at once"},
	{Name: "USERLIST", Max: 1024, Help: "The users that a client may not run as; " + Admins + " is every administrator"},
	{Name: "MCAUSER", Max: 1024, Help: "The user whose rights the caller gets"},
	choice("USERSRC", "MAP NOACCESS CHANNEL", "MAP gives the caller MCAUSER, CHANNEL admits it as it is, and NOACCESS refuses it"),
	choice("CHCKCLNT", "ASQMGR REQDADM REQUIRED", "REQUIRED demands a password of a client, and REQDADM of an administrator"),
	choice("WARN", "NO YES", "YES reports a caller in place of refusing it"),
}

func choice(name, keywords, help string) *object.Attr {
	values := strings.Fields(keywords)
	return &object.Attr{Name: name, Type: object.Keyword, Keywords: values, Default: values[0], Help: help}
}

var attrByName = func() map[string]*object.Attr {
	byName := map[string]*object.Attr{"CHLAUTH": {Name: "CHLAUTH", Max: object.MaxNameBytes}}
	for _, attr := range Attrs {
		byName[attr.Name] = attr
	}
	return byName
}()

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
	if t == "" {
		return t, reason.OptionsError.Errorf("a rule needs a TYPE; give one of %v", Types)
	} else if matchers[t] == nil {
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
	bytes := 0
	for _, item := range items(value) {
		item, err := tidyItem(keyword, item)
		if err != nil {
			return "", err
		}
		if item != "" && !slices.Contains(list, item) {
			list, bytes = append(list, item), bytes+len(quote(item))+1
		}
		if len(list) > maxListItems || bytes > maxListBytes {
			return "", reason.OptionsError.Errorf("%s would have more than %d items or %d bytes; use maps with USERSRC(NOACCESS) for the rest", keyword, maxListItems, maxListBytes)
		}
	}
	return strings.Join(list, Separator), nil
}

func tidyItem(keyword, value string) (string, error) {
	if value = strings.TrimRightFunc(value, unicode.IsSpace); keyword != "DESCR" && keyword != "CUSTOM" {
		value = strings.TrimSpace(value)
	}
	attr := attrByName[keyword]
	if attr == nil {
		return "", reason.OptionsError.Errorf("a rule has no attribute %.40q; see HELP SET CHLAUTH", keyword)
	} else if value == "" {
		return "", nil
	}
	value, err := attr.Parse(value)
	switch {
	case err != nil:
		return "", reason.OptionsError.Errorf("%w", err)
	case value == attr.Default:
		return "", nil
	case keyword == "USERLIST" && strings.EqualFold(value, Admins):
		return Admins, nil
	case keyword == "USERLIST" && strings.Contains(value, ",") && !strings.Contains(value, "="):
		return "", reason.OptionsError.Errorf("%.80q would be taken as one user; give each its own quotes, as in USERLIST('ann','bob')", value)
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
