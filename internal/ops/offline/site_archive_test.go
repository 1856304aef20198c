package offline

import (
	"context"
	"errors"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/cluster/standby"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/admin"
	ask "github.com/keelq/keelq/internal/ops/history"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
)

// sites are a group, and a standby that has a linear log.
type sites struct {
	*group
	far   *host
	nodes map[*host]*standby.Node // under mu
}

func withSites(t *testing.T, members func(string) home.Settings, archive string, test func(*sites)) {
	withGroupOf(t, members, nil, func(g *group) {
		s := &sites{group: g, far: &host{Peer: roster.Peer{Name: "far"}, g: g, disk: simdisk.New(7)}, nodes: map[*host]*standby.Node{}}
		settings := archivedIn(archive)
		settings.AutoCreateQueues = true
		created := testkit.Must(s.far.home().Create("QM1", settings))
		if archive == farArchive { // as keelq create does, which archives the blank log
			blank := testkit.Must(created.Open(g.Context(), nil))
			testkit.Must(admin.New(blank.Manager).Alter(g.Context(), admin.AlterRequest{Kind: object.QMgr, Attrs: map[string]string{"DESCR": "new"}}))
			g.Must(blank.Close(g.Context()))
		}
		for _, h := range g.hosts {
			h.stop()
		}
		defer func() { s.stop(slices.Collect(maps.Keys(s.nodes))...) }()
		s.start(g.hosts...)
		g.connect()
		g.put("A", 2, 100)
		settle()
		s.start(s.far)
		settle()
		test(s)
	})
}

func (s *sites) start(hosts ...*host) {
	for _, h := range hosts {
		cfg := standby.Config{QMgr: h.load().Config(), Name: h.Name, Bind: h.Name, Dial: s.dial, Group: h}
		cfg.QMgr.Report = h.report
		if h == s.far {
			cfg.Group, cfg.Bind, cfg.Follow = nil, "", []string{"a", "b", "c"}
		}
		node := testkit.Must(standby.Start(cfg))
		h.change(func() { s.nodes[h] = node })
	}
}

func (s *sites) stop(hosts ...*host) {
	for _, h := range hosts {
		node := s.nodes[h]
		h.change(func() { delete(s.nodes, h) })
		_ = node.Close(context.Background()) // a test that cares has looked at Err
	}
}

func (s *sites) dial(_ context.Context, name string) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	node := s.nodes[s.hosts[name[0]-'a']]
	if node == nil {
		return nil, errors.New("connection refused")
	}
	near, far := net.Pipe()
	go node.Serve(far)
	return near, nil
}

// Start implements standby.Group.
func (h *host) Start(cfg engine.Config, changed func()) (*replica.Member, func(), error) {
	member, err := replica.Start(replica.Config{QMgr: cfg, Node: h.Name, Peers: peers, Network: h, Changed: changed})
	h.change(func() { h.member = member })
	return member, func() { h.change(func() { h.member = nil }) }, err
}

func (h *host) OthersAreEmpty(context.Context) bool { return false }

func (s *sites) managerOf(h *host) *engine.Manager {
	m, _ := s.nodes[h].Manager()
	return m
}

func (s *sites) promote(h *host, sourceIsGone bool) {
	s.Helper()
	_, err := s.nodes[h].Promote(s.Context(), sourceIsGone, func(uint64) {})
	s.Must(err)
	s.Manager = s.managerOf(h)
	s.Session = testkit.Must(s.Connect(engine.Client{}))
}

func (s *sites) wantArchived(hosts ...*host) {
	s.Helper()
	time.Sleep(3 * archiveDelay)
	for _, h := range hosts {
		if status := s.managerOf(h).Status(); status.Archive.Err != nil || status.Archive.Gap != nil || status.Archive.Lag != 0 || status.Log.AwaitingArchive.Extents > 0 {
			s.Errorf("%s says %+v, and has %d extents to archive", h.Name, status.Archive, status.Log.AwaitingArchive.Extents)
		}
	}
}

const farArchive = serverMount + "/far"

