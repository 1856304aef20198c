// Package daemon is the process that serves a queue manager: its lock, its ports
// and its life from restart to stop.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/cluster/standby"
	"github.com/keelq/keelq/internal/cluster/transport"
	"github.com/keelq/keelq/internal/daemon/token"
	"github.com/keelq/keelq/internal/engine"
	amqpserver "github.com/keelq/keelq/internal/frontend/amqp/server"
	"github.com/keelq/keelq/internal/frontend/channel"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/rest"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/status"
)

// Options say how to serve.
type Options struct {
	Version    string
	AMQP, HTTP Address
	Security   Security
	// Group, unless it is zero, makes the process a member, a source or a standby.
	Group home.Group
	// Joined, if not nil, is called with the settings to keep, once it has its port and its folders.
	Joined func(home.Group) error
	// Notify is told of each Event, one at a time.
	Notify func(Event)
	// ServiceGuard is the command that runs service.Guard.
	ServiceGuard []string
	// Tune, if not nil, has the last word on the queue manager's configuration.
	Tune func(*engine.Config)
}

// Daemon serves one queue manager, once.
type Daemon struct {
	qm         *home.QMgr
	options    Options
	network    *network
	amqp, http *port
	services   services
	tokens     *token.Verifier

	// A stop ends these in order: stopping at once, grace when applications have
	// had their time, and target when queue files have had theirs.
	stopping, grace, target deadline
	ended                   chan struct{}
	fault                   error // set before ended is closed

	events  chan Event    // not yet told
	changed chan struct{} // since systemd was told

	mu        sync.Mutex
	process   control.Process
	serving   *engine.Manager // the last to take clients
	member    *replica.Member // nil for a standalone queue manager
	peers     *transport.Network
	runs      runner        // the site, or else the member
	site      *standby.Node // nil unless it is a source or a standby
	immediate bool

	// channels are those of the last to take clients. Only the goroutine of Run uses the field.
	channels *channel.Supervisor
}

type deadline struct {
	context.Context
	end context.CancelFunc
}

func newDeadline() deadline {
	ctx, cancel := context.WithCancel(context.Background())
	return deadline{ctx, cancel}
}

// New does no I/O.
func New(qm *home.QMgr, o Options) *Daemon {
	d := &Daemon{
		qm: qm, options: o, network: newNetwork(qm.Name, o.Security, o.Group), ended: make(chan struct{}), events: make(chan Event, maxUntold),
		stopping: newDeadline(), grace: newDeadline(), target: newDeadline(), changed: make(chan struct{}, 1),
		process: control.Process{Name: qm.Name, State: control.Starting, Version: o.Version, PID: os.Getpid(), Started: time.Now()},
	}
	d.network.judge = d.Manager
	d.tokens = token.New(qm.Issuers, d.network.report)
	if qm.LogMirrorDir != "" {
		d.network.clients.KeepForMirror()
	}
	if d.changesRole() {
		d.network.closedBy = d.unavailable
	}
	return d
}

// Settings implements control.Host.
func (d *Daemon) Settings() *home.QMgr { return d.qm }

// Run serves until Stop, or until the log fails. If another process has the queue
// manager, Run binds nothing, and its error matches ErrRunning.
func (d *Daemon) Run() error {
	lock, err := acquire(d.qm)
	if err != nil {
		return err
	}
	socket, err := control.Listen(runDir(d.qm))
	if err != nil {
		return errors.Join(err, lock.Close())
	}
	socket = d.network.clients.Limit(socket, descriptors.Command)
	defer d.tell()()
	defer d.tellSystemd()()
	commands := control.Serve(socket, d)
	d.fault = d.serve(commands)
	// The socket goes before the lock, or it might be a successor's that went.
	// `keelq stop` is answered only after both, so that a start may follow at once.
	_ = socket.Close()
	_ = lock.Close()
	close(d.ended)
	commands.Close()
	return d.fault
}

