package offline

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func (r *rig) backUp(dir string) *Backup {
	r.Helper()
	b, err := BackUp(context.Background(), r.load(), r.Manager, dir, nil)
	r.Must(err)
	return b
}

func (r *rig) restore(into string, o RestoreOptions) (*Restored, error) {
	return Restore(context.Background(), r.home(into), "/backup", o)
}

// Tokens go round a ring of queues, one transaction a hop, while backups are taken.
func TestBackupUnderLoadHasEachTokenOnce(t *testing.T) {
	const tokens, ring = 40, 4
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		tx := r.Session.Begin()
		for token := range tokens {
			testkit.Check(t, putIn(r.Session, tx, fmt.Sprint("RING", token%ring), tokenBody(token, 0)))
		}
		testkit.Check(t, enginetest.Commit(tx))
		// With every write taking time, the load goes on in the middle of each backup.
		testkit.SlowSyncs(r.Disk, "", time.Millisecond)
		var confirmed [tokens]atomic.Int64
		ctx, stop := context.WithCancel(t.Context())
		var movers sync.WaitGroup
		defer movers.Wait()
		defer stop()
		for i := range ring {
			movers.Go(func() {
				if err := moveTokens(ctx, t, r.Manager, fmt.Sprint("RING", i), fmt.Sprint("RING", (i+1)%ring), confirmed[:]); ctx.Err() == nil {
					t.Error(err)
				}
			})
		}
		hops := func() (all [tokens]int64) {
			for token := range all {
				all[token] = confirmed[token].Load()
			}
			return all
		}
		for round := range 5 {
			time.Sleep(100 * time.Millisecond)
			before, dir := hops(), fmt.Sprint("/backup", round)
			if r.backUp(dir); hops() == before {
				t.Fatal("the load stood still during the backup")
			}
			h := r.home(fmt.Sprint("/elsewhere", round))
			_, err := Restore(t.Context(), h, dir, RestoreOptions{Name: "COPY"})
			testkit.Check(t, err)
			seen := map[int]int{}
			for queue, bodies := range contentsOf(t, h, "COPY") {
				for _, body := range bodies {
					token, hop := parseToken(body)
					if seen[token]++; hop < before[token] || queue != fmt.Sprint("RING", (token+int(hop))%ring) {
						t.Errorf("token %d is on %s after %d hops; %d were confirmed before the backup", token, queue, hop, before[token])
					}
				}
			}
			if len(seen) != tokens || slices.Max(slices.Collect(maps.Values(seen))) != 1 {
				t.Fatalf("tokens: %v", seen)
			}
		}
	})
}

func tokenBody(token int, hop int64) string {
	return fmt.Sprintf("%d %d %s", token, hop, strings.Repeat("t", 500))
}

func parseToken(body string) (token int, hop int64) {
	_, _ = fmt.Sscan(body, &token, &hop)
	return token, hop
}

func moveTokens(ctx context.Context, t *testing.T, m *engine.Manager, from, to string, confirmed []atomic.Int64) error {
	s, err := m.Connect(engine.Client{})
	if err != nil {
		return err
	}
	defer s.Close()
	c, err := s.OpenConsumer(ctx, from, engine.ConsumerOptions{})
	for err == nil && ctx.Err() == nil {
		d, msg, failure := c.Receive(ctx)
		if failure != nil {
			return failure
		}
		token, hop := parseToken(enginetest.Body(msg))
		tx := s.Begin()
		if err = errors.Join(tx.Ack(d, false), putIn(s, tx, to, tokenBody(token, hop+1)), enginetest.Commit(tx)); err == nil {
			confirmed[token].Add(1)
		}
	}
	return err
}

