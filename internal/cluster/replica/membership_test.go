package replica

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/testkit"
)

func (r *rig) waitsFor(name, text string) {
	r.Helper()
	time.Sleep(20 * time.Second)
	if s := r.member(name).Status(); s.Active != "" || !strings.Contains(s.Waiting, text) {
		r.Fatalf("want it to wait with %q: %+v, %v", text, s, r.member(name).Err())
	}
}

func (r *rig) fillAlone(name string, bodies ...string) {
	r.Helper()
	m, err := engine.Open(ctx, r.config(name))
	testkit.Check(r, err)
	if len(bodies) > 0 {
		r.putOn(m, "Q", bodies...)
	}
	testkit.Check(r, m.Close(ctx))
}

func TestAGroupIsFoundedOnlyWhenAllHaveAnswered(t *testing.T) {
	scenario(t, func(r *rig) {
		r.fillAlone("b") // created, and never used
		r.start("a", "b")
		r.waitsFor("a", "start c at c:1")
		r.start("c")
		r.expectOn("b", "Q")
	})
}

func TestEmptyMembersNeverFoundASecondGroup(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.put("Q", "only c has this")
		r.level()
		r.crash(r.names...)
		r.disks["a"], r.disks["b"] = nil, nil
		r.start("a", "b")
		r.waitsFor("a", "start c")
		r.start("c")
		r.waitsFor("a", "no majority")
		r.waitsFor("c", "only 1 of the 3")
	})
}

func TestAStandaloneQueueManagerBecomesAGroup(t *testing.T) {
	scenario(t, func(r *rig) {
		bodies := numbered(100, 10_000)
		r.fillAlone("c", bodies...)
		r.start(r.names...)
		r.level()
		r.crash("c")
		r.expectOn("a", "Q", bodies...)
	})
}

func TestNoStandaloneQueueManagerIsOverwritten(t *testing.T) {
	scenario(t, func(r *rig) {
		r.fillAlone("a", "a's")
		r.fillAlone("b", "b's")
		r.start(r.names...)
		r.waitsFor("a", "member b holds a standalone queue manager")

		testkit.Check(r, r.stop("b"))
		own := r.disks["b"]
		r.disks["b"] = nil
		r.start("b")
		r.expectOn("b", "Q", "a's")
		testkit.Check(r, r.stop("b"))
		r.disks["b"] = own
		r.start("b")
		testkit.WantError(r, r.ends("b"), "standalone", "would lose")
		m, err := engine.Open(ctx, r.config("b"))
		testkit.Check(r, err)
		defer m.Close(ctx)
		if got := r.drain(m, "Q"); !slices.Equal(got, []string{"b's"}) {
			r.Errorf("it has %q", got)
		}
	})
}

func TestMisconfiguredMembersAreTold(t *testing.T) {
	for want, tune := range map[string]func(*Config){
		"another list of members":      func(cfg *Config) { cfg.Peers = append(cfg.Peers, peer("d")) },
		"belongs to queue manager QM2": func(cfg *Config) { cfg.QMgr.Name = "QM2" },
	} {
		scenario(t, func(r *rig) {
			r.tune = func(name string, cfg *Config) {
				if name == "c" {
					tune(cfg)
				}
			}
			r.start(r.names...)
			r.waitsFor("a", want)
		})
	}
	inGroup(t, func(r *rig) {
		testkit.Check(r, r.stop("a"))
		testkit.Check(r, r.stop("b"))
		r.disks["a"] = r.disks["b"]
		r.start("a")
		testkit.WantError(r, r.ends("a"), "holds the data of member b", "--node")

		cfg := Config{QMgr: r.config("d"), Node: "a", Peers: []roster.Peer{peer("a"), peer("b"), peer("c")}}
		cfg.QMgr.MaxLogFileSize = 1 << 20
		_, err := Start(cfg)
		testkit.WantError(r, err, "syncpoint", "log migrate")
	})
}

func TestAMemberOfAnotherGroupIsRefused(t *testing.T) {
	inGroup(t, func(r *rig) {
		for _, name := range r.names {
			testkit.Check(r, r.stop(name))
		}
		stranger := r.disks["c"]
		clear(r.disks)
		r.start(r.names...)
		r.put("Q", "ours")
		testkit.Check(r, r.stop("c"))
		r.disks["c"] = stranger
		r.start("c")
		testkit.WantError(r, r.ends("c"), "another group", "keelq delete")
		if r.said("a", "KLQ0506E") != 1 {
			r.Error("the others did not say so, once")
		}
		r.expectOn("a", "Q", "ours")
	})
}

