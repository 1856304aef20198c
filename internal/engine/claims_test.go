package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

func (r *rig) fileSize(path string) int64 {
	r.Helper()
	info, err := r.disk.Stat(path)
	r.must(err)
	return info.Size
}

// fanOut adds subscriptions to the topic "news", and returns a publisher for it.
func (r *rig) fanOut(durable, plain int) *Producer {
	r.Helper()
	for i := range durable {
		r.define(object.Sub, fmt.Sprint("S", i), "TOPICSTR=news")
	}
	for range plain {
		_, err := r.connect().Subscribe(context.Background(), Subscription{Topic: "news"}, ConsumerOptions{})
		r.must(err)
	}
	p, err := r.s.OpenPublisher("news")
	r.must(err)
	return p
}

func TestAPublicationThatDoesNotFitCostsOthersNothing(t *testing.T) {
	// 40 copies take 4 MiB. Somewhere in this range the reserve can grow, and leaves next to nothing.
	for free := int64(4000 << 10); free < 5600<<10; free += 64 << 10 {
		bubble(t, func(r *rig) {
			p, reserve := r.fanOut(40, 0), r.fileSize("/data/reserve.seg")
			r.disk.SetCapacity(r.disk.Used() + free)
			err := putWith(p, text(strings.Repeat("x", 100<<10)))
			if r.wantReason(err, reason.QueueSpace); !strings.Contains(err.Error(), "4.4 MiB") {
				r.Errorf("the refusal does not say what is needed: %v", err)
			}
			r.put("Q", "ten bytes.")
			if size := r.fileSize("/data/reserve.seg"); size != reserve {
				r.Errorf("the reserve went from %d to %d bytes", reserve, size)
			}
		})
	}
}

func TestTheReserveShrinksOnceLargeWorkIsOver(t *testing.T) {
	for name, end := range map[string]func(*rig, *Tx){
		"commit":   func(r *rig, tx *Tx) { r.must(commit(tx)) },
		"rollback": func(_ *rig, tx *Tx) { tx.Rollback() },
		"crash":    func(r *rig, _ *Tx) { r.crash() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				p, tx, reserve := r.fanOut(40, 0), r.s.Begin(), r.fileSize("/data/reserve.seg")
				r.must(tx.Put(context.Background(), p, text(strings.Repeat("x", 100<<10))))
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
			r.stop()
			r.disk = simdisk.New(seed)
			r.start()
			r.fill("Q", 200, kibibyte)
			r.disk.SetCapacity(0)
			r.crash()
			r.checkpoint()
		})
	}
}

func TestASpillLeavesTheReserveToPersistentMessages(t *testing.T) {
	bubble(t, func(r *rig) {
		tx := r.s.Begin()
		r.must(putIn(tx, "Q", text(strings.Repeat("p", 400<<10))))
		r.fill("N", 600, func(i int) *message.Message { return text(kibibyteBody(i), volatile) })
		r.disk.SetCapacity(0)
		r.must(putOn(r.s, "N", text(strings.Repeat("n", 200<<10), volatile)))
		r.checkpoint()
		r.must(commit(tx))
		r.checkpoint()
	}, func(c *Config) { c.TailMemory = 800 << 10 })
}

func TestBackoutCountsFitInTheManifestOfAFullDisk(t *testing.T) {
	const n = 100_000
	bubble(t, func(r *rig) {
		r.define(object.QLocal, "Q", "MAXDEPTH=999999")
		r.checkpoint()
		idle, msg := r.fileSize("/data/manifest.1"), text("")
		r.fill("Q", n, func(int) *message.Message { return msg })
		r.disk.SetCapacity(0)
		held, _ := r.lockAll("Q", func(int) bool { return true })
		r.s.Return(held, Failed)
		r.must(ack(r.s, r.take(r.s, "Q", "")))
		r.checkpoint()
		r.restart()
		d := r.take(r.s, "Q", "")
		if r.must(ack(r.s, d)); d.Backouts != 1 {
			r.Errorf("the count is %d", d.Backouts)
		}
		r.must(r.Clear(context.Background(), "Q"))
		time.Sleep(promptly)
		if size := r.fileSize("/data/manifest.1"); size > 2*idle {
			r.Errorf("the manifest takes %d bytes, and took %d before", size, idle)
		}
	}, func(c *Config) { c.LogFilePages = 256 })
}

// As when the last release, which claimed no room for counts, has filled the disk.
func TestAManifestThatIsTooShortTakesSpaceFromTheReserve(t *testing.T) {
	bubble(t, func(r *rig) {
		r.fill("Q", 4000, func(int) *message.Message { return text("") })
		r.checkpoint()
		held, _ := r.lockAll("Q", func(int) bool { return true })
		r.s.Return(held, Failed)
		r.must(ack(r.s, r.take(r.s, "Q", "")))
		for _, path := range []string{"/data/manifest.1", "/data/manifest.2"} {
			f, err := r.disk.Open(path)
			r.must(err)
			r.must(errors.Join(f.Truncate(4096), f.Sync(), f.Close()))
		}
		r.disk.SetCapacity(r.disk.Used())
		r.crash()
		time.Sleep(promptly)
		r.checkpoint()
	})
}

func TestTheRunsOfManyLanesFitInTheManifestOfAFullDisk(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.fanOut(1500, 0)
		for priority := range uint8(10) {
			r.must(putWith(p, text("", func(m *message.Message) { m.Priority = priority })))
		}
		r.disk.SetCapacity(0)
		r.checkpoint()
	}, func(c *Config) { c.LogFilePages = 1024 })
}

func TestDefinitionsCannotOutgrowTheManifestOfAFullDisk(t *testing.T) {
	bubble(t, func(r *rig) {
		r.put("Q", "a")
		r.disk.SetCapacity(0)
		var err error
		for i := 0; err == nil; i++ {
			err = r.Define(context.Background(), object.Sub, fmt.Sprint("S", i), func(*object.Def) (map[string]string, error) {
				return map[string]string{"TOPICSTR": strings.Repeat("t", 10_000)}, nil
			})
		}
		r.wantReason(err, reason.QueueSpace)
		r.define(object.QLocal, "Q", "BOTHRESH=3")
		r.restart()
		r.same(r.drain("Q"), "a")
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
					r.disk.SetHook(func(op simdisk.Op) error {
						if n > 0 && fails(op, n) {
							return simdisk.ErrIO
						}
						return nil
					})
					bodies = append(bodies, fmt.Sprint(n))
					r.put("Q", bodies[n])
					if err := r.Checkpoint(context.Background()); (err == nil) != (n == 0) {
						r.Fatalf("checkpoint %d: %v", n, err)
					}
				}
				if files := r.files("/data/queues"); len(files) > 3 {
					r.Errorf("%d files are left", len(files))
				}
				r.crash()
				r.expect("Q", bodies...)
			})
		})
	}
}

func TestEveryCopyOfAPublicationCountsTowardsTheLimitOfTransactions(t *testing.T) {
	for name, subscribers := range map[string][2]int{"one durable, then plain": {1, 500}, "durable": {500, 0}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				p, tx := r.fanOut(subscribers[0], subscribers[1]), r.s.Begin()
				defer tx.Rollback()
				var err error
				for n := 0; err == nil && n < 2200; n++ {
					err = tx.Put(context.Background(), p, text("ten bytes."))
				}
				r.wantReason(err, reason.SyncpointLimit)
				r.must(tx.Err())
			}, func(c *Config) { c.LogFilePages = 4096 })
		})
	}
}
