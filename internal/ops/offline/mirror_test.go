package offline

import (
	"bytes"
	"errors"
	"flag"
	"maps"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

var mirrorStride = flag.Int64("mirror-stride", 11, "cut the power at one in this many steps of a mirror's migration")

var logCopies = [2]string{"/home/log/QM1/active", "/mirror/active"}

func mirrored(s home.Settings) home.Settings {
	s.LogMirrorPath = "/mirror"
	return s
}

// eachCopy runs a test with either copy as the one that suffers.
func eachCopy(t *testing.T, s home.Settings, test func(r *rig, own, other string)) {
	for i, name := range [...]string{"log", "mirror"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(newRig(t, mirrored(s)), logCopies[i], logCopies[1-i]) })
		})
	}
}

func eachCopyOfEachLog(t *testing.T, test func(r *rig, own, other string)) {
	for name, s := range map[string]home.Settings{"circular": circular, "linear": linear, "syncpoint": syncpoint} {
		t.Run(name, func(t *testing.T) { eachCopy(t, s, test) })
	}
}

// startReporting is start, with the error log kept in the rig.
func (r *rig) startReporting() {
	r.Helper()
	r.Config = r.load().Config()
	r.Config.Report = r.ErrorLog.Report
	r.Start()
}

func (r *rig) wantFaults(paths ...string) {
	r.Helper()
	v := testkit.Must(Verify(r.Context(), r.load(), nil))
	for _, path := range paths {
		if !strings.Contains(strings.Join(faultPaths(v.Faults), " "), path) {
			r.Fatalf("verify says nothing of %s: %v", path, v.Faults)
		}
	}
	if len(paths) == 0 && len(v.Faults) > 0 {
		r.Fatal(v.Faults)
	}
}

func faultPaths(faults []Fault) (paths []string) {
	for _, f := range faults {
		paths = append(paths, f.Path)
	}
	return paths
}

// wantWhole starts the queue manager on each copy alone.
func (r *rig) wantWhole() {
	r.Helper()
	r.wantFaults()
	all := readTree(r.TB, r.Disk, "/")
	for _, dir := range r.load().Config().LogCopies(nil).Dirs() {
		disk := all.onNewDisk(r.TB, 1)
		r.Must(vfs.RemoveAll(disk, dir))
		wantContents(r.TB, home.Home{FS: disk, Dir: "/home"}, "QM1", r.want)
	}
}

func (r *rig) overwrite(path string, offset int, b []byte) {
	r.Helper()
	f := testkit.Must(r.Disk.Open(path))
	testkit.Must(f.WriteAt(b, int64(offset)))
	r.Must(errors.Join(f.Sync(), f.Close()))
}

func (r *rig) locate(dir, text string) (path string, offset int) {
	return readTree(r.TB, r.Disk, dir).find(r.TB, dir, text)
}

func (r *rig) migrate(keys map[string]string) error {
	return Migrate(r.Context(), r.load(), testkit.Must(r.load().With(keys)), func(errlog.Entry) {}, nil)
}

func TestAStartHealsEachCopyFromTheOther(t *testing.T) {
	const last = "m0032-"
	for name, spoil := range map[string]func(r *rig, own, other string){
		"the last frame": func(r *rig, own, _ string) { r.flip(own, last) },
		"a wiped end": func(r *rig, own, _ string) {
			path, offset := r.locate(own, "m0028-")
			r.overwrite(path, offset, make([]byte, 64<<10))
		},
		"a header":         func(r *rig, own, _ string) { path, _ := r.locate(own, last); r.overwrite(path, 20, []byte("bad")) },
		"a missing extent": func(r *rig, own, _ string) { path, _ := r.locate(own, last); r.Must(r.Disk.Remove(path)) },
		"a short extent": func(r *rig, own, _ string) {
			path, offset := r.locate(own, last)
			r.Must(vfs.WriteFileAtomic(r.Disk, path, testkit.Must(vfs.ReadFile(r.Disk, path))[:offset]))
		},
		"a frame in each":        func(r *rig, own, other string) { r.flip(own, "m0027-"); r.flip(other, last) },
		"the same frame of both": func(r *rig, own, other string) { r.flip(own, "m0029-"); r.flip(other, "m0031-") },
	} {
		t.Run(name, func(t *testing.T) {
			eachCopyOfEachLog(t, func(r *rig, own, other string) {
				r.fill()
				r.PowerCut() // before a mark or the note can vouch for the last frame
				spoil(r, own, other)
				before := readTree(r.TB, r.Disk, own)
				testkit.Must(BackUpStopped(r.Context(), r.load(), "/backup", nil))
				testkit.Must(Restore(r.Context(), r.home("/new"), "/backup", RestoreOptions{}))
				if wantContents(r.TB, r.home("/new"), "QM1", r.want); !maps.EqualFunc(before, readTree(r.TB, r.Disk, own), bytes.Equal) {
					r.Fatal("a backup has changed the log")
				}
				r.startReporting()
				if s := r.Status().Mirror; s.Err() != nil || s.Repairs == 0 {
					r.Fatalf("%+v", s)
				}
				r.crash()
				r.wantWhole()
			})
		})
	}
}

