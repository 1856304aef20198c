// Package grouptest runs a real group in a test's process: on loopback, with simulated disks.
package grouptest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/cluster/transport"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// Group is the members of queue manager QM1, each with enginetest.Config.
type Group struct {
	t       *testing.T
	tune    func(*engine.Config)
	Members []*Member
}

// Member may be stopped and started again, on the same disk.
type Member struct {
	*replica.Member // nil until it is started
	roster.Peer
	Disk *simdisk.Disk

	group   *Group
	network *transport.Network
}

// New starts no member. tune may be nil.
func New(t *testing.T, tune func(*engine.Config), names ...string) *Group {
	g := &Group{t: t, tune: tune}
	for _, name := range names {
		g.Prepare(name)
	}
	return g
}

// Found starts members a, b and c, and returns when all agree that all are in sync.
func Found(t *testing.T, tune func(*engine.Config)) *Group {
	g := New(t, tune, "a", "b", "c")
	for _, m := range g.Members {
		m.Start()
	}
	g.AwaitWhole()
	return g
}

// Prepare gives a further member an address and a disk, and no seat.
func (g *Group) Prepare(name string) *Member {
	m := &Member{Peer: roster.Peer{Name: name, Address: testkit.FreeAddress(g.t)}, Disk: simdisk.New(1), group: g}
	g.Members = append(g.Members, m)
	g.t.Cleanup(m.Stop)
	return m
}

// Start returns at once.
func (m *Member) Start() {
	g := m.group
	g.t.Helper()
	cfg := replica.Config{
		Node: m.Name, QMgr: enginetest.Config(m.Disk),
		Ports: func() (amqp, http string) {
			return "amqp://" + m.Name + ".test:5672", "http://" + m.Name + ".test:9157"
		},
	}
	if g.tune != nil {
		g.tune(&cfg.QMgr)
	}
	for _, peer := range g.Members {
		cfg.Peers = append(cfg.Peers, peer.Peer)
	}
	network, err := transport.Listen(m.Address, transport.Options{})
	testkit.Check(g.t, err)
	cfg.Network = network
	if m.Member, err = replica.Start(cfg); err != nil {
		_ = network.Close()
		g.t.Fatal(err)
	}
	m.network = network
	network.Serve(m.Member)
}

// Stop does nothing to a member that is stopped.
func (m *Member) Stop() {
	if m.network != nil {
		m.Disk.SetHook(nil)
		_ = m.Close(context.Background())
		_ = m.network.Close()
		m.network = nil
	}
}

// QMgr returns the member's queue manager, or nil.
func (m *Member) QMgr() *engine.Manager {
	manager, _ := m.Manager()
	return manager
}

// Await fails the test unless holds comes true.
func (g *Group) Await(what string, holds func() bool) {
	g.t.Helper()
	for giveUp := time.Now().Add(testkit.Timeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			for _, m := range g.running() {
				g.t.Logf("%+v", m.Status())
			}
			g.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (g *Group) running() []*Member {
	return slices.DeleteFunc(slices.Clone(g.Members), func(m *Member) bool { return m.network == nil })
}

// AwaitWhole waits until each member that runs sees an active one, and all that run in sync with no lag.
func (g *Group) AwaitWhole() {
	g.t.Helper()
	g.Await("a whole group", func() bool {
		running := g.running()
		return !slices.ContainsFunc(running, func(m *Member) bool {
			s := m.Status()
			lags := slices.ContainsFunc(s.Members, func(other roster.MemberStatus) bool { return other.Reachable && other.Lag > 0 })
			return s.Active == "" || s.InSync() != len(running) || lags
		})
	})
}

// Roles waits for an active member, and returns it and the others that run.
func (g *Group) Roles() (active *Member, replicas []*Member) {
	g.t.Helper()
	g.Await("an active member", func() bool {
		replicas = g.running()
		i := slices.IndexFunc(replicas, func(m *Member) bool { return m.Status().Role == roster.Active })
		if i >= 0 {
			active = replicas[i]
			replicas = slices.Delete(replicas, i, i+1)
		}
		return i >= 0
	})
	return active, replicas
}
