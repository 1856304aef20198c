package engine_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// promptly is the time within which space must come back.
const promptly = 10 * time.Second

func kibibyteBody(i int) string { return fmt.Sprintf("%01024d", i) }

func kibibyte(i int) *message.Message { return enginetest.Text(kibibyteBody(i)) }

func (r *rig) queueFileBytes() (bytes int64) {
	for _, path := range testkit.Files(r.Disk, "/data/queues") {
		if info, err := r.Disk.Stat(path); err == nil {
			bytes += info.Size
		}
	}
	return bytes
}

// lockAll takes every message, and parts those that stay from those that leave.
func (r *rig) lockAll(queue string, stays func(i int) bool) (staying, leaving []*engine.Delivery) {
	r.Helper()
	c, err := r.Session.OpenConsumer(context.Background(), queue, engine.ConsumerOptions{})
	r.Must(err)
	defer c.Close()
	_, deliveries := r.consume(c)
	for i, d := range deliveries {
		if stays(i) {
			staying = append(staying, d)
		} else {
			leaving = append(leaving, d)
		}
	}
	return staying, leaving
}

// thin gets all messages but those that stay.
func (r *rig) thin(queue string, stays func(i int) bool) {
	r.Helper()
	staying, leaving := r.lockAll(queue, stays)
	r.Must(enginetest.Ack(r.Session, leaving...))
	r.Session.Return(staying, engine.Released)
}

// wantCompact waits the stated time. used is the disk's use before the queues filled.
func (r *rig) wantCompact(used int64, queues ...string) {
	r.Helper()
	time.Sleep(promptly)
	var live int64
	for _, queue := range queues {
		live += r.Queue(queue).DataBytes
	}
	if files := r.queueFileBytes(); files > 4*live {
		r.Errorf("queue files have %d bytes for %d of messages", files, live)
	}
	// The disk also counts files that are removed but still open.
	if grown := r.Disk.Used() - used; grown > 4*live+64<<10 {
		r.Errorf("the disk has %d bytes more in use, for %d of messages", grown, live)
	}
}

func TestSpaceReturnsByEveryRoute(t *testing.T) {
	const depth = 1500
	never := func(int) bool { return false }
	for name, leave := range map[string]func(r *rig){
		"get":    func(r *rig) { r.Drain("Q") },
		"expiry": func(*rig) { time.Sleep(time.Hour) },
		"clear":  func(r *rig) { r.Must(r.Clear(context.Background(), "Q")) },
		"delete": func(r *rig) { r.Must(r.Delete(context.Background(), object.QLocal, "Q", true)) },
		"move": func(r *rig) {
			_, all := r.lockAll("Q", never)
			for i, d := range all {
				tx := r.Session.Begin()
				r.Must(tx.Ack(d, false))
				r.Must(putIn(tx, "OTHER", enginetest.Text(strconv.Itoa(i))))
				r.Must(enginetest.Commit(tx))
			}
		},
		"poison": func(r *rig) {
			r.Define(object.QLocal, "Q", "BOTHRESH=1", "BOQNAME=OTHER")
			_, all := r.lockAll("Q", never)
			r.Session.Return(all, engine.Failed)
		},
	} {
		for _, persistence := range []message.Persistence{message.Persistent, message.NonPersistent} {
			t.Run(fmt.Sprintf("%s/persistent=%v", name, persistence == message.Persistent), func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.Define(object.QLocal, "OTHER")
					used := r.Disk.Used()
					r.Fill("Q", depth, func(i int) *message.Message {
						return enginetest.Text(kibibyteBody(i), expiresIn(time.Hour), func(m *message.Message) { m.Persistence = persistence })
					})
					time.Sleep(time.Minute)
					if files := r.queueFileBytes(); files < depth<<10/2 {
						r.Fatalf("only %d bytes are in queue files", files)
					}
					leave(r)
					r.wantCompact(used, "OTHER")
					for _, path := range testkit.Files(r.Disk, "/data/queues") {
						if strings.Contains(path, "/Q-") {
							r.Errorf("%s is still there", path)
						}
					}
				}, func(c *engine.Config) { c.TailMemory = 128 << 10 })
			})
		}
	}
}

func TestSpaceReturnsAroundSurvivorsWhileTheQueueIsOpen(t *testing.T) {
	const depth = 3000
	for name, stays := range map[string]func(i int) bool{
		"oldest":       func(i int) bool { return i == 0 },
		"newest":       func(i int) bool { return i == depth-1 },
		"one in 3":     func(i int) bool { return i%3 == 0 },
		"one in 5":     func(i int) bool { return i%5 == 0 },
		"one in 200":   func(i int) bool { return i%200 == 0 },
		"some clumped": func(i int) bool { return i%700 < 100 },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				used := r.Disk.Used()
				_, err := r.Session.OpenProducer(context.Background(), "Q")
				r.Must(err)
				_, err = r.Session.OpenConsumer(context.Background(), "Q", engine.ConsumerOptions{})
				r.Must(err)
				r.Fill("Q", depth, kibibyte)
				r.Checkpoint()
				staying, leaving := r.lockAll("Q", stays)
				r.Must(enginetest.Ack(r.Session, leaving...))
				r.wantCompact(used, "Q") // with the survivors locked
				r.Session.Return(staying, engine.Released)
				var want []string
				for i := range depth {
					if stays(i) {
						want = append(want, kibibyteBody(i))
					}
				}
				r.Crash()
				r.Holds("Q", want...)
			})
		})
	}
}

