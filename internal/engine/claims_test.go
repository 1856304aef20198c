package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

func (r *rig) fileSize(path string) int64 {
	r.Helper()
	info, err := r.Disk.Stat(path)
	r.Must(err)
	return info.Size
}

// fanOut adds subscriptions to the topic "news", and returns a publisher for it.
func (r *rig) fanOut(durable, plain int) *engine.Producer {
	r.Helper()
	for i := range durable {
		r.Define(object.Sub, fmt.Sprint("S", i), "TOPICSTR=news")
	}
	for range plain {
		_, err := r.NewSession("test").Subscribe(context.Background(), engine.Subscription{Topic: "news"}, engine.ConsumerOptions{})
		r.Must(err)
	}
	p, err := r.Session.OpenPublisher("news")
	r.Must(err)
	return p
}

func TestAPublicationThatDoesNotFitCostsOthersNothing(t *testing.T) {
	// 40 copies take 4 MiB. Somewhere in this range the reserve can grow, and leaves next to nothing.
	for free := int64(4000 << 10); free < 5600<<10; free += 64 << 10 {
		bubble(t, func(r *rig) {
			p, reserve := r.fanOut(40, 0), r.fileSize("/data/reserve.seg")
			r.Disk.SetCapacity(r.Disk.Used() + free)
			err := enginetest.Send(p, enginetest.Text(strings.Repeat("x", 100<<10)))
			if r.WantReason(err, reason.QueueSpace); !strings.Contains(err.Error(), "4.4 MiB") {
				r.Errorf("the refusal does not say what is needed: %v", err)
			}
			r.Put("Q", "ten bytes.")
			if size := r.fileSize("/data/reserve.seg"); size != reserve {
				r.Errorf("the reserve went from %d to %d bytes", reserve, size)
			}
		})
	}
}

func TestTheReserveShrinksOnceLargeWorkIsOver(t *testing.T) {
	for name, end := range map[string]func(*rig, *engine.Tx){
		"commit":   func(r *rig, tx *engine.Tx) { r.Must(enginetest.Commit(tx)) },
		"rollback": func(_ *rig, tx *engine.Tx) { tx.Rollback() },
		"crash":    func(r *rig, _ *engine.Tx) { r.Crash() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				p, tx, reserve := r.fanOut(40, 0), r.Session.Begin(), r.fileSize("/data/reserve.seg")
				r.Must(tx.Put(context.Background(), p, enginetest.Text(strings.Repeat("x", 100<<10))))
				time.Sleep(3 * watchInterval)
				if size := r.fileSize("/data/reserve.seg"); size < 4000<<10 {
					r.Errorf("a reserve of %d bytes does not hold the open transaction", size)
				}
				end(r, tx)
				time.Sleep(2 * watchInterval)
				if size := r.fileSize("/data/reserve.seg"); size != reserve {
					r.Errorf("the reserve went from %d to %d bytes", reserve, size)
				}
			})
		})
	}
}

func TestTheReserveOutlastsAPowerCut(t *testing.T) {
	for seed := range uint64(8) {
		bubble(t, func(r *rig) {
			r.Stop()
			r.Disk = simdisk.New(seed)
			r.Start()
			r.Fill("Q", 200, kibibyte)
			r.Disk.SetCapacity(0)
			r.Crash()
			r.Checkpoint()
		})
	}
}

func TestASpillLeavesTheReserveToPersistentMessages(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.Session.Begin()
		r.Must(putIn(tx, "Q", enginetest.Text(strings.Repeat("p", 400<<10))))
		r.Fill("N", 600, func(i int) *message.Message { return enginetest.Text(kibibyteBody(i), volatile) })
		r.Disk.SetCapacity(0)
		r.Must(enginetest.Put(r.Session, "N", enginetest.Text(strings.Repeat("n", 200<<10), volatile)))
		r.Checkpoint()
		r.Must(enginetest.Commit(tx))
		r.Checkpoint()
	}, func(c *engine.Config) { c.TailMemory = 800 << 10 })
}

func TestBackoutCountsFitInTheManifestOfAFullDisk(t *testing.T) {
	const n = 100_000
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "MAXDEPTH=999999")
		r.Checkpoint()
		idle, msg := r.fileSize("/data/manifest.1"), enginetest.Text("")
		r.Fill("Q", n, func(int) *message.Message { return msg })
		r.Disk.SetCapacity(0)
		held, _ := r.lockAll("Q", func(int) bool { return true })
		r.Session.Return(held, engine.Failed)
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "")))
		r.Checkpoint()
		r.Restart()
		d := r.take(r.Session, "Q", "")
		if r.Must(enginetest.Ack(r.Session, d)); d.Backouts != 1 {
			r.Errorf("the count is %d", d.Backouts)
		}
		r.Must(r.Clear(context.Background(), "Q"))
		time.Sleep(promptly)
		if size := r.fileSize("/data/manifest.1"); size > 2*idle {
			r.Errorf("the manifest takes %d bytes, and took %d before", size, idle)
		}
	}, func(c *engine.Config) { c.LogFilePages = 256 })
}

