package offline

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// A member that is cut off writes these in batches of 1, 1 and 2.
var stranded = []string{"stranded 1", "stranded 2", "stranded 3", "stranded 4"}

func (q queues) plus(queue string, bodies ...string) queues {
	more := maps.Clone(q)
	more[queue] = slices.Concat(q[queue], bodies)
	return more
}

func (h *host) dump(o DumpOptions) (lines []string) {
	o.BodyBytes = 20
	found, err := Dump(context.Background(), h.load(), o, func(r *Record) error { lines = append(lines, r.String()); return nil })
	if h.g.Must(err); len(found.Faults) > 0 {
		h.g.Fatal(found.Faults)
	}
	return lines
}

func count(lines []string, parts ...string) (n int) {
	for _, line := range lines {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			n++
		}
	}
	return n
}

func (h *host) wantSound() {
	h.g.Helper()
	v, err := Verify(context.Background(), h.load(), nil)
	if h.g.Must(err); len(v.Faults) > 0 {
		h.g.Fatalf("member %s: %v", h.Name, v.Faults)
	}
}

// wantRestored checks that the backup in /backup gives a standalone queue manager.
func (h *host) wantRestored(o RestoreOptions, unconfirmed uint64, want queues) {
	h.g.Helper()
	to := home.Home{FS: h.disk, Dir: "/new"}
	h.g.Must(vfs.RemoveAll(h.disk, to.Dir))
	r, err := Restore(context.Background(), to, "/backup", o)
	if h.g.Must(err); r.Member == nil || r.Member.Name != h.Name || r.Member.Unconfirmed < unconfirmed {
		h.g.Fatalf("restored from %#v, want %s with %d in doubt", r.Member, h.Name, unconfirmed)
	}
	wantStandalone(h.g.TB, to, want)
}

func wantStandalone(t testing.TB, h home.Home, want queues) {
	t.Helper()
	q, err := h.Load("QM1")
	if testkit.Check(t, err); q.Settings.Group.Node != "" || len(q.Settings.Group.Peers) > 0 {
		t.Fatalf("qm.ini still has %+v", q.Settings.Group)
	}
	wantContents(t, h, "QM1", want)
}

func (h *host) backUpStopped() {
	h.g.Helper()
	h.g.Must(vfs.RemoveAll(h.disk, "/backup"))
	_, err := BackUpStopped(context.Background(), h.load(), "/backup", nil)
	h.g.Must(err)
}

func (h *host) salvage() *Salvaged {
	h.g.Helper()
	h.g.Must(vfs.RemoveAll(h.disk, "/salvaged"))
	s, err := Salvage(context.Background(), h.load(), "/salvaged", nil)
	if h.g.Must(err); s.Member == nil {
		h.g.Fatal("the report does not say that it was a member")
	}
	return s
}

func (h *host) loseManifests() {
	for _, name := range []string{"/manifest.1", "/manifest.2"} {
		h.g.Must(h.disk.Remove(h.load().DataDir + name))
	}
}

func TestADumpShowsTermsMembersAndTheFateOfEntries(t *testing.T) {
	withGroup(t, nil, func(g *group) {
		g.put("A", 1, 10)
		h := g.strand(stranded...)
		lines := h.dump(DumpOptions{})
		if count(lines, "stranded", "NOT KNOWN TO BE COMMITTED") != len(stranded) || count(lines, "m0001", "NOT KNOWN")+count(lines, "SUPERSEDED") > 0 ||
			count(lines, "regroup", `"c" at "c:1", voter`) == 0 || count(lines, "standing of", "voted for") == 0 || count(lines, "term 2  takeover") != 1 {
			g.Fatal(strings.Join(lines, ""))
		}
		g.supersede(h)
		h.crash()
		lines = h.dump(DumpOptions{})
		if count(lines, "stranded", "term 2", "SUPERSEDED") != len(stranded) || count(lines, "SUPERSEDED") != len(stranded) || count(lines, "takeover") != 2 || count(lines, "1970") > 0 {
			g.Fatal(strings.Join(lines, ""))
		}
		// A range shows both entries of an index.
		var index uint64
		_, err := Dump(g.Context(), h.load(), DumpOptions{}, func(r *Record) error {
			if r.Superseded && index == 0 {
				index = r.Index
			}
			return nil
		})
		g.Must(err)
		if lines = h.dump(DumpOptions{Indexes: Range{&index, &index}}); count(lines, "  entry ") != 2 || count(lines, "takeover") != 1 {
			g.Fatal(strings.Join(lines, ""))
		}
	})
}