func (d *Daemon) serve(commands *control.Server) error {
	for _, warning := range d.qm.Warnings {
		d.notify(Warning, warning.String())
	}
	if err := d.network.ReloadCertificates(); err != nil {
		return err
	}
	before := readRecord(d.qm)
	amqp, err := d.openPort(d.keepOff(d.options.AMQP, func(r processRecord) string { return r.AMQP }), descriptors.AMQP, "AMQP", "--amqp", before.Process)
	if err != nil {
		return err
	}
	defer amqp.close()
	http, err := d.openPort(d.keepOff(d.options.HTTP, func(r processRecord) string { return r.HTTP }), descriptors.HTTP, "HTTP", "--http", before.Process)
	if err != nil {
		return err
	}
	defer http.close()
	d.amqp, d.http = amqp, http
	d.publishPorts()
	d.record()

	defer d.tokens.Start()()
	web := rest.New(rest.Options{Version: d.options.Version, Health: d.health, Manager: d.Manager, Commands: commands.ServeRemote})
	defer rest.Stop(web)
	d.supervise(http, web.Serve)

	err = d.serveMessages()
	d.services.close()
	d.update(func(p *control.Process) {
		p.State, p.Ended, p.Restart, p.Group, p.Site = control.EndedNormally, time.Now(), nil, nil, nil
		if err != nil {
			p.State, p.Fault = control.EndedUnexpectedly, err.Error()
		} else if d.immediate {
			p.State = control.EndedImmediately
		}
	})
	d.record()
	if err == nil {
		d.notify(StateChanged, "")
	}
	return err
}

func (d *Daemon) serveMessages() error {
	scripts, err := startupScripts(d.qm)
	if err != nil {
		return err
	}
	if d.changesRole() {
		return d.serveInRoles(scripts)
	}
	running, err := d.qm.Open(d.stopping, d.tune)
	if err != nil {
		if d.stopping.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	// Ports that lack only a way to log in wait for the startup MQSC, which may define a directory.
	if len(scripts) == 0 || running.Login().Required() || d.checkPorts(true) != nil || d.checkPorts(false) == nil {
		if err := d.admitPorts(running.Manager); err != nil {
			return errors.Join(err, running.Close(d.target))
		}
	}
	d.network.reportTo(running.Report)
	defer d.network.close()
	report := func(e errlog.Entry) { running.ErrorLog.Report(e); d.echo(e) }
	d.prepare(running.Manager, scripts, report)
	if !d.amqp.isBound() || !d.http.isBound() {
		if err := d.admitPorts(running.Manager); err != nil {
			d.channels.Close()
			return errors.Join(err, running.Close(d.target))
		}
	}
	server := d.beginServing(running.Manager, report)
	defer server.Close()
	d.supervise(d.amqp, server.Serve)
	d.record()
	d.notify(StateChanged, "")

	select {
	case <-running.Done():
	case <-d.stopping.Done():
		d.services.dismiss()
		if d.channels.Close(); d.grace.Err() == nil {
			d.enter(control.Quiescing)
			_ = running.Quiesce(d.grace) // Close ends the sessions that outstay it
		}
	}
	d.enter(control.Stopping)
	return running.Close(d.target)
}

// prepare runs the startup MQSC.
func (d *Daemon) prepare(m *engine.Manager, scripts []script, report func(errlog.Entry)) {
	d.network.attach(m)
	d.services.attach(d, m, report)
	d.channels = channel.New(m, d.network.channelOptions())
	d.runStartupScripts(m, scripts, report)
}

// beginServing follows prepare, and lets clients in. The server that it returns has
// the LISTENER objects; the caller gives it the clients of the AMQP port.
func (d *Daemon) beginServing(m *engine.Manager, report func(errlog.Entry)) *amqpserver.Server {
	d.channels.Begin()
	server := amqpserver.New(m, amqpserver.Options{Version: d.options.Version, Report: report, Channel: d.channels.Answer})
	d.network.open(func(l net.Listener) { _ = server.Serve(l) }) // it fails only when the listener is stopped
	d.update(func(p *control.Process) { p.State, p.Restart, d.serving = control.Running, nil, m })
	d.services.open()
	return server
}

// supervise serves a port, and reports if that fails while the queue manager serves.
func (d *Daemon) supervise(p *port, serve func(net.Listener) error) {
	p.serve(func(l net.Listener) {
		err := serve(l)
		if state := d.Process().State; err != nil && (state == control.Starting || state == control.Running) {
			d.notify(Warning, "the "+p.protocol+" port takes no more connections: "+err.Error()+"; stop the queue manager and start it again")
		}
	})
}

func (d *Daemon) tune(c *engine.Config) {
	c.Progress, c.Report, c.Network = d.progress, d.echo, d.network
	c.IndexHistory = true
	if len(d.qm.Issuers) > 0 {
		c.Logins.Tokens = d.tokens
	}
	c.Logins.LDAP = d.network.directoryClient(d.qm.Settings.LDAPCAFile)
	if d.options.Tune != nil {
		d.options.Tune(c)
	}
}

func (d *Daemon) update(change func(*control.Process)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.process)
	chans.Signal(d.changed)
}

