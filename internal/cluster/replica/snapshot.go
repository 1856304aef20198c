package replica

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/cluster/snapshot"
	"github.com/keelq/keelq/internal/cluster/stream"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/wal"
)

var snapshotCount atomic.Uint64

func (n *node) sendSnapshot(s *stream.Stream) error {
	if err := n.uncopyable(n.manager.Status().DamagedQueues); err != nil {
		return err
	}
	var began int
	if n.life.do(n.life.ctx, func() { n.retention.copying, began = n.retention.copying+1, n.ticks }) != nil {
		return errReopening
	}
	defer func() {
		// To put a copy in place may take as long as to make it.
		_ = n.life.do(n.life.ctx, func() { // or the incarnation is over
			n.retention.copying--
			n.retention.copiedUntil = max(n.retention.copiedUntil, n.ticks+max(idleElections*electionTicks, n.ticks-began))
		})
	}()
	log, holder := n.writer.log, wal.Holder{Kind: wal.Replica, Name: fmt.Sprintf("snapshot %d", snapshotCount.Add(1))}
	log.Hold(holder, wal.ExtentStart(log.Status().Oldest))
	defer log.Release(holder)
	out, err := snapshot.Take(n.life.ctx, n.manager, log)
	if err != nil {
		return err
	}
	defer out.Release()
	if err := n.uncopyable(out.Damaged); err != nil {
		return err
	}
	if err = s.WriteJSON(reply{}); err == nil {
		err = out.SendManifest(s)
	}
	if errors.Is(err, wal.ErrDamaged) {
		n.life.exit(err)
	}
	if log.Release(holder); err == nil {
		err = out.SendFiles(s)
	}
	if err != nil && n.life.ctx.Err() == nil {
		n.reportOnce("send snapshot", errlog.Entry{ID: "KLQ0510W", Text: "A copy of the queues could not be sent to another member: " + err.Error(), Action: "None: that member asks again."})
	}
	return errAnswered
}

func (m *Member) uncopyable(damaged []string) error {
	if len(damaged) == 0 {
		return nil
	}
	return fmt.Errorf("member %s has a damaged queue, %s, and cannot be copied until that is repaired or deleted", m.cfg.Node, damaged[0])
}

// incoming is a snapshot that is durable beside the member's own files.
type incoming struct {
	manifest *checkpoint.Manifest
	from     string
	bytes    int64
	took     time.Duration
}

// Error makes it the reason for an incarnation to end.
func (in *incoming) Error() string { return "a snapshot is ready" }

// fetchSnapshot copies in the background, so that the member still answers and votes.
func (n *node) fetchSnapshot(from uint64) {
	if n.fetching || n.leaving {
		return
	}
	n.fetching = true
	n.publish()
	address, req := n.peers.address(from), request{Op: opSnapshot, Group: n.store.members.Group}
	n.life.streams.Go(func() {
		in, _, err := n.requestSnapshot(n.life.ctx, address, req)
		if err == nil {
			n.life.exit(in)
			return
		} else if n.life.ctx.Err() != nil {
			return
		}
		n.reportOnce("fetch snapshot", errlog.Entry{
			ID: "KLQ0511W", Text: fmt.Sprintf("Member %s is too far behind for the log, and could not copy the queues from %s: %v", n.cfg.Node, address, err),
			Explanation: "It tries again. Until it succeeds, the group has one copy fewer.",
			Action:      "If its disk has no room for the copy beside its own old files, delete its data and start it again.",
		})
		n.pause(n.life.ctx)
		_ = n.life.do(n.life.ctx, func() { n.fetching = false }) // or the incarnation is over
	})
}

func (m *Member) requestSnapshot(ctx context.Context, address string, req request) (in *incoming, r reply, err error) {
	in, began := &incoming{from: address}, time.Now()
	r, err = m.call(ctx, address, req, func(s *stream.Stream) (err error) {
		m.setWaiting("it is copying the queues from " + address)
		if err = m.receiveSnapshot(s, in); err != nil {
			_ = m.folders().Discard() // the next attempt does so too
			m.failedCopies++
		} else {
			m.failedCopies = 0
		}
		return err
	})
	in.took = time.Since(began)
	return in, r, err
}

func (m *Member) receiveSnapshot(s *stream.Stream, in *incoming) (err error) {
	if in.manifest, err = snapshot.ReadManifest(s); err != nil {
		return err
	}
	if in.manifest.Cut.Members == nil {
		return errors.New("the manifest that it sent has no members")
	}
	in.bytes, err = m.folders().Receive(s, in.manifest)
	return err
}

func (in *incoming) String() string {
	return fmt.Sprintf("%s from %s, in %v", human.Bytes(in.bytes), in.from, in.took.Round(time.Millisecond))
}