// Each queue wastes little, and together they waste a lot.
func TestSpaceReturnsFromManySmallFiles(t *testing.T) {
	for name, checkpointEach := range map[string]bool{"their own": true, "a shared one": false} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				used := r.Disk.Used()
				var queues []string
				for i := range 40 {
					queues = append(queues, "Q"+strconv.Itoa(i))
					if r.Fill(queues[i], 12, kibibyte); checkpointEach {
						r.Checkpoint()
					}
				}
				r.Checkpoint()
				for _, queue := range queues {
					r.thin(queue, func(i int) bool { return i == 5 })
				}
				r.wantCompact(used, queues...)
			})
		})
	}
}

func TestSpaceReturnsWhileOtherWorkGoesOn(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Fill("Q", 3000, kibibyte)
		r.Checkpoint()
		r.thin("Q", func(i int) bool { return i%10 == 0 })
		for range 100 {
			r.churn(16 << 10)
			time.Sleep(promptly / 100)
		}
		if s := r.Queue("Q"); s.FileBytes > 2*s.DataBytes || s.Reclaimable != 0 {
			r.Errorf("%d bytes of files, %d of them reclaimable, for %d of messages", s.FileBytes, s.Reclaimable, s.DataBytes)
		}
	})
}

func TestClearIsOneSmallRecordEvenWithTheLogNearlyFull(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Fill("Q", 20_000, func(i int) *message.Message { return enginetest.Text(strconv.Itoa(i)) })
		r.Checkpoint()
		tx := r.pinLog(r.NewSession("test"))
		for total := r.statistics().Gauges.LogMaxBytes; r.Status().Log.InUse < total*85/100; {
			r.churn(8 << 10)
		}
		before := r.Status().Log
		r.Must(r.Clear(context.Background(), "Q"))
		after := r.Status().Log
		if records, bytes := after.Records-before.Records, after.LogicalBytes-before.LogicalBytes; records != 1 || bytes > 100 {
			r.Errorf("clearing logged %d records of %d bytes", records, bytes)
		}
		time.Sleep(time.Millisecond)
		if files := r.queueFileBytes(); files != 0 {
			r.Errorf("%d bytes of queue files are left", files)
		}
		r.Must(enginetest.Commit(tx))
	})
}

func TestACleanStopCompactsUnlessItsTimeIsUp(t *testing.T) {
	for name, ctx := range map[string]context.Context{"in time": context.Background(), "late": engine.NoWait} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				used := r.Disk.Used()
				r.Fill("Q", 2000, kibibyte)
				r.Checkpoint()
				r.thin("Q", func(i int) bool { return i%10 == 0 })
				r.Must(r.Close(ctx))
				if files := r.queueFileBytes(); files < 250<<10 != (ctx.Err() == nil) {
					r.Errorf("the stop left %d bytes", files)
				}
				r.Start()
				r.wantCompact(used, "Q")
			})
		})
	}
}

func TestMaxFileSizeRefusesBeforeTheFilesExceedIt(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Define(object.QLocal, "Q", "MAXFSIZE=20", "MAXDEPTH=999999")
		large := func() *message.Message { return enginetest.Text(strings.Repeat("x", 64<<10)) }
		var err error
		for err == nil {
			err = enginetest.Put(r.Session, "Q", large())
		}
		r.WantReason(err, reason.QueueSpace)
		r.Checkpoint()
		if s := r.Queue("Q"); s.FileBytes != r.queueFileBytes() || s.FileBytes <= 19<<20 || s.FileBytes > 20<<20 || s.MaxFileBytes != 20<<20 {
			r.Errorf("status says %d bytes of %d, and the files have %d", s.FileBytes, s.MaxFileBytes, r.queueFileBytes())
		}
		r.Must(enginetest.Ack(r.Session, r.take(r.Session, "Q", enginetest.Body(*large()))))
		r.Must(enginetest.Put(r.Session, "Q", large()))
		r.WantReason(enginetest.Put(r.Session, "Q", large()), reason.QueueSpace)
		r.Define(object.QLocal, "Q", "MAXFSIZE=104857600")
		r.Must(enginetest.Put(r.Session, "Q", large()))
	}, func(c *engine.Config) { c.LogFilePages = 1024 })
}

func TestRaisingMaxFileSizeCostsSmallMessagesNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		for queue, limit := range map[string]string{"PLAIN": "DEFAULT", "HUGE": "104857600"} {
			r.Define(object.QLocal, queue, "MAXFSIZE="+limit)
			tx := r.Session.Begin() // so that no checkpoint divides the messages between two files
			for range 5000 {
				r.Must(putIn(tx, queue, enginetest.Text(strings.Repeat("x", 100))))
			}
			r.Must(enginetest.Commit(tx))
		}
		r.Checkpoint()
		if plain, huge := r.Queue("PLAIN"), r.Queue("HUGE"); huge.FileBytes > plain.FileBytes || plain.FileBytes > 1_500_000 || huge.MaxFileBytes != 100<<40 {
			r.Errorf("%d bytes by default, and %d with a limit of %d", plain.FileBytes, huge.FileBytes, huge.MaxFileBytes)
		}
	}, func(c *engine.Config) { c.LogFilePages = 1024 })
}
