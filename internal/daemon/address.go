package daemon

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// The addresses that are used when neither a flag nor qm.ini gives one.
const (
	DefaultAMQP = "127.0.0.1:5672"
	DefaultHTTP = "127.0.0.1:9157"
)

// Address is where to listen.
type Address struct {
	// Text is as ParseAddress takes it.
	Text string
	// OrFree takes any free port, with a warning, if that one is in use.
	OrFree bool
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// ParseAddress reads HOST:PORT, :PORT or PORT, where a missing host is 127.0.0.1
// and port 0 is any free one. It looks up no name.
func ParseAddress(text string) (netip.AddrPort, error) {
	hostPort := text
	if !strings.Contains(text, ":") {
		hostPort = ":" + text
	}
	host, portText, err := net.SplitHostPort(hostPort)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is not an address; write HOST:PORT with a port up to 65535, as in 127.0.0.1:5672", text)
	}
	ip := loopback
	if host != "" && !strings.EqualFold(host, "localhost") {
		if ip, err = netip.ParseAddr(host); err != nil {
			return netip.AddrPort{}, fmt.Errorf("%q does not start with an IP address; use 127.0.0.1:%d for this machine, or 0.0.0.0:%[2]d for all", text, port)
		}
	}
	return netip.AddrPortFrom(ip.Unmap(), uint16(port)), nil
}

// keepOff gives any free port for a default one that another queue manager of the home
// had last, while this one had some other. Otherwise the order in which they start
// would decide which of them gets that one's clients.
func (d *Daemon) keepOff(a Address, had func(processRecord) string) Address {
	if own := had(readRecord(d.qm)); !a.OrFree || own == "" || own == a.Text {
		return a
	}
	names, _ := d.qm.Home().List() // one that cannot be read claims nothing
	for _, name := range names {
		if other, err := d.qm.Home().Load(name); err == nil && had(readRecord(other)) == a.Text {
			d.notify(Warning, fmt.Sprintf("the default address %s belongs to %s, so %s takes a free port; to keep one, set it in %s", a.Text, name, d.qm.Name, d.qm.IniPath))
			return Address{Text: ":0"}
		}
	}
	return a
}

func (d *Daemon) listen(p *port) (net.Listener, error) {
	anyPort := netip.AddrPortFrom(p.wanted.Addr(), 0)
	l, err := bind(p.wanted)
	if isInUse(err) {
		if !p.orFree {
			return nil, fmt.Errorf("cannot listen for %s on %v, which is in use; pass another address with %s, or %[3]s %v for any free port", p.protocol, p.wanted, p.flag, anyPort)
		}
		if l, err = bind(anyPort); err == nil {
			d.notify(Warning, fmt.Sprintf("the default %s address, %v, is in use, so %s has %v until it stops; to keep one, pass %s or set it in %s", p.protocol, p.wanted, d.qm.Name, l.Addr(), p.flag, d.qm.IniPath))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen for %s: %w; pass another address with %s", p.protocol, err, p.flag)
	}
	return l, nil
}
