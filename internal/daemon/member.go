package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/cluster/transport"
	"github.com/keelq/keelq/internal/engine"
	amqpserver "github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
)

const (
	// searchTime is how long a member that has not found an active one is still starting.
	// One that the others refuse thus fails its start.
	searchTime = 1500 * time.Millisecond
	// foundingTime replaces it for one that is founding or joining, and that all the others answer.
	foundingTime = 10 * time.Second
	// reviewEvery paces the look at what gives no signal: the end of a restart, a first user, a refusal.
	reviewEvery = 200 * time.Millisecond
	// confirmTimeout is how long a handover waits for the commits under way to be confirmed.
	confirmTimeout = 250 * time.Millisecond
)

// runner opens the queue manager, again and again, and makes it serve at times. It is a member or a site.
type runner interface {
	Manager() (_ *engine.Manager, active bool)
	AwaitActive(context.Context) (*engine.Manager, error)
	Done() <-chan struct{}
	Err() error
	Close(context.Context) error
}

// membership is the life of a process that has one. One goroutine runs it.
type membership struct {
	*Daemon
	runner  runner
	scripts []script
	report  func(errlog.Entry)

	active  *engine.Manager                   // nil unless it takes clients
	server  atomic.Pointer[amqpserver.Server] // of active; acceptClients reads it too
	closing sync.WaitGroup                    // of earlier servers

	opened      time.Time // when the member first had its files open, or knew that it has none
	told        string
	warnedPorts bool
	unsaved     bool // qm.ini lacks its --follow
}

func (d *Daemon) inGroup() bool { return d.options.Group.Node != "" }

// serveInRoles is for a process in which queue managers come and go.
func (d *Daemon) serveInRoles(scripts []script) error {
	// A user may yet come from the others, but TLS cannot.
	if err := d.checkPorts(true); err != nil {
		return err
	}
	cfg, errorLog, err := d.qm.Prepare(d.tune)
	if err != nil {
		return err
	}
	defer errorLog.Close()
	changed := make(chan struct{}, 1)
	if d.hasSites() {
		return d.serveSite(cfg, scripts, changed)
	}
	member, peers, err := d.startMember(cfg, func() { chans.Signal(changed) })
	if err != nil {
		return err
	}
	defer peers.Close()
	d.network.reportTo(cfg.Report)
	d.update(func(*control.Process) { d.runs = member })
	peers.Serve(member)
	return (&membership{Daemon: d, runner: member, scripts: scripts, report: cfg.Report}).run(d.options.Group, changed)
}

// startMember leaves it to the caller to serve the network that it returns, and to close it.
func (d *Daemon) startMember(cfg engine.Config, changed func()) (*replica.Member, *transport.Network, error) {
	self, all := d.options.Group.Members()
	peers, err := d.listenForMembers(self, cfg.Report)
	if err != nil {
		return nil, nil, err
	}
	member, err := replica.Start(replica.Config{
		QMgr: cfg, Node: self.Name, Peers: all, Network: peers, Changed: changed,
		Ports: func() (amqp, http string) { return d.portsAsSeenFrom(self) },
	})
	if err != nil {
		_ = peers.Close() // it has not been used
		return nil, nil, err
	}
	d.update(func(*control.Process) { d.member, d.peers = member, peers })
	return member, peers, nil
}

// run keeps those settings, serves, and closes the runner.
func (m *membership) run(keep home.Group, changed <-chan struct{}) error {
	err := m.joined(keep)
	if err == nil {
		m.amqp.serve(m.acceptClients)
		err = m.follow(changed)
	}
	return errors.Join(err, m.stop())
}

func (d *Daemon) joined(keep home.Group) error {
	if d.options.Joined == nil {
		return nil
	}
	return d.options.Joined(keep)
}

func (d *Daemon) peerOptions(report func(errlog.Entry)) transport.Options {
	options := transport.Options{Report: report}
	if files := d.network.memberFiles; files != nil {
		options.TLS = files.latest
	}
	return options
}

func onLoopbackByDefault(address string) string {
	if host, port, _ := net.SplitHostPort(address); host == "" {
		return net.JoinHostPort(loopback.String(), port)
	}
	return address
}

func (d *Daemon) listenForMembers(self roster.Peer, report func(errlog.Entry)) (*transport.Network, error) {
	address := onLoopbackByDefault(cmp.Or(d.options.Group.Bind, self.Address))
	peers, err := transport.Listen(address, d.peerOptions(report))
	switch {
	case err == nil:
		return peers, nil
	case errors.Is(err, transport.ErrNeedsTLS):
		return nil, fmt.Errorf("member %s cannot listen for the others: %w", self.Name, err)
	}
	return nil, fmt.Errorf("member %s cannot listen for the others on %s: %w; correct --node or --peers, or give an address of this machine with --peer-bind", self.Name, address, err)
}