func TestBackupOfACrashedQueueManagerRollsForward(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		r.fill()
		_, err := BackUpStopped(t.Context(), r.load(), "/backup", nil)
		testkit.WantError(t, err, "is running", "keelq stop QM1")
		r.crash()
		b, err := BackUpStopped(t.Context(), r.load(), "/backup", nil)
		if testkit.Check(t, err); b.Messages != 29 || b.Queues != 3 {
			t.Errorf("got %+v", b)
		}
		_, err = r.restore("/then", RestoreOptions{})
		testkit.Check(t, err)
		wantContents(t, r.home("/then"), "QM1", r.want)

		r.start()
		r.put("D", 2, 10)
		r.get("B", 3)
		r.crash()
		_, err = r.restore("/now", RestoreOptions{RollForward: []string{"/home/log/QM1"}})
		testkit.Check(t, err)
		wantContents(t, r.home("/now"), "QM1", r.want)
	})
}

func TestRollForward(t *testing.T) {
	defer func(was int) { maxUnwritten = was }(maxUnwritten)
	maxUnwritten = 7
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		r.fill()
		spanning := r.begin("BIG", 6, 30_000) // its pieces are in the log before the backup
		r.begin("NEVER", 4, 30_000)
		b := r.backUp("/backup")
		atBackup := maps.Clone(r.want)
		spanning()
		r.put("A", 100, 10)
		r.get("A", 50)
		until, atUntil := time.Now(), maps.Clone(r.want)
		r.put("D", 150, 10)
		testkit.Check(t, r.Manager.Recovery().AdvanceLog(t.Context()))
		synctest.Wait()
		atArchiveEnd := maps.Clone(r.want)
		r.put("E", 3, 10)
		r.crash()

		for name, c := range map[string]struct {
			RestoreOptions
			want queues
			end  string
		}{
			"backup":  {RestoreOptions{}, atBackup, ""},
			"until":   {RestoreOptions{RollForward: []string{"/archive"}, Target: Target{Until: until}}, atUntil, "it stops at"},
			"archive": {RestoreOptions{RollForward: []string{"/archive"}}, atArchiveEnd, "in none of the folders"},
			"all":     {RestoreOptions{RollForward: []string{"/home/log/QM1/active", "/archive"}}, r.want, "the log ends in /home/log"},
		} {
			got, err := r.restore("/"+name, c.RestoreOptions)
			if testkit.Check(t, err); !strings.Contains(got.End, c.end) || !strings.HasPrefix(got.LogArchivePath, "/"+name+"/archive/QM1-") {
				t.Errorf("%s: got %+v", name, got)
			}
			wantContents(t, r.home("/"+name), "QM1", c.want)
		}
		_, err := r.restore("/mixed", RestoreOptions{RollForward: []string{"/all/log/QM1"}})
		testkit.WantError(t, err, "no extent in /all/log/QM1")

		_, err = r.restore("/x", RestoreOptions{RollForward: []string{"/archive"}, Target: Target{Until: b.Time.Add(-time.Second)}})
		testkit.WantError(t, err, "use an earlier backup")
		_, err = r.restore("/x", RestoreOptions{LogPath: "/home/log/QM1"})
		testkit.WantError(t, err, "the original's log")
		_, err = r.restore("/x", RestoreOptions{LogArchivePath: "/archive"})
		testkit.WantError(t, err, "the original's extents")
		_, err = r.restore("/home", RestoreOptions{})
		testkit.WantError(t, err, "already exists")

		path, _ := readTree(t, r.Disk, "/archive").find(t, "", r.want["D"][70])
		r.flip(path, r.want["D"][70])
		_, err = r.restore("/x", RestoreOptions{RollForward: []string{"/archive"}})
		testkit.WantError(t, err, path+", offset", "--before-entry")
		testkit.Check(t, r.Disk.Remove(path))
		_, err = r.restore("/x", RestoreOptions{RollForward: []string{"/archive"}})
		testkit.WantError(t, err, path, "the extent is missing")
		_, err = r.restore("/x", RestoreOptions{RollForward: []string{"/archive"}, Target: Target{Until: until}})
		testkit.Check(t, err)
		wantContents(t, r.home("/x"), "QM1", atUntil)
	})
}

