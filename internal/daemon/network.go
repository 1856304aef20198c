package daemon

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	amqpserver "github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
)

// exposure is all that decides whether a port may be opened beyond loopback.
type exposure struct {
	qmgr                          string
	hasUsers, tls, allowPlaintext bool
}

// stepsLeft says what must be done first, if anything.
func (e exposure) stepsLeft() string {
	var steps []string
	if !e.hasUsers {
		steps = append(steps, "add a user, or anyone who could reach it could read and remove every message: keelq user add NAME --admin -m "+e.qmgr+
			" (a directory in CONNAUTH will do too, or a JWKS stanza in qm.ini)")
	}
	if !e.tls && !e.allowPlaintext {
		steps = append(steps, "give it TLS, or passwords would cross the network in the clear: keelq run "+e.qmgr+
			" --tls-cert FILE --tls-key FILE (on a network that you trust, --allow-plaintext instead)")
	}
	return strings.Join(steps, "; and ")
}

// permits says what to do, if ip may not be bound.
func (e exposure) permits(ip netip.Addr) error {
	if steps := e.stepsLeft(); steps != "" && !ip.IsLoopback() {
		return fmt.Errorf("%v is not a loopback address; first %s", ip, steps)
	}
	return nil
}

// listenerIP is where a LISTENER binds. Without an IPADDR, it keeps to loopback
// rather than fail, and confined says so.
func (e exposure) listenerIP(ipaddr string) (ip netip.Addr, confined string, err error) {
	if ipaddr == "" {
		if steps := e.stepsLeft(); steps != "" {
			return loopback, "only this machine can reach it; for others, first " + steps, nil
		}
		return netip.IPv6Unspecified(), "", nil
	}
	address, err := ParseAddress(net.JoinHostPort(ipaddr, "0"))
	if err != nil {
		return ip, "", err
	}
	return address.Addr(), "", e.permits(address.Addr())
}

// bind takes IPv4 too for ::, but only that for 0.0.0.0.
func bind(address netip.AddrPort) (net.Listener, error) {
	switch ip := address.Addr(); {
	case ip.Is4():
		return net.Listen("tcp4", address.String())
	case ip.IsUnspecified():
		return net.Listen("tcp", fmt.Sprintf(":%d", address.Port()))
	}
	return net.Listen("tcp", address.String())
}

// network runs the LISTENER objects, and implements engine.Network.
type network struct {
	name        string
	security    Security
	clientFiles *tlsFiles
	// memberFiles are nil unless it is a member of a group that uses TLS.
	memberFiles *tlsFiles
	clients     *descriptors.Budget
	// judge has the rules for new connections, even on a replica.
	judge   func() (*engine.Manager, error)
	blocked errlog.Limiter

	mu        sync.Mutex
	manager   *engine.Manager // nil unless it takes clients
	closedBy  func() error    // says why there is none
	log       func(errlog.Entry)
	early     []errlog.Entry // from before the error log was open
	serve     func(net.Listener)
	listeners map[string]*listener
	awaited   map[string]bool // listeners whose port is in use, and is tried again
}

type listener struct {
	engine.ListenerStatus
	socket net.Listener
}

func newNetwork(name string, s Security, g home.Group) *network {
	n := &network{name: name, security: s, listeners: map[string]*listener{}, awaited: map[string]bool{}}
	n.clients = descriptors.NewBudget(g.Node != "" || g.HasSites(), n.report)
	n.closedBy = func() error { return reason.Stopping.Errorf("queue manager %s is stopping; start it again", name) }
	n.blocked.Report = n.report
	n.clientFiles = forClients(s, n.report)
	if g.CertFile != "" {
		n.memberFiles = forMembers(g, n.report)
	}
	return n
}

// maxEarly bounds what handshakes can report during a restart.
const maxEarly = 16

func (n *network) report(e errlog.Entry) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.log != nil {
		n.log(e)
	} else if len(n.early) < maxEarly {
		n.early = append(n.early, e)
	}
}

func (n *network) hasTLS() bool { return n.security.CertFile != "" }

func (n *network) exposure(hasUsers, withTLS bool) exposure {
	return exposure{n.name, hasUsers, withTLS, n.security.AllowPlaintext}
}

// Certificates implements engine.Network.
func (n *network) Certificates() (own, authority bool) {
	return n.hasTLS(), n.security.ClientCAFile != ""
}

// ReloadCertificates implements engine.Network.
func (n *network) ReloadCertificates() error {
	err := n.security.check()
	if err == nil && n.hasTLS() {
		_, err = n.clientFiles.load()
	}
	if err == nil && n.memberFiles != nil {
		_, err = n.memberFiles.load()
	}
	if err != nil {
		return reason.OptionsError.Errorf("%w", err)
	}
	return nil
}

func (n *network) reportTo(log func(errlog.Entry)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.log = log
	for _, e := range n.early {
		log(e)
	}
}

// attach lets listeners be bound, until close. They accept nothing until open.
func (n *network) attach(m *engine.Manager) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.manager = m
}

// listenersOf has the LISTENER objects, and the ports of AMQP channels.
func listenersOf(m *engine.Manager) []*object.Def {
	defs := m.Objects(object.Listener)
	for _, def := range m.Objects(object.Channel) {
		if own := channel.Listener(def); own != nil {
			defs = append(defs, own)
		}
	}
	return defs
}

