package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// twoDisks has /log on a disk of its own, unless both are the same.
type twoDisks struct{ data, log *simdisk.Disk }

func (d twoDisks) of(name string) *simdisk.Disk {
	if strings.HasPrefix(name, "/log") {
		return d.log
	}
	return d.data
}

func (d twoDisks) Create(name string) (vfs.File, error)   { return d.of(name).Create(name) }
func (d twoDisks) Open(name string) (vfs.File, error)     { return d.of(name).Open(name) }
func (d twoDisks) OpenRead(name string) (vfs.File, error) { return d.of(name).OpenRead(name) }
func (d twoDisks) Rename(from, to string) error           { return d.of(from).Rename(from, to) }
func (d twoDisks) Remove(name string) error               { return d.of(name).Remove(name) }
func (d twoDisks) Mkdir(name string) error                { return d.of(name).Mkdir(name) }
func (d twoDisks) SyncDir(name string) error              { return d.of(name).SyncDir(name) }
func (d twoDisks) List(dir string) ([]vfs.Info, error)    { return d.of(dir).List(dir) }
func (d twoDisks) Stat(name string) (vfs.Info, error)     { return d.of(name).Stat(name) }
func (d twoDisks) Lock(name string) (io.Closer, error)    { return d.of(name).Lock(name) }
func (d twoDisks) Space(dir string) (vfs.Space, error)    { return d.of(dir).Space(dir) }
func (d twoDisks) Locate(name string) (vfs.Place, error)  { return d.of(name).Locate(name) }

// crowded is a rig that shares a disk with another process.
type crowded struct {
	*rig
	disks  twoDisks
	shared string // a folder on that disk
	greedy bool
	// taking keeps a hook that is under way from filling the disk after greed has ended.
	taking sync.Mutex
}

func crowd(t *testing.T, shared string, separate bool, test func(c *crowded), tune ...func(*engine.Config)) {
	bubble(t, func(r *rig) {
		r.Stop()
		c := &crowded{rig: r, shared: shared, disks: twoDisks{simdisk.New(1), simdisk.New(2)}}
		if !separate {
			c.disks.log = c.disks.data
		}
		c.boot()
		test(c)
	}, tune...)
}

func (c *crowded) boot() {
	c.Helper()
	c.Disk, c.Config.FS = c.disks.data, c.disks
	c.setGreedy(c.greedy)
	m, err := engine.Open(context.Background(), c.Config)
	c.Must(err)
	c.Manager = m
	c.Session = c.NewSession("test")
}

func (c *crowded) kill() {
	c.Helper()
	c.disks = twoDisks{c.disks.data.Kill(), c.disks.log.Kill()}
	_ = c.Close(context.Background())
	c.boot()
}

// setGreedy has the other process take all free space, and all that is freed later.
func (c *crowded) setGreedy(greedy bool) {
	c.taking.Lock()
	defer c.taking.Unlock()
	disk := c.disks.of(c.shared)
	if c.greedy = greedy; greedy {
		disk.SetCapacity(disk.Used())
		disk.SetHook(func(simdisk.Op) error {
			c.taking.Lock()
			defer c.taking.Unlock()
			if c.greedy {
				disk.SetCapacity(disk.Used())
			}
			return nil
		})
	} else {
		disk.SetHook(nil)
		disk.SetCapacity(simdisk.DefaultCapacity)
	}
}

// putUntilRefused continues a queue of that depth, and gives up at limit.
func (r *rig) putUntilRefused(queue string, depth, limit int) (_ int, err error) {
	for ; depth < limit && err == nil; depth++ {
		time.Sleep(2 * time.Millisecond)
		if err = enginetest.Put(r.Session, queue, kibibyte(depth)); err != nil {
			depth--
		}
	}
	return depth, err
}

// operate does what the refusal asks of the operator of a Manual or Archive log.
func (c *crowded) operate(refusal error) {
	c.Helper()
	log := c.Status().Log
	if c.Config.LogRetention != wal.Manual && c.Config.LogRetention != wal.Archive || !strings.Contains(refusal.Error(), wal.ExtentName(log.Oldest)) {
		c.Fatalf("no operator can act on this: %v", refusal)
	}
	if c.Config.LogRetention == wal.Archive {
		c.Must(c.Recovery().MarkArchived(context.Background(), wal.ExtentName(log.Current-1), true))
	} else {
		c.setGreedy(false) // or the other process would take what is deleted
	}
	time.Sleep(2 * space.RetryDelay)
}

// insist repeats work once the operator has dealt with its refusal.
func (c *crowded) insist(work func() error) {
	c.Helper()
	if err := work(); err != nil {
		c.WantReason(err, reason.ResourceProblem)
		c.operate(err)
		c.Must(work())
	}
}