func TestBothSitesArchiveThroughASwitchAndBack(t *testing.T) {
	withSites(t, sharing, farArchive, func(s *sites) {
		ofMember, ofStandby := s.replica().backUp(), s.far.backUpFrom(s.managerOf(s.far))
		s.put("A", 4, 100_000)
		s.promote(s.far, false)
		for range 8 {
			s.put("B", 1, 60_000)
			time.Sleep(archiveDelay / 7)
		}
		s.wantArchived(append(s.hosts, s.far)...)
		if trace := testkit.Must(admin.New(s.Manager).History().Trace(s.Context(), ask.Query{MessageID: "any"}, nil)); trace.Reach.OtherLog || len(trace.Reach.Gaps) > 0 {
			s.Errorf("a trace on the promoted standby reaches %+v", trace.Reach)
		}
		s.promote(s.hosts[0], false)
		s.get("A", 1)
		s.wantArchived(append(s.hosts, s.far)...)

		if entries, shortfalls := s.hosts[0].dumpArchive(); len(shortfalls) > 0 || uint64(len(entries)) != s.Status().LogIndex {
			t.Errorf("the group's archive has %d entries, and %q", len(entries), shortfalls)
		}
		s.far.wantRolledForward(s.want, ofMember, Target{}, sharedArchive)
		s.far.wantRolledForward(s.want, ofStandby, Target{}, farArchive)
	})
}

func TestAStandbyIsRefusedItsSourcesArchive(t *testing.T) {
	withSites(t, sharing, sharedArchive, func(s *sites) {
		testkit.WantError(t, s.nodes[s.far].Err(), sharedArchive, "own LogArchivePath")
	})
}

func TestWorkThatARejoinGivesUpIsNotFollowedByOtherWorkInTheArchive(t *testing.T) {
	withSites(t, sharing, farArchive, func(s *sites) {
		s.stop(s.far)
		s.put("LOST", 1, 100)
		settle()
		s.stop(s.hosts...)
		s.start(s.far)
		s.promote(s.far, true)
		s.put("B", 9, 100)
		h := s.hosts[0]
		s.start(h)
		time.Sleep(3 * archiveDelay)
		before, _ := h.dumpArchive()
		s.Must(s.nodes[h].Rejoin(s.Context(), true))
		s.put("B", 1, 100)
		time.Sleep(3 * archiveDelay)
		if after, _ := h.dumpArchive(); len(after) != len(before) {
			t.Errorf("the archive had %d entries, and has %d", len(before), len(after))
		}
		testkit.WantError(t, s.managerOf(h).Status().Archive.Err, "own LogArchivePath")

		s.stop(h)
		s.Must(testkit.Must(h.load().With(map[string]string{"LogArchivePath": serverMount + "/new"})).Save())
		s.start(h)
		s.wantArchived(h, s.far)
	})
}

func TestASnapshotKeepsALogThatTheArchiveLacks(t *testing.T) {
	for name, c := range map[string]struct{ isStandby, fails bool }{
		"member": {}, "member, failing": {fails: true}, "standby": {isStandby: true}, "standby, failing": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			members := sharing
			if c.isStandby { // which is fed for as long as the extents are there
				members = func(string) home.Settings { return circular }
			}
			withSites(t, members, farArchive, func(s *sites) {
				h, copied := s.replica(), "KLQ0512I"
				if c.isStandby {
					h, copied = s.far, "KLQ0623I"
				}
				backup := h.backUpFrom(s.managerOf(h))
				if h.change(func() { h.reports, h.serverRefuses = nil, c.fails }); c.fails && !c.isStandby {
					s.server.SetCapacity(0) // or the others would write it
				}
				s.put("A", 4, 100_000)
				settle()
				want, target := maps.Clone(s.want), Target{BeforeEntry: s.Status().LogIndex + 1}
				s.stop(h)
				s.moveOn()
				settle()
				s.start(h)
				settle()

				kept := slices.DeleteFunc(testkit.Files(h.disk, "/home/log"), func(path string) bool { return !strings.Contains(path, "replaced") })
				if !h.said(copied) || len(kept) > 0 != c.fails || h.said("KLQ0612W") != c.fails {
					s.Fatalf("it has kept %v, and said %v", kept, h.reports)
				} else if c.fails {
					h.wantRolledForward(want, backup, target, h.archive(), filepath.Dir(kept[0]))
				}
			})
		})
	}
}

func TestANewStandbyLeavesTheOperatorNoLog(t *testing.T) {
	withSites(t, sharing, "", func(s *sites) {
		if s.managerOf(s.far).Status().Config.LogRetention != wal.Manual || s.far.said("KLQ0612W") {
			s.Errorf("it has said %v", s.far.reports)
		}
	})
}
