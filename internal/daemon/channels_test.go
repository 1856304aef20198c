package daemon

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func (s *site) port() string {
	_, port, _ := net.SplitHostPort(s.Process().AMQP)
	return port
}

// farSite is a second queue manager, FAR, with a queue IN and no users.
func farSite(t *testing.T, allowPlaintext bool) *site {
	r := start(t, newQMgr(t), func(o *Options) {
		onSimulatedDisk(o)
		tune := o.Tune
		o.Tune, o.Security.AllowPlaintext = func(c *engine.Config) { tune(c); c.Name = "FAR" }, allowPlaintext
	})
	r.until(t, control.Running)
	s := &site{rig: r, t: t, ctx: t.Context(), m: testkit.Must(r.Manager())}
	s.owner = control.Owner(s.m)
	go func() {
		for range r.events {
			continue
		}
	}()
	s.mqsc("DEFINE QLOCAL(IN)", "DEFINE QLOCAL(QM1) USAGE(XMITQ)", "DEFINE QREMOTE(OUT) RNAME(IN) RQMNAME(QM1)")
	return s
}

func TestWhatAChannelMayCall(t *testing.T) {
	for address, permitted := range map[string]bool{"127.0.0.1:1": true, "[::1]:1": true, "[::ffff:127.0.0.1]:1": true, "192.0.2.1:1": false, "[2001:db8::1]:1": false} {
		inTheClear := exposure{hasUsers: true}.permitsCall(address)
		if secured := (exposure{hasUsers: true, tls: true}).permitsCall(address); (inTheClear == nil) != permitted || secured != nil {
			t.Errorf("%s gives %v, and with TLS %v", address, inTheClear, secured)
		}
	}
	// This address is not loopback, and yet leads only to the queue manager itself.
	for allowPlaintext, want := range map[bool]string{false: "KLQ0720E", true: "AMQ9547E"} {
		s := farSite(t, allowPlaintext)
		s.mqsc(fmt.Sprintf("DEFINE CHANNEL(C) CHLTYPE(SDR) XMITQ(QM1) CONNAME('0.0.0.0(%s)')", s.port()))
		if r := testkit.Must(mqsc.NewExecutor(s.owner)(s.ctx, mqsc.Command{Text: "PING CHANNEL(C)"})); r.ID != want {
			t.Errorf("got %s, want %s", r.Text, want)
		}
	}
}

func TestChannelsFollowAGroupsActiveMember(t *testing.T) {
	g, far := newTrio(t), farSite(t, false)
	a, b, c := g.form(nil)
	var members []string
	for _, s := range []*site{c, a, b} {
		members = append(members, "127.0.0.1("+s.port()+")")
	}
	far.mqsc("DEFINE CHANNEL(UP) CHLTYPE(SDR) XMITQ(QM1) CONNAME('"+strings.Join(members, ",")+"')", "START CHANNEL(UP)", "DEFINE CHANNEL(DOWN) CHLTYPE(RCVR)")
	a.mqsc("DEFINE QLOCAL(IN)", "DEFINE QLOCAL(FAR) USAGE(XMITQ)", "DEFINE QREMOTE(OUT) RNAME(IN) RQMNAME(FAR)", "DEFINE CHANNEL(UP) CHLTYPE(RCVR)",
		"DEFINE CHANNEL(DOWN) CHLTYPE(SDR) XMITQ(FAR) CONNAME('127.0.0.1("+far.port()+")')", "START CHANNEL(DOWN)")
	var sent []string
	for _, name := range []string{"a", "b"} {
		active := g.handOver(name)
		sent = append(sent, name)
		for from, to := range map[*site]*site{active: far, far: active} {
			enginetest.Attach(t, from.m).Put("OUT", name)
			reader := enginetest.Attach(t, to.m)
			testkit.Eventually(t, "the message has crossed", func() bool { return slices.Equal(reader.Read("IN", engine.ConsumerOptions{Browse: true}), sent) })
		}
	}
	if a.Process().State == control.Running || testkit.Must(a.Manager()).Supervision().Supervisor() != nil {
		t.Error("a replica runs channels")
	}
}
