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

// membership is the life of a process that is a member of a group. One goroutine runs it.
type membership struct {
	*Daemon
	member  *replica.Member
	scripts []script
	report  func(errlog.Entry)

	active  *engine.Manager                   // nil unless it takes clients
	server  atomic.Pointer[amqpserver.Server] // of active; acceptClients reads it too
	closing sync.WaitGroup                    // of earlier servers

	opened      time.Time // when the member first had its files open, or knew that it has none
	told        string
	warnedPorts bool
}

func (d *Daemon) inGroup() bool { return d.options.Group.Node != "" }

func (d *Daemon) serveMember(scripts []script) error {
	// A user may yet come from the others, but TLS cannot.
	if err := d.checkPorts(true); err != nil {
		return err
	}
	cfg, errorLog, err := d.qm.Prepare(d.tune)
	if err != nil {
		return err
	}
	defer errorLog.Close()
	self, all := d.options.Group.Members()
	peers, err := d.listenForMembers(self, cfg.Report)
	if err != nil {
		return err
	}
	defer peers.Close()
	changed := make(chan struct{}, 1)
	member, err := replica.Start(replica.Config{
		QMgr: cfg, Node: self.Name, Peers: all, Network: peers,
		Ports:   func() (amqp, http string) { return d.portsAsSeenFrom(self) },
		Changed: func() { chans.Signal(changed) },
	})
	if err != nil {
		return err
	}
	d.network.reportTo(cfg.Report)
	d.update(func(*control.Process) { d.member, d.peers = member, peers })

	m := &membership{Daemon: d, member: member, scripts: scripts, report: cfg.Report}
	if d.options.Joined != nil {
		err = d.options.Joined()
	}
	if err == nil {
		peers.Serve(member)
		d.amqp.serve(m.acceptClients)
		err = m.follow(changed)
	}
	return errors.Join(err, m.stop())
}

func (d *Daemon) listenForMembers(self roster.Peer, report func(errlog.Entry)) (*transport.Network, error) {
	options := transport.Options{Report: report}
	if files := d.network.memberFiles; files != nil {
		options.TLS = files.latest
	}
	address := cmp.Or(d.options.Group.Bind, self.Address)
	if host, port, _ := net.SplitHostPort(address); host == "" {
		address = net.JoinHostPort(loopback.String(), port)
	}
	peers, err := transport.Listen(address, options)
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
	go awaitActivations(ctx, m.member, activations)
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
			m.server.Store(m.beginServing(next, m.scripts, m.report))
			m.active = next
		case <-deposed:
			m.stepDown()
		case <-changed:
		case <-tick.C:
		case <-m.member.Done():
			return nil // Close says why
		case <-m.stopping.Done():
			return nil
		}
		if err := m.bindPorts(); err != nil {
			return err
		}
		m.announce()
	}
}

func awaitActivations(ctx context.Context, member *replica.Member, activations chan<- *engine.Manager) {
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
	m.closing.Go(func() { _ = server.Close(); close(closed) })
	m.active = nil
	m.update(func(p *control.Process) {
		if m.serving = nil; p.State == control.Running {
			p.State = control.Replica
		}
	})
	return closed
}

// bindPorts binds those beyond loopback once the group has a user.
func (m *membership) bindPorts() error {
	manager, _ := m.member.Manager()
	if manager == nil || m.amqp.isBound() && m.http.isBound() {
		return nil
	}
	if manager.Directory().HasUsers() {
		defer m.record()
		return m.admitPorts(manager)
	}
	if m.active != nil && !m.warnedPorts {
		m.warnedPorts = true
		m.report(errlog.Entry{ID: "KLQ0530W", Text: m.checkPorts(false).Error(), Explanation: "Each member binds its ports as soon as the group has a user."})
	}
	return nil
}

func isUnreachable(m roster.MemberStatus) bool { return !m.Reachable }

// announce ends the start, and tells of each change in what the member does or awaits.
func (m *membership) announce() {
	p := m.Process()
	if p.State == control.Starting {
		manager, _ := m.member.Manager()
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
	summary := string(p.State) + MemberSummary(p.Group)
	if between := (p.State == control.Running) != (p.Group.Role == roster.Active); between || summary == m.told {
		return
	}
	first := m.told == ""
	m.told = summary
	m.update(func(now *control.Process) { now.State, now.Restart, now.Group = p.State, nil, p.Group })
	if first {
		m.record()
	}
	m.notify(StateChanged, "")
}

func (m *membership) stop() error {
	if m.active != nil && m.stopping.Err() != nil && m.grace.Err() == nil {
		m.enter(control.Quiescing)
		_ = m.active.Quiesce(m.grace) // the server ends the connections that outstay it
	}
	if m.member.Err() == nil {
		m.enter(control.Stopping)
	}
	chans.Wait(m.stepDown(), confirmTimeout)
	defer m.closing.Wait()
	return m.member.Close(m.target)
}