func TestDamageToBothCopiesIsRefusedAndLeftAlone(t *testing.T) {
	eachCopy(t, circular, func(r *rig, own, other string) {
		r.fill()
		r.crash()
		path, offset := r.locate(own, "m0027-")
		r.overwrite(path, offset, []byte("one"))
		r.overwrite(filepath.Join(other, filepath.Base(path)), offset, []byte("two"))
		before := readTree(r.TB, r.Disk, own)
		if testkit.WantError(r.TB, r.Open(), "damaged"); !maps.EqualFunc(before, readTree(r.TB, r.Disk, own), bytes.Equal) {
			r.Fatal("the refused start has changed the log")
		}
	})
}

func TestDamageIsReportedWhereItIs(t *testing.T) {
	eachCopy(t, circular, func(r *rig, own, other string) {
		r.fill()
		r.crash()
		r.Must(vfs.RemoveAll(r.Disk, other))
		path := r.flip(own, "m0027-")
		testkit.WantError(r.TB, r.Open(), "damaged", path)
		dumped := testkit.Must(Dump(r.Context(), r.load(), DumpOptions{}, func(*Record) error { return nil }))
		for _, faults := range [][]Fault{dumped.Faults, testkit.Must(Salvage(r.Context(), r.load(), "/saved", nil)).Faults} {
			if len(faults) == 0 || faults[0].Path != path {
				r.Fatal(faults)
			}
		}
	})
}

func TestAStartThatFailsDisownsNoCopy(t *testing.T) {
	eachCopy(t, circular, func(r *rig, own, other string) {
		r.fill()
		r.crash()
		r.flip(own, "m0027-")
		r.Must(r.Disk.Rename(other, "/away"))
		testkit.WantError(r.TB, r.Open(), "damaged")
		r.Must(r.Disk.Rename("/away", other))
		wantContents(r.TB, r.home("/home"), "QM1", r.want)
	})
}

func TestARunningLogIsHealedWhenItIsRead(t *testing.T) {
	eachCopy(t, archived, func(r *rig, own, other string) {
		time.Sleep(time.Second) // the first scrub is over
		r.fill()
		synctest.Wait()
		r.flip(own, "m0003-")
		r.flip(other, "m0027-")
		r.Checkpoint()
		testkit.Must(r.Recovery().Recover(r.Context(), r.Object(object.QLocal, "A").ID))
		r.Holds("A", r.want["A"]...)
		synctest.Wait()
		r.flip(own, "m0029-")
		r.Must(r.Recovery().AdvanceLog(r.Context()))
		r.Stop()
		r.wantWhole()
		if d := testkit.Must(DumpFolder(r.Context(), r.home("/home"), "/archive", DumpOptions{}, func(*Record) error { return nil })); len(d.Faults) > 0 {
			r.Fatal(d.Faults)
		}
	})
}

func TestDamageThatNobodyReadsIsFound(t *testing.T) {
	eachCopy(t, linear, func(r *rig, own, other string) {
		r.put("A", 150, 100)
		r.Checkpoint()
		synctest.Wait()
		r.flip(own, "m0070-")
		r.Must(r.Disk.Remove(filepath.Join(other, "S0000000.LOG")))
		time.Sleep(time.Hour + time.Minute)
		r.Stop()
		r.wantWhole()

		r.wantFaults(r.flip(own, "m0003-"))
		r.start()
		r.Stop()
		r.wantFaults()
	})
}

