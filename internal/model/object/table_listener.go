package object

func listenerRows() []Attr {
	return on([]Kind{Listener},
		text("DESCR", 64).acts("A description, for people"),
		transport,
		number("PORT", "0", 0, 65535).acts("The port; 0 takes any free one"),
		text("IPADDR", 64).acts("The IP address. If blank, all addresses once that is safe, and until then 127.0.0.1"),
		oneOf("CONTROL", "MANUAL QMGR STARTONLY").acts("QMGR and STARTONLY start it with the queue manager"),
		oneOf("TLS", "AUTO YES NO").acts("AUTO uses TLS if the queue manager has a certificate").own(),

		number("BACKLOG", "0", 0, maxNumber).kept("Length of the queue of connections"),
	)
}

var transport = oneOf("TRPTYPE", "TCP LU62 NETBIOS SPX UDP DECNET").refused("only TCP is spoken")
