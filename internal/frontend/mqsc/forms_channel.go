package mqsc

import (
	"cmp"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

func channelForms() []*form {
	d := definable{object.Channel, "a way in for clients, or one end of a link to another queue manager", "Channel", "AMQ8014I", "AMQ8016I", "AMQ8015I"}
	define, alter, remove := d.defineForm(), d.alterForm(), d.deleteForm()
	define.check, alter.check = checkChannelType, checkChannelType
	alter.lacks = append(alter.lacks, strings.Fields("CLUSNL CLUSTER CLWLPRTY CLWLRANK CLWLWGHT NETPRTY")...)
	d.kind = object.ClntConn
	define.variant, alter.variant, remove.variant = ifClntConn(d.defineForm()), ifClntConn(d.alterForm()), ifClntConn(d.deleteForm())
	remove.options = append(remove.options, tableOption)
	all := append(channelCommandForms(), define, alter, remove, displayChannelForm())
	for _, f := range all {
		f.lacksAll = lackingChannel
	}
	return all
}

var tableOption = keywordOption("CHLTABLE", "QMTBL CLNTTBL", "CLNTTBL deletes the CLNTCONN of that name")

// ifClntConn chooses f for a command that is about a CLNTCONN, which is a kind of its own.
func ifClntConn(f *form) func([]term) *form {
	if f.object = "CHANNEL"; f.verb == "DELETE" {
		f.options = append(f.options, tableOption)
	}
	return func(terms []term) *form {
		for _, t := range terms[2:] {
			if len(t.values) == 1 && slices.Contains([]string{"CHLTYPE CLNTCONN", "CHLTABLE CLNTTBL"}, t.key+" "+strings.ToUpper(t.values[0].text)) {
				return f
			}
		}
		return nil
	}
}

func checkChannelType(s *statement) error {
	if chltype, given := s.attrs["CHLTYPE"]; given {
		return admin.CheckChannelType(chltype, s.attrs)
	}
	return nil
}

// lackingSystemChannels has the types of IBM MQ's own channels that keelq lacks.
var lackingSystemChannels = map[string]string{"SYSTEM.DEF.CLUSSDR": "CLUSSDR", "SYSTEM.DEF.CLUSRCVR": "CLUSRCVR"}

// lackingChannel finds a command that is about a type of channel which keelq lacks.
func lackingChannel(terms []term) string {
	var chltype string
	for _, t := range terms[1:] {
		if len(t.values) != 1 {
			continue
		}
		switch value := t.values[0].text; objectSynonyms.resolve(t.key) {
		case "CHANNEL", "CHSTATUS":
			chltype = lackingSystemChannels[value]
		case "CHLTYPE", "TYPE":
			chltype = strings.ToUpper(value)
		}
	}
	if instead, lacking := object.LackingChannelTypes[chltype]; lacking {
		return "of type " + chltype + ": " + instead
	}
	return ""
}

// lackingChannels has, by name, why a script's channels were not defined.
type lackingChannels map[string]string

// excuse also skips a command that has not found such a channel, and does not say what type that is.
func (l lackingChannels) excuse(c Command, r Result, excused bool) (Result, bool) {
	terms, _ := lex(c.Text)
	if len(terms) < 2 || len(terms[1].values) != 1 || !slices.Contains([]string{"CHANNEL", "CHSTATUS"}, objectSynonyms.resolve(terms[1].key)) {
		return r, excused
	}
	switch name := terms[1].values[0].text; {
	case excused:
		l[name] = cmp.Or(lackingChannel(terms), l[name])
	case l[name] != "" && (r.Reason == reason.UnknownObject || r.Outcome == SyntaxError):
		return unsupported("a channel %s. Nothing was done", l[name]), true
	}
	return r, excused
}

func channelTypeOption(name string) *object.Attr {
	return keywordOption(name, "ALL CLNTCONN "+strings.Join(object.Lookup(object.Channel, "CHLTYPE").Keywords, " "), "The type of channel to show")
}

// ofChannelType keeps the rows of the type that the command has asked for.
func ofChannelType(list lister) lister {
	return func(a *admin.Admin, s *statement, q admin.Query) ([]admin.Object, error) {
		objects, err := list(a, s, q)
		for _, wanted := range []string{s.given["TYPE"], s.given["CHLTYPE"]} {
			if wanted != "" && wanted != "ALL" {
				objects = slices.DeleteFunc(objects, func(o admin.Object) bool { return o.Attrs["CHLTYPE"] != wanted })
			}
		}
		return objects, err
	}
}

func displayChannelForm() *form {
	return &form{
		verb: "DISPLAY", object: "CHANNEL", name: genericName, help: "Shows channels",
		shows: admin.FieldsOf(object.Channel, object.ClntConn), options: admin.Fields{channelTypeOption("CHLTYPE"), channelTypeOption("TYPE")},
		run: view{
			id: "AMQ8414I", title: "Channel details", nameKey: "CHANNEL", untyped: true, always: []string{"CHLTYPE"},
			list: ofChannelType(func(a *admin.Admin, _ *statement, q admin.Query) ([]admin.Object, error) {
				return a.List([]object.Kind{object.Channel, object.ClntConn}, q)
			}),
		}.run,
	}
}
