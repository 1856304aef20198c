package daemon

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
)

// Member implements control.Host.
func (d *Daemon) Member() (*replica.Member, error) {
	if !d.inGroup() {
		return nil, reason.NotSupported.Errorf("queue manager %s is not a member of a group; to make it one, stop it, and start it with --node and --peers", d.qm.Name)
	}
	d.mu.Lock()
	member, sites := d.member, d.site
	d.mu.Unlock()
	if member == nil && sites != nil && sites.KnowsRole() {
		return nil, reason.NotSupported.Errorf("queue manager %s has been no member of a group since it switched sites; see keelq status", d.qm.Name)
	} else if member == nil {
		return nil, d.unavailable()
	}
	return member, nil
}

// groupStatus adds to the member's status what only its network knows.
func (d *Daemon) groupStatus() *roster.Status {
	d.mu.Lock()
	member, peers := d.member, d.peers
	d.mu.Unlock()
	if member == nil {
		return nil
	}
	s := member.Status()
	s.Waiting = strings.Join(slices.DeleteFunc(append([]string{s.Waiting}, peers.Refusals()...), func(text string) bool { return text == "" }), "; ")
	return &s
}

// portsAsSeenFrom gives the ports' URLs for the other members to pass on. One that is
// bound to every address is named by the host at which they reach this member.
func (d *Daemon) portsAsSeenFrom(self roster.Peer) (amqp, http string) {
	d.mu.Lock()
	p := d.process
	d.mu.Unlock()
	ownHost, _, _ := net.SplitHostPort(self.Address)
	for _, address := range []*string{&p.AMQP, &p.HTTP} {
		if host, port, _ := net.SplitHostPort(*address); net.ParseIP(host).IsUnspecified() {
			*address = net.JoinHostPort(ownHost, port)
		}
	}
	return p.URLs()
}

// MemberSummary says in a sentence, without its full stop, what a member does and awaits.
func MemberSummary(g *roster.Status) string {
	if g == nil {
		return ""
	}
	text := "member " + g.Node + " is " + map[roster.Role]string{
		roster.Active: "active", roster.Replica: "a replica", roster.Learner: "catching up", roster.Joining: "joining",
	}[g.Role]
	if g.Active != "" && g.Active != g.Node {
		text += ", and " + g.Active + " is active"
	}
	if g.Waiting != "" {
		text += "; " + strings.TrimSuffix(g.Waiting, ".")
	}
	return text
}

// notActive is the refusal of a client by a member that does not serve.
func notActive(p *control.Process) error {
	g := p.Group
	advice := "no member is active now; try again, or see keelq group status"
	if active, ok := g.ActiveMember(); ok && active.Name != g.Node {
		if advice = "use the active member, " + active.Name; active.AMQP != "" && active.HTTP != "" {
			advice += fmt.Sprintf(", at %s and %s", active.AMQP, active.HTTP)
		}
	} else if ok {
		advice = "the active member is changing; try again in a moment"
	}
	return reason.QMgrNotAvailable.Errorf("member %s of queue manager %s does not serve; %s", g.Node, p.Name, advice)
}

// Dissolve makes a stopped member a standalone queue manager. If it is cut short, it may be repeated.
func Dissolve(ctx context.Context, qm *home.QMgr) error {
	lock, err := acquire(qm)
	if err != nil {
		return err
	}
	defer lock.Close()
	cfg, errorLog, err := qm.Prepare(nil)
	if err != nil {
		return err
	}
	defer errorLog.Close()
	// Its files stand alone already if it never joined, or if only qm.ini is left to change.
	if err := replica.Dissolve(ctx, cfg); err != nil && (reason.Of(err) != reason.NotSupported || qm.Settings.Group.Node == "") {
		return err
	}
	return qm.Join(qm.Settings.Group.Alone(), "", "")
}
