package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

const (
	// An automatic image writes pacedPiece at a time, and while there is other
	// work rests pacedRest times as long as reading and writing that took.
	pacedPiece = 256 << 10
	pacedRest  = 4
	// A queue under nearlyEmpty is imaged in half the usual time, since it costs so little.
	nearlyEmpty = 16 << 10
)

// RecordImages takes a full media image of each object, and returns when the
// manifest has them all. Objects without messages are whole in every manifest.
func (m *Manager) RecordImages(ctx context.Context, ids []object.ID) error {
	m.mu.Lock()
	defer m.unlock()
	for _, id := range ids {
		if o := m.state.Object(id); o != nil && !m.recoverable(o.Def) {
			return m.notRecoverable(o.Def)
		}
	}
	return m.withMediaTurn(ctx, func() error {
		if err := m.checkpointNow(ctx); err != nil || m.cfg.syncpoint() {
			return err // a syncpoint log has an image of everything at all times
		}
		var failed error
		for _, id := range ids {
			if q := m.queues[id]; q != nil && q.atCut != nil {
				failed = errors.Join(failed, m.takeImage(&imageWriter{m: m, ctx: ctx, piece: m.logSpace.piece}, q, q.atCut))
			}
			if err := cmp.Or(m.stopped, ctx.Err()); err != nil {
				return err
			}
		}
		return errors.Join(failed, m.checkpointNow(ctx))
	})
}

func (m *Manager) notRecoverable(d *object.Def) error {
	switch {
	case IsTemporary(d):
		return reason.NotSupported.Errorf("%v %s is temporary, and is never logged", d.Kind, d.Name)
	case m.cfg.replicated():
		return reason.NotSupported.Errorf("queue manager %s is a group, which needs no media images: a damaged queue is repaired from the other members", m.cfg.Name)
	case !m.cfg.linear():
		return reason.NotSupported.Errorf("queue manager %s has a circular log, which keeps no media images; change that with `keelq log migrate --log-type linear`", m.cfg.Name)
	}
	return reason.NotSupported.Errorf("%v %s is not recoverable, so it has no media image; see IMGRCOVQ on the queue, and IMGRCOVQ and IMGRCOVO on the queue manager", d.Kind, d.Name)
}

// dueImages returns the queues that are due now, or else when the first will be.
func (m *Manager) dueImages(now time.Time) (due []*queue, at time.Time) {
	if !m.cfg.linear() {
		return nil, at
	}
	for _, q := range m.queues {
		when := m.imageDueAt(q, now)
		if when.IsZero() {
			continue
		}
		if at.IsZero() || when.Before(at) {
			at = when
		}
		if !when.After(now) {
			due = append(due, q)
		}
	}
	return due, at
}

func (m *Manager) imageDueAt(q *queue, now time.Time) (at time.Time) {
	policy, end := &m.media.policy, m.pipeline.resume.Pos
	switch {
	case q.atCut == nil || q.damage != nil || q.deleted:
		return at
	case q.image == nil && m.diskSpace.log.Free < q.Stored.Bytes+2*m.cfg.extentSize():
		m.diskSpace.checkNow = m.diskSpace.checkNow || now.After(m.diskSpace.checkAt)
		signal(m.keeper.kick)
		return now.Add(10 * retryDelay)
	case q.image == nil:
		return now
	case !policy.auto || q.image.From().Extent() == end.Extent():
		return at
	}
	// Each queue has its own share of the targets, so images drift apart.
	percent := 100 - int64(q.def.ID*37%25)
	if q.Stored.Bytes < nearlyEmpty {
		percent /= 2
	}
	taken := q.image.Taken
	written := int64(end.Extent()-taken.Extent())*m.cfg.extentSize() + end.Offset() - taken.Offset() - (m.media.imageBytes - q.imageBytes)
	switch {
	case policy.length > 0 && written*100 >= policy.length*percent:
		return now
	case policy.interval > 0 && written > 2*vfs.PageSize:
		return time.UnixMilli(q.image.Time).Add(policy.interval / 100 * time.Duration(percent))
	}
	return at
}

func (m *Manager) imageAutomatically(queues []*queue) error {
	if time.Since(m.keeper.last) > reclaimDelay {
		if err := m.checkpointNow(m.serving); err != nil {
			return err
		}
	}
	defer m.scheduleCheckpoint(retryDelay / 10) // which is what frees the log
	for _, q := range queues {
		now := time.Now()
		if at := m.imageDueAt(q, now); at.IsZero() || at.After(now) {
			continue
		}
		point := q.atCut
		// An earlier point keeps more log, which is worth it if it halves the image.
		if q.holdsEarlier() && q.earlier.Index > q.image.Index && 2*q.bytesBelow(q.earlier) <= q.bytesBelow(point) {
			point = q.earlier
		}
		w := &imageWriter{m: m, ctx: m.serving, piece: min(pacedPiece, m.logSpace.piece), paced: true, rested: now}
		if err := m.takeImage(w, q, point); err != nil && q.damage == nil {
			return err
		}
	}
	return nil
}

// bytesBelow estimates the data of an image with that recovery point.
func (q *queue) bytesBelow(image *media.Image) (bytes int64) {
	for lane, next := range image.Next {
		l := q.Lane(record.Lane(lane))
		if l == nil {
			continue
		}
		first, _ := l.NextLive(0)
		for _, run := range l.Runs() {
			if from := max(first, run.Ref.First); from < next {
				bytes += int64(float64(run.LiveBytes) * float64(min(next, run.Ref.Last+1)-from) / float64(run.Ref.Last+1-from))
			}
		}
	}
	return bytes
}

