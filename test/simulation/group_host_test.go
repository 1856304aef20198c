package simulation

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/cluster/replica"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

// host is a machine. Its fields are guarded by the group's mutex.
type host struct {
	roster.Peer
	disk    *simdisk.Disk
	running *process
	downFor time.Duration // after its next end
	// leaving is set once anyone has asked for its removal.
	leaving bool
	// filePages lets members' logs differ in size.
	filePages int
	// maxLevel is 1 until the host is upgraded, in a group that begins on the first release.
	maxLevel int
	linear   bool
}

// process is one start of a member.
type process struct {
	*group
	host        *host
	disk        *simdisk.Disk
	member      *replica.Member
	pausedUntil atomic.Int64
	// unlucky is set once its disk has failed, filled or lost power.
	unlucky atomic.Bool
	ended   chan struct{}

	diskMu  sync.Mutex
	diskRng *rand.Rand
	// fuse counts down the writes until the power goes, if it is above 0.
	fuse             int
	stalls, failures int // one operation in this many; 0 for none
}

func (p *process) standStill() {
	time.Sleep(time.Until(time.Unix(0, p.pausedUntil.Load())))
}

// start needs the group's mutex.
func (g *group) start(h *host) {
	if h.running != nil {
		return
	}
	p := &process{group: g, host: h, disk: h.disk, ended: make(chan struct{}), diskRng: rand.New(rand.NewPCG(g.fate.Uint64(), 3))}
	fuse := 0
	if !g.calm.Load() && g.fate.IntN(6) == 0 {
		fuse = 1 + g.fate.IntN(16<<g.fate.IntN(4))
	}
	h.disk.SetCapacity(simdisk.DefaultCapacity)
	h.disk.SetHook(p.hook)
	if h.maxLevel < record.MaxLevel && g.count("KLQ0500I") > 0 && g.fate.IntN(3) > 0 {
		g.logf("%s: upgraded", h.Name)
		h.maxLevel = record.MaxLevel
	}
	cfg := replica.Config{QMgr: g.configOf(h), Node: h.Name, Network: p, Changed: p.trouble, MaxLevel: h.maxLevel}
	for _, other := range g.hosts {
		if !g.removed[other] {
			cfg.Peers = append(cfg.Peers, other.Peer)
		}
	}
	if mount, ok := cfg.QMgr.FS.(*testkit.SharedMount); ok {
		mount.Hook = p.hook
	}
	cfg.QMgr.Report = func(e errlog.Entry) {
		g.logf("%s: %s %s", h.Name, e.ID, e.Text)
		g.model.reported(e)
		p.checkOwnLog(e)
		if g.note(e.ID); e.ID == "KLQ0517E" && strings.Contains(e.Text, g.config.LogNotePath()) {
			g.model.fail(fmt.Errorf("%w, though nothing has wiped it: %s", errLogEndLost, e.Text))
		} else if e.ID == "AMQ7472E" && g.victim == nil { // its repair would hide a missing sync
			g.model.fail(fmt.Errorf("%w on %s, though nothing has touched it: %s", errQueueDamaged, h.Name, e.Text))
		}
	}
	member, err := replica.Start(cfg)
	if err != nil {
		g.model.fail(fmt.Errorf("member %s does not start: %w", h.Name, err))
		return
	}
	p.changeDisk(func() { p.member, p.fuse = member, fuse })
	h.running = p
	g.network.change(func() { g.network.at[h.Address] = p })
	g.background.Go(p.attend)
}

// attend ends the process when its member ends, and starts the next in time.
func (p *process) attend() {
	<-p.member.Done()
	err := p.member.Close(ctx)
	p.mu.Lock()
	if err != nil && !p.unlucky.Load() && (!p.host.leaving || !strings.Contains(err.Error(), "removed")) {
		p.model.fail(fmt.Errorf("member %s, on a healthy disk: %w", p.host.Name, err))
	}
	p.logf("%s: ended: %v", p.host.Name, err)
	p.cutOff(p.fate.IntN(3) == 0)
	p.mu.Unlock()
	close(p.ended)
}

// cutOff takes the process's disk and network away. It needs the group's mutex.
func (p *process) cutOff(killOnly bool) {
	h := p.host
	if h.running != p {
		return
	}
	p.unlucky.Store(true)
	p.trouble()
	p.network.change(func() { delete(p.network.at, h.Address) })
	if h.running = nil; killOnly {
		h.disk = p.disk.Kill()
	} else {
		h.disk = p.disk.PowerCut()
		p.cuts++
	}
	p.pausedUntil.Store(0)
	p.background.Go(func() { _ = p.member.Close(ctx) })
	p.upAt[h], h.downFor = time.Now().Add(h.downFor), 0
}

// trouble excuses the clients' errors, if they are this process's.
func (p *process) trouble() {
	if p.serving.Load() == p {
		p.troubled.Store(true)
	}
}

func (p *process) changeDisk(fn func()) {
	p.diskMu.Lock()
	defer p.diskMu.Unlock()
	fn()
}

func (p *process) hook(op simdisk.Op) error {
	p.diskMu.Lock()
	calm := p.calm.Load()
	chance := func(oneIn int) bool { return oneIn > 0 && !calm && p.diskRng.IntN(oneIn) == 0 }
	delay, fails := time.Duration(p.diskRng.Int64N(int64(p.diskLatency))), chance(p.failures)
	if chance(p.stalls) {
		delay = time.Duration(p.diskRng.Int64N(int64(time.Second << p.diskRng.IntN(5))))
	}
	if op.Kind != simdisk.OpRead {
		p.fuse--
	}
	ends := p.fuse == 0 && op.Kind != simdisk.OpRead && !calm
	starting := p.member == nil
	p.diskMu.Unlock()

	if starting {
		return nil // nothing may sleep while the group's mutex is held
	}
	if p.standStill(); op.Kind != simdisk.OpRead || delay > time.Second {
		time.Sleep(delay)
	}
	switch {
	case ends:
		p.mu.Lock()
		defer p.mu.Unlock()
		p.logf("%s: power cut before %v of %s", p.host.Name, op.Kind, op.Path)
		p.cutOff(p.fate.IntN(5) == 0)
	case fails:
		p.unlucky.Store(true)
		p.trouble()
		return simdisk.ErrIO
	case p.sabotage != nil:
		return p.sabotage(op)
	}
	return nil
}
