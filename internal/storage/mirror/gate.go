package mirror

import "sync"

// gate is a sync.RWMutex that may be held across I/O. The simulation's clock stands still for
// as long as anything waits for a mutex, but not for a condition.
type gate struct {
	mu      sync.Mutex
	changed *sync.Cond
	sharers int
	closed  bool // someone has it alone, or waits only for the sharers to leave
}

func (g *gate) await(done func() bool) {
	for !done() {
		if g.changed == nil {
			g.changed = sync.NewCond(&g.mu)
		}
		g.changed.Wait()
	}
}

func (g *gate) wakeAll() {
	if g.changed != nil {
		g.changed.Broadcast()
	}
}

func (g *gate) RLock() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.await(func() bool { return !g.closed })
	g.sharers++
}

func (g *gate) RUnlock() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.sharers--; g.sharers == 0 && g.closed {
		g.wakeAll()
	}
}

func (g *gate) Lock() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.await(func() bool { return !g.closed })
	g.closed = true
	g.await(func() bool { return g.sharers == 0 })
}

func (g *gate) Unlock() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = false
	g.wakeAll()
}
