package engine_test

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// noticeTime is what the manual promises.
const noticeTime = 10 * time.Second

// settle leaves messages in a queue file, and no checkpoint due.
func (r *rig) settle(queue string, bodies ...string) (file string) {
	r.Helper()
	r.Put(queue, bodies...)
	r.Checkpoint()
	time.Sleep(3 * space.ReclaimDelay)
	return r.queueFiles(queue)[0]
}

func (r *rig) remove(names ...string) {
	r.Helper()
	for _, name := range names {
		r.Must(errors.Join(vfs.RemoveAll(r.Disk, name), r.Disk.SyncDir(path.Dir(name))))
	}
}

func (r *rig) truncate(name string, size int64) {
	r.Helper()
	f, err := r.Disk.Open(name)
	r.Must(err)
	r.Must(errors.Join(f.Truncate(size), f.Sync(), f.Close()))
}

func (r *rig) wantNoTrouble() {
	r.Helper()
	if s := r.Status(); len(s.DamagedQueues) > 0 || s.FilesLost != nil {
		r.Fatalf("damaged: %v; lost: %v", s.DamagedQueues, s.FilesLost)
	}
}

func TestOpenQueueFilesThatAreDeletedAreWrittenAgain(t *testing.T) {
	mishaps := map[string]func(r *rig, file string){
		"the file":        func(r *rig, file string) { r.remove(file) },
		"its folder":      func(r *rig, file string) { r.remove(path.Dir(file)) },
		"the data folder": func(r *rig, _ string) { r.remove("/data") },
		"replaced":        func(r *rig, file string) { r.Must(vfs.WriteFileAtomic(r.Disk, file, make([]byte, 8192))) },
		"twice":           func(r *rig, file string) { r.remove(file); time.Sleep(noticeTime); r.remove(file) },
	}
	endings := map[string]func(*rig){
		"crash": func(r *rig) { time.Sleep(noticeTime); r.wantNoTrouble(); r.Crash() },
		"stop":  (*rig).Restart,
		"checkpoint": func(r *rig) {
			_ = r.Manager.Recovery().Checkpoint(context.Background()) // it finds them first, and fails without its folder
			time.Sleep(noticeTime)
			r.Crash()
		},
	}
	for name, mishap := range mishaps {
		for ending, end := range endings {
			t.Run(name+"/"+ending, func(t *testing.T) {
				bubble(t, func(r *rig) {
					file := r.settle("Q", "a", "b")
					r.Holds("Q", "a", "b")
					mishap(r, file)
					end(r)
					r.Holds("Q", "a", "b")
					if len(r.ErrorLog.Find("KLQ0340W")) == 0 || len(r.ErrorLog.Find("AMQ7472")) > 0 {
						t.Errorf("said %v", r.ErrorLog.Find(""))
					}
				})
			})
		}
	}
}

func TestAGoodCopyOfAnOpenFileIsNotOverwritten(t *testing.T) {
	bubble(t, func(r *rig) {
		file := r.settle("Q", "anchor")
		r.Holds("Q", "anchor")
		good, err := vfs.ReadFile(r.Disk, file)
		r.Must(err)
		testkit.FlipBit(r.TB, r.Disk, file, int64(strings.Index(string(good), "anchor")))
		r.Must(vfs.WriteFileAtomic(r.Disk, file, good))
		time.Sleep(noticeTime)
		r.Crash()
		r.Holds("Q", "anchor")
	})
}

func TestADeletedFileOutlastsTheCacheOfOpenFiles(t *testing.T) {
	bubble(t, func(r *rig) {
		for i := range descriptors.QueueFiles() + 1 {
			r.Put(fmt.Sprint("Q", i), "a")
			if i%8 == 0 {
				r.Checkpoint() // few enough at a time for each to have its own file
			}
		}
		r.Holds("Q0", "a")
		r.remove(r.queueFiles("Q0")...)
		for i := range descriptors.QueueFiles() {
			r.Holds(fmt.Sprint("Q", i+1), "a")
		}
		r.Restart()
		r.Holds("Q0", "a")
	})
}