func TestAStaleCopyLendsWhatItHasWhole(t *testing.T) {
	eachCopy(t, circular, func(r *rig, own, other string) {
		r.fill()
		testkit.Intercept(r.Disk, simdisk.OpWrite, own, func() error { return simdisk.ErrIO })
		r.put("A", 2, 100)
		r.PowerCut()
		r.flip(other, "m0027-")
		r.flip(other, "m0032-") // no later frame of the stale copy vouches for it
		wantContents(r.TB, r.home("/home"), "QM1", r.want)
	})
}

func TestTheLogGoesOnWithoutACopyAndRebuildsIt(t *testing.T) {
	for name, fail := range map[string]func(r *rig, dir string){
		"fails": func(r *rig, dir string) {
			testkit.Intercept(r.Disk, simdisk.OpSync, dir, func() error { return simdisk.ErrIO })
		},
		"is frozen": func(r *rig, dir string) {
			testkit.Intercept(r.Disk, simdisk.OpWrite, dir, func() error { time.Sleep(30 * time.Second); return nil })
		},
		"hangs":      func(r *rig, dir string) { testkit.SlowSyncs(r.Disk, dir, 30*time.Second) },
		"is deleted": func(r *rig, dir string) { r.Must(vfs.RemoveAll(r.Disk, filepath.Dir(dir))) },
	} {
		t.Run(name, func(t *testing.T) {
			eachCopyOfEachLog(t, func(r *rig, own, _ string) {
				r.Stop()
				r.startReporting()
				r.fill()
				time.Sleep(time.Second / 4)
				fail(r, own)
				r.put("A", 3, 100)
				testkit.WantError(r.TB, r.Status().Mirror.Err(), own)
				r.Disk.SetHook(nil)
				time.Sleep(2 * time.Minute)
				r.Must(r.Status().Mirror.Err())
				if _, err := r.Disk.Lock(filepath.Join(filepath.Dir(own), "keelq.lock")); !errors.Is(err, vfs.ErrLocked) {
					r.Fatal("the folder is not locked:", err)
				}
				r.put("B", 3, 100)
				if r.crash(); len(r.ErrorLog.Find("KLQ0600E")) != 1 || len(r.ErrorLog.Find("KLQ0602I")) != 1 {
					r.Fatal("the error log does not tell of one loss and one rebuild")
				}
				r.wantWhole()
			})
		})
	}
}

func TestAStaleCopyIsNeverTakenForTheNewer(t *testing.T) {
	eachCopyOfEachLog(t, func(r *rig, own, other string) {
		r.fill()
		testkit.Must(BackUp(r.Context(), r.load(), r.Manager, "/backup", nil))
		testkit.Intercept(r.Disk, simdisk.OpWrite, own, func() error { return simdisk.ErrIO })
		r.put("A", 1, 100)
		r.PowerCut()
		r.Must(r.Disk.Rename(other, "/away"))

		testkit.WantError(r.TB, r.Open(), own, "stale", other)
		_, err := BackUpStopped(r.Context(), r.load(), "/second", nil)
		testkit.WantError(r.TB, err, "stale")
		_, err = Restore(r.Context(), r.home("/home"), "/backup", RestoreOptions{Name: "NEW", RollForward: []string{own}})
		testkit.WantError(r.TB, err, "stale")
		alone := map[string]string{"LogPath": filepath.Dir(own), "LogMirrorPath": ""}
		testkit.WantError(r.TB, r.migrate(alone), "stale")
		r.Config = testkit.Must(r.load().With(alone)).Config() // as an edit of qm.ini would
		testkit.WantError(r.TB, r.Open(), "stale")
		if s := testkit.Must(Salvage(r.Context(), r.load(), "/saved", nil)); s.Whole() || s.UnknownAfter == nil {
			r.Fatalf("%+v", s)
		}

		// Without the data folder's record, the copies' own decide.
		r.Must(r.Disk.Remove("/home/qmgrs/QM1/" + mirror.RecordFile))
		r.Config = r.load().Config()
		testkit.WantError(r.TB, r.Open(), "may be stale")
		r.Must(r.Disk.Rename("/away", other))
		wantContents(r.TB, r.home("/home"), "QM1", r.want)
	})
}

