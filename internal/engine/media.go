package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// mediaWork is the goroutine that rebuilds damaged queues, writes syncpoints and
// images, and scrubs queue files, in that order of urgency; and what it knows.
type mediaWork struct {
	kick chan struct{}
	// turn is held, as a semaphore, for an image or a recovery. Background work
	// gives way while anyone is waiting for it.
	turn    chan struct{}
	waiting int
	policy  imagePolicy

	// bare is the last cut without its open transactions, which is all that a
	// queue defined after it needs.
	bare      *media.Point
	published map[object.ID]*media.Image // in the manifest
	holder    wal.Holder
	heldFrom  wal.Pos // 0 if no image holds the log

	imageBytes      int64 // of log, since the start
	notBefore       time.Time
	diagnostics     []string
	diagnosticFiles int
	syncpoint       syncpoint
	scrub           scrub
}

// imaging is a queue's part in that.
type imaging struct {
	image *media.Image // nil if the log cannot rebuild the queue
	// Recovery points for its next image: the last cut, and the one at which its
	// present image was taken.
	atCut, earlier *media.Image
	imageBytes     int64 // mediaWork's, when image was taken

	readErrors       int
	lastReadError    time.Time
	rebuilding       bool
	recoveryFailures int
	recoveryErr      error
	recoverAt        time.Time
}

type imagePolicy struct {
	auto            bool
	interval        time.Duration // 0 for OFF
	length          int64         // likewise
	queues, objects bool          // are recoverable
	events          bool
}

func readImagePolicy(d *object.Def) imagePolicy {
	p := imagePolicy{
		interval: time.Duration(min(max(d.Int("IMGINTVL"), 0), 1e8)) * time.Minute, length: max(d.Int("IMGLOGLN"), 0) << 20,
		queues: d.Text("IMGRCOVQ") == "YES", objects: d.Text("IMGRCOVO") == "YES", events: d.Text("LOGGEREV") == "ENABLED",
	}
	p.auto = d.Text("IMGSCHED") == "AUTO" && (p.interval > 0 || p.length > 0)
	return p
}

// Recoverable reports whether the log keeps what it takes to rebuild the object.
func (m *Manager) Recoverable(d *object.Def) bool {
	m.mu.Lock()
	defer m.unlock()
	return m.recoverable(d)
}

func (m *Manager) recoverable(d *object.Def) bool {
	switch {
	case IsTemporary(d):
		return false
	case !m.cfg.linear():
		return m.cfg.syncpoint()
	case d.Kind == object.QLocal && d.Text("IMGRCOVQ") != "QMGR":
		return d.Text("IMGRCOVQ") == "YES"
	case d.Kind == object.QLocal || d.Kind == object.Sub:
		return m.media.policy.queues
	}
	return m.media.policy.objects
}

// adopt makes image the queue's, unless it has been given a later one meanwhile.
func (m *Manager) adopt(q *queue, image *media.Image) {
	if q.image == nil || image.Index >= q.image.Index {
		q.image, q.earlier, q.imageBytes = image, q.atCut, m.media.imageBytes
	}
}

// holdsEarlier reports whether the present image keeps all the log that the earlier
// point needs, which an old transaction's pieces can make more.
func (q *queue) holdsEarlier() bool {
	return q.image != nil && q.earlier != nil && q.earlier.From() >= q.image.From()
}

// hasBelow reports whether an image with that recovery point would need any data.
func (q *queue) hasBelow(image *media.Image) bool {
	for lane, next := range image.Next {
		if l := q.Lane(record.Lane(lane)); l != nil {
			if seq, ok := l.NextLive(0); ok && seq < next {
				return true
			}
		}
	}
	return false
}

