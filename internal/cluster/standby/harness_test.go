package standby_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelq/keelq/internal/cluster/standby"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

var ctx = context.Background()

// world is some hosts on simulated disks, which reach each other by name. Its clock is fake.
type world struct {
	*testing.T
	mu    sync.Mutex
	hosts map[string]*host
}

type host struct {
	*standby.Node // nil unless it runs
	world         *world
	config        standby.Config
	disk          *simdisk.Disk
	errorLog      testkit.ErrorLog
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(&world{T: t, hosts: map[string]*host{}}) })
}

// add returns a host that has not started. It lets others connect unless it follows.
func (w *world) add(name string, follow ...string) *host {
	h := &host{world: w, disk: simdisk.New(1), config: standby.Config{QMgr: enginetest.Config(nil), Name: name, Follow: follow, Dial: w.dial}}
	if h.config.QMgr.Report = h.errorLog.Report; len(follow) == 0 {
		h.config.Bind = name
	}
	w.Cleanup(h.stop)
	return h
}

// pair returns a source, and a standby that is level with it.
func (w *world) pair(tune ...func(near, far *host)) (near, far *host) {
	near, far = w.add("near"), w.add("far", "near")
	for _, change := range tune {
		change(near, far)
	}
	near.start()
	far.start().awaitLevel(near)
	return near, far
}

func (w *world) dial(_ context.Context, address string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	h := w.hosts[address]
	if h == nil {
		return nil, errors.New("connection refused")
	}
	near, far := net.Pipe()
	go h.Serve(far)
	return near, nil
}

func (h *host) start() *host {
	h.config.QMgr.FS = h.disk
	h.Node = testkit.Must(standby.Start(h.config))
	h.world.mu.Lock()
	defer h.world.mu.Unlock()
	h.world.hosts[h.config.Bind] = h
	return h
}

func (h *host) stop() {
	if h.Node == nil {
		return
	}
	_ = h.Close(ctx) // a test that cares has looked at Err
	h.world.mu.Lock()
	defer h.world.mu.Unlock()
	delete(h.world.hosts, h.config.Bind)
	h.Node = nil
}

// serving waits until it does, and connects.
func (h *host) serving() *enginetest.Rig {
	h.world.Helper()
	bounded, cancel := context.WithTimeout(ctx, testkit.Timeout)
	defer cancel()
	m, err := h.AwaitActive(bounded)
	testkit.Check(h.world, err)
	return enginetest.Attach(h.world, m)
}

func (h *host) await(what string, holds func(*site.Status) bool) {
	h.world.Helper()
	testkit.Eventually(h.world, what, func() bool { return holds(h.Status()) })
}

func (h *host) awaitLevel(source *host) {
	h.world.Helper()
	h.await("it is level with its source", func(s *site.Status) bool {
		return s.Source != nil && s.Source.Connected && s.Waiting == "" && s.Index == source.Status().Index
	})
}

func (h *host) awaitWaiting(text string) {
	h.world.Helper()
	h.await(text, func(s *site.Status) bool { return strings.Contains(s.Waiting, text) })
}

func (h *host) promote(sourceIsGone bool) (site.Promotion, error) {
	return h.Promote(ctx, sourceIsGone, func(uint64) {})
}

// takeOver is a planned switch that must succeed.
func (h *host) takeOver() *enginetest.Rig {
	h.world.Helper()
	_, err := h.promote(false)
	testkit.Check(h.world, err)
	return h.serving()
}

// alone opens a stopped host's queue manager as no site.
func (h *host) alone() *enginetest.Rig {
	r := enginetest.Prepare(h.world, func(c *engine.Config) { *c = h.config.QMgr; c.FS = h.disk })
	r.Must(r.Open())
	return r
}

func (h *host) depth(queue string) int64 {
	m, _ := h.Manager()
	return (&enginetest.Rig{Manager: m}).Queue(queue).Depth
}

// copyDisk is a copy of a stopped host's files.
func (h *host) copyDisk() *simdisk.Disk {
	disk := simdisk.New(2)
	for _, path := range testkit.Files(h.disk, "/") {
		testkit.Check(h.world, vfs.MkdirAll(disk, filepath.Dir(path)))
		testkit.Check(h.world, vfs.WriteFileAtomic(disk, path, testkit.Must(vfs.ReadFile(h.disk, path))))
	}
	return disk
}

// churn passes that many messages of 8 KiB through a queue.
func churn(r *enginetest.Rig, messages int) {
	for range messages {
		r.Put("CHURN", strings.Repeat("x", 8<<10))
		r.Drain("CHURN")
		time.Sleep(20 * time.Millisecond)
	}
}

func heldFor(r *enginetest.Rig, name string) bool {
	return slices.ContainsFunc(r.Status().Log.Holds, func(h wal.Hold) bool { return h.Kind == wal.Standby && h.Name == name })
}