func TestAQueueFileThatCannotBeWrittenAgainIsDamage(t *testing.T) {
	for name, mishap := range map[string]func(*rig, string){
		"deleted while closed": func(r *rig, file string) { r.remove(file) },
		"cut short while open": func(r *rig, file string) { r.Holds("Q", "a"); r.truncate(file, 10) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				mishap(r, r.settle("Q", "a"))
				time.Sleep(noticeTime)
				r.Same(r.Status().DamagedQueues, "Q")
			})
			bubble(t, func(r *rig) {
				mishap(r, r.settle("Q", "a"))
				time.Sleep(noticeTime)
				if r.Holds("Q", "a"); len(r.ErrorLog.Find("KLQ0009I")) != 1 {
					t.Errorf("said %v", r.ErrorLog.Find(""))
				}
			}, automatic)
		})
	}
}

func TestADeletedFileWaitsForRoom(t *testing.T) {
	deleteOnAFullDisk := func(r *rig) {
		file := r.settle("Q", "a")
		r.Holds("Q", "a")
		r.Disk.SetCapacity(0)
		r.remove(file)
		time.Sleep(2 * firstScrub)
		if r.Holds("Q", "a"); r.Status().FilesLost == nil || len(r.ErrorLog.Find("KLQ0341E")) == 0 {
			r.Fatalf("said %v", r.ErrorLog.Find(""))
		}
	}
	bubble(t, func(r *rig) {
		deleteOnAFullDisk(r)
		r.Disk.SetCapacity(simdisk.DefaultCapacity)
		time.Sleep(noticeTime)
		r.wantNoTrouble()
		r.Crash()
		r.Holds("Q", "a")
	})
	bubble(t, func(r *rig) {
		deleteOnAFullDisk(r)
		if err := r.Close(context.Background()); !errors.Is(err, vfs.ErrNoSpace) {
			t.Errorf("the stop gave %v", err)
		}
	})
}

func TestTheOtherFilesOfTheDataFolderAreWrittenAgain(t *testing.T) {
	for _, name := range []string{"/data/manifest.1", "/data/manifest.2", "/data/reserve.seg", notePath} {
		for _, mishap := range []func(*rig){func(r *rig) { r.remove(name) }, func(r *rig) { r.truncate(name, 40) }} {
			bubble(t, func(r *rig) {
				r.settle("Q", "a")
				before, err := r.Disk.Stat(name)
				r.Must(err)
				mishap(r)
				time.Sleep(noticeTime)
				if after, err := r.Disk.Stat(name); err != nil || after.Size < before.Size {
					t.Errorf("%s had %d bytes, and has %d: %v", name, before.Size, after.Size, err)
				}
			})
		}
	}
}

func TestOlderManifestsDoNotStay(t *testing.T) {
	bubble(t, func(r *rig) {
		restore := r.save("/data/manifest.1", "/data/manifest.2")
		r.churn(2 << 20)
		r.settle("Q", "a")
		restore()
		time.Sleep(noticeTime)
		r.Crash()
		r.Holds("Q", "a")
	})
}

func TestDeletedExtentsAreWrittenAgain(t *testing.T) {
	roomy := func(c *engine.Config) { c.LogPrimaryFiles = 8 }
	extent := func(n uint64) string { return "/log/active/" + wal.ExtentName(n) }
	for name, mishap := range map[string]func(*rig){
		"a full one":            func(r *rig) { r.remove(extent(0)) },
		"the current":           func(r *rig) { r.remove(extent(1)) },
		"the next":              func(r *rig) { r.remove(extent(2)) },
		"the folder":            func(r *rig) { r.remove("/log") },
		"the current replaced":  func(r *rig) { r.Must(vfs.WriteFileAtomic(r.Disk, extent(1), nil)) },
		"a full one cut short":  func(r *rig) { r.truncate(extent(0), 0) },
		"the current cut short": func(r *rig) { r.truncate(extent(1), 0) },
		"the next cut short":    func(r *rig) { r.truncate(extent(2), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, end := range []func(*rig){(*rig).Restart, func(r *rig) { time.Sleep(noticeTime); r.wantNoTrouble(); r.Crash() }} {
				bubble(t, func(r *rig) {
					bodies := []string{padded("a", 150<<10), padded("b", 150<<10)}
					r.Put("Q", bodies...)
					mishap(r)
					end(r)
					r.churn(300 << 10)
					r.Holds("Q", bodies...)
				}, roomy)
			}
		})
	}
}

