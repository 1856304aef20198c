package object

import "slices"

// ChannelType is a CHLTYPE. A new one needs a row in ChannelTypes, and its name on the
// attributes that it has.
type ChannelType struct {
	Name string
	// Template is the channel from which a new one takes the attributes that it leaves out.
	Template string
	// Sends is true if it takes messages from XMITQ, and false if it puts them.
	Sends bool
	// Dials says that it can call CONNAME, and Answers that a partner can call it.
	Dials, Answers bool
	// ForClients is true if it carries no queue's messages, and says how clients are admitted.
	ForClients bool
	// Port is for an address in CONNAME that gives none.
	Port uint16
	// Required are the attributes that cannot be blank.
	Required []string
}

// The types of channel between queue managers.
const (
	Sender    = "SDR"
	Receiver  = "RCVR"
	Server    = "SVR"
	Requester = "RQSTR"
)

// The types of channel to and from any AMQP 1.0 broker.
const (
	BridgeSender   = "AMQPSDR"
	BridgeReceiver = "AMQPRCVR"
)

// ChannelTypes lists those that are supported. The first is what a definition without CHLTYPE has.
var ChannelTypes = []ChannelType{
	{Name: Sender, Template: "SYSTEM.DEF.SENDER", Sends: true, Dials: true, Port: 1414, Required: []string{"CONNAME", "XMITQ"}},
	{Name: Receiver, Template: "SYSTEM.DEF.RECEIVER", Answers: true},
	{Name: Server, Template: "SYSTEM.DEF.SERVER", Sends: true, Dials: true, Answers: true, Port: 1414, Required: []string{"XMITQ"}},
	{Name: Requester, Template: "SYSTEM.DEF.REQUESTER", Dials: true, Answers: true, Port: 1414, Required: []string{"CONNAME"}},
	{Name: BridgeSender, Template: "SYSTEM.DEF.AMQPSDR", Sends: true, Dials: true, Port: 5672, Required: []string{"CONNAME", "XMITQ"}},
	{Name: BridgeReceiver, Template: "SYSTEM.DEF.AMQPRCVR", Dials: true, Port: 5672, Required: []string{"CONNAME", "ADDRESS", "DEST"}},
	{Name: ServerConn, Template: DefaultServerConn, ForClients: true},
	{Name: AMQP, Template: DefaultClientChannel, ForClients: true},
}

// LackingChannelTypes are IBM MQ's other types, each with what to do without it.
var LackingChannelTypes = map[string]string{
	"MQTT": "MQTT is not spoken", "CLUSSDR": noClusterChannels, "CLUSRCVR": noClusterChannels,
}

const noClusterChannels = "there are no queue manager clusters; join queue managers with SDR and RCVR channels"

// IsNumbered reports whether its partner is a queue manager, with which it keeps a position.
func (t ChannelType) IsNumbered() bool {
	return slices.Contains([]string{Sender, Receiver, Server, Requester}, t.Name)
}

// ChannelTypeNamed returns the zero type if there is none of that name.
func ChannelTypeNamed(name string) ChannelType {
	if i := slices.IndexFunc(ChannelTypes, func(t ChannelType) bool { return t.Name == name }); i >= 0 {
		return ChannelTypes[i]
	}
	return ChannelType{}
}

// ChannelType is the zero type for an object that is no channel.
func (d *Def) ChannelType() ChannelType { return ChannelTypeNamed(d.Text("CHLTYPE")) }

// ChannelState is what a channel's definition remembers of START and STOP. It is no attribute
// of the table, so nobody sets, sees or inherits it.
const ChannelState = "STATE"

// The values of ChannelState, besides blank.
const (
	ChannelStarted = "STARTED"
	ChannelStopped = "STOPPED"
)

func channelTypesThat(are func(ChannelType) bool) (names []string) {
	for _, t := range ChannelTypes {
		if are(t) {
			names = append(names, t.Name)
		}
	}
	return names
}