func TestAFullDiskIsOnlyAnInconvenience(t *testing.T) {
	for logType, tune := range map[string]func(*engine.Config){
		"circular": func(*engine.Config) {}, "manual": manual, "automatic": automatic,
		"archive":   func(c *engine.Config) { c.LogRetention = wal.Archive },
		"syncpoint": func(c *engine.Config) { c.MaxLogFileSize = 4 << 20 },
	} {
		for _, full := range []string{"/data", "/log", "/"} {
			t.Run(logType+"/"+map[string]string{"/data": "data", "/log": "log", "/": "both"}[full], func(t *testing.T) {
				crowd(t, full, full != "/", tryFullDisk, tune)
			})
		}
	}
}

func tryFullDisk(c *crowded) {
	const deep, limit = 1500, 2200
	ctx := context.Background()
	c.Fill("DEEP", deep, kibibyte)
	c.Put("IN", "order")
	c.Put("PARKED", "stays")
	c.Checkpoint()
	tx := c.pinLog(c.Session)
	c.Must(tx.Ack(c.take(c.Session, "IN", "order"), false))

	disk := c.disks.of(c.shared)
	disk.SetCapacity(disk.Used() * 108 / 100)
	time.Sleep(watchInterval + time.Second) // idle
	c.wantSaid("KLQ0002W", "The disk that holds "+c.shared)

	c.setGreedy(true)
	c.Must(enginetest.Commit(tx))
	depth, err := c.putUntilRefused("DEEP", deep, limit)
	switch {
	case c.shared == "/log" && c.Config.LogRetention == wal.Circular:
		c.Must(err) // such a log has all the space that it needs
	case c.shared == "/log":
		c.WantReason(err, reason.ResourceProblem)
		c.wantSaid("AMQ7463E", "full")
	case reason.Of(err) != reason.ResourceProblem || c.shared == "/data":
		c.WantReason(err, reason.QueueSpace)
		c.wantSaid("KLQ0003E", "/data")
	}
	c.Define(object.QLocal, "NEW")
	c.kill()

	// One commit for each wraps the log many times.
	for i := range depth {
		c.insist(func() error { return enginetest.Ack(c.Session, c.take(c.Session, "DEEP", kibibyteBody(i))) })
		if i%400 == 0 {
			time.Sleep(promptly)
		}
		if i == depth/2 {
			c.kill()
		}
	}
	c.insist(func() error { return c.Delete(ctx, object.QLocal, "NEW", false) })
	c.Stop()
	c.boot()
	c.Holds("DEEP")
	c.Holds("PINNED", pinningBody)
	c.Holds("PARKED", "stays")

	c.setGreedy(false)
	time.Sleep(3 * time.Second)
	c.Fill("DEEP", deep, kibibyte)
}

func TestTheWarningCoversALogDiskOfTheSameSize(t *testing.T) {
	crowd(t, "/log", true, func(c *crowded) {
		c.disks.data.SetCapacity(100 << 20)
		c.disks.log.SetCapacity(100 << 20)
		f, err := c.disks.log.Create("/log/another")
		c.Must(err)
		c.Must(errors.Join(f.Allocate(95<<20), f.Close()))
		c.Checkpoint()
		c.wantSaid("KLQ0002W", "/log")
	})
}

// However the messages leave, their space must be enough to take puts again.
func TestADiskThatWeFilledEmptiesByItself(t *testing.T) {
	for name, stays := range map[string]func(int) bool{
		"in order":  func(i int) bool { return i > 2000 },
		"scattered": func(i int) bool { return i%4 == 0 },
	} {
		for _, lastPage := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/to the last page=%v", name, lastPage), func(t *testing.T) {
				bubble(t, func(r *rig) {
					r.Disk.SetCapacity(r.Disk.Used() + 4<<20)
					depth, err := r.putUntilRefused("Q", 0, 1<<20)
					r.WantReason(err, reason.QueueSpace)
					r.wantSaid("KLQ0002W", "/data")
					time.Sleep(promptly)
					if lastPage {
						r.Disk.SetCapacity(r.Disk.Used())
					}
					r.thin("Q", stays)
					time.Sleep(promptly)
					if s := r.Queue("Q"); depth < 2500 || r.queueFileBytes() > 3*s.DataBytes {
						r.Errorf("of %d messages %d are left, in %d bytes", depth, s.Depth, r.queueFileBytes())
					}
					r.Must(enginetest.Put(r.Session, "Q", kibibyte(0)))
					r.wantSaid("KLQ0004I", "/data")
				})
			})
		}
	}
}

