package object

import (
	"slices"
	"strings"
)

// A stand-in is one of IBM MQ's default objects for which keelq has no use. It answers to its name,
// and is neither stored nor listed until somebody changes or uses it.

// StandIn returns the one with that name among the kinds that share kind's names, or nil. It has no ID.
func StandIn(kind Kind, name string) *Def { return standIns[standInKey{kind.Namespace(), name}] }

// IsAsShipped reports whether a parsed value asks nothing new of a stand-in. Descriptions differ
// from one release of IBM MQ to the next, and keelq has its own default persistence.
func IsAsShipped(standIn *Def, name, value string) bool {
	effect := Lookup(standIn.Kind, name).Effect
	return value == standIn.Text(name) || effect == Kept || effect == Warned || name == "DESCR" || name == "DEFPSIST" ||
		slices.Contains(otherShippedValues[standIn.Name], name+"="+value)
}

// otherShippedValues are those that some release of IBM MQ has, and the stand-in has not.
var otherShippedValues = map[string][]string{
	"SYSTEM.MQSC.REPLY.QUEUE":   {"MAXDEPTH=3000"},
	"SYSTEM.RETAINED.PUB.QUEUE": {"MSGDLVSQ=PRIORITY"},
	StatisticsQueue:             {"CAPEXPRY=NOLIMIT", "MAXFSIZE=DEFAULT", "NPMCLASS=NORMAL"},
}

type standInKey struct {
	namespace Kind
	name      string
}

var standIns = func() map[standInKey]*Def {
	const (
		deep   = "MAXDEPTH=999999999 "
		large  = "MAXMSGL=104857600 "
		fifo   = "MSGDLVSQ=FIFO "
		quiet  = "TRIGTYPE=NONE "
		single = "DEFSOPT=EXCL SHARE=NO "
		report = quiet + "MAXDEPTH=3000 ACCTQ=OFF STATQ=OFF"
	)
	statistics := NewStatisticsQueue().With(map[string]string{"TRIGTYPE": "NONE"})
	all := map[standInKey]*Def{{QLocal, StatisticsQueue}: statistics}
	for _, row := range []struct {
		kind         Kind
		names, attrs string // the names lack "SYSTEM."
	}{
		{QLocal, "ADMIN.ACTIVITY.QUEUE ADMIN.PUBSUB.EVENT ADMIN.TRACE.ROUTE.QUEUE", ""},
		{QLocal, "ADMIN.ACCOUNTING.QUEUE ADMIN.TRACE.ACTIVITY.QUEUE", report},
		{QLocal, "ADMIN.COMMAND.EVENT ADMIN.CONFIG.EVENT", single + quiet},
		{QLocal, "ADMIN.CHANNEL.EVENT", single + quiet + "MAXDEPTH=3000 MAXMSGL=9000"},
		{QLocal, "ADMIN.COMMAND.QUEUE ADMIN.QMGR.EVENT AMQP.COMMAND.QUEUE", single + quiet + "MAXDEPTH=3000 MAXMSGL=32762"},
		{QLocal, "BROKER.ADMIN.STREAM BROKER.CONTROL.QUEUE BROKER.DEFAULT.STREAM", fifo},
		{QLocal, "BROKER.INTER.BROKER.COMMUNICATIONS", deep + large + fifo + "SHARE=NO"},
		{QLocal, "CHANNEL.SYNCQ", quiet + "MAXDEPTH=20000 MAXMSGL=20000 QDEPTHLO=40"},
		{QLocal, "CICS.INITIATION.QUEUE", quiet + "MAXDEPTH=1000 MAXMSGL=1000"},
		{QLocal, "AUTH.DATA.QUEUE CLUSTER.COMMAND.QUEUE CLUSTER.HISTORY.QUEUE CLUSTER.REPOSITORY.QUEUE DOTNET.XARECOVERY.QUEUE", deep},
		{QLocal, "HIERARCHY.STATE INTER.QMGR.CONTROL INTER.QMGR.FANREQ INTER.QMGR.PUBS", deep},
		{QLocal, "PROTECTION.ERROR.QUEUE PROTECTION.POLICY.QUEUE SELECTION.VALIDATION.QUEUE", deep},
		{QLocal, "CHLAUTH.DATA.QUEUE DURABLE.SUBSCRIBER.QUEUE SELECTION.EVALUATION.QUEUE", deep + large},
		{QLocal, "CLUSTER.TRANSMIT.QUEUE", deep + "USAGE=XMITQ"},
		{QLocal, "DDELAY.LOCAL.QUEUE PENDING.DATA.QUEUE", deep + single + fifo + "QDPMAXEV=DISABLED"},
		{QLocal, "INTERNAL.REPLY.QUEUE INTERNAL.REQUEST.QUEUE", deep + "MAXMSGL=32762"},
		{QLocal, "REST.REPLY.QUEUE", deep + "QDPMAXEV=DISABLED"},
		{QLocal, "RETAINED.PUB.QUEUE", deep + large + fifo},
		{QModel, "CLUSTER.TRANSMIT.MODEL.QUEUE", deep + "DEFTYPE=PERMDYN USAGE=XMITQ"},
		{QModel, "DURABLE.MODEL.QUEUE", deep + "DEFTYPE=PERMDYN"},
		{QModel, "NDURABLE.MODEL.QUEUE", deep + "DEFREADA=YES"},
		{QModel, "JMS.TEMPQ.MODEL", large},
		{QModel, "MQEXPLORER.REPLY.MODEL", single + "DEFREADA=YES"},
		{QModel, "MQSC.REPLY.QUEUE", deep + single + quiet + "MAXMSGL=32762"},
		{NameList, "DEFAULT.NAMELIST", ""},
		{NameList, "QPUBSUB.QUEUE.NAMELIST", "NAMES=SYSTEM.BROKER.DEFAULT.STREAM,SYSTEM.BROKER.ADMIN.STREAM"},
		{NameList, "QPUBSUB.SUBPOINT.NAMELIST", "NAMES=SYSTEM.BROKER.DEFAULT.SUBPOINT"},
		{Topic, "ADMIN.TOPIC", "TOPICSTR=$SYS/MQ WILDCARD=BLOCK PUB=ENABLED SUB=ENABLED"},
		{Topic, "BROKER.ADMIN.STREAM", "TOPICSTR=SYSTEM.BROKER.ADMIN.STREAM WILDCARD=BLOCK"},
		{Topic, "BROKER.DEFAULT.STREAM BROKER.DEFAULT.SUBPOINT", "WILDCARD=BLOCK"},
		{Channel, "AUTO.RECEIVER", "CHLTYPE=RCVR"},
		{Channel, "AUTO.SVRCONN", "CHLTYPE=SVRCONN DISCINT=0"},
		{Listener, "LISTENER.TCP.1", "PORT=1414"}, // which crtmqm -p makes
	} {
		attrs := map[string]string{}
		for field := range strings.FieldsSeq(row.attrs) {
			name, value, _ := strings.Cut(field, "=")
			attrs[name] = value
		}
		for name := range strings.FieldsSeq(row.names) {
			def := (&Def{Kind: row.kind, Name: "SYSTEM." + name}).With(attrs)
			all[standInKey{def.Kind.Namespace(), def.Name}] = def
		}
	}
	return all
}()
