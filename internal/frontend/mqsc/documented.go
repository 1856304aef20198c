package mqsc

import (
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/ops/admin"
)

const (
	clusterFields  = "CLUSDATE CLUSQMGR CLUSQT CLUSTIME QMID"
	channelFields  = "AUTOSTART CLUSNL CLUSTER CLWLPRTY CLWLRANK CLWLWGHT NETPRTY SPLPROT TMPMODEL TMPQPRFX"
	topicFields    = "CLSTATE CLUSDATE CLUSQMGR CLUSTIME QMID"
	listenerFields = "ADAPTER BACKLOG COMMANDS LOCLNAME NTBNAMES SESSIONS SOCKET TPNAME"
)

// documented has fields that IBM's manual gives each DISPLAY. One that keelq has no value for is blank
// when it is asked for by name, and cannot be filtered on, since no answer would be true.
var documented = map[string]string{
	"QMGR": "COMMANDQ CPILEVEL",
	"QMSTATUS": `ALTDATE ALTTIME CONNGRP GRPADDR GRPVER HAINITDA HAINITL HAINITTI INITLSN INITTIME INSTDESC LIVETIME QMFSENC RCOVLSN RCOVTIME
		UNICLUS`,
	"QUEUE": clusterFields, "QLOCAL": clusterFields, "QALIAS": clusterFields, "QMODEL": clusterFields, "QREMOTE": clusterFields, "QCLUSTER": clusterFields,
	"APSTATUS": "BALOPTS BALTMOUT BALTYPE CONNTAG IMMCOUNT IMMDATE IMMREASN IMMTIME LMSGDATE LMSGTIME",
	"QSTATUS":  "APPLDESC ASTATE HSTATE QMURID TID URID",
	"CHANNEL":  channelFields,
	"CLUSQMGR": channelFields + " CHANNEL CLUSDATE CLUSTIME DEFTYPE QMID QMTYPE STATUS SUSPEND VERSION",
	"CHSTATUS": `AMQPKA BUFSRCVD BUFSSENT CLIENTID COMPHDR COMPMSG COMPRATE COMPTIME CONNECTIONS CURSHCNV EXITTIME JOBNAME KAINT LOCLADDR MAXMSGL MAXSHCNV MCASTAT MONCHL
		MSGRCVD MSGSENT PORT PROTOCOL QMNAME RAPPLTAG RPRODUCT RVERSION SECPROT SSLCERTI SSLCERTU SSLCIPH SSLKEYDA SSLKEYTI SSLRKEYS STATCHL TPROOT USECLTID XBATCHSZ XQTIME`,
	"CONN":     "APPLDESC ASTATE CONNOPTS CONNTAG DEST DESTQMGR EXTCONN EXTURID HSTATE OPENOPTS READA SUBID SUBNAME TID TOPICSTR URDISP",
	"LISTENER": listenerFields, "LSSTATUS": listenerFields,
	"TOPIC": topicFields, "TCLUSTER": topicFields,
	"TPSTATUS": `CAPEXPRY CLROUTE CLUSTER COMMINFO DEFPRESP DEFPRTY DEFPSIST DURSUB LPUBDATE LPUBTIME MCAST MCASTREL MDURMDL MNDURMDL NPMSGDLV NUMPUBS OTELPCTL OTELTRAC
		PMSGDLV PUBSCOPE RESMDATE RESMTIME SUBSCOPE SUBTYPE USEDLQ`,
	"SUB":      "DISTYPE SELTYPE SUBTYPE",
	"SBSTATUS": "ACTCONN MCASTREL RESMDATE RESMTIME SUBTYPE",
}

// nameKeys are the keywords under which a DISPLAY shows a row's name, where that is not its type of object.
var nameKeys = map[string]string{
	"QMGR": "QMNAME", "QMSTATUS": "QMNAME", "PUBSUB": "QMNAME", "QSTATUS": "QUEUE", "CHSTATUS": "CHANNEL",
	"LSSTATUS": "LISTENER", "SVSTATUS": "SERVICE", "SBSTATUS": "SUB", "TPSTATUS": "TOPICSTR", "APSTATUS": "APPLNAME",
}

// addDocumented lets a DISPLAY take every field that IBM's does.
func (f *form) addDocumented() {
	if f.verb != "DISPLAY" || f.shows == nil {
		return
	}
	for _, name := range strings.Fields(documented[f.object]) {
		if f.shows.Find(name) == nil && !slices.Contains(f.lacks, name) {
			f.lacks = append(f.lacks, name)
		}
	}
	// These add nothing: they are always shown or, as in IBM MQ, belong to another type of queue.
	idle := []string{f.object, nameKeys[f.object], "TYPE"}
	switch documented[f.object] {
	case clusterFields:
		idle = slices.Concat(idle, admin.FieldsOf(queueKinds...).Names(), []string{"CLUSINFO", "QTYPE", "QUEUE"})
	case topicFields:
		idle = append(idle, "CLUSINFO")
	}
	if f.groups == nil {
		f.groups = map[string][]string{}
	}
	for _, name := range idle {
		if name != "" && f.shows.Find(name) == nil && f.groups[name] == nil {
			f.groups[name] = []string{}
		}
	}
}

// isBlank reports whether a DISPLAY has no value for one of IBM's fields.
func (f *form) isBlank(name string) bool {
	return f.shows != nil && slices.Contains(f.lacks, name) && f.shows.Find(name) == nil
}

// qmgrGroups are those of IBM's DISPLAY QMGR. SYSTEM is all that is in no other.
func qmgrGroups(all admin.Fields) map[string][]string {
	groups := map[string][]string{
		"CHINIT":  strings.Fields("CERTLABL CERTVPOL CHAD CHADEV CHADEXIT CHLAUTH CHLEV DEFXMITQ IPADDRV MONACLS MONCHL REVDNS SCHINIT SSLCRLNL SSLCRYP SSLEV SSLFIPS SSLKEYR SSLRKEYC STATACLS STATCHL SUITEB"),
		"CLUSTER": strings.Fields("CHADEXIT CLWLDATA CLWLEXIT CLWLLEN CLWLMRUC CLWLUSEQ DEFCLXQ MONACLS PSCLUS QMID REPOS REPOSNL STATACLS"),
		"EVENT":   strings.Fields("AUTHOREV CHADEV CHLEV CMDEV CONFIGEV INHIBTEV LOCALEV LOGGEREV PERFMEV REMOTEEV SSLEV STRSTPEV"),
		"PUBSUB":  strings.Fields("PARENT PSCLUS PSMODE PSNPMSG PSNPRES PSRTYCNT PSSYNCPT TREELIFE"),
	}
	others := slices.Concat(groups["CHINIT"], groups["CLUSTER"], groups["EVENT"], groups["PUBSUB"])
	groups["SYSTEM"] = slices.DeleteFunc(all.Names(), func(name string) bool { return slices.Contains(others, name) })
	return groups
}