func TestABusyLogMeetsDeletedExtentsBeforeTheWatchDoes(t *testing.T) {
	for _, logType := range []func(*engine.Config){func(*engine.Config) {}, automatic} {
		for _, name := range []string{"/log/active/S0000001.LOG", "/log/active"} {
			bubble(t, func(r *rig) {
				r.Put("Q", "a")
				r.remove(name)
				r.churn(1 << 20)
				r.Crash()
				r.Holds("Q", "a")
			}, logType)
		}
	}
}

func TestALostExtentThatATransactionNeedsIsShown(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.Session.Begin()
		r.Must(putIn(tx, "Q", enginetest.Text(padded("a", 30<<10))))
		r.churn(300 << 10)
		r.truncate("/log/active/S0000000.LOG", 0)
		time.Sleep(noticeTime)
		if err := r.Status().FilesLost; !errors.Is(err, wal.ErrDamaged) {
			t.Fatalf("got %v", err)
		}
		tx.Rollback()
		time.Sleep(noticeTime)
		r.wantNoTrouble()
		r.Crash()
	})
}

func TestTheCurrentExtentIsDeletedOnAFullDisk(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"stop":  (*rig).Restart,
		"crash": func(r *rig) { time.Sleep(noticeTime); r.wantNoTrouble(); r.Crash() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.Put("Q", "a")
				time.Sleep(time.Second)
				r.Disk.SetCapacity(0)
				r.remove("/log/active/S0000000.LOG")
				end(r)
				r.Holds("Q", "a")
			})
		})
	}
}

func TestDeletedLocksAreTakenAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		r.remove("/data/"+engine.LockFile, "/log/"+engine.LockFile)
		time.Sleep(noticeTime)
		for _, dir := range []string{"/data/", "/log/"} {
			if _, err := r.Disk.Lock(dir + engine.LockFile); !errors.Is(err, vfs.ErrLocked) {
				t.Errorf("a second lock on %s gave %v", dir, err)
			}
		}
		r.Put("Q", "a")
		r.Restart()
		r.Holds("Q", "a")
	})
}

func TestAQueueManagerThatHasBeenReplacedLeavesItsSuccessorAlone(t *testing.T) {
	for name, successorRuns := range map[string]bool{"running": true, "stopped": false} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.settle("Q", "old")
				r.Holds("Q", "old")
				old := r.Manager
				r.remove("/data", "/log")
				r.Start()
				r.Put("Q", "new")
				r.Checkpoint()
				if !successorRuns {
					r.Stop()
				}
				time.Sleep(noticeTime)
				if err := old.Close(context.Background()); err == nil {
					t.Error("the one that was replaced stopped as if all were well")
				}
				r.Crash()
				r.Holds("Q", "new")
			})
		})
	}
}

func TestADeletedReserveTakesNoMoreUntilItIsBack(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.Session.Begin()
		r.Must(putIn(tx, "R", enginetest.Text("b")))
		r.Put("Q", "a")
		r.Disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && (strings.HasPrefix(op.Path, "/data/queues") || op.Path == "/data/reserve.seg"+vfs.TempSuffix) {
				return vfs.ErrNoSpace
			}
			return nil
		})
		r.Checkpoint()
		r.Holds("Q", "a")
		r.Must(enginetest.Commit(tx))
		r.remove("/data/reserve.seg")
		time.Sleep(noticeTime)
		_ = r.Manager.Recovery().Checkpoint(context.Background()) // it has to wait for room
		r.Disk.SetHook(nil)
		time.Sleep(noticeTime)
		r.wantNoTrouble()
		r.Crash()
		r.Holds("Q", "a")
		r.Holds("R", "b")
	})
}

func TestACopyThatACrashLeftUnfinishedIsRemoved(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a")
		r.Stop()
		files := testkit.Files(r.Disk, "/data/queues")
		r.Must(vfs.WriteFileAtomic(r.Disk, files[0]+vfs.TempSuffix, []byte("half")))
		r.Start()
		r.Same(testkit.Files(r.Disk, "/data/queues"), files...)
	})
}
