package simulation

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/storage/wal"
)

// tendHosts starts hosts whose time is up, and brings faults until it is calm.
func (g *group) tendHosts() {
	for next := time.Now(); !g.over.Load(); time.Sleep(20 * time.Millisecond) {
		g.mu.Lock()
		for _, h := range g.hosts {
			if h.running == nil && !g.over.Load() && !g.removed[h] && (g.calm.Load() || !time.Now().Before(g.upAt[h])) {
				g.start(h)
			}
		}
		if !g.calm.Load() && time.Now().After(next) {
			g.strike()
			next = time.Now().Add(g.aWhile())
		}
		g.mu.Unlock()
	}
}

func (g *group) aWhile() time.Duration {
	return time.Duration(g.fate.Int64N(int64(50 * time.Millisecond << g.fate.IntN(8))))
}

func (g *group) after(delay time.Duration, fn func()) {
	g.background.Go(func() {
		time.Sleep(delay)
		fn()
	})
}

// strike brings one fault, as often to the active member as to any other.
func (g *group) strike() {
	rng := g.fate
	h := g.hosts[rng.IntN(len(g.hosts))]
	if p := g.serving.Load(); p != nil && rng.IntN(3) == 0 {
		h = p.host
	}
	p := h.running
	if p == nil {
		return
	}
	lasts := g.aWhile()
	if g.retention != wal.Circular && rng.IntN(4) == 0 {
		g.rebuildFromLog(p)
	}
	switch n := rng.IntN(100); {
	case n < 10:
		g.logf("%s: power cut, for %v", h.Name, lasts)
		h.downFor = lasts
		p.cutOff(rng.IntN(4) == 0)
	case n < 22:
		h.downFor = lasts
		p.changeDisk(func() { p.fuse = 1 + rng.IntN(4<<rng.IntN(5)) })
	case n < 27:
		g.logf("%s: away for long", h.Name)
		h.downFor = 5 * lasts
		p.cutOff(false)
	case n < 33:
		g.logf("power cut of all")
		for _, h := range g.hosts {
			if h.running != nil {
				h.downFor = g.aWhile() / 4
				h.running.cutOff(false)
			}
		}
	case n < 50:
		g.partition(h, lasts)
	case n < 58:
		g.logf("%s: paused for %v", h.Name, lasts)
		p.pausedUntil.Store(time.Now().Add(lasts).UnixNano())
	case n < 64:
		g.network.change(func() {
			g.network.lossRate, g.network.latency = []int{0, 0, 200, 30, 8}[rng.IntN(5)], 20*time.Microsecond<<rng.IntN(11)
			g.logf("network: loses one in %d, takes %v", g.network.lossRate, g.network.latency)
		})
	case n < 70:
		g.logf("%s: stop", h.Name)
		h.downFor = lasts
		p.trouble()
		g.background.Go(func() { _ = p.member.Close(ctx) })
	case n < 74:
		g.logf("%s: asks for a hand-over", h.Name)
		g.background.Go(func() { _ = p.member.HandOver(ctx, "") })
	case n < 82:
		g.ailDisk(p, lasts)
	case g.victim != nil:
		g.damageQueueFile()
	case n < 91:
		g.destroy(h)
	default:
		g.regroup(p)
	}
}

// partition cuts some of the host's routes, each in one direction.
func (g *group) partition(h *host, lasts time.Duration) {
	kind := g.fate.IntN(4)
	for _, other := range g.hosts {
		for direction, route := range [...][2]string{{h.Address, other.Address}, {other.Address, h.Address}} {
			if other != h && (kind == direction || kind == 2 || kind == 3 && g.fate.IntN(2) == 0) {
				g.logf("cut %v for %v", route, lasts)
				g.network.change(func() { g.network.cut[route] = true })
				g.after(lasts, func() { g.network.change(func() { delete(g.network.cut, route) }) })
			}
		}
	}
}

func (g *group) ailDisk(p *process, lasts time.Duration) {
	kind := g.fate.IntN(3)
	g.logf("%s: disk %s for %v", p.host.Name, [...]string{"stalls", "fails", "is full"}[kind], lasts)
	p.changeDisk(func() { p.stalls, p.failures = [...]int{20, 0, 0}[kind], [...]int{0, 30, 0}[kind] })
	if kind == 2 {
		p.unlucky.Store(true)
		p.trouble()
		g.aMemberFilled.Store(true)
		p.disk.SetCapacity(0)
	}
	g.after(lasts, func() {
		p.changeDisk(func() { p.stalls, p.failures = 0, 0 })
		p.disk.SetCapacity(simdisk.DefaultCapacity)
	})
}

