// Package transport connects the members of a group over TCP. It implements replica.Network.
//
// Frames go one way, on two connections to each member, so that a bulk frame never
// holds up a vote. All that comes back is a pulse. A sender that misses it dials
// again, since TCP's own backoff would outlast a partition by as long again.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
)

// Options describe one member's end.
type Options struct {
	// TLS, if not nil, gives what TLSConfig has made, and is called for each connection.
	// Without it, only loopback is bound or dialled, and only this account is let in.
	TLS func() *tls.Config
	// Report receives entries for the error log, from any goroutine.
	Report func(errlog.Entry)
}

// Handler takes what the other members send.
type Handler interface {
	Receive(frame []byte)
	Serve(stream net.Conn)
}

// timing is a value so that tests need not wait for the long ones.
type timing struct {
	pulse, silence     time.Duration // between pulses, and without one before a connection is given up
	connect, handshake time.Duration
	redial, rebuffed   time.Duration // before the next try, after a failure, and after a refusal or a failed lookup
	idle               time.Duration // without a frame to send, before a lane ends
}

var standardTiming = timing{
	pulse: 250 * time.Millisecond, silence: time.Second,
	connect: 500 * time.Millisecond, handshake: 2 * time.Second, // the first is under TCP's wait for a second SYN
	redial: 100 * time.Millisecond, rebuffed: time.Second,
	idle: 30 * time.Second,
}

// lookupTimeout is apart from the time to connect, which a name server may well exceed.
const lookupTimeout = 5 * time.Second

// ErrNeedsTLS is matched by the refusal of an address at which a member cannot be told from a stranger.
var ErrNeedsTLS = errors.New("members need mutual TLS, except on loopback under Linux; make certificates with keelq group certs, and pass --peer-cert, --peer-key and --peer-ca")

// Network is one member's port, and its connections to the others.
type Network struct {
	options  Options
	timing   timing
	listener net.Listener
	refusals refusals

	ctx     context.Context // ends with Close, and every socket with it
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex // also guards the lanes' queues
	lanes map[route]*lane
}

// Listen binds address, as HOST:PORT. Nothing is accepted until Serve.
func Listen(address string, o Options) (*Network, error) {
	candidates, err := resolve(context.Background(), address)
	if err != nil {
		return nil, err
	}
	if o.TLS == nil && !candidates[0].Addr().IsLoopback() {
		return nil, fmt.Errorf("%s is not a loopback address: %w", address, ErrNeedsTLS)
	}
	if o.TLS == nil && !knowsAccounts {
		return nil, fmt.Errorf("this system does not tell which account a connection comes from: %w", ErrNeedsTLS)
	}
	listener, err := (&net.ListenConfig{KeepAliveConfig: keepAlive}).Listen(context.Background(), "tcp", candidates[0].String())
	if err != nil {
		return nil, err
	}
	n := Dialer(o)
	n.listener = listener
	return n, nil
}

// Dialer returns a Network that has no port, and so no Addr and no Serve.
func Dialer(o Options) *Network {
	n := &Network{options: o, timing: standardTiming, lanes: map[route]*lane{}, refusals: refusals{report: o.Report}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// MayDial refuses an address that is known to be beyond loopback, unless there is TLS.
func (n *Network) MayDial(address string) error {
	if n.options.TLS != nil {
		return nil
	}
	candidates, _ := resolve(n.ctx, address) // each dial looks it up again
	if len(candidates) > 0 && !candidates[0].Addr().IsLoopback() {
		return fmt.Errorf("%s is not a loopback address: %w", address, ErrNeedsTLS)
	}
	return nil
}

// keepAlive ends a stream that waits for a host that has gone.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3}

// resolve gives at least one address, those of IPv4 first.
func resolve(ctx context.Context, address string) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	var four, six []netip.AddrPort
	for _, ip := range ips {
		if at := netip.AddrPortFrom(ip.Unmap(), uint16(port)); at.Addr().Is4() {
			four = append(four, at)
		} else {
			six = append(six, at)
		}
	}
	return append(four, six...), err
}

// Addr is the address that has been bound.
func (n *Network) Addr() net.Addr { return n.listener.Addr() }

// Close ends every connection, and waits for the Handler's calls to return.
func (n *Network) Close() (err error) {
	n.mu.Lock()
	n.cancel()
	n.mu.Unlock()
	if n.listener != nil {
		err = n.listener.Close()
	}
	n.workers.Wait()
	return err
}

// pause reports false if the network was closed first.
func (n *Network) pause(d time.Duration) bool { return !chans.Wait(n.ctx.Done(), d) }

// wire is a connection that ends with its network.
type wire struct {
	net.Conn // the socket, or TLS over it
	socket   net.Conn
	release  func() bool
	gatherer gatherer // between the two
}

func (n *Network) adopt(socket net.Conn) *wire {
	return &wire{Conn: socket, socket: socket, gatherer: gatherer{Conn: socket}, release: context.AfterFunc(n.ctx, func() { _ = socket.Close() })}
}

// Close leaves out TLS's farewell, which could block.
func (w *wire) Close() error {
	w.release()
	return w.socket.Close()
}
