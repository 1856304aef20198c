package rest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

var ibmInstallationAttrs = append(ibmAttrs{
	plain("extended.hostName", "HOSTNAME"), plain("extended.installationPath", "INSTPATH"),
}, valueless("extended.dataPath extended.description extended.level extended.maximumCommandLevel extended.operatingSystem extended.primary")...)

var (
	ibmQMgrState  = worded("state", "STATUS", "STANDBY", "runningAsStandby")
	ibmQMgrStates = strings.Fields(`running quiescing runningAsStandby replica ended endedImmediately endedPreemptively endedUnexpectedly starting
		endingImmediately endingPreemptively beingDeleted stateNotAvailable runningElsewhere`)
	ibmQMgrAttrs = append(ibmAttrs{
		plain("extended.installationName", "INSTNAME"), worded("extended.permitStandby", "STANDBY", "NOPERMIT", "notPermitted"),
	}, valueless("extended.isDefaultQmgr")...)
	ibmQMgrStatus = ibmAttrs{
		stamped("status.started", "STARTDA", "STARTTI"), plain("status.connectionCount", "CONNS"), worded("status.channelInitiatorState", "CHINIT"),
		worded("status.publishSubscribeState", "CMDSERV"), worded("status.ldapConnectionState", "LDAPCONN", "INACTIVE", "disconnected"),
	}
)

func inherited(path, field string) ibmAttr { return worded(path, field, "QMGR", "asQmgr") }

// only leaves the attribute out unless another field has one of those values.
func (a ibmAttr) only(field string, values ...any) ibmAttr {
	convert := a.convert
	a.from, a.convert = append(a.from, field), func(v []any) any {
		if !slices.Contains(values, v[len(v)-1]) {
			return nil
		}
		return convert(v)
	}
	return a
}

// queueTime is one of QTIME's two averages.
func queueTime(path string, which int) ibmAttr {
	return ibmAttr{path: path, from: []string{"QTIME"}, convert: func(v []any) any {
		n, err := strconv.ParseInt(strings.TrimSpace(strings.Split(fmt.Sprint(v[0]), ",")[which]), 10, 64)
		if err != nil {
			return int64(-1) // IBM's value for "not measured"
		}
		return n
	}}
}

func dynamicType(path string, on object.Kind) ibmAttr {
	a := worded(path, "DEFTYPE", "PERMDYN", "permanentDynamic", "TEMPDYN", "temporaryDynamic").only("DEFTYPE", "PERMDYN", "TEMPDYN").unasked()
	a.on = on
	return a
}