func (d *Daemon) enter(state control.State) {
	d.update(func(p *control.Process) { p.State = state })
	d.notify(StateChanged, "")
}

func (d *Daemon) health() rest.Health {
	p := d.Process()
	h := rest.Health{QMgr: p.Name, State: string(p.State), Restart: p.Restart}
	if m, err := d.Manager(); err == nil && p.State == control.Running {
		h.Ready = m.Err() == nil && m.InTouch()
	}
	if g := p.Group; g != nil {
		h.Node, h.Role, h.Ready = g.Node, g.Role, h.Ready && g.Role == roster.Active
		if active, ok := g.ActiveMember(); ok {
			h.Active = &rest.ActiveMember{Name: active.Name, AMQP: active.AMQP, HTTP: active.HTTP}
		}
	}
	if p.Site.Follows() && (p.Group == nil || p.Group.Role == roster.Active) {
		h.Role, h.Ready = roster.Role(p.Site.Role), false
	}
	return h
}

// Process describes the process now.
func (d *Daemon) Process() control.Process {
	group, sites := d.groupStatus(), d.siteStatus()
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.process
	if !p.State.Ended() {
		p.Group, p.Site = group, sites
	}
	return p
}

// Manager fails until the restart is over. A replica's only answers questions.
func (d *Daemon) Manager() (*engine.Manager, error) {
	d.mu.Lock()
	m, runs := d.serving, d.runs
	d.mu.Unlock()
	if runs != nil {
		// One that has just become active has yet to run the startup MQSC.
		if present, active := runs.Manager(); present == m || !active {
			m = present
		} else {
			m = nil
		}
	}
	if m == nil {
		return nil, d.unavailable()
	}
	return m, nil
}

// unavailable says why clients are not served.
func (d *Daemon) unavailable() error {
	p := d.Process()
	if p.Site.Follows() && p.Restart == nil {
		return reason.QMgrNotAvailable.Errorf("queue manager %s takes no clients here: %s", p.Name, SiteSummary(p.Site))
	} else if p.Group != nil && p.Restart == nil {
		return notActive(&p)
	}
	phase := cmp.Or(p.Restart, &status.Restart{Phase: "opening its files"}).Phase
	return reason.QMgrNotAvailable.Errorf("queue manager %s is still starting (%s); try again when keelq status says that it is running", d.qm.Name, phase)
}

// Stop returns at once. Of several stops, the shortest times count.
func (d *Daemon) Stop(p control.StopParams) {
	switch {
	case p.Grace == 0:
		d.update(func(*control.Process) { d.immediate = true })
		d.grace.end()
	case p.HandOverNow && d.inGroup():
		d.grace.end()
	case p.Grace != control.Forever:
		time.AfterFunc(p.Grace, d.grace.end)
	}
	if p.Within > 0 {
		// The other half is for the last checkpoint.
		time.AfterFunc(p.Within/2, d.grace.end)
		time.AfterFunc(p.Within, d.target.end)
	}
	d.stopping.end()
}

// Terminate is the stop that a signal asks for. It does not wait for applications,
// since whoever sends one seldom waits long. Called again, it gives up compacting.
func (d *Daemon) Terminate() {
	if d.grace.Err() != nil {
		d.target.end()
	}
	d.grace.end()
	d.stopping.end()
}

// Wait returns what Run returns, once the lock and the ports are free.
func (d *Daemon) Wait(ctx context.Context) error {
	select {
	case <-d.ended:
	case <-ctx.Done():
	}
	if chans.Closed(d.ended) {
		return d.fault
	}
	return context.Cause(ctx)
}