// onChannels gives rows to the channels of those types.
func onChannels(types []string, rows ...Attr) []Attr {
	for i := range rows {
		rows[i].Subtypes = types
	}
	return on([]Kind{Channel}, rows...)
}

func channelRows() []Attr {
	const (
		noExits       = "exits are not run"
		noCompression = "nothing is compressed"
		maxSeconds    = 999_999
	)
	var (
		all       = channelTypesThat(func(ChannelType) bool { return true })
		sending   = channelTypesThat(func(t ChannelType) bool { return t.Sends })
		dialling  = channelTypesThat(func(t ChannelType) bool { return t.Dials })
		answering = channelTypesThat(func(t ChannelType) bool { return t.Answers || t.ForClients })
		carrying  = channelTypesThat(func(t ChannelType) bool { return !t.ForClients })
	)
	return slices.Concat(
		clientChannelRows(),
		onChannels(all,
			Attr{Name: "CHLTYPE", Type: Keyword, Default: all[0], Keywords: all}.acts("The type of channel, which cannot change"),
			text("DESCR", 64).acts("A description, for people"),
			transport,
			text("MCAUSER", 255).acts("The user whose rights it has, and who may call it"),
			text("SSLCIPH", 64).acts("Any cipher's name turns TLS on, and one of TLS 1.3 demands that version").aims(),
			text("SSLPEER", 1024).acts("What the subject of the partner's certificate must match").aims(),
			number("MAXMSGL", "4194304", 0, maxMessageBytes).acts("Largest message, in bytes; 0 is the queue manager's"),
		),
		onChannels(carrying,
			number("HBINT", "300", 0, maxSeconds).acts("Seconds between heartbeats; the larger end wins").keptOn(ServerConn),
			oneOf("USEDLQ", "YES NO").acts("Whether what cannot be delivered goes to the dead-letter queue"),
		),
		onChannels(dialling,
			text("CONNAME", 264).acts("Where to call: host(port), or several with commas, tried in order").aims(),
			text("USERID", 255).acts("The user as whom it logs in when it calls").aims(),
			text("PASSWORD", 1024).acts("That user's password, which is never shown").secret(),
			number("SHORTRTY", "10", 0, maxNumber).acts("How often it calls again at SHORTTMR"),
			number("SHORTTMR", "60", 0, maxNumber).acts("Seconds between the first retries"),
			number("LONGRTY", "999999999", 0, maxNumber).acts("How often it then calls again at LONGTMR, before it stops"),
			number("LONGTMR", "1200", 0, maxNumber).acts("Seconds between the later retries"),
		),
		onChannels(answering,
			oneOf("SSLCAUTH", "REQUIRED OPTIONAL").acts("With SSLCIPH, whether a caller must show a certificate"),
		),
		onChannels(sending,
			objectName("XMITQ").acts("The queue whose messages it sends"),
			number("DISCINT", "6000", 0, maxSeconds).acts("Seconds without a message after which it disconnects; 0 is never").keptOn(ServerConn),
		),
		onChannels([]string{Sender, Receiver, Server, Requester},
			objectName("QMNAME").acts("If set, the only queue manager that is accepted as the partner").own(),
			number("BATCHSZ", "50", 1, 9999).acts("Most messages in a batch; the lower end wins"),
			number("RESETSEQ", "NO", 1, maxNumber, "NO").readOnly("The number that RESET CHANNEL has asked for, until it is used"),

			text("MSGEXIT", 999).refused(noExits).list(),

			oneOf("NPMSPEED", "FAST NORMAL").kept("Non-persistent messages are numbered like the rest"),
			number("SEQWRAP", "999999999", 100, maxNumber).kept("Sequence numbers have 64 bits, and never wrap"),
			oneOf("STATCHL", "QMGR OFF LOW MEDIUM HIGH").kept("Channel statistics messages"),
			text("MSGDATA", 999).kept("Message exit data").list(),
		),
		onChannels([]string{Sender, Receiver, Server, Requester, ServerConn, AMQP},
			text("CERTLABL", 64).warned("the queue manager has one certificate").guards(),
		),
		onChannels([]string{Sender, Receiver, Server, Requester, ServerConn},
			text("RCVEXIT", 999).refused(noExits).list(),
			text("SENDEXIT", 999).refused(noExits).list(),
			text("SCYEXIT", 128).refused(noExits),

			Attr{Name: "COMPHDR", Max: 32, Default: "NONE"}.warned(noCompression).list(),
			Attr{Name: "COMPMSG", Max: 128, Default: "NONE"}.warned(noCompression, "ANY").list(),

			number("KAINT", "AUTO", 0, 99_999, "AUTO").kept("TCP keepalive interval"),
			oneOf("DEFCDISP", "PRIVATE SHARED FIXSHARED").kept("Disposition on z/OS"),
			oneOf("MONCHL", "QMGR OFF LOW MEDIUM HIGH").kept("Channels are always measured"),
			text("RCVDATA", 999).kept("Receive exit data").list(),
			text("SENDDATA", 999).kept("Send exit data").list(),
			text("SCYDATA", 32).kept("Security exit data"),
		),
		onChannels([]string{Sender, Server, Requester, AMQP},
			text("LOCLADDR", 48).warned("the system chooses the address from which a channel calls, and an AMQP channel's PORT is bound like a listener without an IPADDR"),
		),
		onChannels([]string{Sender, Server, Requester},
			text("MCANAME", 20).kept("Name of the channel agent"),
			oneOf("MCATYPE", "PROCESS THREAD").kept("Channels run inside the queue manager"),
			text("MODENAME", 8).kept("LU 6.2 mode"),
			text("TPNAME", 64).kept("LU 6.2 transaction program"),
		),
		onChannels([]string{Sender, Server},
			number("BATCHINT", "0", 0, maxNumber).acts("Milliseconds for which a batch that is not full waits for more"),
			number("BATCHLIM", "5000", 0, 999_999).acts("KB after which a batch ends; 0 is no limit"),

			oneOf("CONVERT", "NO YES").warned("messages cross as they are"),
			oneOf("PROPCTL", "COMPAT NONE ALL").warned("messages cross as they are", "ALL"),

			number("BATCHHB", "0", 0, 999_999).kept("Doubt clears by itself, so no probe comes before a batch"),
		),
		onChannels([]string{BridgeSender, BridgeReceiver},
			text("ADDRESS", 1024).acts("The broker's name for the queue or topic; if blank, each message's transmission header gives it").own(),
			oneOf("ADDRTYPE", "QUEUE TOPIC NONE").acts("What the broker is told that the address is").own(),
			text("VHOST", 255).acts("The host name that the broker is given, if not that of CONNAME").own().aims(),
			number("INFLIGHT", "1000", 1, 9999).acts("Most messages that have been sent and not yet accepted").own(),
		),
		onChannels([]string{BridgeReceiver},
			objectName("DEST").acts("The queue on which it puts the broker's messages").own(),
		),
		onChannels([]string{Receiver, Requester, BridgeSender, BridgeReceiver},
			number("MRRTY", "10", 0, maxNumber).acts("How often a put to a full or inhibited queue, or one that a broker rejects, is tried again"),
			number("MRTMR", "1000", 0, maxNumber).acts("Milliseconds between those tries"),
		),
		onChannels([]string{Receiver, Requester},
			oneOf("PUTAUT", "DEF CTX ONLYMCA ALTMCA").refused("the user in a message is not checked; set MCAUSER", "ONLYMCA").keptOn(ServerConn),
			text("MREXIT", 128).refused(noExits),

			text("MRDATA", 32).kept("Message retry exit data"),
		),
	)
}
