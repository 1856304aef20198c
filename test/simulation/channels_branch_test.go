package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/chans"
	"github.com/keelq/keelq/internal/engine"
	amqpserver "github.com/keelq/keelq/internal/frontend/amqp/server"
	supervisor "github.com/keelq/keelq/internal/frontend/channel"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
)

// branch is a queue manager that has channels: alone, a group, or either with a standby.
type branch struct {
	*estate
	wan *wan
	// script defines its objects.
	script []string
	// lives counts its services so far.
	lives atomic.Int64

	servicesMu sync.Mutex
	services   []*service // in the order in which they began
}

// service is what the daemon runs for as long as one opening of the queue manager serves.
type service struct {
	branch  *branch
	run     *siteRun
	manager *engine.Manager
	server  *amqpserver.Server
	life    int
}

func newBranch(qmgr string, w *wan, rng *rand.Rand, alone bool) *branch {
	b := &branch{estate: emptyEstate(qmgr, rng.Uint64()), wan: w}
	isGroup, hasStandby := !alone && rng.IntN(4) == 0, !alone && rng.IntN(5) == 0
	if sources := b.addSource(isGroup, hasStandby); hasStandby {
		b.add("far", "far", true, sources...)
	}
	b.attend, b.calm, w.branches[qmgr] = b.serve, true, b
	return b
}

// address is a CONNAME.
func (b *branch) address() string {
	var hosts []string
	for _, m := range b.all() {
		hosts = append(hosts, b.qmgr+"-"+m.name)
	}
	return strings.Join(hosts, ",")
}

func (b *branch) serve(r *siteRun) {
	for last := (*engine.Manager)(nil); ; {
		m, err := r.node.AwaitActive(ctx)
		if err != nil {
			return
		} else if m == last { // it has ended, and the site has yet to notice
			time.Sleep(10 * time.Millisecond)
			continue
		}
		s := &service{branch: b, run: r, manager: m, life: int(b.lives.Add(1))}
		channels := supervisor.New(m, supervisor.Options{Dial: func(ctx context.Context, to channel.Address, _ bool) (net.Conn, error) {
			return b.wan.dial(ctx, s, to)
		}})
		s.server = amqpserver.New(m, amqpserver.Options{Channel: channels.Answer, Report: m.Report})
		b.changeServices(func() { b.services = append(b.services, s) })
		channels.Begin()
		<-m.Done()
		b.changeServices(func() { b.services = slices.DeleteFunc(b.services, func(other *service) bool { return other == s }) })
		b.background.Go(func() { channels.Close(); _ = s.server.Close() })
		last = m
	}
}

func (b *branch) changeServices(fn func()) {
	b.servicesMu.Lock()
	defer b.servicesMu.Unlock()
	fn()
}

// serviceOn returns the latest on that machine, or on any if the name is blank. It may be nil.
func (b *branch) serviceOn(machine string) (latest *service) {
	b.changeServices(func() {
		for _, s := range b.services {
			if machine == "" || s.run.machine.name == machine {
				latest = s
			}
		}
	})
	return latest
}

func (b *branch) service() *service { return b.serviceOn("") }

func (s *service) isUp() bool { return s.branch.runOf(s.run.machine) == s.run }

var errNotServing = errors.New("it does not serve")

// command stops at the first that fails, and returns what the last has said.
func (b *branch) command(commands ...string) (said string, _ error) {
	s := b.service()
	if s == nil {
		return "", fmt.Errorf("%s: %w", b.qmgr, errNotServing)
	}
	bounded, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for _, text := range commands {
		result, err := mqsc.NewExecutor(admin.New(s.manager))(bounded, mqsc.Command{Text: text})
		if said = result.Text; err != nil || result.Outcome != mqsc.OK {
			b.logf("%s failed: %v %s", text, err, said)
			return said, errors.Join(err, fmt.Errorf("%s: %s: %s", b.qmgr, text, said))
		}
		b.logf("%s", text)
	}
	return said, nil
}

// hang holds up the writes to its disk, and as often as not cuts the power before they end.
func (r *siteRun) hang(lasts time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calm {
		return
	}
	r.logf("%s: the disk hangs for %v", r.machine.name, lasts)
	if r.hangsUntil = time.Now().Add(lasts); r.fate.IntN(2) == 0 {
		r.fuse = 1
	}
}

// setApart has the active member of a group lose the others, while its partners still reach it.
func (b *branch) setApart(lasts time.Duration) {
	if s := b.service(); s != nil && s.run.asMember() != nil {
		m := s.run.machine
		b.logf("%s: apart for %v", m.name, lasts)
		b.count("active members that are cut off")
		b.change(func() { m.apart = true })
		time.AfterFunc(lasts, func() { b.change(func() { m.apart = false }) })
	}
}

// fillDisks lasts until the next start, or calm.
func (b *branch) fillDisks() {
	b.logf("all disks are full")
	for _, r := range b.runs() {
		b.change(func() { r.unlucky = true })
		r.disk.SetCapacity(0)
	}
}

// copyDisk is a snapshot of the volume of a queue manager that runs alone, or nil if that is down.
func (b *branch) copyDisk() *simdisk.Disk {
	r := b.runOf(b.all()[0])
	if r == nil {
		return nil
	}
	b.change(func() { r.hangsUntil = time.Now().Add(2 * time.Millisecond) })
	time.Sleep(time.Millisecond)
	b.mu.Lock() // so that no hook ends
	defer b.mu.Unlock()
	duplicate := simdisk.New(b.fate.Uint64())
	for _, name := range filesIn(r.disk, "/") {
		content, err := vfs.ReadFile(r.disk, name)
		if err != nil || errors.Join(vfs.MkdirAll(duplicate, path.Dir(name)), vfs.WriteFileAtomic(duplicate, name, content)) != nil {
			return nil
		}
	}
	if r.machine.run != r {
		return nil
	}
	b.logf("the disk has been copied")
	return duplicate
}

// keepSwitching has the standby and its source change places now and then, until ctx ends.
func (b *branch) keepSwitching(ctx context.Context) {
	for !chans.Wait(ctx.Done(), time.Duration(b.rng.Int64N(int64(8*time.Second)))) {
		b.switchOver()
		b.setCalm(false)
	}
}