func TestEveryMemberVerifiesAndRestoresAsStandalone(t *testing.T) {
	withGroup(t, nil, func(g *group) {
		g.fill()
		settle()
		for _, h := range g.hosts {
			m, _ := h.member.Manager()
			_, err := BackUp(g.Context(), h.load(), m, "/backup", nil)
			g.Must(err)
			h.wantRestored(RestoreOptions{}, 0, g.want)
		}
		g.put("C", 2, 100)
		g.begin("A", 2, 20<<10) // is open, with pieces in the log
		settle()
		g.replica().stop()
		for _, h := range g.hosts {
			h.crash()
			h.wantSound()
			h.wantRestored(RestoreOptions{RollForward: []string{h.load().LogDir}}, 0, g.want)
			h.backUpStopped()
			h.wantRestored(RestoreOptions{}, 0, g.want)
		}
	})
}

func TestCopiesHaveUnconfirmedEntriesAndNoSupersededOnes(t *testing.T) {
	withGroup(t, nil, func(g *group) {
		g.fill()
		h := g.strand(stranded...)
		h.wantSound()
		h.backUpStopped()
		h.wantRestored(RestoreOptions{}, uint64(len(stranded)), g.want.plus("A", stranded...))
		if s := h.salvage(); s.Member.Unconfirmed != uint64(len(stranded)) || !s.Whole() {
			g.Fatalf("%+v, %#v", s, s.Member)
		}
		wantStandalone(g.TB, home.Home{FS: h.disk, Dir: "/salvaged"}, g.want.plus("A", stranded...))

		g.supersede(h)
		h.crash()
		_, err := Restore(g.Context(), home.Home{FS: h.disk, Dir: "/other"}, "/backup", RestoreOptions{RollForward: []string{h.load().LogDir}})
		testkit.WantError(g.TB, err, "the group has since replaced them")
	})
}

// withSuperseded puts back the member's checkpoint from before the superseded entries,
// as if it had crashed without taking another.
func withSuperseded(t *testing.T, test func(*group, *host)) {
	withGroup(t, nil, func(g *group) {
		g.put("A", 2, 100)
		g.begin("A", 1, 20<<10) // ends with the takeover
		h := g.strand(stranded...)
		manifests := readTree(g.TB, h.disk, h.load().DataDir)
		g.supersede(h)
		h.crash()
		g.Must(vfs.RemoveAll(h.disk, h.load().DataDir+"/queues"))
		for path, data := range manifests {
			g.Must(vfs.MkdirAll(h.disk, path[:strings.LastIndex(path, "/")]))
			g.Must(vfs.WriteFileAtomic(h.disk, path, data))
		}
		test(g, h)
	})
}

func TestReadersFollowSuperseding(t *testing.T) {
	withSuperseded(t, func(g *group, h *host) {
		h.wantSound()
		h.backUpStopped()
		h.wantRestored(RestoreOptions{}, 0, g.want)
		if s := h.salvage(); !s.Whole() {
			g.Fatalf("%+v", s)
		}
		wantStandalone(g.TB, home.Home{FS: h.disk, Dir: "/salvaged"}, g.want)
		h.loseManifests()
		if got := exportsOf(g.TB, h.disk, h.salvage()); !got.equal(g.want) {
			g.Fatalf("exported %v, want %v", got, g.want)
		}
	})
}

// With the superseding entries lost, the indexes show no gap.
func TestSalvageAppliesNothingThatLostEntriesMayHaveSuperseded(t *testing.T) {
	withSuperseded(t, func(g *group, h *host) {
		var takeover *Record
		_, err := Dump(g.Context(), h.load(), DumpOptions{}, func(r *Record) error {
			if r.Type == "takeover" {
				takeover = r
			}
			return nil
		})
		g.Must(err)
		f, err := h.disk.Open(h.load().LogDir + "/" + takeover.Extent)
		g.Must(err)
		_, err = f.WriteAt(slices.Repeat([]byte{0xAA}, 24), takeover.Offset)
		g.Must(err)
		g.Must(f.Close())

		s := h.salvage()
		kept, exported := contentsOf(g.TB, home.Home{FS: h.disk, Dir: "/salvaged"}, "QM1"), exportsOf(g.TB, h.disk, s)
		if s.Whole() || !s.MaybeSuperseded || slices.Contains(kept["A"], stranded[0]) {
			g.Fatalf("kept %v; %+v", kept, s)
		}
		for queue, bodies := range g.want {
			for _, body := range bodies {
				if !slices.Contains(kept[queue], body) && !slices.Contains(exported[queue], body) {
					g.Errorf("%.8q is lost", body)
				}
			}
		}
	})
}

