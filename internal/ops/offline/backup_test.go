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
)

func (r *rig) backUp(dir string) *Backup {
	r.Helper()
	b, err := BackUp(context.Background(), r.load(), r.m, dir, nil)
	check(r, err)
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
		tx := r.s.Begin()
		for token := range tokens {
			check(t, putIn(r.s, tx, fmt.Sprint("RING", token%ring), tokenBody(token, 0)))
		}
		check(t, commit(tx))
		// With every write taking time, the load goes on in the middle of each backup.
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpSync {
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		var confirmed [tokens]atomic.Int64
		ctx, stop := context.WithCancel(t.Context())
		var movers sync.WaitGroup
		defer movers.Wait()
		defer stop()
		for i := range ring {
			movers.Go(func() {
				if err := moveTokens(ctx, t, r.m, fmt.Sprint("RING", i), fmt.Sprint("RING", (i+1)%ring), confirmed[:]); ctx.Err() == nil {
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
			check(t, err)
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
		token, hop := parseToken(bodyOf(t, &msg))
		tx := s.Begin()
		if err = errors.Join(tx.Ack(d, false), putIn(s, tx, to, tokenBody(token, hop+1)), commit(tx)); err == nil {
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
		wantError(t, err, "is running", "keelq stop QM1")
		r.crash()
		b, err := BackUpStopped(t.Context(), r.load(), "/backup", nil)
		if check(t, err); b.Messages != 29 || b.Queues != 3 {
			t.Errorf("got %+v", b)
		}
		_, err = r.restore("/then", RestoreOptions{})
		check(t, err)
		wantContents(t, r.home("/then"), "QM1", r.want)

		r.start()
		r.put("D", 2, 10)
		r.get("B", 3)
		r.crash()
		_, err = r.restore("/now", RestoreOptions{RollForward: []string{"/home/log/QM1"}})
		check(t, err)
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
		check(t, r.m.AdvanceLog(t.Context()))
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
			if check(t, err); !strings.Contains(got.End, c.end) || !strings.HasPrefix(got.LogArchivePath, "/"+name+"/archive/QM1-") {
				t.Errorf("%s: got %+v", name, got)
			}
			wantContents(t, r.home("/"+name), "QM1", c.want)
		}
		_, err := r.restore("/mixed", RestoreOptions{RollForward: []string{"/all/log/QM1"}})
		wantError(t, err, "no extent in /all/log/QM1")

		_, err = r.restore("/x", RestoreOptions{RollForward: []string{"/archive"}, Target: Target{Until: b.Time.Add(-time.Second)}})
		wantError(t, err, "use an earlier backup")
		_, err = r.restore("/x", RestoreOptions{LogPath: "/home/log/QM1"})
		wantError(t, err, "the original's log")
		_, err = r.restore("/x", RestoreOptions{LogArchivePath: "/archive"})
		wantError(t, err, "the original's extents")
		_, err = r.restore("/home", RestoreOptions{})
		wantError(t, err, "already exists")

		path, _ := readTree(t, r.disk, "/archive").find(t, "", r.want["D"][70])
		r.flip(path, r.want["D"][70])
		_, err = r.restore("/x", RestoreOptions{RollForward: []string{"/archive"}})
		wantError(t, err, path+", offset", "--before-entry")
		check(t, r.disk.Remove(path))
		_, err = r.restore("/x", RestoreOptions{RollForward: []string{"/archive"}})
		wantError(t, err, path, "the extent is missing")
		_, err = r.restore("/x", RestoreOptions{RollForward: []string{"/archive"}, Target: Target{Until: until}})
		check(t, err)
		wantContents(t, r.home("/x"), "QM1", atUntil)
	})
}

func TestRollForwardTakesTheLongerCopyOfAnExtent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, linear)
		r.backUp("/backup")
		r.put("A", 2, 10)
		early, err := vfs.ReadFile(r.disk, "/home/log/QM1/active/S0000000.LOG")
		check(t, errors.Join(err, vfs.MkdirAll(r.disk, "/early"), vfs.WriteFileAtomic(r.disk, "/early/S0000000.LOG", early)))
		r.put("A", 2, 10)
		r.crash()
		_, err = r.restore("/partial", RestoreOptions{RollForward: []string{"/early"}})
		wantError(t, err, "/early/S0000000.LOG", "incomplete")
		got, err := r.restore("/partial", RestoreOptions{RollForward: []string{"/early"}, AllowLoss: true})
		if check(t, err); got.Messages != 2 || !strings.Contains(got.Shortfall, "incomplete") {
			t.Errorf("got %+v", got)
		}
		for i, dirs := range [][]string{{"/early", "/home/log/QM1"}, {"/home/log/QM1/active", "/early"}} {
			_, err := r.restore(fmt.Sprint("/", i), RestoreOptions{RollForward: dirs})
			check(t, err)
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
		r.stop()
		to, err := r.load().With(map[string]string{"LogPath": "/fast"})
		check(t, errors.Join(err, Migrate(t.Context(), r.load(), to, func(errlog.Entry) {})))
		r.start()
		r.put("A", 300, 10)
		synctest.Wait()
		_, err = r.restore("/new", RestoreOptions{RollForward: []string{"/archive", "/home/log/QM1"}})
		wantError(t, err, "is of a later log", "a backup that was taken since")
		_, err = r.restore("/new", RestoreOptions{RollForward: []string{"/archive", "/home/log/QM1"}, AllowLoss: true})
		check(t, err)
		wantContents(t, r.home("/new"), "QM1", before)
	})
}