// noteCut follows the installing of a cut, and takes the images that cost
// nothing: of a queue that is empty, or has turned over since an earlier cut.
func (m *Manager) noteCut(q *queue, oc *state.ObjectCut, point *media.Point, now int64) {
	if !m.recoverable(q.def) {
		q.image, q.atCut, q.earlier = nil, nil, nil
		return
	}
	q.atCut = media.At(point, oc, now)
	auto := m.media.policy.auto
	switch {
	case m.cfg.syncpoint() || q.rebuilding:
	case q.atCut.Unused() || (auto || q.image == nil) && !q.hasBelow(q.atCut):
		m.adopt(q, q.atCut)
	case !q.holdsEarlier():
		q.earlier = q.atCut
	case auto && !q.hasBelow(q.earlier):
		partial := *q.earlier
		partial.Taken, partial.Time = point.Resume, now
		m.adopt(q, &partial)
	}
}

// catalog is what the manifest of a cut says of media recovery.
func (m *Manager) catalog(cut *state.Cut) media.Catalog {
	c := media.Catalog{Archived: m.log.ArchiveMarks()}
	if m.cfg.linear() || m.cfg.syncpoint() {
		c.Images = map[object.ID]*media.Image{}
		for i := range cut.Objects {
			if q := m.queues[cut.Objects[i].Def.ID]; q != nil && q.image != nil {
				c.Images[q.def.ID] = q.image
			}
		}
	}
	return c
}

// holdMedia keeps the log for the images in the manifest and those in memory. The
// holder is named after the queue that needs the oldest extent.
func (m *Manager) holdMedia() {
	mw := &m.media
	var from wal.Pos
	var oldest *queue
	consider := func(q *queue, image *media.Image) {
		if image == nil {
			return
		}
		// Of two that need the same extent, the one with messages is the one to name.
		at := image.From()
		if from == 0 || at.Extent() < from.Extent() || at.Extent() == from.Extent() && q != nil && (oldest == nil || q.Stored.Bytes > oldest.Stored.Bytes) {
			from, oldest = at, q
		}
	}
	for id, image := range mw.published {
		consider(m.queues[id], image)
	}
	if m.cfg.linear() || m.cfg.syncpoint() {
		for _, q := range m.queues {
			consider(q, q.image)
		}
	}
	before := mw.holder
	mw.holder, mw.heldFrom = wal.Holder{}, from
	if from != 0 {
		mw.holder = wal.Holder{Kind: wal.Media, Name: "a deleted queue"}
		if m.cfg.syncpoint() {
			mw.holder.Name = "the last syncpoint"
		} else if oldest != nil {
			mw.holder.Name = oldest.String()
		}
		m.log.Hold(mw.holder, from)
	}
	if before != mw.holder && before != (wal.Holder{}) {
		m.log.Release(before)
	}
}

// checkpointFreesMedia reports whether only the manifest still has the oldest images.
func (m *Manager) checkpointFreesMedia() bool {
	held := m.media.heldFrom
	for _, q := range m.queues {
		if q.image != nil && q.image.From().Extent() <= held.Extent() {
			return false
		}
	}
	return held != 0
}

// takeFreeImages is for a full disk, whatever IMGSCHED says: a queue that has none of
// the messages of the last cut left needs no log before it. It reports whether that frees any.
func (m *Manager) takeFreeImages() (freed bool) {
	if !m.cfg.linear() {
		return false
	}
	for _, q := range m.queues {
		if q.image != nil && q.atCut != nil && !q.rebuilding && q.image.From().Extent() < q.atCut.From().Extent() && q.image.Index <= q.atCut.Index && !q.hasBelow(q.atCut) {
			m.adopt(q, q.atCut)
			freed = true
		}
	}
	return freed
}

