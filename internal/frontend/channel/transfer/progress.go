package transfer

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/model/channel"
)

// Progress follows one connection. Its zero value is ready for use.
type Progress struct {
	sent, received             atomic.Int64
	framesSent, framesReceived atomic.Int64

	mu  sync.Mutex
	now channel.Progress
}

// Snapshot may be called at any time, from any goroutine.
func (p *Progress) Snapshot() channel.Progress {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.now
	s.State, s.BytesSent, s.BytesReceived = cmp.Or(s.State, channel.Binding), p.sent.Load(), p.received.Load()
	s.FramesSent, s.FramesReceived = p.framesSent.Load(), p.framesReceived.Load()
	return s
}

func (p *Progress) update(change func(*channel.Progress)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.now)
}

func (p *Progress) enter(state channel.State, substate string) {
	p.update(func(now *channel.Progress) { now.State, now.Substate = state, substate })
}

func (p *Progress) countBatch(messages int) {
	p.update(func(now *channel.Progress) { now.CountBatch(messages, time.Now()) })
}