var ibmQueues = &ibmObjects{
	noun: "queue", kinds: []object.Kind{object.QLocal, object.QAlias, object.QModel, object.QRemote},
	types: map[string]string{"QLOCAL": "local", "QALIAS": "alias", "QMODEL": "model", "QREMOTE": "remote"}, missing: []string{"cluster"},
	attrs: append(ibmAttrs{
		plain("remote.qmgrName", "RQMNAME").unasked(), plain("remote.queueName", "RNAME").unasked(), plain("remote.transmissionQueueName", "XMITQ"),
		plain("alias.targetName", "TARGET").unasked(), worded("alias.targetType", "TARGTYPE"),
		dynamicType("dynamic.type", object.QLocal), dynamicType("model.type", object.QModel),

		plain("general.description", "DESCR"), boolean("general.inhibitGet", "GET", "DISABLED"), boolean("general.inhibitPut", "PUT", "DISABLED"),
		boolean("general.isTransmissionQueue", "USAGE", "XMITQ"),
		plain("storage.maximumDepth", "MAXDEPTH"), plain("storage.maximumMessageLength", "MAXMSGL"),
		worded("storage.messageDeliverySequence", "MSGDLVSQ"), worded("storage.nonPersistentMessageClass", "NPMCLASS"),
		stamped("timestamps.altered", "ALTDATE", "ALTTIME"), stamped("timestamps.created", "CRDATE", "CRTIME"),

		worded("applicationDefaults.clusterBind", "DEFBIND", "OPEN", "onOpen", "NOTFIXED", "notFixed", "GROUP", "onGroup"),
		worded("applicationDefaults.messagePersistence", "DEFPSIST", "YES", "persistent", "NO", "nonPersistent"),
		plain("applicationDefaults.messagePriority", "DEFPRTY"),
		worded("applicationDefaults.messagePropertyControl", "PROPCTL", "COMPAT", "compatible", "V6COMPAT", "version6Compatible"),
		worded("applicationDefaults.putResponse", "DEFPRESP", "SYNC", "synchronous", "ASYNC", "asynchronous"),
		worded("applicationDefaults.readAhead", "DEFREADA"), boolean("applicationDefaults.sharedInput", "DEFSOPT", "SHARED"),

		plain("cluster.name", "CLUSTER"), plain("cluster.namelist", "CLUSNL"), plain("cluster.transmissionQueueForChannelName", "CLCHNAME"),
		plain("cluster.workloadPriority", "CLWLPRTY"), plain("cluster.workloadRank", "CLWLRANK"), inherited("cluster.workloadQueueUse", "CLWLUSEQ"),
		inherited("dataCollection.accounting", "ACCTQ"), inherited("dataCollection.monitoring", "MONQ"), inherited("dataCollection.statistics", "STATQ"),

		boolean("events.depth.fullEnabled", "QDPMAXEV", "ENABLED"),
		boolean("events.depth.highEnabled", "QDPHIEV", "ENABLED"), plain("events.depth.highPercentage", "QDEPTHHI"),
		boolean("events.depth.lowEnabled", "QDPLOEV", "ENABLED"), plain("events.depth.lowPercentage", "QDEPTHLO"),
		plain("events.serviceInterval.duration", "QSVCINT"),
		boolean("events.serviceInterval.highEnabled", "QSVCIEV", "HIGH"), boolean("events.serviceInterval.okEnabled", "QSVCIEV", "OK"),

		boolean("extended.allowSharedInput", "SHARE", "YES"), plain("extended.backoutRequeueQueueName", "BOQNAME"), plain("extended.backoutThreshold", "BOTHRESH"),
		plain("extended.custom", "CUSTOM"), inherited("extended.enableMediaImageOperations", "IMGRCOVQ"),
		boolean("extended.hardenGetBackout", "HARDENBO", "YES"), boolean("extended.supportDistributionLists", "DISTL", "YES"),

		boolean("trigger.enabled", "TRIGGER", "YES"), plain("trigger.data", "TRIGDATA"), plain("trigger.depth", "TRIGDPTH"), plain("trigger.initiationQueueName", "INITQ"),
		plain("trigger.messagePriority", "TRIGMPRI"), plain("trigger.processName", "PROCESS"), worded("trigger.type", "TRIGTYPE"),
	}, valueless("cluster.qmgrId cluster.qmgrName cluster.queueType timestamps.clustered")...),
	parts: []ibmPart{
		{key: "status", parameter: "status", fields: admin.QueueStatusFields, list: admin.Reports.QueueStatus, attrs: ibmAttrs{
			plain("status.currentDepth", "CURDEPTH"), counted("status.uncommittedMessages", "UNCOM", "NO"), counted("status.oldestMessageAge", "MSGAGE", ""),
			plain("status.openInputCount", "IPPROCS"), plain("status.openOutputCount", "OPPROCS"),
			stamped("status.lastGet", "LGETDATE", "LGETTIME"), stamped("status.lastPut", "LPUTDATE", "LPUTTIME"),
			plain("status.mediaRecoveryLogExtent", "MEDIALOG"), worded("status.monitoringRate", "MONQ"),
			queueTime("status.onQueueTime.shortSamplePeriod", 0), queueTime("status.onQueueTime.longSamplePeriod", 1),
		}},
		{key: "applicationHandle", parameter: "applicationHandle", many: true, fields: admin.QueueHandleFields, list: admin.Reports.QueueHandles, attrs: append(ibmAttrs{
			plain("applicationHandle.tag", "APPLTAG"), worded("applicationHandle.type", "APPLTYPE", "USER", "userApplication"),
			plain("applicationHandle.channelName", "CHANNEL"), plain("applicationHandle.connectionName", "CONNAME"),
			plain("applicationHandle.processId", "PID"), plain("applicationHandle.userId", "USERID"),
			{path: "applicationHandle.openOptions", from: []string{"BROWSE", "INPUT", "OUTPUT"}, convert: openOptions},
		}, valueless(`applicationHandle.asynchronousConsumerState applicationHandle.description applicationHandle.state applicationHandle.threadId
			applicationHandle.qmgrTransactionId applicationHandle.unitOfWorkId applicationHandle.unitOfWorkType`)...)},
	},
}

func openOptions(v []any) any {
	options := []string{}
	for option, isOpen := range map[string]bool{"MQOO_BROWSE": v[0] == "YES", "MQOO_INPUT_SHARED": v[1] == "SHARED", "MQOO_INPUT_EXCLUSIVE": v[1] == "EXCL", "MQOO_OUTPUT": v[2] == "YES"} {
		if isOpen {
			options = append(options, option)
		}
	}
	slices.Sort(options)
	return options
}

// connection gives a CONNAME that cannot be read as one host, as IBM's API does.
func connection(path string) ibmAttr {
	return ibmAttr{path: path, from: []string{"CONNAME"}, convert: func(v []any) any {
		addresses, err := channel.ParseConnName(fmt.Sprint(v[0]), object.ChannelTypeNamed(object.Sender).Port)
		if err != nil {
			return []any{map[string]any{"host": v[0]}}
		}
		list := []any{}
		for _, a := range addresses {
			list = append(list, map[string]any{"host": a.Host, "port": a.Port})
		}
		return list
	}}
}

// positionAttrs are those that a channel's current and saved status both have.
func positionAttrs(key string) ibmAttrs {
	return ibmAttrs{
		boolean(key+".inDoubt", "INDOUBT", "YES").unasked(), plain(key+".batch.messageCount", "CURMSGS"),
		plain(key+".batch.luwid.current", "CURLUWID"), plain(key+".batch.luwid.last", "LSTLUWID"),
		plain(key+".batch.sequenceNumber.current", "CURSEQNO"), plain(key+".batch.sequenceNumber.last", "LSTSEQNO"),
		connection(key + ".general.connection"), plain(key+".general.transmissionQueueName", "XMITQ"),
	}
}

