package object

func topicRows() []Attr {
	const (
		delivery = "ASPARENT ALL ALLDUR ALLAVAIL"
		allOrNot = "a publication reaches all its subscriptions or none"
	)
	return on([]Kind{Topic},
		text("TOPICSTR", maxTopicChars).acts("The topic string; it cannot be altered"),
		oneOf("PUB", "ASPARENT ENABLED DISABLED").acts("DISABLED refuses publications here and below"),
		oneOf("SUB", "ASPARENT ENABLED DISABLED").acts("DISABLED refuses new subscriptions here and below"),
		oneOf("WILDCARD", "PASSTHRU BLOCK").acts("BLOCK keeps publications here and below from subscriptions that have a wildcard higher up"),

		number("CAPEXPRY", "ASPARENT", 1, maxNumber, "ASPARENT", "NOLIMIT").warned("a topic does not limit the life of publications", "NOLIMIT"),
		objectName("CLUSTER").warned(noClusters),
		number("DEFPRTY", "ASPARENT", 0, 9, "ASPARENT").warned("publications do not take their priority from the topic", "0"),
		oneOf("DEFPSIST", "ASPARENT YES NO").warned("publications do not take their persistence from the topic", "YES"),
		oneOf("DURSUB", "ASPARENT YES NO").warned("durable subscriptions stay allowed", "YES"),
		oneOf("MCAST", "ASPARENT ENABLED DISABLED ONLY").warned("there is no multicast", "DISABLED"),
		oneOf("NPMSGDLV", delivery).warned(allOrNot, "ALL"),
		oneOf("PMSGDLV", delivery).warned(allOrNot, "ALL"),

		oneOf("CLROUTE", "DIRECT TOPICHOST").kept("Cluster routing"),
		objectName("COMMINFO").kept("Multicast settings"),
		oneOf("DEFPRESP", "ASPARENT SYNC ASYNC").kept("Default put response"),
		objectName("MDURMDL").kept("Model for durable subscriptions"),
		objectName("MNDURMDL").kept("Model for non-durable subscriptions"),
		oneOf("OTELPCTL", "ASPARENT QMGR MANUAL AUTO").kept("Propagation of trace context"),
		oneOf("OTELTRAC", "ASPARENT QMGR ON OFF NONE").kept("OpenTelemetry tracing"),
		oneOf("PROXYSUB", "FIRSTUSE FORCE").kept("Proxy subscriptions"),
		oneOf("PUBSCOPE", "ASPARENT QMGR ALL").kept("Reach of publications"),
		oneOf("SUBSCOPE", "ASPARENT QMGR ALL").kept("Reach of subscriptions"),
		oneOf("TYPE", "LOCAL").kept("Topics are always local"),
		oneOf("USEDLQ", "ASPARENT YES NO").kept("Dead-lettering of publications"),
	)
}

func subRows() []Attr {
	return on([]Kind{Sub},
		text("TOPICSTR", maxTopicChars).acts("The topic string, in which # and + are wildcards; it cannot be altered"),
		objectName("TOPICOBJ").acts("A topic whose string is put before TOPICSTR when the subscription is defined"),
		text("SELECTOR", 16<<10).acts("A JMS selector that publications must match; it cannot be altered"),
		objectName("DEST").acts("The queue that receives publications; if blank, the subscription holds them itself"),
		objectName("DESTQMGR").acts("The queue manager of DEST; if blank, this one"),
		oneOf("DESTCLAS", "MANAGED PROVIDED").acts("Follows DEST: MANAGED if that is blank"),
		number("MAXDEPTH", "999999999", 0, maxNumber).acts("Most messages that a managed subscription holds").own(),
		number("MAXMSGL", "104857600", 0, maxMessageBytes).acts("Largest message that a managed subscription takes, in bytes").own(),
		number("BOTHRESH", "0", 0, maxNumber).acts("As on a queue, for a managed subscription").own(),
		number("BODELAY", "0", 0, maxNumber).acts("As on a queue, for a managed subscription").own(),
		number("BODELAYMX", "0", 0, maxNumber).acts("As on a queue, for a managed subscription").own(),
		objectName("BOQNAME").acts("As on a queue, for a managed subscription").own(),
		text("CLIENTID", 1024).acts("The JMS client that owns the subscription").own(),
		text("SUBUSER", 1024).acts("The user who made it; any other needs the right RESUME to use it"),
		oneOf("VARUSER", "ANY FIXED").acts("FIXED lets no client but SUBUSER, or an administrator, use it"),
		oneOf("SHARED", "NO YES").acts("Whether several consumers may use it at once").own(),
		oneOf("NOLOCAL", "NO YES").acts("Whether it leaves out its own client's publications").own(),

		oneOf("DURABLE", "YES NO").readOnly("Whether it outlives its consumers"),
		text("SUBID", 48).readOnly("The subscription's identifier"),
		number("CURDEPTH", "0", 0, maxNumber).readOnly("Messages that a managed subscription holds").own(),

		text("DESTCORL", 48).warned("publications keep their own correlation id", "000000000000000000000000000000000000000000000000"),
		number("EXPIRY", "UNLIMITED", 0, maxNumber, "UNLIMITED").warned("subscriptions do not expire"),
		number("PUBPRTY", "ASPUB", 0, 9, "ASPUB", "ASQDEF").warned("publications keep their own priority"),
		oneOf("REQONLY", "NO YES").warned("every matching publication is delivered"),
		number("SUBLEVEL", "1", 0, 9).warned("subscriptions do not intercept publications"),
		oneOf("WSCHEMA", "TOPIC CHAR").warned("the wildcards are always # and +"),

		oneOf("PSPROP", "MSGPROP NONE COMPAT RFH2").kept("Form of publication properties"),
		text("PUBACCT", 64).kept("Accounting token"),
		text("PUBAPPID", 32).kept("Application identity"),
		oneOf("SUBSCOPE", "ALL QMGR").kept("Reach of the subscription"),
		text("USERDATA", maxTopicChars).kept("Data for the subscriber"),
	)
}