func TestDamageIsNeverBackedUpOrRestoredSilently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.fill()
		r.stop()
		path := r.flip("/queues/", r.want["B"][1][:6])
		r.want["B"] = slices.Delete(r.want["B"], 1, 2)
		r.start()
		if b := r.backUp("/backup"); !slices.Equal(b.Lost, []Loss{{"B", 1}}) || b.Faults[0].Path != path {
			t.Fatalf("got %+v", b)
		}
		_, err := BackUp(t.Context(), r.load(), r.m, "/backup", nil)
		wantError(t, err, "never overwritten")
		_, err = BackUp(t.Context(), r.load(), r.m, "/home", nil)
		wantError(t, err, "not empty")

		path = r.flip("/backup/", r.want["A"][0][:6])
		r.want["A"] = r.want["A"][1:]
		v, _, err := VerifyBackup(t.Context(), r.disk, "/backup", nil)
		if check(t, err); len(v.Faults) != 1 || v.Faults[0].Path != path || v.Faults[0].Queue != "A" {
			t.Errorf("got %+v", v)
		}
		_, err = r.restore("/new", RestoreOptions{})
		wantError(t, err, "taken without 1 damaged message of B", "--allow-loss")
		got, err := r.restore("/new", RestoreOptions{AllowLoss: true})
		if check(t, err); !slices.Equal(got.Lost, []Loss{{"A", 1}}) || !slices.Equal(got.Backup.Lost, []Loss{{"B", 1}}) {
			t.Errorf("got %+v", got)
		}
		wantContents(t, r.home("/new"), "QM1", r.want)

		r.flip("/backup/backup.json", "CIRCULAR")
		_, err = r.restore("/newer", RestoreOptions{})
		wantError(t, err, "backup.json is damaged")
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
			used := r.disk.Used()
			for free := int64(0); ; free += 2*vfs.PageSize + free/4 {
				r.disk.SetCapacity(used + free)
				if err := work(); err == nil {
					break
				} else if !errors.Is(err, vfs.ErrNoSpace) {
					t.Fatal(err)
				}
			}
		}
		r.disk.SetCapacity(simdisk.DefaultCapacity)
		wantContents(t, r.home("/new"), "QM1", r.want)
	})
}

func TestPowerCutDuringBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, circular)
		r.fill()
		r.crash()
		backUp := func(disk *simdisk.Disk) error {
			r.disk = disk
			_, err := BackUpStopped(t.Context(), r.load(), "/backup", nil)
			return err
		}
		atEveryStep(t, readTree(t, r.disk, "/"), backUp, func(disk *simdisk.Disk, succeeded bool) {
			r.disk = disk
			if _, err := r.restore("/new", RestoreOptions{}); err != nil {
				if succeeded {
					t.Fatal(err)
				}
				check(t, backUp(disk))
				_, err = r.restore("/new", RestoreOptions{})
				check(t, err)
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
			r.disk = disk
			_, err := r.restore("/new", RestoreOptions{RollForward: []string{"/home/log/QM1"}})
			return err
		}
		atEveryStep(t, readTree(t, r.disk, "/"), restore, func(disk *simdisk.Disk, succeeded bool) {
			r.disk = disk
			if _, err := r.home("/new").Load("QM1"); err != nil {
				if succeeded || !errors.Is(err, home.ErrNotFound) {
					t.Fatal(err)
				}
				if exists(disk, "/new/qmgrs/QM1/queues") {
					_, err = r.home("/new").Create("QM1", s)
					wantError(t, err, "repeat the restore")
				}
				check(t, restore(disk))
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
					r.disk = disk
					to, err := r.load().With(c.to)
					check(t, err)
					return Migrate(t.Context(), r.load(), to, func(errlog.Entry) {})
				}
				atEveryStep(t, readTree(t, r.disk, "/"), migrate, func(disk *simdisk.Disk, succeeded bool) {
					if r.disk = disk; !succeeded {
						check(t, migrate(disk))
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
	check(f, writeDescription(disk, "/", description{Ini: "Log:\n"}))
	seed, err := vfs.ReadFile(disk, descriptionName)
	check(f, err)
	f.Add(seed)
	f.Add([]byte(`{"formatVersion": 2}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		if d, err := parseDescription(b); (d == nil) == (err == nil) {
			t.Fatalf("got %v and %v", d, err)
		}
	})
}