// takeImage copies to the log the live messages from before point. The old image
// stays until this one is durable, and checkpoints go on meanwhile.
func (m *Manager) takeImage(w *imageWriter, q *queue, point *media.Image) error {
	if q.damage != nil {
		return q.damage
	}
	image, imageBytes := *point, m.media.imageBytes
	image.Taken, image.Time = m.pipeline.resume.Pos, time.Now().UnixMilli()
	holder := wal.Holder{Kind: wal.Media, Name: imageHolderPrefix + q.String()}
	m.log.Hold(holder, image.From())
	defer m.log.Release(holder)

	began := time.Now()
	err := w.copyQueue(q, &image, record.Key{})
	if err == nil {
		m.unlocked(func() { err = w.flush() })
	}
	if err == nil && q.atCut != nil {
		m.stats.image.Add(time.Since(began))
		m.adopt(q, &image)
		q.imageBytes = imageBytes
		if m.media.heldFrom == 0 || image.From() < m.media.heldFrom {
			m.holdMedia()
		}
	}
	return err
}

// imageWriter packs messages into ImageData records.
type imageWriter struct {
	m      *Manager
	ctx    context.Context
	piece  int
	paced  bool
	rested time.Time // when work on the present piece began
	// reserved records use the room that is kept for the syncpoint.
	reserved bool
	progress *media.Syncpoint // if not nil, follows what is durable
	pending  media.Syncpoint

	payload []byte
	err     error
}

// copyQueue adds the queue's live messages that are after `after` and below the
// image's point. They are all in runs, since the point is an installed cut.
func (w *imageWriter) copyQueue(q *queue, image *media.Image, after record.Key) error {
	m := w.m
	for id := after.Lane; id <= record.Waiting; id++ {
		l, from, end := q.Lane(id), uint64(0), image.Next[id]
		if id == after.Lane {
			from = after.Seq + 1
		}
		for l != nil {
			seq, ok := l.NextLive(from)
			if !ok || seq >= end {
				break
			}
			run, members := l.RunFrom(seq), l.Members()
			item := record.ImageItem{Queue: q.def.ID}
			var err error
			m.unlocked(func() {
				wanted := func(s uint64) bool { return s >= seq && s < end && members.Has(s) }
				err = m.segments.Scan(&run.Ref, wanted, func(e segment.Entry, msg *message.Message) error {
					item.Key, item.Message, from = record.Key{Lane: id, Seq: e.Seq}, *msg, e.Seq+1
					return w.add(&item)
				})
			})
			switch {
			case w.err != nil:
				return w.err
			case err == nil:
				from = run.Ref.Last + 1
			case l.RunFrom(run.Ref.First) == run:
				if err = m.readFailed(q, err); !errors.Is(err, errLookAgain) {
					return err
				}
			}
		}
	}
	return nil
}

// add and flush need no mutex.
func (w *imageWriter) add(item *record.ImageItem) error {
	if len(item.Message.Content) > w.piece && w.flush() != nil {
		return w.err
	}
	w.pending = media.Syncpoint{Queue: item.Queue, Key: item.Key, Messages: w.pending.Messages + 1, Bytes: w.pending.Bytes + int64(len(item.Message.Content))}
	if w.payload = item.Append(w.payload); len(w.payload) >= w.piece {
		return w.flush()
	}
	return nil
}

func (w *imageWriter) flush() error {
	if len(w.payload) == 0 || w.err != nil {
		return w.err
	}
	m := w.m
	m.mu.Lock()
	defer m.unlock()
	index := m.state.Index
	if _, w.err = m.logLocal(w.ctx, w.reserved, record.ImageData, w.payload); w.err != nil {
		return w.err
	}
	if p := w.progress; p != nil {
		p.Queue, p.Key, p.Messages, p.Bytes = w.pending.Queue, w.pending.Key, p.Messages+w.pending.Messages, p.Bytes+w.pending.Bytes
		w.pending = media.Syncpoint{}
	}
	m.media.imageBytes += int64(len(w.payload)) + vfs.PageSize/2
	w.payload = w.payload[:0]
	if !w.paced {
		return nil
	}
	if m.state.Index != index || m.pipeline.busy() {
		rest := time.NewTimer(min(pacedRest*time.Since(w.rested), retryDelay))
		defer rest.Stop()
		m.unlocked(func() {
			select {
			case <-rest.C:
			case <-m.quit:
			}
		})
	}
	w.rested = time.Now()
	if _, at := m.nextRecovery(time.Now()); m.media.waiting > 0 || !at.IsZero() && !at.After(time.Now()) {
		w.err = errYield
	}
	return w.err
}

// logLocal appends local records, waits until they are durable, and returns their
// positions. They are admitted like puts, unless their room is reserved.
func (m *Manager) logLocal(ctx context.Context, reserved bool, t record.Type, payloads ...[]byte) ([]wal.Pos, error) {
	positions, left := make([]wal.Pos, len(payloads)), 0
	var failure error
	for i, payload := range payloads {
		a := admission{m: m}
		err := a.await(ctx, func() error {
			if err := cmp.Or(m.stopped, ctx.Err()); err != nil {
				return err
			}
			if reserved {
				return m.takeSyncpointRoom(len(payload))
			}
			return a.room(nil, len(payload))
		})
		if failure = cmp.Or(failure, err); failure != nil {
			break
		}
		left++
		p := &pending{entry: record.Entry{Type: t}, local: [][]byte{payload}}
		p.settled = func(err error) { positions[i], left, failure = p.pos, left-1, cmp.Or(failure, err) }
		m.append(p)
	}
	for left > 0 {
		_ = m.wait(context.Background(), nil) // the log ends the wait, by writing or by failing
	}
	return positions, failure
}
