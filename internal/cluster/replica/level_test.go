package replica

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/testkit"
)

// inOldGroup runs test on three members that read only level 1, until upgrade restarts one.
func inOldGroup(t *testing.T, test func(r *rig, upgrade func(name string))) {
	scenario(t, func(r *rig) {
		upgraded := map[string]bool{}
		r.tune = func(name string, cfg *Config) {
			if !upgraded[name] {
				cfg.MaxLevel = 1
			}
		}
		r.start(r.names...)
		r.level()
		test(r, func(name string) {
			if upgraded[name] = true; r.member(name) != nil {
				testkit.Check(r, r.stop(name))
			}
			r.start(name)
		})
	})
}

// wantLevel gives the group ample time to move up first.
func (r *rig) wantLevel(level int, heldBackBy ...string) {
	r.Helper()
	time.Sleep(time.Minute)
	for _, name := range r.running() {
		s := r.member(name).Status()
		if _, names := s.NextLevel(); s.FormatLevel != level || !slices.Equal(names, heldBackBy) {
			r.Fatalf("%s is at level %d, held back by %v; want %d and %v", name, s.FormatLevel, names, level, heldBackBy)
		}
	}
}

func (r *rig) wantManifestVersion(name string, want uint32) {
	r.Helper()
	_, _, copies := checkpoint.Parts()
	b, err := vfs.ReadFile(r.disks[name], dataDir+"/"+copies[0])
	if testkit.Check(r, err); binary.LittleEndian.Uint32(b[8:]) != want {
		r.Fatalf("the manifest of %s begins %q; want version %d", name, b[:12], want)
	}
}

func TestANewGroupHasTheHighestLevel(t *testing.T) {
	inGroup(t, func(r *rig) { r.wantLevel(record.MaxLevel) })
}

func TestTheLevelRisesAfterTheLastUpgradeAndOutlastsPowerCuts(t *testing.T) {
	inOldGroup(t, func(r *rig, upgrade func(string)) {
		r.put("Q", "before")
		r.wantLevel(1)
		upgrade("a")
		r.wantLevel(1, "b", "c")
		upgrade("b")
		r.wantLevel(1, "c")
		r.wantManifestVersion("b", 1)
		upgrade("c")
		r.wantLevel(record.MaxLevel)
		r.crash(r.names...)
		r.start("a", "b")
		r.wantLevel(record.MaxLevel)
		testkit.Check(r, r.stop("b"))
		r.wantManifestVersion("b", checkpoint.FormatVersion)
		r.start("b", "c")
		r.expectOn("c", "Q", "before")
	})
}

func TestAnAbsentMemberAndAnEmptySeatHoldTheLevelBack(t *testing.T) {
	inOldGroup(t, func(r *rig, upgrade func(string)) {
		upgrade("a")
		upgrade("b")
		r.wantLevel(1, "c")
		// What it last said no longer counts: it may come back as the earlier release.
		testkit.Check(r, r.stop("a"))
		time.Sleep(time.Minute)
		upgrade("c")
		r.wantLevel(1, "a")

		testkit.Check(r, r.member("b").Add(ctx, peer("d")))
		r.start("a")
		r.wantLevel(1, "d")
		testkit.Check(r, r.member("b").Remove(ctx, "d"))
		r.wantLevel(record.MaxLevel)
	})
}

// losingPings is a network on which only Raft's messages arrive.
type losingPings struct{ Network }

func (n losingPings) Send(address string, bulk bool, parts [][]byte) bool {
	e, _ := readEnvelope(new(wire.NewReader(parts[0])))
	return e.isPing || n.Network.Send(address, bulk, parts)
}

func TestAMemberThatComesBackMustNameItsLevelAgain(t *testing.T) {
	inOldGroup(t, func(r *rig, upgrade func(string)) {
		upgrade("a")
		upgrade("c")
		r.wantLevel(1, "b")
		testkit.Check(r, r.stop("c"))
		time.Sleep(time.Minute)
		upgrade("b")
		r.wantLevel(1, "c")
		testkit.Check(r, r.member("a").HandOver(ctx, "a")) // it remembers what c could read

		r.tune = func(_ string, cfg *Config) { cfg.MaxLevel, cfg.Network = 1, losingPings{cfg.Network} }
		r.start("c")
		r.wantLevel(1, "c")
	})
}

func TestAMemberThatCannotReadTheLevelGetsNoSeat(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.put("Q", "kept")
		name := r.replicas()[0]
		r.crash(name)
		delete(r.disks, name)
		r.tune = func(_ string, cfg *Config) { cfg.MaxLevel = 1 }
		r.start(name)
		time.Sleep(time.Minute)
		if s := r.member(name).Status(); s.Role != roster.Joining || !strings.Contains(s.Waiting, "reads up to 1; upgrade it") {
			r.Fatalf("%+v", s)
		}
		testkit.Check(r, r.stop(name))
		r.tune = nil
		r.start(name)
		r.expectOn(name, "Q", "kept")
	})
}

func TestAHandOverPrefersAnUpgradedMember(t *testing.T) {
	inOldGroup(t, func(r *rig, upgrade func(string)) {
		upgrade("c")
		for _, from := range []string{"a", "b"} {
			r.expectOn(from, "Q")
			r.level()
			testkit.Check(r, r.member(from).HandOver(ctx, ""))
			if to, _ := r.active(); to != "c" {
				r.Fatalf("%s has handed over to %s", from, to)
			}
		}
	})
}

func TestAPingThatNamesNoLevelMeansTheFirst(t *testing.T) {
	sent := ping{Peer: peer("a"), room: &engine.Room{}, maxLevel: 5}
	whole := sent.append(nil)
	sent.room = nil
	for want, frames := range map[int][][]byte{5: {whole, whole[:len(whole)-1]}, 1: {whole[:len(whole)-2], sent.append(nil)}} {
		for _, b := range frames {
			if p, err := readPing(new(wire.NewReader(b))); err != nil || p.maxLevel != want {
				t.Errorf("got level %d, %v; want %d", p.maxLevel, err, want)
			}
		}
	}
}