// open starts the listeners that the queue manager controls, and has serve accept
// on these and all others. One that cannot start does not hold up the rest.
func (n *network) open(serve func(net.Listener)) {
	for _, def := range listenersOf(n.manager) {
		if def.Text("CONTROL") == "MANUAL" {
			continue
		}
		switch _, err := n.StartListener(def); {
		case err == nil || reason.Of(err) == reason.ObjectInUse:
		case isInUse(err) && (n.manager.Group() != nil || n.manager.Sites().Applied().History.Promoted()):
			n.await(def.Name, err)
		default:
			n.report(errlog.Entry{ID: "KLQ0302E", Text: err.Error(), Action: "Put that right, then use START LISTENER."})
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.serve = serve
	for _, l := range n.listeners {
		go serve(l.socket)
	}
}

// A port that is in use is tried every portRetry, and reported after portTimeout.
const (
	portRetry   = 100 * time.Millisecond
	portTimeout = 3 * time.Second
)

// await keeps trying a listener. On a shared host, the member that was active may still have its port.
func (n *network) await(name string, fault error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	m := n.manager
	n.awaited[name] = true
	retry := func() bool {
		defs := listenersOf(m)
		i := slices.IndexFunc(defs, func(def *object.Def) bool { return def.Name == name })
		if i < 0 {
			return false
		}
		def, err := atAddress(defs[i], net.DefaultResolver.LookupNetIP)
		n.mu.Lock()
		defer n.mu.Unlock()
		if err != nil || n.manager != m || !n.awaited[name] {
			return false
		}
		_, err = n.start(def)
		return isInUse(err)
	}
	go func() {
		complaint := time.AfterFunc(portTimeout, func() {
			n.report(errlog.Entry{ID: "KLQ0302E", Text: fault.Error(), Explanation: "It starts as soon as the port is free."})
		})
		defer complaint.Stop()
		for retry() {
			time.Sleep(portRetry)
		}
	}()
}

func (n *network) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.manager, n.serve = nil, nil
	clear(n.awaited)
	for _, l := range n.listeners {
		_ = l.socket.Close()
	}
	clear(n.listeners)
}

// StartListener implements engine.Network.
func (n *network) StartListener(def *object.Def) (engine.ListenerStatus, error) {
	closed := n.closedBy() // not under the lock, since it asks the member
	def, err := atAddress(def, net.DefaultResolver.LookupNetIP)
	if err != nil {
		return engine.ListenerStatus{}, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.manager == nil {
		return engine.ListenerStatus{}, closed
	}
	return n.start(def)
}

func (n *network) start(def *object.Def) (engine.ListenerStatus, error) {
	if l := n.listeners[def.Name]; l != nil {
		return l.ListenerStatus, reason.ObjectInUse.Errorf("listener %s is already running; stop it first, or add IGNSTATE(YES)", def.Name)
	}
	l, err := n.listen(def)
	if err != nil {
		return engine.ListenerStatus{}, reason.ResourceProblem.Errorf("listener %s cannot start: %w", def.Name, err)
	}
	n.listeners[def.Name] = l
	if n.serve != nil {
		go n.serve(l.socket)
	}
	text := fmt.Sprintf("Listener %s has started, for AMQP on %v.", def.Name, l.socket.Addr())
	n.manager.Report(errlog.Entry{ID: "AMQ5026I", Text: text, Explanation: l.Confined})
	return l.ListenerStatus, nil
}

func (n *network) listen(def *object.Def) (*listener, error) {
	l := &listener{ListenerStatus: engine.ListenerStatus{Def: def, Started: time.Now(), TLS: n.hasTLS() && def.Text("TLS") != "NO"}}
	if def.Text("TLS") == "YES" && !l.TLS {
		return nil, fmt.Errorf("it has TLS(YES), and %s has no certificate; start that with --tls-cert and --tls-key, or set CertFile and KeyFile in qm.ini", n.name)
	}
	ip, confined, err := n.exposure(n.manager.Directory().LoginRequired(), l.TLS).listenerIP(def.Text("IPADDR"))
	if err != nil {
		return nil, err
	}
	if l.socket, err = bind(netip.AddrPortFrom(ip, uint16(def.Int("PORT")))); err != nil {
		if def.Text("CHANNEL") != "" {
			return nil, fmt.Errorf("%w; free that port, or alter the channel's PORT", err)
		}
		return nil, fmt.Errorf("%w; alter its PORT or IPADDR", err)
	}
	l.IP, l.Port, l.Confined = ip.String(), l.socket.Addr().(*net.TCPAddr).Port, confined
	if l.socket = n.guard(l.socket, descriptors.AMQP, l.TLS); def.Text("CHANNEL") != "" {
		l.socket = amqpserver.ChannelPort{Listener: l.socket, Channel: def.Text("CHANNEL")}
	}
	return l, nil
}

// guard keeps out blocked addresses, counts a socket's clients against the budget, and puts TLS on it if asked.
func (n *network) guard(l net.Listener, kind descriptors.Kind, withTLS bool) net.Listener {
	if l = n.clients.Limit(screen{l, n.judge, &n.blocked}, kind); !withTLS {
		return l
	}
	return tls.NewListener(l, &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return n.clientFiles.latest(), nil
	}})
}

// StopListener implements engine.Network.
func (n *network) StopListener(name string) (wasRunning bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.awaited, name)
	l := n.listeners[name]
	if l != nil {
		_ = l.socket.Close()
		delete(n.listeners, name)
	}
	return l != nil
}

// Descriptors is for the doctor.
func (n *network) Descriptors() descriptors.Usage { return n.clients.Usage() }

// Listeners implements engine.Network.
func (n *network) Listeners() (all []engine.ListenerStatus) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.listeners {
		all = append(all, l.ListenerStatus)
	}
	slices.SortFunc(all, func(a, b engine.ListenerStatus) int { return cmp.Compare(a.Def.Name, b.Def.Name) })
	return all
}