func TestRollForwardTakesTheLongerCopyOfAnExtent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, linear)
		r.backUp("/backup")
		r.put("A", 2, 10)
		early, err := vfs.ReadFile(r.Disk, "/home/log/QM1/active/S0000000.LOG")
		testkit.Check(t, errors.Join(err, vfs.MkdirAll(r.Disk, "/early"), vfs.WriteFileAtomic(r.Disk, "/early/S0000000.LOG", early)))
		r.put("A", 2, 10)
		r.crash()
		_, err = r.restore("/partial", RestoreOptions{RollForward: []string{"/early"}})
		testkit.WantError(t, err, "/early/S0000000.LOG", "incomplete")
		got, err := r.restore("/partial", RestoreOptions{RollForward: []string{"/early"}, AllowLoss: true})
		if testkit.Check(t, err); got.Messages != 2 || !strings.Contains(got.Shortfall, "incomplete") {
			t.Errorf("got %+v", got)
		}
		for i, dirs := range [][]string{{"/early", "/home/log/QM1"}, {"/home/log/QM1/active", "/early"}} {
			_, err := r.restore(fmt.Sprint("/", i), RestoreOptions{RollForward: dirs})
			testkit.Check(t, err)
			wantContents(t, r.home(fmt.Sprint("/", i)), "QM1", r.want)
		}
	})
}

func TestRollForwardEndsAtAMigration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		r.backUp("/backup")
		r.put("A", 100, 10)
		before := maps.Clone(r.want)
		r.Stop()
		to, err := r.load().With(map[string]string{"LogPath": "/fast"})
		testkit.Check(t, errors.Join(err, Migrate(t.Context(), r.load(), to, func(errlog.Entry) {}, nil)))
		r.start()
		r.put("A", 300, 10)
		synctest.Wait()
		_, err = r.restore("/new", RestoreOptions{RollForward: []string{"/archive", "/home/log/QM1"}})
		testkit.WantError(t, err, "is of a later log", "a backup that was taken since")
		_, err = r.restore("/new", RestoreOptions{RollForward: []string{"/archive", "/home/log/QM1"}, AllowLoss: true})
		testkit.Check(t, err)
		wantContents(t, r.home("/new"), "QM1", before)
	})
}

func TestDamageIsNeverBackedUpOrRestoredSilently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.fill()
		r.Stop()
		path := r.flip("/queues/", r.want["B"][1][:6])
		r.want["B"] = slices.Delete(r.want["B"], 1, 2)
		r.start()
		if b := r.backUp("/backup"); !slices.Equal(b.Lost, []Loss{{"B", 1}}) || b.Faults[0].Path != path {
			t.Fatalf("got %+v", b)
		}
		_, err := BackUp(t.Context(), r.load(), r.Manager, "/backup", nil)
		testkit.WantError(t, err, "never overwritten")
		_, err = BackUp(t.Context(), r.load(), r.Manager, "/home", nil)
		testkit.WantError(t, err, "not empty")

		path = r.flip("/backup/", r.want["A"][0][:6])
		r.want["A"] = r.want["A"][1:]
		v, _, err := VerifyBackup(t.Context(), r.Disk, "/backup", nil)
		if testkit.Check(t, err); len(v.Faults) != 1 || v.Faults[0].Path != path || v.Faults[0].Queue != "A" {
			t.Errorf("got %+v", v)
		}
		_, err = r.restore("/new", RestoreOptions{})
		testkit.WantError(t, err, "taken without 1 damaged message of B", "--allow-loss")
		got, err := r.restore("/new", RestoreOptions{AllowLoss: true})
		if testkit.Check(t, err); !slices.Equal(got.Lost, []Loss{{"A", 1}}) || !slices.Equal(got.Backup.Lost, []Loss{{"B", 1}}) {
			t.Errorf("got %+v", got)
		}
		wantContents(t, r.home("/new"), "QM1", r.want)

		r.flip("/backup/backup.json", "CIRCULAR")
		_, err = r.restore("/newer", RestoreOptions{})
		testkit.WantError(t, err, "backup.json is damaged")
	})
}

