package mqsc

import (
	"maps"
	"slices"
	"strings"
)

// ibmCommands holds every command of IBM MQ on Linux, as the object types of
// each verb. One that has no form is valid but not supported.
var ibmCommands = map[string][]string{
	"ALTER":   strings.Fields("AUTHINFO CHANNEL COMMINFO LISTENER NAMELIST PROCESS QALIAS QLOCAL QMGR QMODEL QREMOTE SERVICE SUB TOPIC"),
	"CLEAR":   strings.Fields("QLOCAL TOPICSTR"),
	"DEFINE":  strings.Fields("AUTHINFO CHANNEL COMMINFO LISTENER NAMELIST PROCESS QALIAS QLOCAL QMODEL QREMOTE SERVICE SUB TOPIC"),
	"DELETE":  strings.Fields("AUTHINFO AUTHREC CHANNEL COMMINFO LISTENER NAMELIST POLICY PROCESS QALIAS QLOCAL QMODEL QREMOTE SERVICE SUB TOPIC"),
	"DISPLAY": strings.Fields("APSTATUS AUTHINFO AUTHREC AUTHSERV CHANNEL CHLAUTH CHSTATUS CLUSQMGR COMMINFO CONN ENTAUTH LISTENER LSSTATUS NAMELIST POLICY PROCESS PUBSUB QALIAS QCLUSTER QLOCAL QMGR QMODEL QMSTATUS QREMOTE QSTATUS QUEUE SBSTATUS SERVICE SUB SVSTATUS TCLUSTER TOPIC TPSTATUS"),
	"PING":    strings.Fields("CHANNEL QMGR"),
	"PURGE":   strings.Fields("CHANNEL"),
	"REFRESH": strings.Fields("CLUSTER QMGR SECURITY"),
	"RESET":   strings.Fields("CHANNEL CLUSTER QMGR QSTATS"),
	"RESOLVE": strings.Fields("CHANNEL"),
	"RESUME":  strings.Fields("QMGR"),
	"SET":     strings.Fields("AUTHREC CHLAUTH LOG POLICY"),
	"START":   strings.Fields("CHANNEL CHINIT LISTENER SERVICE"),
	"STOP":    strings.Fields("CHANNEL CONN LISTENER SERVICE"),
	"SUSPEND": strings.Fields("QMGR"),
}

// zOSCommands are the further ones of that platform.
var zOSCommands = map[string]string{
	"ALTER": "BUFFPOOL CFSTRUCT PSID SECURITY SMDS STGCLASS TRACE", "ARCHIVE": "LOG", "BACKUP": "CFSTRUCT",
	"DEFINE": "BUFFPOOL CFSTRUCT LOG MAXSMSGS PSID STGCLASS", "DELETE": "BUFFPOOL CFSTRUCT PSID STGCLASS",
	"DISPLAY": "ARCHIVE CFSTATUS CFSTRUCT CHINIT CMDSERV GROUP LOG MAXSMSGS SECURITY SMDS SMDSCONN STGCLASS SYSTEM THREAD TRACE USAGE",
	"MOVE":    "QLOCAL", "RECOVER": "BSDS CFSTRUCT", "RESET": "CFSTRUCT SMDS TPIPE", "RESOLVE": "INDOUBT", "RVERIFY": "SECURITY",
	"SET": "ARCHIVE SYSTEM", "START": "CMDSERV QMGR SMDSCONN TRACE", "STOP": "CHINIT CMDSERV QMGR SMDSCONN TRACE",
}

// whyLacking is for a command of IBM MQ that has no form.
func whyLacking(verb, objectType string) string {
	if !slices.Contains(ibmCommands[verb], objectType) {
		return "it is a command of z/OS"
	}
	return map[string]string{
		"AUTHSERV": "there are no installable authorization services",
		"CHANNEL":  "a channel keeps no state for its clients",
		"CLUSTER":  noClusters,
		"COMMINFO": noMulticast,
		"POLICY":   "messages are neither signed nor encrypted, but for TLS in transit",
		"QMGR":     noClusters,
		"TOPICSTR": "no publication is retained",
	}[objectType]
}

// insteadOfListener are the keywords by which z/OS chooses a listener without its name.
var insteadOfListener = []string{"TRPTYPE", "PORT", "IPADDR"}

// securityObjects are those whose commands grant or withhold access.
var securityObjects = strings.Fields("AUTHREC CHLAUTH POLICY")

// Synonyms are a fixed list, not prefixes.
var (
	verbSynonyms   = synonyms{"DEF": "DEFINE", "DIS": "DISPLAY", "ALT": "ALTER", "REF": "REFRESH", "STA": "START", "RES": "RESOLVE", "ARC": "ARCHIVE", "REC": "RECOVER", "REV": "RVERIFY"}
	objectSynonyms = synonyms{
		"QL": "QLOCAL", "QA": "QALIAS", "QR": "QREMOTE", "QM": "QMODEL", "Q": "QUEUE", "QS": "QSTATUS", "QC": "QCLUSTER",
		"CHL": "CHANNEL", "CHS": "CHSTATUS", "CHI": "CHINIT", "LSTR": "LISTENER", "NL": "NAMELIST", "PRO": "PROCESS",
		"SEC": "SECURITY", "TPS": "TPSTATUS", "APS": "APSTATUS", "QMS": "QMSTATUS",
		"BP": "BUFFPOOL", "CS": "CMDSERV", "IND": "INDOUBT", "MAXSM": "MAXSMSGS", "STC": "STGCLASS", "SYS": "SYSTEM", "THD": "THREAD",
	}
	keywordSynonyms = synonyms{"TARGQ": "TARGET", "QTYPE": "TYPE"}
)

type synonyms map[string]string

func (s synonyms) resolve(word string) string {
	if full, ok := s[word]; ok {
		return full
	}
	return word
}

func verbs() []string { return slices.Sorted(maps.Keys(ibmCommands)) }

// endWords end a script or a session.
var endWords = []string{"END", "EXIT", "QUIT"}
