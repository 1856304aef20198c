package admission

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"strconv"

	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
)

// Client says who is behind a session or a request.
type Client struct {
	Application string // such as "keelq put", or an AMQP container id
	Protocol    string // such as "AMQP", "local" or "embedded"
	Address     string // remote, if it came over the network
	User        string // whose rights it has
	ClientID    string // JMS's; a NoLocal subscription leaves out its own client's messages
	PID         int    // of a local process, if known
	// Trusted clients need no login and have every right: the owner's local socket,
	// and a program that embeds the queue manager.
	Trusted bool
	// Claimed says that User is only what the client calls itself, for display.
	Claimed bool
	// Outside is nil unless a directory or an issuer has named User.
	Outside *auth.Outside
	// Assigned says that User is the MCAUSER of its channel or of a rule.
	Assigned bool

	// Login is who it has proved to be, whichever User it is then given.
	Login auth.Identity
	// Channel is the client channel by which it comes. Partners and local programs have none.
	Channel string
	// TLS is nil for a connection in the clear.
	TLS *tls.ConnectionState
	// Brief says that its sessions end by themselves, as a request does.
	Brief bool
	// Settling says that a request only settles what the client was given earlier, which STOP waits for.
	Settling bool
	// VirtualHost is what it has asked for, which may name no channel.
	VirtualHost string

	admitted, madeAdmin bool
}

// LoggedIn returns the client as its login leaves it.
func (c Client) LoggedIn(who auth.Identity) Client {
	c.Login, c.User, c.Outside, c.Claimed = who, who.User, who.Outside, who.Proof == auth.Unproved
	return c
}

// assignedTo returns the client with the rights of an MCAUSER.
func (c Client) assignedTo(user string) Client {
	c.User, c.Outside, c.Claimed, c.Assigned = user, nil, false, true
	return c
}

// Certificate is the client's, or nil unless TLS has verified one.
func (c Client) Certificate() *x509.Certificate {
	if c.TLS == nil || len(c.TLS.VerifiedChains) == 0 {
		return nil
	}
	return c.TLS.VerifiedChains[0][0]
}

// SubjectName is that of the certificate, in a form that can be printed, or empty without one.
func (c Client) SubjectName() string {
	cert := c.Certificate()
	if cert == nil {
		return ""
	} else if name := cert.Subject.String(); name != "" && object.Printable(name) {
		return name
	}
	return strconv.Quote(cert.Subject.String())
}

// Host is its address without the port.
func (c Client) Host() string {
	if address, err := netip.ParseAddrPort(c.Address); err == nil {
		return address.Addr().Unmap().String()
	}
	return c.Address
}

// Subject is the client as the Directory sees it.
func (c Client) Subject() auth.Subject {
	if c.Claimed {
		c.User = ""
	}
	s := auth.Subject{User: c.User, Address: c.Address, Trusted: c.Trusted, Outside: c.Outside, Assigned: c.Assigned, MadeAdmin: c.madeAdmin}
	if c.Assigned && c.Login.Proof != auth.Unproved {
		s.Login = c.Login
	}
	return s
}

// Who is what the log says of the client. It is nil for one that has said nothing of itself.
func (c Client) Who() *record.Who {
	// History is asked who did something, and many may share an MCAUSER.
	if c.Login.Proof != auth.Unproved {
		c.User = c.Login.User
	}
	who := record.Who{
		User: record.Clip(c.User), Application: record.Clip(c.Application), Protocol: c.Protocol, Address: record.Clip(c.Address),
		PID: max(c.PID, 0), Claimed: c.Claimed && c.User != "",
	}
	if who == (record.Who{}) {
		return nil
	}
	return &who
}
