package engine

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

// noticeTime is what the manual promises.
const noticeTime = 10 * time.Second

// settle leaves messages in a queue file, and no checkpoint due.
func (r *rig) settle(queue string, bodies ...string) (file string) {
	r.Helper()
	r.put(queue, bodies...)
	r.checkpoint()
	time.Sleep(3 * reclaimDelay)
	return r.queueFiles(queue)[0]
}

func (r *rig) remove(names ...string) {
	r.Helper()
	for _, name := range names {
		r.must(errors.Join(vfs.RemoveAll(r.disk, name), r.disk.SyncDir(path.Dir(name))))
	}
}

func (r *rig) truncate(name string, size int64) {
	r.Helper()
	f, err := r.disk.Open(name)
	r.must(err)
	r.must(errors.Join(f.Truncate(size), f.Sync(), f.Close()))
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
		"replaced":        func(r *rig, file string) { r.must(vfs.WriteFileAtomic(r.disk, file, make([]byte, 8192))) },
		"twice":           func(r *rig, file string) { r.remove(file); time.Sleep(noticeTime); r.remove(file) },
	}
	endings := map[string]func(*rig){
		"crash": func(r *rig) { time.Sleep(noticeTime); r.wantNoTrouble(); r.crash() },
		"stop":  (*rig).restart,
		"checkpoint": func(r *rig) {
			_ = r.Checkpoint(context.Background()) // it finds them first, and fails without its folder
			time.Sleep(noticeTime)
			r.crash()
		},
	}
	for name, mishap := range mishaps {
		for ending, end := range endings {
			t.Run(name+"/"+ending, func(t *testing.T) {
				bubble(t, func(r *rig) {
					file := r.settle("Q", "a", "b")
					r.expect("Q", "a", "b")
					mishap(r, file)
					end(r)
					r.expect("Q", "a", "b")
					if len(r.said("KLQ0340W")) == 0 || len(r.said("AMQ7472")) > 0 {
						t.Errorf("said %v", r.said(""))
					}
				})
			})
		}
	}
}

func TestAGoodCopyOfAnOpenFileIsNotOverwritten(t *testing.T) {
	bubble(t, func(r *rig) {
		file := r.settle("Q", "anchor")
		r.expect("Q", "anchor")
		good, err := vfs.ReadFile(r.disk, file)
		r.must(err)
		r.flip(file, int64(strings.Index(string(good), "anchor")))
		r.must(vfs.WriteFileAtomic(r.disk, file, good))
		time.Sleep(noticeTime)
		r.crash()
		r.expect("Q", "anchor")
	})
}

func TestADeletedFileOutlastsTheCacheOfOpenFiles(t *testing.T) {
	bubble(t, func(r *rig) {
		for i := range maxOpenQueueFiles + 1 {
			r.put(fmt.Sprint("Q", i), "a")
			if i%8 == 0 {
				r.checkpoint() // few enough at a time for each to have its own file
			}
		}
		r.expect("Q0", "a")
		r.remove(r.queueFiles("Q0")...)
		for i := range maxOpenQueueFiles {
			r.expect(fmt.Sprint("Q", i+1), "a")
		}
		r.restart()
		r.expect("Q0", "a")
	})
}

func TestAQueueFileThatCannotBeWrittenAgainIsDamage(t *testing.T) {
	for name, mishap := range map[string]func(*rig, string){
		"deleted while closed": func(r *rig, file string) { r.remove(file) },
		"cut short while open": func(r *rig, file string) { r.expect("Q", "a"); r.truncate(file, 10) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				mishap(r, r.settle("Q", "a"))
				time.Sleep(noticeTime)
				r.same(r.Status().DamagedQueues, "Q")
			})
			bubble(t, func(r *rig) {
				mishap(r, r.settle("Q", "a"))
				time.Sleep(noticeTime)
				if r.expect("Q", "a"); len(r.said("KLQ0009I")) != 1 {
					t.Errorf("said %v", r.said(""))
				}
			}, automatic)
		})
	}
}