// whole reports whether every seat is filled by a voter that knows so. Only then may
// a disk be lost: a group cannot outlive the loss of its majority.
func (g *group) whole() bool {
	if g.regrouping {
		return false
	}
	for _, h := range g.hosts {
		if g.removed[h] {
			continue
		} else if h.running == nil || h.leaving {
			return false
		}
		s := h.running.member.Status()
		if s.Role != roster.Active && s.Role != roster.Replica || s.Active == "" || s.Voters != len(s.Members) || s.Voters != len(g.hosts)-len(g.removed) {
			return false
		}
	}
	return true
}

// destroy takes a member's whole disk, its log, or its manifests.
func (g *group) destroy(h *host) {
	if !g.whole() {
		return
	}
	h.downFor = g.aWhile()
	h.running.cutOff(false)
	kind := g.fate.IntN(3)
	g.note("destroyed")
	g.logf("%s: loses its %s", h.Name, [...]string{"disk", "log", "manifests"}[kind])
	var err error
	switch kind {
	case 0:
		h.disk = simdisk.New(g.fate.Uint64())
	case 1:
		for _, name := range filesIn(h.disk, g.config.LogDir) {
			err = flipByte(h.disk, name, 20)
		}
	case 2:
		if err = flipByte(h.disk, g.config.DataDir+"/manifest.1", 40); err == nil {
			err = flipByte(h.disk, g.config.DataDir+"/manifest.2", 40)
		}
	}
	if err != nil {
		g.logf("%s: %v, so it loses its disk", h.Name, err)
		h.disk = simdisk.New(g.fate.Uint64())
	}
}

func filesIn(disk vfs.FS, dir string) (names []string) {
	entries, _ := disk.List(dir)
	for _, e := range entries {
		if e.IsDir {
			names = append(names, filesIn(disk, path.Join(dir, e.Name))...)
		} else {
			names = append(names, path.Join(dir, e.Name))
		}
	}
	return names
}

func flipByte(disk vfs.FS, name string, offset int64) error {
	f, err := disk.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	b := make([]byte, 1)
	if _, err = f.ReadAt(b, offset); err == nil {
		_, err = f.WriteAt([]byte{^b[0]}, offset)
	}
	if err != nil {
		return err
	}
	return f.Sync()
}

// damageQueueFile keeps to one host, so that every message stays whole on another.
func (g *group) damageQueueFile() {
	h := g.victim
	if g.count("KLQ0500I") == 0 {
		return // a founder's messages may be nowhere else yet
	}
	if h.running != nil {
		h.running.cutOff(false)
	}
	names := filesIn(h.disk, g.config.DataDir+"/queues")
	for n := 1 + g.fate.IntN(3); n > 0 && len(names) > 0; n-- {
		name := names[g.fate.IntN(len(names))]
		g.logf("%s: damage to %s", h.Name, name)
		if info, err := h.disk.Stat(name); err == nil && info.Size > 0 && g.fate.IntN(2) == 0 {
			_ = flipByte(h.disk, name, g.fate.Int64N(info.Size))
		} else {
			_ = h.disk.Remove(name)
		}
	}
}

// regroup adds or removes a member, and keeps asking until that is sure.
func (g *group) regroup(via *process) {
	if !g.whole() {
		return
	}
	seated := slices.DeleteFunc(slices.Clone(g.hosts), func(h *host) bool { return g.removed[h] })
	h := seated[g.fate.IntN(len(seated))]
	adds := len(seated) == 3 || len(seated) == 4 && g.fate.IntN(2) == 0
	if adds {
		h = g.newHost()
	}
	h.leaving, g.regrouping = !adds, true
	g.logf("%s: to be added: %v", h.Name, adds)
	g.background.Go(func() {
		for done := false; !done && !g.over.Load(); time.Sleep(300 * time.Millisecond) {
			var err error
			if adds {
				err = via.member.Add(ctx, h.Peer)
			} else {
				err = via.member.Remove(ctx, h.Name)
			}
			g.logf("%s: through %s: %v", h.Name, via.host.Name, err)
			g.mu.Lock()
			if done = err == nil || reason.Of(err) == reason.UnknownObject; done && !adds {
				g.removed[h] = true
			}
			if next := seated[g.fate.IntN(len(seated))].running; next != nil {
				via = next
			}
			g.regrouping = !done
			g.mu.Unlock()
		}
	})
}

func (g *group) newHost() *host {
	name := fmt.Sprintf("%c", 'a'+len(g.hosts))
	h := &host{Peer: roster.Peer{Name: name, Address: name + ":1"}, disk: simdisk.New(g.fate.Uint64()), filePages: g.config.LogFilePages, maxLevel: record.MaxLevel}
	if g.fate.IntN(4) == 0 {
		h.filePages *= 2
	}
	g.hosts = append(g.hosts, h)
	return h
}