// ibmChannels has only the channels between queue managers, as IBM's resource does.
var ibmChannels = &ibmObjects{
	noun: "channel", kinds: []object.Kind{object.Channel}, missing: []string{"clusterSender", "clusterReceiver"},
	types: map[string]string{object.Sender: "sender", object.Receiver: "receiver", object.Server: "server", object.Requester: "requester"},
	attrs: append(ibmAttrs{
		connection("sender.connection").only("CHLTYPE", object.Sender).unasked(), plain("sender.transmissionQueueName", "XMITQ").only("CHLTYPE", object.Sender).unasked(),
		connection("server.connection").only("CHLTYPE", object.Server).unasked(), plain("server.transmissionQueueName", "XMITQ").only("CHLTYPE", object.Server).unasked(),
		connection("requester.connection").only("CHLTYPE", object.Requester).unasked(),

		plain("general.description", "DESCR"), plain("general.maximumMessageLength", "MAXMSGL"), stamped("timestamps.altered", "ALTDATE", "ALTTIME"),
		plain("batch.dataLimit", "BATCHLIM"), plain("batch.messageLimit", "BATCHSZ"), plain("batch.preCommitHeartbeat", "BATCHHB"), plain("batch.timeExtend", "BATCHINT"),
		boolean("batch.nonPersistentMessageSpeedFast", "NPMSPEED", "FAST"),
		plain("connectionManagement.disconnectInterval", "DISCINT"), plain("connectionManagement.heartbeatInterval", "HBINT"), counted("connectionManagement.keepAliveInterval", "KAINT", ""),
		plain("connectionManagement.longRetry.count", "LONGRTY"), plain("connectionManagement.longRetry.interval", "LONGTMR"),
		plain("connectionManagement.shortRetry.count", "SHORTRTY"), plain("connectionManagement.shortRetry.interval", "SHORTTMR"),
		inherited("dataCollection.monitoring", "MONCHL"), inherited("dataCollection.statistics", "STATCHL"),
		worded("extended.channelAgentType", "MCATYPE"), worded("extended.messagePropertyControl", "PROPCTL", "COMPAT", "compatible"),
		boolean("extended.senderDataConversion", "CONVERT", "YES"), plain("extended.sequenceNumberWrap", "SEQWRAP"),
		plain("failedDelivery.retry.count", "MRRTY"), plain("failedDelivery.retry.interval", "MRTMR"), boolean("failedDelivery.useDeadLetterQueue", "USEDLQ", "YES"),
		plain("receiverSecurity.channelAgentUserId", "MCAUSER"), worded("receiverSecurity.putAuthority", "PUTAUT", "DEF", "default", "CTX", "context"),
		plain("transmissionSecurity.certificateLabel", "CERTLABL"), plain("transmissionSecurity.certificatePeerName", "SSLPEER"),
		plain("transmissionSecurity.cipherSpecification", "SSLCIPH"), boolean("transmissionSecurity.requirePartnerCertificate", "SSLCAUTH", "REQUIRED"),
	}, valueless("clusterReceiver clusterRouting clusterSender compression.header compression.message connectionManagement.localAddress exits")...),
	parts: []ibmPart{
		{key: "currentStatus", parameter: "status", many: true, fields: admin.ChannelStatusFields, list: admin.Reports.ChannelStatus, attrs: slices.Concat(positionAttrs("currentStatus"), ibmAttrs{
			worded("currentStatus.state", "STATUS").unasked(), plain("currentStatus.agent.userId", "MCAUSER"), boolean("currentStatus.general.stopRequested", "STOPREQ", "YES"),
			plain("currentStatus.batch.count", "BATCHES"), plain("currentStatus.batch.size", "BATCHSZ"), plain("currentStatus.connectionManagement.heartbeatInterval", "HBINT"),
			plain("currentStatus.connectionManagement.remainingRetries.long", "LONGRTS"), plain("currentStatus.connectionManagement.remainingRetries.short", "SHORTRTS"),
			plain("currentStatus.extended.bytesReceived", "BYTSRCVD"), plain("currentStatus.extended.bytesSent", "BYTSSENT"), plain("currentStatus.extended.messageCount", "MSGS"),
			plain("currentStatus.monitoring.messagesWaitingOnTransmissionQueue", "XQMSGSA"), plain("currentStatus.partner.qmgrName", "RQMNAME"),
			stamped("currentStatus.timestamps.lastMessage", "LSTMSGDA", "LSTMSGTI"), stamped("currentStatus.timestamps.started", "CHSTADA", "CHSTATI"),
			plain("currentStatus.transmissionSecurity.shortPeerName", "SSLPEER"),
		}, valueless("currentStatus.compression"))},
		{key: "savedStatus", parameter: "status", many: true, fields: admin.ChannelStatusFields, list: admin.Reports.SavedChannelStatus, attrs: positionAttrs("savedStatus")},
	},
}
