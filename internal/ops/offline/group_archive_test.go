package offline

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// Backups, archives and restored queue managers all lie on the group's file server.
const sharedArchive = serverMount + "/all"

const archiveDelay = 5 * time.Second

func archivedIn(dir string) home.Settings {
	return home.Settings{LogFilePages: 64, LogType: home.Linear, LogArchivePath: dir, LogArchiveSeconds: int(archiveDelay.Seconds())}
}

func sharing(string) home.Settings      { return archivedIn(sharedArchive) }
func apart(member string) home.Settings { return archivedIn(serverMount + "/" + member) }

func (h *host) manager() *engine.Manager {
	m, _ := h.member.Manager()
	return m
}

func (h *host) archive() string { return h.load().Settings.LogArchivePath }

func (h *host) backUp() (dir string) { return h.backUpFrom(h.manager()) }

func (h *host) backUpFrom(m *engine.Manager) (dir string) {
	h.g.Helper()
	settle()
	dir = fmt.Sprint(serverMount, "/backup-", time.Now().UnixNano())
	_, err := BackUp(context.Background(), h.load(), m, dir, nil)
	h.g.Must(err)
	return dir
}

// restore rolls forward from folders of this host's, or of the server's.
func (h *host) restore(backup string, o RestoreOptions) (queues, error) {
	time.Sleep(time.Millisecond)
	to := home.Home{FS: h.home().FS, Dir: fmt.Sprint("/restored-", time.Now().UnixNano())}
	if _, err := Restore(context.Background(), to, backup, o); err != nil {
		return nil, err
	}
	return contentsOf(h.g.TB, to, "QM1"), nil
}

func (h *host) wantRolledForward(want queues, backup string, target Target, dirs ...string) {
	h.g.Helper()
	got, err := h.restore(backup, RestoreOptions{RollForward: dirs, Target: target})
	if h.g.Must(err); !got.equal(want) {
		h.g.Fatalf("got  %v\nwant %v", got, want)
	}
}

// dumpArchive requires each entry to follow the one before, unless the dump says otherwise.
func (h *host) dumpArchive() (entries []Record, shortfalls []string) {
	h.g.Helper()
	dumped, err := DumpFolder(context.Background(), h.home(), h.archive(), DumpOptions{BodyBytes: 20}, func(r *Record) error {
		if r.Index != 0 {
			entries = append(entries, *r)
		}
		return nil
	})
	h.g.Must(err)
	for i, e := range entries {
		if e.Superseded || e.Unconfirmed || len(dumped.Faults) > 0 || e.Index != uint64(i+1) && len(dumped.Shortfalls) == 0 {
			h.g.Fatalf("entry %d of the archive is %v; the dump found %v", i+1, &e, dumped.Faults)
		}
	}
	return entries, dumped.Shortfalls
}

// leaveBehind keeps a member away until it needs a snapshot.
func (g *group) leaveBehind(h *host) {
	h.stop()
	g.moveOn()
}

func (g *group) moveOn() {
	for range 30 {
		g.put("CHURN", 1, 100<<10)
		g.get("CHURN", 1)
		time.Sleep(100 * time.Millisecond)
	}
}

func (g *group) bringBack(h *host) {
	g.Helper()
	h.start()
	if time.Sleep(archiveDelay); h.member.Status().Snapshots == 0 {
		g.Fatal("it needed no snapshot")
	}
}

