package mqsc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/ops/admin"
)

// foreignKeywords are those of z/OS, of other transports and of old releases, by type of object.
// They are accepted and left out. The empty type stands for all.
var foreignKeywords = func() map[string][]string {
	const (
		queue    = "CFSTRUCT INDXTYPE PSID STGCLASS TPIPE"
		listener = "ADAPTER COMMANDS INDISP LOCLNAME LUNAME NTBNAMES SESSIONS SOCKET TPNAME"
		client   = "ASID NID PSBNAME PSTID TASKNO TRANSID"
	)
	keywords := map[string][]string{}
	for objectType, words := range map[string]string{
		"": "CMDSCOPE QSGDISP", "QUEUE": queue, "QLOCAL": queue, "QMODEL": queue, "LISTENER": listener, "LSSTATUS": listener,
		"CHANNEL": "AUTOSTART CHLDISP SPLPROT", "CHSTATUS": "CHLDISP SHORT", "CHINIT": "ENVPARM", "NAMELIST": "NLTYPE", "CONN": client, "QSTATUS": client,
		"QMGR": `ACTCHL ADOPTCHK ADOPTMCA BRIDGEEV CERTQSGL CFCONLOS CHIADAPS CHIDISPS CHISERVP DNSGROUP DNSWLM EXPRYINT GROUPUR IGQ IGQAUT
			IGQUSER LSTRTMR LU62ARM LU62CHL LUGROUP LUNAME MAXCHL OPORTMAX OPORTMIN QSGNAME RCVTIME RCVTMIN RCVTTYPE SCYCASE SQQMNAME SSLTASKS
			TCPCHL TCPKEEP TCPNAME TCPSTACK TRAXSTR TRAXTBL`,
	} {
		keywords[objectType] = strings.Fields(words)
	}
	return keywords
}()

// ordinaryValues has the foreign keywords that can ask for another queue manager, a shared object
// or protected messages, with the values that do not.
var ordinaryValues = map[string][]string{
	"CMDSCOPE": {"", "*"}, "QSGDISP": {"QMGR", "COPY", "LIVE", "PRIVATE", "ALL"}, "CHLDISP": {"PRIVATE", "DEFAULT", "ALL"}, "SPLPROT": {"PASSTHRU"},
}

// foreignValues are those of z/OS for keywords that keelq has.
var foreignValues = []string{"DEFTYPE(SHAREDYN)", "TYPE(REMOTE)"}

func (f *form) isForeign(keyword string) bool {
	return slices.Contains(foreignKeywords[""], keyword) || slices.Contains(foreignKeywords[f.object], keyword)
}

// takeForeign reports whether t is a foreign keyword.
func (s *statement) takeForeign(t term) bool {
	if s.verb == "ALTER" && strings.TrimPrefix(t.key, "NO") == "REPLACE" && !t.parens { // which means nothing there
		return true
	} else if !s.isForeign(t.key) {
		return false
	}
	var value string
	if len(t.values) > 0 {
		value = strings.ToUpper(t.values[0].meant())
	}
	switch ordinary, limited := ordinaryValues[t.key]; {
	case s.shows != nil && !t.parens:
		s.chose = true
	case limited && !slices.Contains(ordinary, value):
		s.lacking = append(s.lacking, t.key)
	case !limited && value != "" && s.shows == nil:
		s.ignored = append(s.ignored, t.key+" is for another platform or an old release of IBM MQ, and was left out")
	}
	return true
}

// idleObject is a default object of IBM MQ for something that keelq lacks altogether. Every dump
// defines it, and nothing can depend on it.
type idleObject struct {
	objectType, name, item, why string
}

const (
	noClusters  = "there are no clusters"
	noMulticast = "there is no multicast"
	onlyTCP     = "only TCP is spoken"
	noStreams   = "there is no queued publishing"
)

var idleObjects = []idleObject{
	{"CHANNEL", "SYSTEM.DEF.CLUSRCVR", "CHLTYPE CLUSRCVR", noClusters},
	{"CHANNEL", "SYSTEM.DEF.CLUSSDR", "CHLTYPE CLUSSDR", noClusters},
	{"CHANNEL", "SYSTEM.DEF.MQTT", "CHLTYPE MQTT", "MQTT is not spoken"},
	{"COMMINFO", "SYSTEM.DEFAULT.COMMINFO.MULTICAST", "TYPE MULTICAST", noMulticast},
	{"LISTENER", "SYSTEM.DEFAULT.LISTENER.LU62", "TRPTYPE LU62", onlyTCP},
	{"LISTENER", "SYSTEM.DEFAULT.LISTENER.NETBIOS", "TRPTYPE NETBIOS", onlyTCP},
	{"LISTENER", "SYSTEM.DEFAULT.LISTENER.SPX", "TRPTYPE SPX", onlyTCP},
	{"SERVICE", "SYSTEM.AMQP.SERVICE", "SERVTYPE SERVER", "the queue manager itself speaks AMQP, and always does"},
	{"TOPIC", "SYSTEM.BROKER.DEFAULT.STREAM", "TYPE LOCAL", noStreams},
	{"TOPIC", "SYSTEM.BROKER.DEFAULT.SUBPOINT", "TYPE LOCAL", noStreams},
}

// onIdleObject returns the statement for a command that would define, delete or show one, or nil.
// Its keywords are not checked.
func onIdleObject(verb, objectType string, name term) *statement {
	i := slices.IndexFunc(idleObjects, func(o idleObject) bool {
		return o.objectType == objectType && len(name.values) == 1 && name.values[0].text == o.name
	})
	if i < 0 || !slices.Contains([]string{"ALTER", "DEFINE", "DELETE", "DISPLAY"}, verb) && verb+objectType != "STARTSERVICE" {
		return nil
	}
	o := idleObjects[i]
	run := func(_ context.Context, a *admin.Admin, _ *statement) (Result, error) {
		r, err := changed(idNothingToDo, "Nothing needs to be done: "+o.why, admin.Change{Warnings: []string{"this default object of IBM MQ has no effect in keelq, and is not stored"}}, a.Ping())
		if err == nil && verb == "DISPLAY" {
			key, value, _ := strings.Cut(o.item, " ")
			r = report(OK, idNothingToDo, "A default object of IBM MQ, which has no effect: %s", o.why)
			r.Text += inColumns([]string{fmt.Sprintf("%s(%s)", objectType, o.name), fmt.Sprintf("%s(%s)", key, value)})
			r.Objects = []admin.Object{{Type: objectType, Name: o.name, Attrs: map[string]any{key: value}}}
			r.rows = []map[string]any{view{nameKey: objectType, untyped: true}.row(r.Objects[0])}
		}
		return r, err
	}
	return &statement{form: &form{verb: verb, object: objectType, run: run}}
}
