package object

import (
	"slices"
	"strings"
)

// The types of channel by which clients come in.
const (
	ServerConn = "SVRCONN"
	AMQP       = "AMQP"
)

// The templates of those types, and of ClntConn. Clients can use the first two.
const (
	DefaultServerConn = "SYSTEM.DEF.SVRCONN"
	// DefaultClientChannel is the channel of a client that names none.
	DefaultClientChannel = "SYSTEM.DEF.AMQP"
	DefaultClntConn      = "SYSTEM.DEF.CLNTCONN"
)

// SharedPort is the PORT of an AMQP channel that opens none of its own.
const SharedPort = "5672"

// ShippedChannel returns a type's template as a new queue manager has it.
func ShippedChannel(chltype string) *Def {
	def := &Def{Kind: Channel, Name: ChannelTypeNamed(chltype).Template}
	// The first release had no channels, so what its clients use must limit no message.
	differences := map[string]map[string]string{ServerConn: {"DISCINT": "0"}, AMQP: {"MAXMSGL": "0"}}
	return def.With(differences[chltype]).With(map[string]string{"CHLTYPE": chltype})
}

// clientChannelRows are those that no other type of channel has.
func clientChannelRows() []Attr {
	return slices.Concat(
		onChannels([]string{ServerConn, AMQP},
			number("MAXINST", "999999999", 0, maxNumber).acts("Most connections at once; 0 admits nobody"),
			number("MAXINSTC", "999999999", 0, maxNumber).acts("Most of them from one address"),
		),
		onChannels([]string{ServerConn},
			number("SHARECNV", "10", 0, maxNumber).kept("Each connection has a socket of its own"),
		),
		onChannels([]string{AMQP},
			number("PORT", SharedPort, 1, 65535).acts("A port that START CHANNEL opens for it; 5672 stands for the ports that are open anyway"),

			oneOf("USECLTID", "NO YES").refused("a client's id is only claimed, and gives no rights"),
			Attr{Name: "TPROOT", Type: Name, Default: BaseTopic}.refused("clients see the whole topic tree; confine them with authority records"),

			Attr{Name: "TMPMODEL", Type: Name, Default: DefaultModelQueue}.warned("temporary queues are made from "+DefaultModelQueue),

			Attr{Name: "TMPQPRFX", Max: 32, Default: "AMQP.*"}.kept("The queue manager names temporary queues"),
			number("AMQPKA", "AUTO", 0, 99_999, "AUTO").kept("Every connection has the same idle timeout"),
		),
	)
}

// clntConnRows are all only kept, since the definition is for a client to read.
func clntConnRows() []Attr {
	shared := strings.Fields(`CERTLABL COMPHDR COMPMSG CONNAME DESCR HBINT KAINT LOCLADDR MAXMSGL MODENAME PASSWORD QMNAME
		RCVDATA RCVEXIT SCYDATA SCYEXIT SENDDATA SENDEXIT SHARECNV SSLCIPH SSLPEER TPNAME TRPTYPE USERID`)
	rows := append(slices.DeleteFunc(channelRows(), func(a Attr) bool { return !slices.Contains(shared, a.Name) }),
		oneOf("CHLTYPE", "CLNTCONN"), oneOf("AFFINITY", "PREFERRED NONE"), number("CLNTWGHT", "0", 0, 99), oneOf("DEFRECON", "NO YES QMGR DISABLED"))
	for i, row := range rows {
		row.Subtypes, row.KeptOn, row.Own = nil, nil, false
		rows[i] = row.kept("For a client's channel table")
	}
	return on([]Kind{ClntConn}, rows...)
}