// As when the last release, which claimed no room for counts, has filled the disk.
func TestAManifestThatIsTooShortTakesSpaceFromTheReserve(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Fill("Q", 4000, func(int) *message.Message { return enginetest.Text("") })
		r.Checkpoint()
		held, _ := r.lockAll("Q", func(int) bool { return true })
		r.Session.Return(held, engine.Failed)
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", "")))
		for _, path := range []string{"/data/manifest.1", "/data/manifest.2"} {
			f, err := r.Disk.Open(path)
			r.Must(err)
			r.Must(errors.Join(f.Truncate(4096), f.Sync(), f.Close()))
		}
		r.Disk.SetCapacity(r.Disk.Used())
		r.Crash()
		time.Sleep(promptly)
		r.Checkpoint()
	})
}

func TestTheRunsOfManyLanesFitInTheManifestOfAFullDisk(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.fanOut(1500, 0)
		for priority := range uint8(10) {
			r.Must(enginetest.Send(p, enginetest.Text("", func(m *message.Message) { m.Priority = priority })))
		}
		r.Disk.SetCapacity(0)
		r.Checkpoint()
	}, func(c *engine.Config) { c.LogFilePages = 1024 })
}

func TestDefinitionsCannotOutgrowTheManifestOfAFullDisk(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Put("Q", "a")
		r.Disk.SetCapacity(0)
		var err error
		for i := 0; err == nil; i++ {
			err = r.Manager.Define(context.Background(), object.Sub, fmt.Sprint("S", i), func(*object.Def) (map[string]string, error) {
				return map[string]string{"TOPICSTR": strings.Repeat("t", 10_000)}, nil
			})
		}
		r.WantReason(err, reason.QueueSpace)
		r.Define(object.QLocal, "Q", "BOTHRESH=3")
		r.Restart()
		r.Same(r.Drain("Q"), "a")
	})
}

func TestFailingCheckpointsLeaveNoFiles(t *testing.T) {
	for name, fails := range map[string]func(op simdisk.Op, n int) bool{
		"both manifests":      func(op simdisk.Op, _ int) bool { return strings.Contains(op.Path, "manifest") },
		"the second manifest": func(op simdisk.Op, _ int) bool { return strings.HasSuffix(op.Path, "manifest.2") },
		"a manifest's sync": func(op simdisk.Op, _ int) bool {
			return op.Kind == simdisk.OpSync && strings.Contains(op.Path, "manifest")
		},
		"a folder's sync, and most removals": func(op simdisk.Op, n int) bool {
			return op.Kind == simdisk.OpSyncDir && strings.HasPrefix(op.Path, "/data") || op.Kind == simdisk.OpRemove && n%3 > 0
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				var bodies []string
				for n := range 40 {
					r.Disk.SetHook(func(op simdisk.Op) error {
						if n > 0 && fails(op, n) {
							return simdisk.ErrIO
						}
						return nil
					})
					bodies = append(bodies, fmt.Sprint(n))
					r.Put("Q", bodies[n])
					if err := r.Manager.Recovery().Checkpoint(context.Background()); (err == nil) != (n == 0) {
						r.Fatalf("checkpoint %d: %v", n, err)
					}
				}
				if files := testkit.Files(r.Disk, "/data/queues"); len(files) > 3 {
					r.Errorf("%d files are left", len(files))
				}
				r.Crash()
				r.Holds("Q", bodies...)
			})
		})
	}
}

func TestEveryCopyOfAPublicationCountsTowardsTheLimitOfTransactions(t *testing.T) {
	for name, subscribers := range map[string][2]int{"one durable, then plain": {1, 500}, "durable": {500, 0}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				p, tx := r.fanOut(subscribers[0], subscribers[1]), r.Session.Begin()
				defer tx.Rollback()
				var err error
				for n := 0; err == nil && n < 2200; n++ {
					err = tx.Put(context.Background(), p, enginetest.Text("ten bytes."))
				}
				r.WantReason(err, reason.SyncpointLimit)
				r.Must(tx.Err())
			}, func(c *engine.Config) { c.LogFilePages = 4096 })
		})
	}
}