func TestTheToolsWorkOnEitherCopy(t *testing.T) {
	eachCopyOfEachLog(t, func(r *rig, own, other string) {
		testkit.Must(BackUp(r.Context(), r.load(), r.Manager, "/early", nil))
		r.fill()
		r.crash()
		r.Must(vfs.RemoveAll(r.Disk, filepath.Dir(own)))
		r.wantFaults(own)
		records := 0
		if d := testkit.Must(Dump(r.Context(), r.load(), DumpOptions{}, func(*Record) error { records++; return nil })); len(d.Faults) > 0 || records == 0 {
			r.Fatal(records, d.Faults)
		}
		if s := testkit.Must(Salvage(r.Context(), r.load(), "/saved", nil)); !s.Whole() {
			r.Fatalf("%+v", s)
		}
		wantContents(r.TB, r.home("/saved"), "QM1", r.want)
		restored := testkit.Must(Restore(r.Context(), r.home("/new"), "/early", RestoreOptions{RollForward: []string{other}}))
		if wantContents(r.TB, r.home("/new"), "QM1", r.want); restored.LeftOut.LogMirrorPath != "/mirror" {
			r.Fatalf("%+v", restored.LeftOut)
		}

		// A file stands where the folder was, so that it cannot be made again.
		r.Must(vfs.WriteFileAtomic(r.Disk, filepath.Dir(own), nil))
		r.Must(r.migrate(map[string]string{"LogType": home.Linear, "LogFilePages": "70", "MaxLogFileSize": ""}))
		wantContents(r.TB, r.home("/home"), "QM1", r.want)
		r.Must(r.home("/home").Delete("QM1"))
		if left := testkit.Files(r.Disk, other); len(left) > 0 {
			r.Fatal(left)
		}
	})
}

func TestARollForwardReadsBothCopiesAsOne(t *testing.T) {
	eachCopy(t, linear, func(r *rig, own, other string) {
		testkit.Must(BackUp(r.Context(), r.load(), r.Manager, "/early", nil))
		r.fill()
		r.crash()
		r.flip(own, "m0003-")
		r.flip(other, "m0027-")
		testkit.Must(Restore(r.Context(), r.home("/new"), "/early", RestoreOptions{RollForward: []string{own, other}, LogMirrorPath: "/third"}))
		if wantContents(r.TB, r.home("/new"), "QM1", r.want); !vfs.Exists(r.Disk, "/third/active/"+mirror.RecordFile) {
			r.Fatal("the restored log has no mirror")
		}
	})
}

func TestALostDataFolderLeavesAMirroredLogAlone(t *testing.T) {
	eachLogType(t, func(t *testing.T, s home.Settings) {
		r := newRig(t, mirrored(s))
		r.fill()
		r.Stop()
		ini := testkit.Must(vfs.ReadFile(r.Disk, r.load().IniPath))
		for _, lost := range []string{"/home/qmgrs/QM1", "/home"} {
			r.Must(errors.Join(vfs.RemoveAll(r.Disk, lost), vfs.MkdirAll(r.Disk, "/home/qmgrs/QM1"), vfs.WriteFileAtomic(r.Disk, "/home/qmgrs/QM1/qm.ini", ini)))
			before := readTree(t, r.Disk, "/mirror")
			if s.LogType == home.Syncpoint && lost != "/home" {
				wantContents(t, r.home("/home"), "QM1", r.want)
			} else if err := r.Open(); err == nil || !maps.EqualFunc(before, readTree(t, r.Disk, "/mirror"), bytes.Equal) {
				t.Fatalf("without %s the start gave %v, or changed the mirror", lost, err)
			}
		}
	})
}

func TestPowerCutWhileTheMirrorIsMigrated(t *testing.T) {
	small := home.Settings{LogFilePages: 64, LogPrimaryFiles: 2, LogType: home.Linear}
	for name, c := range map[string]struct {
		from home.Settings
		to   map[string]string
	}{
		"added":                {small, map[string]string{"LogMirrorPath": "/mirror"}},
		"moved":                {mirrored(small), map[string]string{"LogMirrorPath": "/third"}},
		"made the only log":    {mirrored(small), map[string]string{"LogPath": "/mirror", "LogMirrorPath": ""}},
		"moved, and a new log": {mirrored(small), map[string]string{"LogMirrorPath": "/third", "LogFilePages": "65"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, c.from)
				testkit.Must(BackUp(t.Context(), r.load(), r.Manager, "/early", nil))
				r.put("A", 3, 100)
				r.crash()
				migrate := func(disk *simdisk.Disk) error { r.Disk = disk; return r.migrate(c.to) }
				atSteps(t, *mirrorStride, readTree(t, r.Disk, "/"), migrate, func(disk *simdisk.Disk, succeeded bool) {
					if r.Disk = disk; !succeeded {
						r.Must(migrate(disk))
					}
					r.wantFaults()
					wantContents(t, r.home("/home"), "QM1", r.want)
				})
				if r.load().LogMirrorDir != "" {
					r.wantWhole()
				}
				if c.to["LogFilePages"] == "" { // it is the same log
					testkit.Must(Restore(t.Context(), r.home("/new"), "/early", RestoreOptions{RollForward: []string{r.load().LogDir}}))
					wantContents(t, r.home("/new"), "QM1", r.want)
				}
			})
		})
	}
}

