package transport

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
)

// knowsAccounts reports whether checkAccount can let a connection pass.
const knowsAccounts = true

const useTLS = "run all members under one account, or give each --peer-cert, --peer-key and --peer-ca from keelq group certs"

// checkAccount refuses a connection on loopback unless this process's account owns its other
// end. Root is no exception, since a proxy that runs as root speaks for anyone.
//
// The other end must have written something: until it is accepted, a socket has no owner.
func checkAccount(socket net.Conn) error {
	near, far := endpoint(socket.LocalAddr()), endpoint(socket.RemoteAddr())
	uid, err := socketOwner(far, near)
	switch {
	case errors.Is(err, errHungUp):
		return err
	case errors.Is(err, errNoSocket):
		if _, err := socketOwner(near, far); err != nil { // a reset takes both ends away
			return errHungUp
		}
		return refusef("its socket is not among this machine's, as when a container forwards the port, so its account is unknown; %s", useTLS)
	case errors.Is(err, syscall.EMFILE):
		return err
	case err != nil:
		return refusef("the kernel does not tell which account it runs under (%w); %s", err, useTLS)
	case uid != uint32(os.Geteuid()):
		return refusef("it runs under user id %d, and this member under %d; %s", uid, os.Geteuid(), useTLS)
	}
	return nil
}

func endpoint(a net.Addr) netip.AddrPort {
	at := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}
