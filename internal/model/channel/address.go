package channel

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Address is one of those in a CONNAME.
type Address struct {
	Host string
	Port uint16
}

// String is host(port), as IBM MQ writes it.
func (a Address) String() string { return fmt.Sprintf("%s(%d)", a.Host, a.Port) }

// HostPort is host:port, as package net takes it.
func (a Address) HostPort() string { return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))) }

var hostAndPort = regexp.MustCompile(`^\s*([^\s()]+)\s*(?:\(\s*(\d+)\s*\))?\s*$`)

// ParseConnName reads host(port), or several with commas between them. It looks up no name.
func ParseConnName(text string, defaultPort uint16) (addresses []Address, err error) {
	if text == "" {
		return nil, nil
	}
	for part := range strings.SplitSeq(text, ",") {
		address, ok := parseAddress(part, defaultPort)
		if !ok {
			// The text is not repeated: a URL could hold a password.
			return nil, fmt.Errorf("address %d of CONNAME is not valid; write host(port) with a port from 1 to 65535, as in CONNAME('a.example(5672),b.example(5672)')", len(addresses)+1)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

func parseAddress(text string, defaultPort uint16) (Address, bool) {
	match := hostAndPort.FindStringSubmatch(text)
	if match == nil {
		return Address{}, false
	}
	address := Address{match[1], defaultPort}
	if match[2] != "" {
		port, err := strconv.ParseUint(match[2], 10, 16)
		if address.Port = uint16(port); err != nil || port == 0 {
			return Address{}, false
		}
	}
	_, err := netip.ParseAddr(address.Host)
	return address, err == nil || !strings.ContainsAny(address.Host, ":/@[]")
}
