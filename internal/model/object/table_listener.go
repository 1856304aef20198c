package object

import (
	"net/netip"
	"strings"
)

// NamesHost reports whether d is a listener whose IPADDR must be looked up.
func NamesHost(d *Def) bool {
	if d.Kind != Listener {
		return false
	}
	host := d.Text("IPADDR")
	_, err := netip.ParseAddr(host)
	return err != nil && host != "" && !strings.EqualFold(host, "localhost")
}

func listenerRows() []Attr {
	return on([]Kind{Listener},
		text("DESCR", 64).acts("A description, for people"),
		transport,
		number("PORT", "0", 0, 65535).acts("The port; 0 takes any free one"),
		text("IPADDR", 64).acts("The IP address, or a host name that is looked up at each start. If blank, all addresses once that is safe, and until then 127.0.0.1"),
		oneOf("CONTROL", "MANUAL QMGR STARTONLY").acts("QMGR and STARTONLY start it with the queue manager"),
		oneOf("TLS", "AUTO YES NO").acts("AUTO uses TLS if the queue manager has a certificate").own(),

		number("BACKLOG", "0", 0, maxNumber).kept("Length of the queue of connections"),
	)
}

var transport = oneOf("TRPTYPE", "TCP LU62 NETBIOS SPX UDP DECNET").refused("only TCP is spoken")