func TestAMemberThatBeganWithASnapshot(t *testing.T) {
	withGroup(t, nil, func(g *group) {
		h := g.replica()
		h.crash()
		finish := g.begin("A", 2, 20<<10)
		g.put("B", 1, 100)
		q := h.load()
		g.Must(h.home().Delete(q.Name))
		_, err := h.home().Create("QM1", circular)
		g.Must(err)
		h.start()
		settle()
		finish()
		settle()
		h.crash()
		h.wantSound()
		if lines := h.dump(DumpOptions{}); count(lines, "piece copy") == 0 {
			g.Fatal(lines)
		}
		h.backUpStopped()
		h.wantRestored(RestoreOptions{}, 0, g.want)

		g.Must(vfs.MkdirAll(h.disk, q.DataDir+"/incoming"))
		g.Must(vfs.WriteFileAtomic(h.disk, q.DataDir+"/incoming/manifest", nil))
		_, err = Verify(g.Context(), h.load(), nil)
		testkit.WantError(g.TB, err, "replacing its files", "start it once")
		g.Must(vfs.RemoveAll(h.disk, q.DataDir+"/incoming"))

		h.loseManifests()
		if got := exportsOf(g.TB, h.disk, h.salvage()); !slices.Equal(got["A"], g.want["A"]) {
			g.Fatalf("exported %v, want %v", got, g.want)
		}
	})
}

func sendWithID(t testing.TB, s *engine.Session, id string) {
	t.Helper()
	m, err := message.Build(&message.Fields{ID: id, Body: []byte(id)})
	testkit.Check(t, err)
	p, err := s.OpenProducer(context.Background(), "PAYMENTS")
	testkit.Check(t, err)
	defer p.Close()
	testkit.Check(t, enginetest.Await(func(done func(error)) error { return p.Put(context.Background(), &m, done) }))
}

func TestADuplicateWindowOutlastsTakeoverRestoreAndANewGroup(t *testing.T) {
	var restored files
	withGroup(t, nil, func(g *group) {
		g.Must(g.Manager.Define(g.Context(), object.QLocal, "PAYMENTS", func(*object.Def) (map[string]string, error) {
			return map[string]string{"DUPWINDOW": "3600"}, nil
		}))
		sendWithID(g.TB, g.Session, "first")
		g.active.crash()
		g.connect()
		sendWithID(g.TB, g.Session, "first")
		sendWithID(g.TB, g.Session, "second")
		h := g.active
		_, err := BackUp(g.Context(), h.load(), g.Manager, "/backup", nil)
		g.Must(err)
		restored = readTree(g.TB, h.disk, "/backup")
	})
	withGroup(t, func() *simdisk.Disk {
		disk := restored.onNewDisk(t, 1)
		_, err := Restore(context.Background(), home.Home{FS: disk, Dir: "/home"}, "/backup", RestoreOptions{})
		testkit.Check(t, err)
		return disk
	}, func(g *group) {
		time.Sleep(time.Second)
		g.active.crash()
		g.connect()
		for _, id := range []string{"second", "first", "third"} {
			sendWithID(g.TB, g.Session, id)
		}
		got, err := browse(g.Session, "PAYMENTS")
		if g.Must(err); !slices.Equal(got, []string{"first", "second", "third"}) {
			g.Fatal(got)
		}
	})
}

func TestMigratingAMemberKeepsItsExtents(t *testing.T) {
	withGroup(t, nil, func(g *group) {
		g.put("A", 2, 100)
		h := g.replica()
		h.stop()
		migrate := func(key, value string) error {
			to, err := h.load().With(map[string]string{key: value})
			g.Must(err)
			return Migrate(g.Context(), h.load(), to, func(errlog.Entry) {}, nil)
		}
		before := readTree(g.TB, h.disk, "/")
		testkit.WantError(g.TB, migrate("LogType", home.Syncpoint), "member "+h.Name, "circular or linear")
		testkit.WantError(g.TB, migrate("LogFilePages", "128"), "another extent size", "copies the queues")
		testkit.WantError(g.TB, migrate("LogPath", "/fast"), "cannot be moved")
		if !maps.EqualFunc(before, readTree(g.TB, h.disk, "/"), slices.Equal) {
			g.Error("a refused migration changed a file")
		}
		g.Must(migrate("LogPrimaryFiles", "5"))
		h.start()
		settle()
		if m, _ := h.member.Manager(); m == nil || m.Status().Config.LogPrimaryFiles != 5 || m.Status().LogIndex != g.Manager.Status().LogIndex {
			g.Fatalf("%+v", h.member.Status())
		}
	})
}
