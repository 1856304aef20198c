package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/cluster/standby"
	"github.com/keelq/keelq/internal/cluster/transport"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	sitemodel "github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/record"
)

// hasSites reports whether the process runs as a source or a standby.
func (d *Daemon) hasSites() bool { return d.options.Group.HasSites() }

// changesRole reports whether queue managers come and go within the process.
func (d *Daemon) changesRole() bool { return d.inGroup() || d.hasSites() }

// serveSite is for a source or a standby, which may be a member too.
func (d *Daemon) serveSite(cfg engine.Config, scripts []script, changed chan struct{}) error {
	g, stored := d.options.Group, d.qm.Settings.Group
	sites, bound, err := d.listenForSites(cfg.Report)
	if err != nil {
		return err
	}
	defer sites.Close()
	config := standby.Config{
		QMgr: cfg, Name: siteName(d.qm), Follow: g.Followed(), Dial: sites.Dial, Bind: bound, Wary: g.Follow != stored.Follow,
		Changed: func() { chans.Signal(changed) },
	}
	if d.inGroup() {
		config.Group = siteGroup{d}
	}
	node, err := standby.Start(config)
	if err != nil {
		return err
	}
	d.network.reportTo(cfg.Report)
	d.update(func(*control.Process) { d.site, d.runs = node, node })
	if bound != "" {
		sites.Serve(siteHandler{node})
	}

	m := &membership{Daemon: d, runner: node, scripts: scripts, report: cfg.Report, unsaved: config.Wary}
	g.Follow = stored.Follow // until it is known that the queue manager may follow
	return m.run(g, changed)
}

// listenForSites returns the address that it has bound, if any.
func (d *Daemon) listenForSites(report func(errlog.Entry)) (sites *transport.Network, bound string, err error) {
	g := d.options.Group
	if g.StandbyBind == "" {
		sites = transport.Dialer(d.peerOptions(report))
	} else if sites, err = transport.Listen(onLoopbackByDefault(g.StandbyBind), d.peerOptions(report)); err != nil {
		return nil, "", fmt.Errorf("cannot listen for standbys on %s: %w", g.StandbyBind, err)
	} else {
		bound = sites.Addr().String()
	}
	for _, address := range g.Followed() {
		if err := sites.MayDial(address); err != nil {
			return nil, "", errors.Join(fmt.Errorf("cannot follow another site: %w", err), sites.Close())
		}
	}
	return sites, bound, nil
}

// siteName tells apart the sites on one host by their folders.
func siteName(qm *home.QMgr) string {
	host, _ := os.Hostname() // the rest will do
	return fmt.Sprintf("%s-%04x", cmp.Or(host, "site"), uint16(crc32.ChecksumIEEE([]byte(qm.DataDir))))
}

// siteHandler takes only streams, since frames are for a member's port.
type siteHandler struct{ *standby.Node }

func (siteHandler) Receive([]byte) {}

// siteGroup implements standby.Group.
type siteGroup struct{ *Daemon }

func (g siteGroup) Start(cfg engine.Config, changed func()) (*replica.Member, func(), error) {
	member, peers, err := g.startMember(cfg, changed)
	if err != nil {
		return nil, nil, err
	}
	peers.Serve(member)
	return member, func() {
		g.update(func(*control.Process) { g.member, g.peers = nil, nil })
		_ = peers.Close() // the member has ended
	}, nil
}

func (g siteGroup) OthersAreEmpty(ctx context.Context) bool {
	dialer := transport.Dialer(g.peerOptions(nil))
	defer dialer.Close()
	self, all := g.options.Group.Members()
	return replica.OthersAreEmpty(ctx, replica.Config{QMgr: g.qm.Config(), Node: self.Name, Peers: all, Network: dialer, MaxLevel: record.MaxLevel})
}

// Site implements control.Host.
func (d *Daemon) Site() (*standby.Node, error) {
	if !d.hasSites() {
		return nil, reason.NotSupported.Errorf("queue manager %s is no standby, and has none; to make one, start it with --standby-bind, and another with --follow", d.qm.Name)
	}
	d.mu.Lock()
	node := d.site
	d.mu.Unlock()
	if node == nil {
		return nil, d.unavailable()
	}
	return node, nil
}

func (d *Daemon) siteStatus() *sitemodel.Status {
	d.mu.Lock()
	node := d.site
	d.mu.Unlock()
	if node == nil {
		return nil
	}
	return node.Status()
}

// SiteSummary says in a sentence, without its full stop, what a site that serves nobody does and awaits.
func SiteSummary(s *sitemodel.Status) string {
	switch {
	case s.Role == sitemodel.Superseded:
		return "it serves nobody, since " + s.Waiting + "; see keelq standby --help"
	case s.Waiting != "":
		return "it is a standby; " + s.Waiting
	case s.Source == nil || s.Source.Name == "":
		return "it is a standby"
	}
	return fmt.Sprintf("it is a standby, and follows %s at %s", s.Source.Name, s.Source.Address)
}

// announceSite is announce for a site that is no member now.
func (m *membership) announceSite(p control.Process) {
	manager, _ := m.runner.Manager()
	summary := string(p.State)
	switch s := p.Site; {
	case manager == nil && (s.Role == sitemodel.Source || s.Source != nil) || s.Follows() == (p.State == control.Running):
		return // it is between two roles
	case s.Follows():
		if m.opened.IsZero() {
			m.opened = time.Now()
		}
		inStep := s.Role == sitemodel.Superseded || s.Waiting == "" && s.Source != nil && s.Source.Connected
		if p.State == control.Starting && !inStep && time.Since(m.opened) < searchTime {
			return
		}
		p.State, summary = control.Standby, SiteSummary(s)
	}
	m.tellOnce(summary, &p)
}

// saveFollow writes --follow to qm.ini once the queue manager has been found fit for it.
func (m *membership) saveFollow() error {
	if !m.unsaved || !m.site.KnowsRole() {
		return nil
	}
	m.unsaved = false
	return m.joined(m.options.Group)
}