func TestABackupRollsForwardThroughAGroupsArchive(t *testing.T) {
	for name, settings := range map[string]func(string) home.Settings{"shared": sharing, "apart": apart} {
		t.Run(name, func(t *testing.T) {
			withGroupOf(t, settings, nil, func(g *group) {
				g.put("A", 2, 100)
				finish := g.begin("LARGE", 40, 10_000)
				away := g.replica()
				backup := away.backUp()
				finish()
				g.leaveBehind(away)
				g.bringBack(away)
				g.supersede(g.strand("never committed"))

				before, at, index := maps.Clone(g.want), time.Now(), g.Status().LogIndex
				time.Sleep(time.Second)
				g.get("A", 1)
				g.put("B", 1, 10)
				time.Sleep(archiveDelay)
				for _, h := range g.hosts {
					entries, shortfalls := h.dumpArchive()
					if s := h.manager().Status(); len(shortfalls) > 0 || uint64(len(entries)) != s.LogIndex || s.Archive.Lag != 0 || s.Log.AwaitingArchive.Extents > 0 || strings.Contains(fmt.Sprint(entries), "never") {
						t.Fatalf("%s has archived %d of %d entries: %v, %+v, %+v", h.Name, len(entries), s.LogIndex, shortfalls, s.Archive, s.Log)
					}
				}
				away.wantRolledForward(g.want, backup, Target{}, away.archive())
				away.wantRolledForward(before, backup, Target{Until: at}, g.active.archive())
				away.wantRolledForward(before, backup, Target{BeforeEntry: index + 1}, away.archive(), "/home/log/QM1")
				_, err := away.restore(backup, RestoreOptions{RollForward: []string{away.archive()}, Target: Target{BeforeEntry: index + 100}})
				testkit.WantError(t, err, "goes only as far as")
			})
		})
	}
}

func TestAGroupsArchiveCanBePrunedAsABackupSays(t *testing.T) {
	withGroupOf(t, sharing, nil, func(g *group) {
		g.put("A", 200, 3000)
		finish := g.begin("LARGE", 60, 10_000)
		time.Sleep(archiveDelay)
		backup := g.active.backUp()
		finish()
		time.Sleep(archiveDelay)
		first, _ := wal.ParseExtentName(testkit.Must(readDescription(g.server, backup)).FirstExtent)
		for n := range first {
			g.Must(g.server.Remove(sharedArchive + "/" + wal.ExtentName(n)))
		}
		g.active.wantRolledForward(g.want, backup, Target{}, sharedArchive)
		g.Must(g.server.Remove(sharedArchive + "/" + wal.ExtentName(first)))
		_, err := g.active.restore(backup, RestoreOptions{RollForward: []string{sharedArchive}})
		if testkit.WantError(t, err, "began earlier"); first == 0 {
			t.Error("the backup needs all of the archive")
		}
	})
}

func TestALogTakesARollForwardOnFromTheArchive(t *testing.T) {
	withGroupOf(t, sharing, nil, func(g *group) {
		backup := g.replica().backUp()
		g.put("A", 2, 100)
		finish := g.begin("LARGE", 40, 10_000)
		time.Sleep(archiveDelay)
		g.server.SetCapacity(0)
		finish()
		time.Sleep(2 * archiveDelay)
		g.supersede(g.strand("never committed"))
		time.Sleep(archiveDelay)
		for _, h := range g.hosts {
			if s := h.manager().Status().Archive; s.Err == nil || s.Lag < 3*archiveDelay {
				t.Errorf("%s says %+v", h.Name, s)
			}
			h.crash()
		}
		g.server.SetCapacity(simdisk.DefaultCapacity)
		for _, h := range g.hosts {
			h.wantRolledForward(g.want, backup, Target{}, "/home/log/QM1", sharedArchive)
		}
	})
}

func TestAnArchiveThatHangsHoldsUpNoMember(t *testing.T) {
	withGroupOf(t, sharing, nil, func(g *group) {
		settle()
		freed := make(chan struct{})
		g.server.SetHook(func(simdisk.Op) error { <-freed; return nil })
		for range 4 {
			g.put("A", 1, 100)
			time.Sleep(archiveDelay)
			g.Must(g.active.member.HandOver(context.Background(), ""))
			g.connect()
			settle()
		}
		if s := g.Status(); s.Archive.Lag == 0 || g.Group().InSync() != 3 {
			t.Errorf("got %+v, %+v", s.Archive, g.Group())
		}
		close(freed)
		time.Sleep(archiveDelay)
		if entries, _ := g.active.dumpArchive(); uint64(len(entries)) != g.Status().LogIndex {
			t.Errorf("the archive has %d entries", len(entries))
		}
	})
}

func TestAnotherMemberArchivesInTimeForOneThatDies(t *testing.T) {
	withGroupOf(t, sharing, nil, func(g *group) {
		for range 3 {
			time.Sleep(archiveDelay)
			writer := g.hosts[g.Status().Archive.Writer[0]-'a']
			writer.crash()
			g.connect()
			g.put("A", 1, 100)
			time.Sleep(archiveDelay)
			if entries, _ := g.active.dumpArchive(); uint64(len(entries)) != g.Status().LogIndex {
				t.Errorf("without %s, the archive has %d entries", writer.Name, len(entries))
			}
			writer.start()
		}
	})
}