func TestAFullDiskFailsBackupAndRestoreCleanly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.fill()
		r.crash()
		for _, work := range []func() error{
			func() error { _, err := BackUpStopped(t.Context(), r.load(), "/backup", nil); return err },
			func() error { _, err := r.restore("/new", RestoreOptions{}); return err },
		} {
			used := r.Disk.Used()
			for free := int64(0); ; free += 2*vfs.PageSize + free/4 {
				r.Disk.SetCapacity(used + free)
				if err := work(); err == nil {
					break
				} else if !errors.Is(err, vfs.ErrNoSpace) {
					t.Fatal(err)
				}
			}
		}
		r.Disk.SetCapacity(simdisk.DefaultCapacity)
		wantContents(t, r.home("/new"), "QM1", r.want)
	})
}

func TestPowerCutDuringBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.fill()
		r.crash()
		backUp := func(disk *simdisk.Disk) error {
			r.Disk = disk
			_, err := BackUpStopped(t.Context(), r.load(), "/backup", nil)
			return err
		}
		atEveryStep(t, readTree(t, r.Disk, "/"), backUp, func(disk *simdisk.Disk, succeeded bool) {
			r.Disk = disk
			if _, err := r.restore("/new", RestoreOptions{}); err != nil {
				if succeeded {
					t.Fatal(err)
				}
				testkit.Check(t, backUp(disk))
				_, err = r.restore("/new", RestoreOptions{})
				testkit.Check(t, err)
			}
			wantContents(t, r.home("/new"), "QM1", r.want)
		})
	})
}

func TestPowerCutDuringRestore(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, s)
		r.put("A", 3, 10)
		r.backUp("/backup")
		r.fill()
		r.crash()
		restore := func(disk *simdisk.Disk) error {
			r.Disk = disk
			_, err := r.restore("/new", RestoreOptions{RollForward: []string{"/home/log/QM1"}})
			return err
		}
		atEveryStep(t, readTree(t, r.Disk, "/"), restore, func(disk *simdisk.Disk, succeeded bool) {
			r.Disk = disk
			if _, err := r.home("/new").Load("QM1"); err != nil {
				if succeeded || !errors.Is(err, home.ErrNotFound) {
					t.Fatal(err)
				}
				if vfs.Exists(disk, "/new/qmgrs/QM1/queues") {
					_, err = r.home("/new").Create("QM1", s)
					testkit.WantError(t, err, "repeat the restore")
				}
				testkit.Check(t, restore(disk))
			}
			wantContents(t, r.home("/new"), "QM1", r.want)
		})
	})
}

func TestPowerCutDuringMigration(t *testing.T) {
	for name, c := range map[string]struct {
		from home.Settings
		to   map[string]string
	}{
		"circular to linear":  {circular, map[string]string{"LogType": home.Linear, "LogFilePages": "65"}},
		"linear to syncpoint": {linear, map[string]string{"LogType": home.Syncpoint, "MaxLogFileSize": "1MiB"}},
		"syncpoint to circular, elsewhere": {syncpoint, map[string]string{
			"LogType": home.Circular, "MaxLogFileSize": "", "LogFilePages": "64", "LogPath": "/fast",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, c.from)
				r.fill()
				r.crash()
				migrate := func(disk *simdisk.Disk) error {
					r.Disk = disk
					to, err := r.load().With(c.to)
					testkit.Check(t, err)
					return Migrate(t.Context(), r.load(), to, func(errlog.Entry) {}, nil)
				}
				atEveryStep(t, readTree(t, r.Disk, "/"), migrate, func(disk *simdisk.Disk, succeeded bool) {
					if r.Disk = disk; !succeeded {
						testkit.Check(t, migrate(disk))
					}
					if got := r.load().Settings.LogType; got != c.to["LogType"] {
						t.Fatalf("the log is %s", got)
					}
					wantContents(t, r.home("/home"), "QM1", r.want)
				})
			})
		})
	}
}

func FuzzDescription(f *testing.F) {
	disk := simdisk.New(1)
	testkit.Check(f, writeDescription(disk, "/", description{Ini: "Log:\n"}))
	seed, err := vfs.ReadFile(disk, descriptionName)
	testkit.Check(f, err)
	f.Add(seed)
	f.Add([]byte(`{"formatVersion": 2}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		if d, err := parseDescription(b); (d == nil) == (err == nil) {
			t.Fatalf("got %v and %v", d, err)
		}
	})
}
