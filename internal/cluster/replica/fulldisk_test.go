package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/base/wire"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs/simdisk"
	"github.com/keelq/keelq/internal/testkit"
	"github.com/keelq/keelq/internal/testkit/enginetest"
)

// copies is how many of each publication go to Q, so that little log makes much to checkpoint.
const copies = 20

func (r *rig) publisher(m *engine.Manager) *engine.Producer {
	r.Helper()
	r.putOn(m, "Q")
	for i := range copies {
		testkit.Check(r, m.Define(ctx, object.Sub, fmt.Sprint("S", i), func(*object.Def) (map[string]string, error) {
			return map[string]string{"TOPICSTR": "wide", "DEST": "Q"}, nil
		}))
	}
	p, err := r.connect(m).OpenPublisher("wide")
	testkit.Check(r, err)
	return p
}

// burst publishes three reserves' worth, or until it is held back, and returns the copies made.
func (r *rig) burst(p *engine.Producer) (made int) {
	r.Helper()
	brief, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, body := range numbered(20, 8<<10) {
		err := enginetest.Await(func(done func(error)) error { return p.Put(brief, enginetest.Text(body), done) })
		if errors.Is(err, context.DeadlineExceeded) {
			break
		}
		testkit.Check(r, err)
		made += copies
	}
	return made
}

func (r *rig) stallCheckpoints(names ...string) (release func()) {
	gate := make(chan struct{})
	for _, name := range names {
		r.disks[name].SetHook(func(op simdisk.Op) error {
			if strings.HasPrefix(op.Path, dataDir+"/queues") {
				<-gate
			}
			return nil
		})
	}
	return sync.OnceFunc(func() { close(gate) })
}

func (r *rig) fill(names ...string) {
	for _, name := range names {
		r.disks[name].SetCapacity(0)
	}
}

// getEach empties Q with a commit for each message, which takes more log than there is.
func (r *rig) getEach(want int) {
	r.Helper()
	_, m := r.active()
	s := r.connect(m)
	c, err := s.OpenConsumer(ctx, "Q", engine.ConsumerOptions{})
	testkit.Check(r, err)
	for i := range want {
		d, _, err := c.Next()
		if testkit.Check(r, err); d == nil {
			r.Fatalf("Q had %d messages, want %d", i, want)
		}
		result := make(chan error, 1)
		s.Ack([]*engine.Delivery{d}, func(err error) { result <- err })
		select {
		case err := <-result:
			testkit.Check(r, err)
		case <-time.After(time.Minute):
			r.Fatalf("get %d of %d is stuck", i+1, want)
		}
	}
	if left := r.drain(m, "Q"); len(left) > 0 {
		r.Fatalf("Q had %d messages too many", len(left))
	}
}

func TestGetsOnAFullDiskOutlastTheLogThatIsKeptForOthers(t *testing.T) {
	inGroup(t, func(r *rig) {
		r.put("Q", numbered(300, 10)...)
		r.fill(r.names...)
		time.Sleep(20 * time.Second)
		r.getEach(300)
	})
}

func TestDisksThatFillWhileReplicasCheckpointsLagAreDrained(t *testing.T) {
	inGroup(t, func(r *rig) {
		name, m := r.active()
		p, release := r.publisher(m), r.stallCheckpoints(r.replicas()...)
		defer release()
		made := r.burst(p)
		r.fill(r.names...)
		release()
		time.Sleep(20 * time.Second)
		r.getEach(made)
		if made == 0 || r.said(name, "AMQ7466W") == 0 {
			r.Fatalf("%d copies were made, and the error log must say why there were no more", made)
		}
	})
}

func TestOneReplicaWhoseCheckpointsLagHoldsNobodyBackAndDoesNotStayActive(t *testing.T) {
	inGroup(t, func(r *rig) {
		_, m := r.active()
		slow := r.replicas()[0]
		p, release := r.publisher(m), r.stallCheckpoints(slow)
		defer release()
		if made := r.burst(p); made != 20*copies {
			r.Fatalf("only %d copies were made", made)
		}
		r.fill(r.names...)
		release()
		time.Sleep(20 * time.Second)
		testkit.Check(r, r.member(slow).HandOver(ctx, slow))
		time.Sleep(20 * time.Second)
		r.getEach(20 * copies)
	})
}

