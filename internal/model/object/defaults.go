package object

import "slices"

// The names of the objects that every queue manager starts with.
const (
	DefaultLocalQueue  = "SYSTEM.DEFAULT.LOCAL.QUEUE"
	DefaultAliasQueue  = "SYSTEM.DEFAULT.ALIAS.QUEUE"
	DefaultModelQueue  = "SYSTEM.DEFAULT.MODEL.QUEUE"
	DefaultRemoteQueue = "SYSTEM.DEFAULT.REMOTE.QUEUE"
	DefaultTopic       = "SYSTEM.DEFAULT.TOPIC"
	BaseTopic          = "SYSTEM.BASE.TOPIC"
	DefaultSub         = "SYSTEM.DEFAULT.SUB"
	DefaultListener    = "SYSTEM.DEFAULT.LISTENER.TCP"
	DeadLetterQueue    = "SYSTEM.DEAD.LETTER.QUEUE"
	PerfEventQueue     = "SYSTEM.ADMIN.PERFM.EVENT"
	LoggerEventQueue   = "SYSTEM.ADMIN.LOGGER.EVENT"
)

// The names of those for triggering and services.
const (
	DefaultProcess   = "SYSTEM.DEFAULT.PROCESS"
	DefaultService   = "SYSTEM.DEFAULT.SERVICE"
	DefaultInitQueue = "SYSTEM.DEFAULT.INITIATION.QUEUE"
	ChannelInitQueue = "SYSTEM.CHANNEL.INITQ"
)

// StatisticsQueue is not among them. It is made when it is first needed.
const StatisticsQueue = "SYSTEM.ADMIN.STATISTICS.QUEUE"

// NewStatisticsQueue returns its definition, without an ID. If nobody reads it, it takes no log
// and little disk, and its messages expire after a week.
func NewStatisticsQueue() *Def {
	return &Def{Kind: QLocal, Name: StatisticsQueue, Attrs: map[string]string{
		"DESCR": "Queue statistics", "MAXDEPTH": "3000", "MAXFSIZE": "20", "CAPEXPRY": "6048000", "DEFPSIST": "NO", "NPMCLASS": "HIGH", "STATQ": "OFF",
	}}
}

// Template names the object from which a new one of this kind takes the
// attributes that its definition leaves out.
func (k Kind) Template() string {
	return map[Kind]string{
		QLocal: DefaultLocalQueue, QAlias: DefaultAliasQueue, QModel: DefaultModelQueue, QRemote: DefaultRemoteQueue,
		Topic: DefaultTopic, Sub: DefaultSub, Listener: DefaultListener,
		Channel:  ChannelTypes[0].Template, // each type has its own
		ClntConn: DefaultClntConn,
		Process:  DefaultProcess, Service: DefaultService, NameList: "SYSTEM.DEFAULT.NAMELIST",
		AuthInfo: DefaultAuthInfo, // each type has its own
	}[k]
}

// Defaults returns the SYSTEM objects of a new queue manager, without IDs. Its
// topics and its subscription have no topic string.
func Defaults() []*Def {
	type attrs = map[string]string
	return []*Def{
		{Kind: QLocal, Name: DefaultLocalQueue},
		{Kind: QAlias, Name: DefaultAliasQueue},
		{Kind: QModel, Name: DefaultModelQueue, Attrs: attrs{"DEFSOPT": "EXCL"}},
		{Kind: QLocal, Name: DeadLetterQueue, Attrs: attrs{"DESCR": "Undeliverable messages", "MAXDEPTH": "999999999", "MAXMSGL": "104857600"}},
		{Kind: QLocal, Name: PerfEventQueue, Attrs: attrs{"DESCR": "Queue depth events", "MAXDEPTH": "3000"}},
		{Kind: QLocal, Name: LoggerEventQueue, Attrs: attrs{"DESCR": "Logger events", "MAXDEPTH": "3000"}},
		{Kind: Topic, Name: DefaultTopic},
		{Kind: Topic, Name: BaseTopic, Attrs: attrs{"DESCR": "The parent of all topics", "PUB": "ENABLED", "SUB": "ENABLED"}},
		{Kind: Sub, Name: DefaultSub},
		{Kind: Listener, Name: DefaultListener},
		{Kind: Process, Name: DefaultProcess},
		{Kind: Service, Name: DefaultService},
		NewAuthInfo(IDPWOS), NewAuthInfo(IDPWLDAP), NewAuthInfo(CRLLDAP), NewAuthInfo(OCSP),
		{Kind: QLocal, Name: DefaultInitQueue, Attrs: attrs{"DESCR": "Trigger messages for runmqtrm"}},
		{Kind: QLocal, Name: ChannelInitQueue, Attrs: attrs{"DESCR": "Trigger messages that start channels"}},
		{Kind: QRemote, Name: DefaultRemoteQueue},
		ShippedChannel(Sender), ShippedChannel(Receiver), ShippedChannel(Server), ShippedChannel(Requester),
		ShippedChannel(ServerConn), ShippedChannel(AMQP),
		{Kind: ClntConn, Name: DefaultClntConn},
	}
}

// AddedDefaults are those of Defaults that the first release lacked. A queue manager gets any
// that it is without when it begins to serve.
func AddedDefaults() []*Def {
	released := []string{
		DefaultLocalQueue, DefaultAliasQueue, DefaultModelQueue, DeadLetterQueue, PerfEventQueue, LoggerEventQueue,
		DefaultTopic, BaseTopic, DefaultSub, DefaultListener,
	}
	return slices.DeleteFunc(Defaults(), func(d *Def) bool { return slices.Contains(released, d.Name) })
}