func TestCompactingThroughTheReserveSurvivesACutAtEachStep(t *testing.T) {
	for step, more := 1, true; more; step++ {
		bubble(t, func(r *rig) {
			r.Fill("Q", 100, kibibyte)
			r.Checkpoint()
			r.Disk.SetCapacity(r.Disk.Used())
			r.thin("Q", func(i int) bool { return i%40 == 0 })
			reached := testkit.CutPowerAt(r.Disk, step)
			time.Sleep(promptly)
			if more = reached(); !more && r.queueFileBytes() > 4<<10 {
				r.Errorf("%d bytes are left", r.queueFileBytes())
			}
			r.Crash()
			r.Holds("Q", kibibyteBody(0), kibibyteBody(40), kibibyteBody(80))
		})
	}
}

func TestExpiryAndClearWorkOnAFullDisk(t *testing.T) {
	crowd(t, "/", false, func(c *crowded) {
		c.Fill("EXPIRING", 1000, func(i int) *message.Message { return enginetest.Text(kibibyteBody(i), expiresIn(time.Minute)) })
		c.Fill("CLEARED", 1000, kibibyte)
		c.Must(enginetest.Put(c.Session, "DELAYED", enginetest.Text("later", func(m *message.Message) { m.DeliverAt = time.Now().Add(time.Minute).UnixMilli() })))
		c.setGreedy(true)
		c.Must(c.Clear(context.Background(), "CLEARED"))
		time.Sleep(time.Minute + promptly)
		c.Holds("DELAYED", "later")
		if depth, files := c.Queue("EXPIRING").Depth, c.queueFileBytes(); depth > 0 || files > 4<<10 {
			c.Errorf("%d messages and %d bytes are left", depth, files)
		}
	})
}

func TestANonPersistentBacklogMeetsAFullDisk(t *testing.T) {
	crowd(t, "/", false, func(c *crowded) {
		c.Define(object.QLocal, "Q", "NPMCLASS=HIGH", "MAXDEPTH=999999")
		c.Put("KEPT", "persistent")
		c.setGreedy(true)
		var err error
		var bodies []string
		for err == nil {
			body := kibibyteBody(len(bodies))
			if err = enginetest.Put(c.Session, "Q", enginetest.Text(body, volatile)); err == nil {
				bodies = append(bodies, body)
			}
		}
		c.WantReason(err, reason.QueueSpace)
		c.Holds("Q", bodies...)
		c.setGreedy(false)
		time.Sleep(3 * time.Second)
		c.Must(enginetest.Put(c.Session, "Q", enginetest.Text("again", volatile)))
	}, func(c *engine.Config) { c.TailMemory = 2 << 20 })
}

// A file that a full disk has cut short is rebuilt, or named.
func TestEachEmptiedFileIsRebuiltOrNamed(t *testing.T) {
	arrange := func(r *rig) (paths []string) {
		r.Put("A", "a")
		r.Put("B", "b")
		r.Stop()
		return testkit.Files(r.Disk, "/data")
	}
	var paths []string
	bubble(t, func(r *rig) { paths = arrange(r) })
	for i := range paths {
		bubble(t, func(r *rig) {
			path := arrange(r)[i]
			f, err := r.Disk.Create(path)
			r.Must(err)
			r.Must(f.Close())
			r.Start()
			for queue, body := range map[string]string{"A": "a", "B": "b"} {
				if damage := r.Queue(queue).Damage; damage == nil {
					r.Holds(queue, body)
				} else if !strings.Contains(damage.Error(), path) {
					r.Errorf("without %s: %v", path, damage)
				}
			}
			r.Fill("C", 2000, kibibyte)
		})
	}
}

func TestTwentyKillsDuringRecoveryChangeNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.Fill("Q", 1000, kibibyte)
		r.thin("Q", func(i int) bool { return i%2 == 0 })
		want := r.Read("Q", engine.ConsumerOptions{Browse: true})
		r.pinLog(r.Session)
		synctest.Wait()
		r.Disk = r.Disk.Kill()
		_ = r.Close(context.Background())
		for kill := range 20 {
			disk, ops := r.Disk, make(chan struct{}, kill+1)
			disk.SetHook(func(op simdisk.Op) error {
				if op.Kind == simdisk.OpRead && kill > 4 {
					return nil
				}
				select {
				case ops <- struct{}{}:
				default:
					disk.Kill()
				}
				return nil
			})
			err := r.Open()
			if r.Disk = disk.Kill(); err == nil {
				_ = r.Close(context.Background())
			}
		}
		r.Start()
		r.Holds("PINNED")
		if got := r.Drain("Q"); !slices.Equal(got, want) {
			r.Errorf("%d messages of %d", len(got), len(want))
		}
	})
}