// follow serves whenever the member is active, until it or the process ends.
func (m *membership) follow(changed <-chan struct{}) error {
	ctx, cancel := context.WithCancel(m.stopping)
	defer cancel()
	activations := make(chan *engine.Manager)
	go awaitActivations(ctx, m.runner, activations)
	tick := time.NewTicker(reviewEvery)
	defer tick.Stop()
	for {
		var deposed <-chan struct{}
		if m.active != nil {
			deposed = m.active.Done()
		}
		select {
		case next := <-activations:
			m.stepDown()
			m.prepare(next, m.scripts, m.report)
			m.server.Store(m.beginServing(next, m.report))
			m.active = next
		case <-deposed:
			m.stepDown()
		case <-changed:
		case <-tick.C:
		case <-m.runner.Done():
			return nil // Close says why
		case <-m.stopping.Done():
			return nil
		}
		if err := cmp.Or(m.saveFollow(), m.bindPorts()); err != nil {
			return err
		}
		m.announce()
	}
}

func awaitActivations(ctx context.Context, member runner, activations chan<- *engine.Manager) {
	for {
		manager, err := member.AwaitActive(ctx)
		if err != nil {
			return
		}
		select {
		case activations <- manager:
		case <-ctx.Done():
			return
		}
		select {
		case <-manager.Done():
		case <-ctx.Done():
			return
		}
	}
}

// stepDown does not wait for the connections to close, and returns a channel that closes when they have.
func (m *membership) stepDown() <-chan struct{} {
	closed, server := make(chan struct{}), m.server.Swap(nil)
	if server == nil {
		close(closed)
		return closed
	}
	m.network.close()
	m.closing.Go(m.channels.Close)
	m.closing.Go(func() { _ = server.Close(); close(closed) })
	m.active = nil
	m.update(func(p *control.Process) {
		if m.serving = nil; p.State == control.Running {
			if p.State = control.Replica; m.member == nil {
				p.State = control.Standby
			}
		}
	})
	return closed
}

// bindPorts binds those beyond loopback once the group has a user.
func (m *membership) bindPorts() error {
	manager, _ := m.runner.Manager()
	if manager == nil || m.amqp.isBound() && m.http.isBound() {
		return nil
	}
	if manager.Directory().LoginRequired() {
		defer m.record()
		return m.admitPorts(manager)
	}
	if m.active != nil && !m.inGroup() && m.told == "" {
		return m.checkPorts(false) // as for any other standalone queue manager
	} else if m.active != nil && !m.warnedPorts {
		m.warnedPorts = true
		m.report(errlog.Entry{ID: "KLQ0530W", Text: m.checkPorts(false).Error(), Explanation: "Each member binds its ports as soon as the group has a user."})
	}
	return nil
}

func isUnreachable(m roster.MemberStatus) bool { return !m.Reachable }

// announce ends the start, and tells of each change in what the member does or awaits.
func (m *membership) announce() {
	p := m.Process()
	if p.Site != nil && (p.Group == nil || p.Site.Follows()) {
		m.announceSite(p)
		return
	} else if p.State == control.Standby { // it has begun to found a group
		p.State = control.Replica
	}
	if p.State == control.Starting {
		manager, _ := m.runner.Manager()
		if manager == nil && p.Group.Waiting == "" {
			return
		}
		if m.opened.IsZero() {
			m.opened = time.Now()
		}
		following := p.Group.Role == roster.Replica && p.Group.Active != ""
		limit := searchTime
		if p.Group.Role == roster.Joining && !slices.ContainsFunc(p.Group.Members, isUnreachable) || p.Group.Founding() {
			limit = foundingTime
		}
		if !following && time.Since(m.opened) < limit {
			return
		}
		p.State = control.Replica
	}
	if between := (p.State == control.Running) != (p.Group.Role == roster.Active); !between {
		m.tellOnce(string(p.State)+MemberSummary(p.Group), &p)
	}
}

// tellOnce makes p the process's state, unless it has the summary of the last.
func (m *membership) tellOnce(summary string, p *control.Process) {
	if summary == m.told {
		return
	}
	first := m.told == ""
	m.told = summary
	m.update(func(now *control.Process) {
		now.State, now.Restart, now.Group, now.Site = p.State, nil, p.Group, p.Site
	})
	if first {
		m.record()
	}
	m.notify(StateChanged, "")
}

func (m *membership) stop() error {
	if m.active != nil {
		m.services.dismiss()
		m.channels.Close()
	}
	if m.active != nil && m.stopping.Err() != nil && m.grace.Err() == nil {
		m.enter(control.Quiescing)
		_ = m.active.Quiesce(m.grace) // the server ends the connections that outstay it
	}
	if m.runner.Err() == nil {
		m.enter(control.Stopping)
	}
	if m.groupStatus() == nil {
		_ = m.runner.Close(m.target) // first, so that clients are told why; the call below returns its error
	}
	chans.Wait(m.stepDown(), confirmTimeout)
	defer m.closing.Wait()
	return m.runner.Close(m.target)
}
