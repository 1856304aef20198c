package recovery

import (
	"cmp"
	"fmt"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/engine/monitor"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/wal"
)

// holds tells the log what a restart and media recovery need, which frees all before that.
type holds struct {
	*Parts
	images *images
	moved  monitor.Alarm // by a checkpoint
	undo   *undoHolds

	restartFrom  wal.Pos // the oldest that a restart needs
	transactions map[uint64]wal.Holder

	mediaHolder wal.Holder
	mediaFrom   wal.Pos // 0 if no image holds the log
}

// published follows a manifest's becoming durable.
func (h *holds) published(manifest *checkpoint.Manifest) {
	h.Log.SetVersion(record.LevelOf(manifest.Cut.Members))
	h.moved.Ring()
	before := h.transactions
	h.transactions, h.restartFrom = map[uint64]wal.Holder{}, manifest.Resume.Pos
	for _, tx := range manifest.Cut.Open {
		holder, held := before[tx.ID]
		if !held {
			holder = wal.Holder{Kind: wal.Transaction, Name: fmt.Sprintf("transaction %d", tx.ID)}
			if open := h.Txs.Logged(tx.ID); open != nil {
				holder.Name += " of " + open.Owner.String()
			}
		}
		h.Log.Hold(holder, tx.Pieces[0])
		delete(before, tx.ID)
		h.transactions[tx.ID], h.restartFrom = holder, min(h.restartFrom, tx.Pieces[0])
	}
	h.holdImages(h.images.oldest)
	h.Log.Hold(wal.Holder{Kind: wal.Restart}, manifest.Resume.Pos)
	for _, holder := range before {
		h.Log.Release(holder)
	}
}

// holdImages keeps the log for all images, in the manifest or in memory. The holder is
// named after the queue that needs the oldest extent.
func (h *holds) holdImages(oldest oldestImage) {
	if q := oldest.queue; q != nil && h.images.queues[q.Def.ID] == nil {
		oldest.queue = nil
	}
	before := h.mediaHolder
	if h.mediaHolder, h.mediaFrom = (wal.Holder{}), oldest.from; oldest.from != 0 {
		h.mediaHolder = h.images.strategy.mediaHolder(oldest.queue)
		h.Log.Hold(h.mediaHolder, oldest.from)
	}
	if before != h.mediaHolder && before != (wal.Holder{}) {
		h.Log.Release(before)
	}
}

// oldestNeeded is the oldest position that a restart or media recovery needs.
func (h *holds) oldestNeeded() wal.Pos { return min(h.restartFrom, cmp.Or(h.mediaFrom, h.restartFrom)) }

// pin returns the transaction that holds an extent before the current one, or 0.
func (h *holds) pin() (id uint64, from wal.Pos) {
	if id, from = h.Txs.Oldest(); from.Extent() < h.end().Extent() {
		return id, from
	}
	return 0, 0
}

// pinIsUnnamed reports whether the pin is missing from the table of holders. A checkpoint puts
// it there, and spares a restart replaying all it holds.
func (h *holds) pinIsUnnamed() bool {
	id, _ := h.pin()
	_, named := h.transactions[id]
	return id != 0 && !named
}

func (h *holds) checkpointFreesLog() bool {
	from := h.end()
	if id, pos := h.Txs.Oldest(); id != 0 {
		from = min(from, pos)
	}
	return from.Extent() > h.restartFrom.Extent()
}

// needsOldest reports whether the queue's image is among those that hold the oldest extent.
func (h *holds) needsOldest(q *queue) bool {
	return q.image != nil && q.image.From().Extent() <= h.mediaFrom.Extent()
}

// checkpointFreesMedia reports whether only the manifest still has the oldest images.
func (h *holds) checkpointFreesMedia() bool { return h.mediaFrom != 0 && !h.images.any(h.needsOldest) }

// canGiveUpImages reports whether giving up the oldest images would free an extent, and lose no message.
func (h *holds) canGiveUpImages() bool {
	oldest := h.mediaFrom.Extent()
	switch retention := h.Config.LogRetention; {
	case h.mediaFrom == 0 || oldest >= h.restartFrom.Extent() || retention == wal.Manual:
		return false
	case retention == wal.Archive && h.Log.ArchiveMarks().Below <= oldest:
		return false
	}
	inUse := func(q *queue) bool { return h.needsOldest(q) && (q.Damage() != nil || q.rebuilding) }
	return h.images.any(h.needsOldest) && !h.images.any(inUse)
}

func (h *holds) giveUpImages() {
	var given []*queue
	for _, q := range h.images.queues {
		if h.needsOldest(q) {
			q.image, q.earlier, given = nil, nil, append(given, q)
		}
	}
	h.Errors.Rarely("images given up", errlog.Entry{
		ID: "KLQ0012W", Text: fmt.Sprintf("The media images of %d queues, among them %v, were given up because the log is full.", len(given), given[0]),
		Explanation: "This lets gets go on. No message is lost, but those queues cannot be rebuilt from the log until they have new images, which are taken as soon as there is space.",
		Action:      "Free space on the disk that holds " + h.Config.LogDir + ", and lower IMGLOGLN.",
	})
}

// Extents names the file being written, and the oldest that are needed for a restart, for media
// recovery or anything else, and to be archived. The last two are empty where there is no such thing.
type Extents struct {
	CurrentExtent, RestartExtent, MediaExtent, ArchiveExtent string
	MediaBytes                                               int64

	// keepFrom also allows for the archive. MediaExtent must not, since scripts archive up to it.
	keepFrom string
}

func (h *holds) extents(log wal.Status) Extents {
	cfg, oldest := h.Config, h.restartFrom.Extent()
	s := Extents{CurrentExtent: cfg.ExtentFile(log.Current), RestartExtent: cfg.ExtentFile(oldest)}
	if cfg.LogType() != config.Circular {
		oldest = h.undo.oldest(h.oldestNeeded().Extent())
		s.MediaBytes = int64(log.Current-oldest+1) * cfg.ExtentSize()
		if cfg.LogType() == config.Linear {
			oldest = min(oldest, oldestKept(log)) // scripts delete all before it
		}
		s.MediaExtent = cfg.ExtentFile(oldest)
	}
	s.keepFrom = s.MediaExtent
	if log.AwaitingArchive.Extents > 0 {
		s.ArchiveExtent, s.keepFrom = cfg.ExtentFile(log.OldestUnarchived), cfg.ExtentFile(min(oldest, log.OldestUnarchived))
	} else if cfg.LogRetention == wal.Archive {
		s.ArchiveExtent = s.CurrentExtent
	}
	return s
}

// oldestKept is the oldest extent that a standby, a member or any other holder has.
func oldestKept(log wal.Status) uint64 {
	oldest := log.Current
	if len(log.Holds) > 0 {
		oldest = min(oldest, log.Holds[0].From.Extent())
	}
	return max(oldest, log.Oldest)
}