// giveUpOldestImages is the last resort when gets find the log full: draining
// matters more than being able to rebuild a queue that is whole.
func (m *Manager) giveUpOldestImages() bool {
	mw := &m.media
	if mw.heldFrom == 0 || mw.heldFrom.Extent() >= m.logSpace.heldFrom.Extent() || m.cfg.LogRetention == wal.Manual || m.keeper.failure != nil {
		return false
	}
	if m.cfg.LogRetention == wal.Archive && m.log.ArchiveMarks().Below <= mw.heldFrom.Extent() {
		return false
	}
	var pinning []*queue
	for _, q := range m.queues {
		if q.image != nil && q.image.From().Extent() <= mw.heldFrom.Extent() {
			if q.damage != nil || q.rebuilding {
				return false
			}
			pinning = append(pinning, q)
		}
	}
	for _, q := range pinning {
		q.image, q.earlier = nil, nil
	}
	if len(pinning) == 0 {
		return false
	}
	m.reportRarely("images given up", errlog.Entry{
		ID: "KLQ0012W", Text: fmt.Sprintf("The media images of %d queues, among them %v, were given up because the log is full.", len(pinning), pinning[0]),
		Explanation: "This lets gets go on. No message is lost, but those queues cannot be rebuilt from the log until they have new images, which are taken as soon as there is space.",
		Action:      "Free space on the disk that holds " + m.cfg.LogDir + ", and lower IMGLOGLN.",
	})
	return true
}

var errYield = errors.New("more urgent work is waiting")

// withMediaTurn runs fn while no other image or recovery does.
func (m *Manager) withMediaTurn(ctx context.Context, fn func() error) (err error) {
	mw := &m.media
	mw.waiting++
	m.broadcast()
	m.unlocked(func() {
		select {
		case mw.turn <- struct{}{}:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	})
	if mw.waiting--; err != nil {
		return err
	}
	defer func() { <-mw.turn }()
	if m.stopped != nil {
		return m.stopped
	}
	return fn()
}

func (m *Manager) tendMedia() {
	mw := &m.media
	timer := time.NewTimer(0)
	defer timer.Stop()
	m.mu.Lock()
	defer m.unlock()
	for m.stopped == nil {
		var wake time.Time
		_ = m.withMediaTurn(m.serving, func() error { wake = m.mediaStep(); return nil })
		if delay := time.Until(wake); delay > 0 {
			timer.Reset(delay)
			m.unlocked(func() {
				select {
				case <-mw.kick:
				case <-timer.C:
				case <-m.quit:
				}
			})
		}
	}
	m.writeDiagnostics()
}

// mediaStep does the most urgent piece of work, or returns when some will be due.
func (m *Manager) mediaStep() (wake time.Time) {
	mw, now := &m.media, time.Now()
	if m.writeDiagnostics() {
		return now
	}
	due := func(at time.Time) bool {
		if !at.IsZero() && (wake.IsZero() || at.Before(wake)) {
			wake = at
		}
		return !at.IsZero() && !at.After(now)
	}
	if batch, at := m.nextRecovery(now); due(at) {
		m.recoverAutomatically(batch)
		return now
	}
	var err error
	if m.syncpointDue() {
		if !due(latest(now, mw.notBefore)) {
			return wake
		}
		if err = m.takeSyncpoint(); errors.Is(err, reason.ObjectDamaged) {
			if batch, _ := m.nextRecovery(time.Now()); len(batch) > 0 {
				return now // it goes on once that queue is rebuilt
			}
		}
		mw.syncpoint.failure = err
		m.unstall()
		m.broadcast()
	} else if queues, at := m.dueImages(now); !at.IsZero() && due(latest(at, mw.notBefore)) {
		err = m.imageAutomatically(queues)
	} else if due(mw.scrub.at) {
		m.scrubStep()
	} else {
		return wake
	}
	if err != nil && m.stopped == nil && !errors.Is(err, errYield) {
		mw.notBefore = time.Now().Add(retryDelay)
		m.reportRarely("image failed", errlog.Entry{
			ID: "KLQ0011W", Text: "An automatic media image or syncpoint could not be written: " + err.Error(),
			Explanation: "The one before it stays valid, and holds the log. It is tried again.",
			Action:      "Put the fault right before the log's disk fills.",
		})
	}
	return now
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
