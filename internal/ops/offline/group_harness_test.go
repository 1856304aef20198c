package offline

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var peers = []roster.Peer{{Name: "a", Address: "a:1"}, {Name: "b", Address: "b:1"}, {Name: "c", Address: "c:1"}}

// group is three members, each in /home on a disk of its own. Its rig works on the active one.
type group struct {
	*rig
	hosts  []*host
	active *host
	server *simdisk.Disk // which each host has at serverMount
	mu     sync.Mutex    // guards each host's member and the fields after it
}

type host struct {
	roster.Peer
	g             *group
	disk          *simdisk.Disk
	member        *replica.Member
	isolated      bool
	serverRefuses bool     // its writes
	reports       []string // their ids
}

const serverMount = "/server"

// withGroup founds a group, on first's data if that is not nil.
func withGroup(t *testing.T, first func() *simdisk.Disk, test func(*group)) {
	founder := func(*simdisk.Disk) *simdisk.Disk { return first() }
	if first == nil {
		founder = nil
	}
	withGroupOf(t, func(string) home.Settings { return circular }, founder, test)
}

// withGroupOf gives each member its own settings, and first the group's file server.
func withGroupOf(t *testing.T, settings func(member string) home.Settings, first func(server *simdisk.Disk) *simdisk.Disk, test func(*group)) {
	synctest.Test(t, func(t *testing.T) {
		g := &group{rig: &rig{Rig: &enginetest.Rig{TB: t}, want: queues{}}, server: simdisk.New(9)}
		for i, p := range peers {
			h := &host{Peer: p, g: g, disk: simdisk.New(uint64(i))}
			if i == 0 && first != nil {
				h.disk = first(g.server)
			} else {
				s := settings(p.Name)
				s.AutoCreateQueues = true
				_, err := h.home().Create("QM1", s)
				testkit.Check(t, err)
			}
			q, err := h.load().With(map[string]string{"Node": p.Name, "Peers": "a=a:1,b=b:1,c=c:1"})
			testkit.Check(t, err)
			testkit.Check(t, q.Save())
			g.hosts = append(g.hosts, h)
		}
		for _, h := range g.hosts {
			h.start()
		}
		defer func() {
			for _, h := range g.hosts {
				h.crash()
			}
			time.Sleep(time.Minute)
		}()
		g.connect()
		test(g)
	})
}

// connect waits for a member that is not isolated to become active.
func (g *group) connect() {
	g.Helper()
	for range 600 {
		time.Sleep(100 * time.Millisecond)
		for _, h := range g.hosts {
			member := h.reach(h.Address)
			if member == nil {
				continue
			}
			if m, active := member.Manager(); active {
				s, err := m.Connect(engine.Client{})
				g.Must(err)
				g.active, g.Manager, g.Session = h, m, s
				return
			}
		}
	}
	g.Fatal("no member became active")
}

func (g *group) replica() *host {
	if g.active == g.hosts[1] {
		return g.hosts[2]
	}
	return g.hosts[1]
}

// settle lets every member catch up, and its log write its mark.
func settle() { time.Sleep(5 * time.Second) }

func (h *host) home() home.Home {
	return home.Home{FS: &testkit.SharedMount{FS: h.disk, Dir: serverMount, Server: h.g.server, Hook: h.onServer}, Dir: "/home"}
}

func (h *host) onServer(op simdisk.Op) (err error) {
	h.change(func() {
		if h.serverRefuses && op.Kind == simdisk.OpWrite {
			err = simdisk.ErrIO
		}
	})
	return err
}

func (h *host) said(id string) (said bool) {
	h.change(func() { said = slices.Contains(h.reports, id) })
	return said
}

func (h *host) load() *home.QMgr {
	h.g.Helper()
	q, err := h.home().Load("QM1")
	h.g.Must(err)
	return q
}

func (h *host) change(fn func()) {
	h.g.mu.Lock()
	defer h.g.mu.Unlock()
	fn()
}

func (h *host) report(e errlog.Entry) { h.change(func() { h.reports = append(h.reports, e.ID) }) }

func (h *host) start() {
	cfg := h.load().Config()
	cfg.Report = h.report
	member, err := replica.Start(replica.Config{QMgr: cfg, Node: h.Name, Peers: peers, Network: h})
	h.g.Must(err)
	h.change(func() { h.member = member })
}

func (h *host) isolate(isolated bool) { h.change(func() { h.isolated = isolated }) }

func (h *host) stop() {
	h.g.Must(h.member.Close(context.Background()))
	h.change(func() { h.member = nil })
}

func (h *host) crash() {
	if member := h.member; member != nil {
		h.change(func() { h.member = nil })
		h.disk = h.disk.PowerCut()
		_ = member.Close(context.Background())
	}
}

func (h *host) reach(address string) (member *replica.Member) {
	h.change(func() {
		for _, to := range h.g.hosts {
			if to.Address == address && !to.isolated && !h.isolated && h.member != nil {
				member = to.member
			}
		}
	})
	return member
}

func (h *host) Send(address string, _ bool, parts [][]byte) bool {
	to, frame := h.reach(address), bytes.Join(parts, nil)
	if to != nil {
		time.AfterFunc(time.Microsecond, func() { to.Receive(frame) })
	}
	return to != nil
}

func (h *host) Dial(_ context.Context, address string) (net.Conn, error) {
	to := h.reach(address)
	if to == nil {
		return nil, errors.New("no route")
	}
	near, far := net.Pipe()
	go to.Serve(far)
	return near, nil
}

// strand cuts the active member off, and has it log puts that no other member gets.
// It returns that member, crashed.
func (g *group) strand(bodies ...string) *host {
	settle()
	h := g.active
	h.isolate(true)
	for _, body := range bodies {
		tx := g.Session.Begin()
		g.Must(putIn(g.Session, tx, "A", body))
		tx.Commit(nil)
		time.Sleep(time.Millisecond)
	}
	time.Sleep(time.Second / 2)
	h.crash()
	return h
}

// supersede has the others go on, and brings the stranded member back until it has caught up.
func (g *group) supersede(h *host) {
	g.connect()
	g.put("A", 1, 100)
	h.isolate(false)
	h.start()
	settle()
	g.put("B", 2, 100)
	settle()
}