func TestAMemberThatCannotWriteTheArchiveKeepsNoOtherFromIt(t *testing.T) {
	withGroupOf(t, sharing, nil, func(g *group) {
		time.Sleep(archiveDelay)
		writer := g.hosts[g.Status().Archive.Writer[0]-'a']
		g.Must(writer.member.HandOver(context.Background(), writer.Name))
		g.connect()
		writer.change(func() { writer.serverRefuses = true })
		g.put("A", 1, 100)
		time.Sleep(archiveDelay)
		if entries, _ := g.active.dumpArchive(); uint64(len(entries)) != g.Status().LogIndex {
			t.Errorf("the archive has %d entries", len(entries))
		}
	})
}

func TestAGapThatNobodyCanFillIsReported(t *testing.T) {
	onlyC := func(member string) home.Settings {
		return map[string]home.Settings{"a": circular, "b": circular, "c": apart("c")}[member]
	}
	withGroupOf(t, onlyC, nil, func(g *group) {
		c := g.hosts[2]
		g.put("A", 1, 100)
		backup := c.backUp()
		if def := c.manager().Object(object.QMgr, ""); def.Text("IMGSCHED") != "AUTO" {
			t.Errorf("with one linear member, the group has %v", def.Attrs)
		}
		g.leaveBehind(c)
		g.bringBack(c)
		g.put("A", 1, 100)
		time.Sleep(archiveDelay)

		_, shortfalls := c.dumpArchive()
		testkit.WantError(t, c.manager().Status().Archive.Gap, "lacks entries")
		if len(shortfalls) != 1 || !strings.Contains(shortfalls[0], "has a gap") || !c.said("KLQ0614E") {
			t.Errorf("the dump says %q", shortfalls)
		}
		_, err := c.restore(backup, RestoreOptions{RollForward: []string{c.archive()}})
		testkit.WantError(t, err, "lacks the entries from", "--before-entry")

		backup = c.backUp()
		g.put("A", 1, 100)
		time.Sleep(archiveDelay)
		c.wantRolledForward(g.want, backup, Target{}, c.archive())
		g.Must(c.manager().Status().Archive.Gap)
	})
}

func TestAnArchiveGoesOnIntoAGroupAndOutOfIt(t *testing.T) {
	var alone *rig
	founder := func(server *simdisk.Disk) *simdisk.Disk {
		alone = &rig{Rig: enginetest.Prepare(t), want: queues{}}
		h, s := home.Home{FS: &testkit.SharedMount{FS: alone.Disk, Dir: serverMount, Server: server}, Dir: "/home"}, sharing("")
		s.AutoCreateQueues = true
		q := testkit.Must(h.Create("QM1", s))
		m := testkit.Must(engine.Open(context.Background(), q.Config()))
		alone.Manager, alone.Session = m, testkit.Must(m.Connect(engine.Client{}))
		testkit.Must(BackUp(context.Background(), q, m, serverMount+"/first", nil))
		alone.put("A", 5, 70_000)
		alone.Must(m.Close(context.Background()))
		return alone.Disk
	}
	withGroupOf(t, sharing, founder, func(g *group) {
		g.want, g.sent = alone.want, alone.sent
		g.put("A", 2, 100)
		h := g.replica()
		ofMember := h.backUp()
		h.stop()
		g.put("B", 30, 20_000) // which it gets from the archive
		for _, other := range g.hosts {
			if other != h {
				other.stop()
			}
		}
		g.Must(replica.Dissolve(context.Background(), h.load().Config()))
		q := testkit.Must(h.load().With(home.Group{}.Keys()))
		g.Manager = testkit.Must(engine.Open(context.Background(), q.Config()))
		g.Session = testkit.Must(g.Connect(engine.Client{}))
		time.Sleep(archiveDelay)
		testkit.Must(BackUp(context.Background(), q, g.Manager, serverMount+"/last", nil))
		g.put("C", 3, 100_000)
		g.Must(g.Close(context.Background()))

		h.dumpArchive()
		for _, backup := range []string{serverMount + "/first", ofMember, serverMount + "/last"} {
			h.wantRolledForward(g.want, backup, Target{}, sharedArchive)
		}
	})
}