func TestADeletedFileWaitsForRoom(t *testing.T) {
	deleteOnAFullDisk := func(r *rig) {
		file := r.settle("Q", "a")
		r.expect("Q", "a")
		r.disk.SetCapacity(0)
		r.remove(file)
		time.Sleep(2 * firstScrub)
		if r.expect("Q", "a"); r.Status().FilesLost == nil || len(r.said("KLQ0341E")) == 0 {
			r.Fatalf("said %v", r.said(""))
		}
	}
	bubble(t, func(r *rig) {
		deleteOnAFullDisk(r)
		r.disk.SetCapacity(simdisk.DefaultCapacity)
		time.Sleep(noticeTime)
		r.wantNoTrouble()
		r.crash()
		r.expect("Q", "a")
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
				before, err := r.disk.Stat(name)
				r.must(err)
				mishap(r)
				time.Sleep(noticeTime)
				if after, err := r.disk.Stat(name); err != nil || after.Size < before.Size {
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
		r.crash()
		r.expect("Q", "a")
	})
}

func TestDeletedExtentsAreWrittenAgain(t *testing.T) {
	roomy := func(c *Config) { c.LogPrimaryFiles = 8 }
	extent := func(n uint64) string { return "/log/active/" + wal.ExtentName(n) }
	for name, mishap := range map[string]func(*rig){
		"a full one":            func(r *rig) { r.remove(extent(0)) },
		"the current":           func(r *rig) { r.remove(extent(1)) },
		"the next":              func(r *rig) { r.remove(extent(2)) },
		"the folder":            func(r *rig) { r.remove("/log") },
		"the current replaced":  func(r *rig) { r.must(vfs.WriteFileAtomic(r.disk, extent(1), nil)) },
		"a full one cut short":  func(r *rig) { r.truncate(extent(0), 0) },
		"the current cut short": func(r *rig) { r.truncate(extent(1), 0) },
		"the next cut short":    func(r *rig) { r.truncate(extent(2), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, end := range []func(*rig){(*rig).restart, func(r *rig) { time.Sleep(noticeTime); r.wantNoTrouble(); r.crash() }} {
				bubble(t, func(r *rig) {
					bodies := []string{padded("a", 150<<10), padded("b", 150<<10)}
					r.put("Q", bodies...)
					mishap(r)
					end(r)
					r.churn(300 << 10)
					r.expect("Q", bodies...)
				}, roomy)
			}
		})
	}
}

func TestABusyLogMeetsDeletedExtentsBeforeTheWatchDoes(t *testing.T) {
	for _, logType := range []func(*Config){func(*Config) {}, automatic} {
		for _, name := range []string{"/log/active/S0000001.LOG", "/log/active"} {
			bubble(t, func(r *rig) {
				r.put("Q", "a")
				r.remove(name)
				r.churn(1 << 20)
				r.crash()
				r.expect("Q", "a")
			}, logType)
		}
	}
}

func TestALostExtentThatATransactionNeedsIsShown(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.s.Begin()
		r.must(putIn(tx, "Q", text(padded("a", 30<<10))))
		r.churn(300 << 10)
		r.truncate("/log/active/S0000000.LOG", 0)
		time.Sleep(noticeTime)
		if err := r.Status().FilesLost; !errors.Is(err, wal.ErrDamaged) {
			t.Fatalf("got %v", err)
		}
		tx.Rollback()
		time.Sleep(noticeTime)
		r.wantNoTrouble()
		r.crash()
	})
}

func TestTheCurrentExtentIsDeletedOnAFullDisk(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"stop":  (*rig).restart,
		"crash": func(r *rig) { time.Sleep(noticeTime); r.wantNoTrouble(); r.crash() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.put("Q", "a")
				time.Sleep(time.Second)
				r.disk.SetCapacity(0)
				r.remove("/log/active/S0000000.LOG")
				end(r)
				r.expect("Q", "a")
			})
		})
	}
}

func TestDeletedLocksAreTakenAgain(t *testing.T) {
	bubble(t, func(r *rig) {
		r.remove("/data/"+LockFile, "/log/"+LockFile)
		time.Sleep(noticeTime)
		for _, dir := range []string{"/data/", "/log/"} {
			if _, err := r.disk.Lock(dir + LockFile); !errors.Is(err, vfs.ErrLocked) {
				t.Errorf("a second lock on %s gave %v", dir, err)
			}
		}
		r.put("Q", "a")
		r.restart()
		r.expect("Q", "a")
	})
}

func TestAQueueManagerThatHasBeenReplacedLeavesItsSuccessorAlone(t *testing.T) {
	for name, successorRuns := range map[string]bool{"running": true, "stopped": false} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				r.settle("Q", "old")
				r.expect("Q", "old")
				old := r.Manager
				r.remove("/data", "/log")
				r.start()
				r.put("Q", "new")
				r.checkpoint()
				if !successorRuns {
					r.stop()
				}
				time.Sleep(noticeTime)
				if err := old.Close(context.Background()); err == nil {
					t.Error("the one that was replaced stopped as if all were well")
				}
				r.crash()
				r.expect("Q", "new")
			})
		})
	}
}

func TestADeletedReserveTakesNoMoreUntilItIsBack(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.s.Begin()
		r.must(putIn(tx, "R", text("b")))
		r.put("Q", "a")
		r.disk.SetHook(func(op simdisk.Op) error {
			if op.Kind == simdisk.OpWrite && (strings.HasPrefix(op.Path, "/data/queues") || op.Path == "/data/reserve.seg"+vfs.TempSuffix) {
				return vfs.ErrNoSpace
			}
			return nil
		})
		r.checkpoint()
		r.expect("Q", "a")
		r.must(commit(tx))
		r.remove("/data/reserve.seg")
		time.Sleep(noticeTime)
		_ = r.Checkpoint(context.Background()) // it has to wait for room
		r.disk.SetHook(nil)
		time.Sleep(noticeTime)
		r.wantNoTrouble()
		r.crash()
		r.expect("Q", "a")
		r.expect("R", "b")
	})
}

func TestACopyThatACrashLeftUnfinishedIsRemoved(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a")
		r.stop()
		files := r.files("/data/queues")
		r.must(vfs.WriteFileAtomic(r.disk, files[0]+vfs.TempSuffix, []byte("half")))
		r.start()
		r.same(r.files("/data/queues"), files...)
	})
}