func TestReplicasClaimSpaceForWorkThatIsLargerThanTheirReserves(t *testing.T) {
	large := enginetest.Text(strings.Repeat("x", 80<<10))
	t.Run("an open transaction commits after the disks have filled", func(t *testing.T) {
		inGroup(t, func(r *rig) {
			_, m := r.active()
			r.publisher(m)
			s := r.connect(m)
			p, err := s.OpenPublisher("wide")
			testkit.Check(r, err)
			tx := s.Begin()
			for _, body := range numbered(10, 8<<10) {
				testkit.Check(r, tx.Put(ctx, p, enginetest.Text(body)))
			}
			time.Sleep(30 * time.Second)
			r.fill(r.names...)
			testkit.Check(r, enginetest.Commit(tx))
			time.Sleep(20 * time.Second)
			r.getEach(10 * copies)
		})
	})
	t.Run("it alone is refused if they cannot", func(t *testing.T) {
		inGroup(t, func(r *rig) {
			_, m := r.active()
			p := r.publisher(m)
			for _, name := range r.replicas() {
				r.disks[name].SetCapacity(r.disks[name].Used() + 1<<20)
			}
			err := enginetest.Send(p, large)
			if testkit.WantError(r, err, "has no room for this put", r.replicas()[0]); reason.Of(err) != reason.QueueSpace {
				r.Fatal(err)
			}
			testkit.Check(r, enginetest.Send(p, enginetest.Text("small")))
			r.getEach(copies)
		})
	})
}

func TestReplicasWithFullDisksTakeABatchThatIsLongerThanTheirLogs(t *testing.T) {
	scenario(t, func(r *rig) {
		r.tune = func(name string, cfg *Config) {
			if name == "a" {
				cfg.QMgr.LogFilePages *= 4
			}
		}
		r.start(r.names...)
		r.expectOn("a", "Q")
		_, m := r.active()
		p, bodies := r.producer(r.connect(m), "Q"), numbered(25, 20<<10)
		// The first put's write is slow, so that the others make one batch.
		r.disks["a"].SetHook(func(simdisk.Op) error { time.Sleep(time.Millisecond); return nil })
		r.fill("b", "c")
		results := make(chan error, len(bodies))
		for _, body := range bodies {
			testkit.Check(r, p.Put(ctx, enginetest.Text(body), func(err error) { results <- err }))
		}
		r.eventually("the puts are confirmed", func() bool { return len(results) == len(bodies) })
		for range bodies {
			testkit.Check(r, <-results)
		}
		r.getEach(len(bodies))
	})
}

// firstRelease sends pings as that did.
type firstRelease struct{ Network }

func (f firstRelease) Send(address string, bulk bool, parts [][]byte) bool {
	reader := wire.NewReader(bytes.Join(parts, nil))
	if e, _ := readEnvelope(&reader); e.isPing {
		p, _ := readPing(&reader)
		p.room = nil
		parts = [][]byte{p.append(e.append(nil))}
	}
	return f.Network.Send(address, bulk, parts)
}

func TestMembersThatDoNotTellTheirRoomLeadAndFollow(t *testing.T) {
	scenario(t, func(r *rig) {
		r.tune = func(name string, cfg *Config) {
			if name != "a" {
				cfg.Network = firstRelease{cfg.Network}
			}
		}
		r.start(r.names...)
		r.expectOn("a", "Q")
		bodies := numbered(60, 30<<10)
		r.put("Q", bodies...)
		r.expectOn("b", "OTHER")
		r.put("Q", bodies...)
		r.expectOn("a", "Q", slices.Concat(bodies, bodies)...)
	})
}
