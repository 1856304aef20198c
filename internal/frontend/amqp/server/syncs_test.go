package server

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
)

// pageOfText makes a log write larger than a mark, which an idle log adds when it likes.
var pageOfText = string(make([]byte, 4096))

// countSyncs counts those of any file that follow a write of more than a page.
func (r *rig) countSyncs(before func()) *atomic.Int64 {
	var syncs, written atomic.Int64
	r.Disk.SetHook(func(op simdisk.Op) error {
		if op.Kind == simdisk.OpWrite {
			written.Store(op.Length)
		} else if op.Kind == simdisk.OpSync && written.Load() > 4096 {
			syncs.Add(1)
			before()
		}
		return nil
	})
	return &syncs
}

func TestSyncsForEachCommit(t *testing.T) {
	const n = 100
	for _, c := range []struct {
		name string
		want int64
		work func(w *worker)
	}{
		{"puts in turn", n, func(w *worker) {
			for range n {
				w.put(w.to, pageOfText)
			}
		}},
		{"a transaction of many puts", 1, func(w *worker) {
			tx := w.declare()
			for range n {
				w.putIn(tx, pageOfText, frame.Accepted)
			}
			w.commit(tx)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := &worker{peer: newRig(t, largeLog).peer()}
			w.attachCoordinator()
			w.to = w.producer("Q")
			syncs := w.countSyncs(func() {})
			if c.work(w); syncs.Load() != c.want {
				t.Errorf("%d syncs, want %d", syncs.Load(), c.want)
			}
		})
	}
}

func TestPutsThatArriveDuringASyncShareTheNext(t *testing.T) {
	r := newRig(t, largeLog)
	peers, handles := make([]*peer, 64), make([]uint32, 64)
	for i := range peers {
		peers[i] = r.peer()
		handles[i] = peers[i].producer("Q")
	}
	gate := make(chan struct{})
	syncs := r.countSyncs(func() {
		select {
		case <-gate:
		case <-r.ctx.Done():
		}
	})
	for i, p := range peers {
		p.write(p.transfer(handles[i], text(pageOfText), nil))
		p.quiet()
		testkit.Eventually(r.TB, "the first put is being synced", func() bool { return syncs.Load() > 0 })
	}
	close(gate)
	for _, p := range peers {
		p.outcome(0, frame.Accepted)
	}
	if syncs.Load() != 2 {
		t.Errorf("%d syncs, want one for the first put and one for the rest", syncs.Load())
	}
}

func TestSettledAcceptanceWaitsForCompany(t *testing.T) {
	for name, company := range map[string]func(p *peer, from, second uint32){
		"a put on another connection": func(p *peer, _, _ uint32) {
			other := p.peer()
			other.put(other.producer("OTHER"), "c")
		},
		"a detach": func(p *peer, from, _ uint32) { p.leave(from, true) },
		"a close":  func(p *peer, _, _ uint32) { p.close() },
		"an acceptance that wants an answer": func(p *peer, _, second uint32) {
			p.write(&frame.Disposition{Role: frame.Receiver, First: second, Last: second, State: accepted})
			p.outcome(second, frame.Accepted)
		},
		"nothing": func(p *peer, _, _ uint32) {
			late := &p.server.lateAcks
			late.mu.Lock()
			defer late.mu.Unlock()
			late.timer.Reset(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.server.lateAcks.delay = time.Hour
			r.fill("Q", "a", "b")
			p := r.peer()
			from := p.consumer("Q", 2)
			ids := p.gets("a", "b")
			p.write(settling(ids[0], ids[0], accepted))
			p.quiet()
			if r.fill("BARRIER", "is logged after all that has been submitted"); r.Queue("Q").Depth != 2 {
				t.Fatal("the acceptance was logged on its own")
			}
			company(p, from, ids[1])
			testkit.Eventually(r.TB, "the message is removed", func() bool { return r.Queue("Q").Depth < 2 })
		})
	}
}