func TestAMemberRestoredFromABackupIsRefused(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){
		"the same leader": func(*rig) {},
		"after a power cut of all": func(r *rig) {
			time.Sleep(3 * time.Second)
			r.crash(r.running()...)
			r.start("a", "b")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inGroup(t, func(r *rig) {
				r.expectOn("a", "Q")
				testkit.Check(r, r.stop("c"))
				backup := r.copyOf(r.disks["c"])
				r.start("c")
				r.put("Q", "since the backup")
				r.level()
				r.crash("c")
				meanwhile(r)
				r.disks["c"] = backup
				for range 3 { // trying again does not make it newer
					r.start("c")
					testkit.WantError(r, r.ends("c"), "restored from a backup", "keelq delete")
				}
				r.disks["c"] = nil
				r.start("c")
				r.eventually("it has joined", func() bool { return r.member("c").Status().Role == roster.Replica })
				r.expectOn("c", "Q", "since the backup")
			})
		})
	}
}

func TestAddAndRemoveMembers(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.put("Q", "travels")
		r.names = append(r.names, "d")
		r.start("d")
		r.waitsFor("d", "keelq group add d=d:1")
		via := r.member(r.replicas()[0])
		testkit.WantError(r, via.Add(ctx, roster.Peer{Name: "a", Address: "e:1"}), "has member a at a:1 already")
		testkit.WantError(r, via.Add(ctx, roster.Peer{Name: "e", Address: "nowhere"}), "host and port")
		testkit.WantError(r, via.Remove(ctx, "z"), `no member called "z"`)
		testkit.Check(r, via.Add(ctx, peer("d")))
		r.eventually("d votes", func() bool { return r.member("d").Status().Role == roster.Replica })
		r.level()

		active, _ := r.active()
		testkit.Check(r, r.member(active).Remove(ctx, active))
		testkit.WantError(r, r.ends(active), "has been removed")
		r.start(active)
		testkit.WantError(r, r.ends(active), "has been removed")

		r.level()
		down, up := r.replicas()[0], r.replicas()[1]
		r.crash(down)
		time.Sleep(3 * time.Second)
		testkit.WantError(r, r.member(up).Remove(ctx, up), "the group would stop")
		testkit.WantError(r, r.member(up).HandOver(ctx, down), "unreachable or behind")
		testkit.Check(r, r.member(up).Remove(ctx, down))
		testkit.WantError(r, r.member(up).Remove(ctx, up), "only one member")
		r.expectOn(up, "Q", "travels")
	})
}

func TestASecondMemberOfOneNameDoesNotUnseatTheFirst(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.tune = func(_ string, cfg *Config) { cfg.Node, cfg.Peers[2].Address = "c", "twin:1" }
		r.start("twin")
		r.waitsFor("twin", "was running a moment ago")

		// Once the first is gone, that is how its host is replaced.
		r.crash("c")
		r.eventually("the twin votes", func() bool { return r.member("twin").Status().Role == roster.Replica })
		r.tune = nil
		r.start("c")
		testkit.WantError(r, r.ends("c"), "the group has replaced")
	})
}

func TestAMemberMovesWithItsData(t *testing.T) {
	inGroup(t, func(r *rig) {
		testkit.Check(r, r.stop("c"))
		r.disks["moved"] = r.disks["c"]
		r.tune = func(_ string, cfg *Config) { cfg.Node, cfg.Peers[2].Address = "c", "moved:1" }
		r.start("moved")
		r.eventually("the group knows", func() bool { return r.member("a").Status().Members[2].Address == "moved:1" })
		if s := r.member("moved").Status(); s.Snapshots != 0 || s.Role != roster.Replica {
			r.Errorf("%+v", s)
		}
	})
}

func TestAChangeOfMembersThatWasAppliedOutlivesAPowerCut(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.names = append(r.names, "d")
		testkit.Check(r, r.member("a").Add(ctx, peer("d")))
		r.start("d")
		r.eventually("d votes", func() bool { return r.member("d").Status().Role == roster.Replica })
		r.expectOn("a", "Q")
		testkit.Check(r, r.member("a").Remove(ctx, "b"))
		r.eventually("c knows", func() bool { return r.member("c").Status().Voters == 3 })
		time.Sleep(time.Millisecond)
		for _, name := range r.names {
			r.disks[name].PowerCut()
		}
		r.crash(r.names...)
		r.start("a", "c") // a majority of three, and not of four
		r.active()
	})
}