func TestAMirrorThatIsEditedOutAndInAgainIsRebuilt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mirrored(circular))
		r.Stop()
		edit := func(path string) {
			r.Must(testkit.Must(r.load().With(map[string]string{"LogMirrorPath": path})).Save())
		}
		edit("")
		r.start()
		r.put("A", 1, 100)
		r.PowerCut()
		edit("/mirror")
		r.Must(r.Disk.Rename(logCopies[0], "/away"))
		r.Config = r.load().Config()
		testkit.WantError(t, r.Open(), "stale")
		r.Must(r.Disk.Rename("/away", logCopies[0]))
		r.start()
		r.crash()
		r.wantWhole()
	})
}

func TestAMirrorInTheWrongPlaceIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, archived)
		r.fill()
		r.Stop()
		testkit.Must(r.home("/other").Create("QM2", mirrored(circular)))
		contentsOf(t, r.home("/other"), "QM2")
		for path, why := range map[string]string{
			"/home/log/QM1": "log's own folder", "/home/log/QM1/active/below": "log's own folder", "/home/log": "log's own folder",
			"/home/qmgrs/QM1/mirror": "data folder", "/archive": "LogArchivePath",
			"/other/log/QM2": "another queue manager's log", "/mirror": "another queue manager's log",
		} {
			keys, before := map[string]string{"LogMirrorPath": path}, readTree(t, r.Disk, "/")
			testkit.WantError(t, r.migrate(keys), why)
			after := readTree(t, r.Disk, "/")
			maps.DeleteFunc(after, func(path string, b []byte) bool { return len(b) == 0 && before[path] == nil })
			maps.DeleteFunc(before, func(path string, b []byte) bool { return len(b) == 0 && after[path] == nil })
			if !maps.EqualFunc(before, after, bytes.Equal) {
				t.Fatalf("the refusal of %s has changed a file", path)
			}
			_, err := testkit.Must(r.load().With(keys)).Open(t.Context(), nil) // as after an edit of qm.ini
			testkit.WantError(t, err, why)
		}
		wantContents(t, r.home("/home"), "QM1", r.want)
	})
}

func TestACopiedHomeDoesNotOverwriteTheOriginalsLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mirrored(circular))
		r.fill()
		r.Stop()
		for path, b := range readTree(t, r.Disk, "/home") {
			path = strings.Replace(path, "/home", "/copy", 1)
			r.Must(errors.Join(vfs.MkdirAll(r.Disk, filepath.Dir(path)), vfs.WriteFileAtomic(r.Disk, path, b)))
		}
		contentsOf(t, r.home("/copy"), "QM1")
		testkit.WantError(t, r.Open(), "a copy of this queue manager")
		r.Must(vfs.RemoveAll(r.Disk, "/mirror"))
		wantContents(t, r.home("/home"), "QM1", r.want)
	})
}

// unlistable has a folder whose disk has failed.
type unlistable struct {
	vfs.FS
	dir string
}

func (u unlistable) List(dir string) ([]vfs.Info, error) {
	if dir == u.dir {
		return nil, syscall.EIO
	}
	return u.FS.List(dir)
}

func TestADeleteNamesTheCopyThatItCouldNotRemove(t *testing.T) {
	eachCopy(t, circular, func(r *rig, own, other string) {
		r.fill()
		r.Stop()
		h := r.home("/home")
		h.FS = unlistable{h.FS, own}
		testkit.WantError(r.TB, h.Delete("QM1"), "has been deleted", own)
		if left := append(testkit.Files(r.Disk, other), testkit.Files(r.Disk, "/home/qmgrs")...); len(left) > 0 {
			r.Fatal(left)
		}
	})
}
