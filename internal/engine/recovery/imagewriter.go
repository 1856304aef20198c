package recovery

import (
	"context"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// An automatic image writes pacedPiece at a time, and while there is other work rests
// pacedRest times as long as reading and writing that took.
const (
	pacedPiece = 256 << 10
	pacedRest  = 6
)

// takeImage copies to the log the live messages from before point. The old image
// stays until this one is durable, and checkpoints go on meanwhile.
func (l imaged) takeImage(w *imageWriter, q *queue, point *media.Image) error {
	if err := q.Damage(); err != nil {
		return err
	}
	image, imageBytes := *point, l.images.bytes
	image.Taken, image.Time = l.end(), time.Now().UnixMilli()
	holder := wal.Holder{Kind: wal.Media, Name: "the image being taken of " + q.String(), Object: uint64(q.Def.ID)}
	l.Log.Hold(holder, image.From())
	defer l.Log.Release(holder)

	began := time.Now()
	err := w.copyQueue(q.Queue, &image, record.Key{})
	if err == nil {
		l.Monitor.Unlocked(func() { err = w.flush() })
	}
	if err == nil && q.atCut != nil {
		l.Meter.Image.Add(time.Since(began))
		l.images.adopt(q, &image)
		q.imageBytes = imageBytes
		if from := l.holds.mediaFrom; from == 0 || image.From().Extent() < from.Extent() {
			l.holds.holdImages(oldestImage{image.From(), q})
		}
	}
	return err
}

// takeWholeImage is takeImage at full speed, from the last cut.
func (l imaged) takeWholeImage(ctx context.Context, q *queue) error {
	return l.takeImage(l.newWriter(ctx, l.Budget.Log.Piece()), q, q.atCut)
}

// imageWriter packs messages into ImageData records.
type imageWriter struct {
	*Parts
	images *images
	damage *damage
	ctx    context.Context
	piece  int
	admit  func(r *space.Request, size int) error
	// yields, if not nil, makes the writer rest between pieces, and give up once it is true.
	yields   func() bool
	rested   time.Time        // when work on the present piece began
	progress *media.Syncpoint // if not nil, follows what is durable
	pending  media.Syncpoint

	payload []byte
	err     error
}

// newWriter returns one whose records are admitted like puts.
func (l imaged) newWriter(ctx context.Context, piece int) *imageWriter {
	admit := func(r *space.Request, size int) error { return l.Budget.Admit(r, nil, size) }
	return &imageWriter{Parts: l.Parts, images: l.images, damage: l.damage, ctx: ctx, piece: piece, admit: admit}
}

// copyQueue adds the queue's live messages that are after `after` and below the
// image's point. They are all in runs, since the point is an installed cut.
func (w *imageWriter) copyQueue(q *catalog.Queue, image *media.Image, after record.Key) error {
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
			item := record.ImageItem{Queue: q.Def.ID}
			var err error
			w.Monitor.Unlocked(func() {
				wanted := func(s uint64) bool { return s >= seq && s < end && members.Has(s) }
				err = w.Segments.Scan(&run.Ref, wanted, func(e segment.Entry, msg *message.Message) error {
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
				if err = w.damage.readFailed(q, err); !errors.Is(err, monitor.ErrLookAgain) {
					return err
				}
			}
		}
	}
	return nil
}

// add and flush need no lock.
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
	w.Monitor.Lock()
	defer w.Monitor.Unlock()
	index := w.State.Index
	if _, w.err = w.Pipeline.LogUnnumbered(w.ctx, w.admit, record.ImageData, w.payload); w.err != nil {
		return w.err
	}
	if p := w.progress; p != nil {
		p.Queue, p.Key, p.Messages, p.Bytes = w.pending.Queue, w.pending.Key, p.Messages+w.pending.Messages, p.Bytes+w.pending.Bytes
		w.pending = media.Syncpoint{}
	}
	w.images.bytes += int64(len(w.payload)) + vfs.PageSize/2
	w.payload = w.payload[:0]
	if w.yields == nil {
		return nil
	}
	if w.State.Index != index || w.Pipeline.Busy() {
		w.Monitor.Sleep(nil, w.Monitor.Serving().Done(), time.Now().Add(min(pacedRest*time.Since(w.rested), space.RetryDelay)))
	}
	if w.rested = time.Now(); w.yields() {
		w.err = errYield
	}
	return w.err
}