func TestAnotherGroupsArchiveIsNeitherWrittenNorFollowed(t *testing.T) {
	var theirs files
	withGroupOf(t, sharing, nil, func(g *group) {
		time.Sleep(archiveDelay)
		theirs = readTree(t, g.server, sharedArchive)
	})
	withGroupOf(t, apart, nil, func(g *group) {
		h := g.replica()
		backup := h.backUp()
		h.stop()
		g.Must(vfs.RemoveAll(g.server, h.archive()))
		for path, b := range theirs {
			path = strings.Replace(path, sharedArchive, h.archive(), 1)
			g.Must(errors.Join(vfs.MkdirAll(g.server, path[:strings.LastIndex(path, "/")]), vfs.WriteFileAtomic(g.server, path, b)))
		}
		before := readTree(t, g.server, h.archive())
		h.start()
		g.put("A", 1, 100)
		time.Sleep(archiveDelay)
		testkit.WantError(t, h.manager().Status().Archive.Err, "another queue manager")
		_, err := h.restore(backup, RestoreOptions{RollForward: []string{h.archive()}})
		testkit.WantError(t, err, "another group")
		if !maps.EqualFunc(before, readTree(t, g.server, h.archive()), slices.Equal) {
			t.Error("it has been changed")
		}
	})
}

func TestAGroupMovesBetweenCircularAndLinearOneMemberAtATime(t *testing.T) {
	withGroup(t, nil, func(g *group) {
		migrateAll := func(keys map[string]string) {
			for _, h := range g.hosts {
				g.put("A", 3, 50_000)
				settle()
				h.stop()
				g.Must(Migrate(g.Context(), h.load(), testkit.Must(h.load().With(keys)), func(errlog.Entry) {}, nil))
				h.start()
				g.connect()
			}
			time.Sleep(archiveDelay)
		}
		migrateAll(map[string]string{"LogType": home.Linear, "LogManagement": home.Archive, "LogArchivePath": sharedArchive, "LogArchiveDelay": "5"})
		for _, h := range g.hosts {
			m := h.manager()
			if rebuilt, err := m.Recovery().Recover(g.Context(), m.Object(object.QLocal, "A").ID); err != nil || rebuilt.Messages != 9 || h.said("KLQ0610W") {
				t.Errorf("%s has rebuilt %+v, %v", h.Name, rebuilt, err)
			}
		}
		backup := g.active.backUp()
		g.put("B", 1, 100)
		time.Sleep(archiveDelay)
		g.active.wantRolledForward(g.want, backup, Target{}, sharedArchive)

		migrateAll(map[string]string{"LogType": home.Circular, "LogManagement": home.Manual, "LogArchivePath": ""})
		for _, h := range g.hosts {
			if s := h.manager().Status(); s.Config.LogType() != home.Circular || s.LogIndex != g.Status().LogIndex || h.member.Status().Snapshots > 0 {
				t.Errorf("%s has %+v", h.Name, h.member.Status())
			}
		}
	})
}

func TestASnapshotLeavesTheOperatorTheOldLog(t *testing.T) {
	withGroupOf(t, func(string) home.Settings { return linear }, nil, func(g *group) {
		g.put("A", 2, 100)
		h := g.replica()
		backup := h.backUp()
		last := h.manager().Status().Log.Current
		g.leaveBehind(h)
		g.bringBack(h)
		kept := slices.DeleteFunc(testkit.Must(h.disk.List("/home/log/QM1")), func(f vfs.Info) bool { return !strings.Contains(f.Name, "replaced") })
		if s := h.manager().Status(); len(kept) != 1 || s.Log.Oldest <= last || s.MediaExtent == "" || !h.said("KLQ0612W") {
			t.Errorf("it has kept %v, and its log begins with extent %d", kept, s.Log.Oldest)
		}
		_, err := h.restore(backup, RestoreOptions{RollForward: []string{"/home/log/QM1"}})
		testkit.WantError(t, err, "lacks the entries from")
		g.active.wantRolledForward(g.want, backup, Target{}, "/home/log/QM1")
	})
}
