package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// linear keeps an image of each recoverable queue, and all the log since.
type linear struct {
	imaged
	media     *mediaWorker
	policy    imagePolicy
	announced announced
}

func newLinear(r *Recovery) strategy { return &linear{imaged: newImaged(r), media: r.media} }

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

// A queue under nearlyEmpty is imaged in half the usual time, since it costs so little.
const nearlyEmpty = 16 << 10

func (l *linear) keeps(d *object.Def) bool {
	switch {
	case catalog.IsTemporary(d):
		return false
	case d.Kind == object.QLocal && d.Text("IMGRCOVQ") != "QMGR":
		return d.Text("IMGRCOVQ") == "YES"
	case d.Kind == object.QLocal || d.Kind == object.Sub:
		return l.policy.queues
	}
	return l.policy.objects
}

// defined has a checkpoint follow a change in what is recoverable, or how often it is imaged.
func (l *linear) defined(def *object.Def, q *queue) {
	if def.Kind == object.QMgr {
		// A standby's definitions are those of its source, whose log may need no schedule.
		if !l.State.Sites.Serves() && !config.HasImageSchedule(def) {
			def = def.With(config.ImageSchedule(l.Config.ImageLogMB()))
		}
		l.policy = readImagePolicy(def)
	}
	if def.Kind == object.QMgr || q != nil && l.keeps(def) != (q.image != nil || q.atCut != nil) {
		l.checkpoints.schedule(space.ReclaimDelay)
	}
}

// installed takes the images that cost nothing: of a queue that is empty, or has turned
// over since an earlier cut.
func (l *linear) installed(q *queue) {
	switch auto := l.policy.auto; {
	case q.rebuilding:
	case q.atCut.Unused() || (auto || q.image == nil) && !q.hasBelow(q.atCut):
		l.images.adopt(q, q.atCut)
	case !q.holdsEarlier():
		q.earlier = q.atCut
	case auto && !q.hasBelow(q.earlier):
		partial := *q.earlier
		partial.Taken, partial.Time = q.atCut.Resume, q.atCut.Time
		l.images.adopt(q, &partial)
	}
}

// hasFreeImage is true, whatever IMGSCHED says, of a queue that has none of the messages of
// the last cut left, and so needs no log before it.
func (q *queue) hasFreeImage() bool {
	return q.image != nil && q.atCut != nil && !q.rebuilding &&
		q.image.From().Extent() < q.atCut.From().Extent() && q.image.Index <= q.atCut.Index && !q.hasBelow(q.atCut)
}

func (l *linear) describe(s *space.Shortage) {
	s.HasFreeImages = s.GrowthRefused && l.images.any((*queue).hasFreeImage)
}

func (l *linear) takeFreeImages() {
	for q := range l.images.all() {
		if q.hasFreeImage() {
			l.images.adopt(q, q.atCut)
		}
	}
}

func (l *linear) record(ctx context.Context, ids []object.ID) (failed error) {
	before := l.announced.logged
	for _, id := range ids {
		if q := l.images.queues[id]; q != nil && q.atCut != nil {
			failed = errors.Join(failed, l.takeWholeImage(ctx, q))
		}
		if err := cmp.Or(l.Monitor.Stopped(), ctx.Err()); err != nil {
			return err
		}
	}
	failed = errors.Join(failed, l.checkpoints.now(ctx))
	if l.announced.logged == before { // scripts take an image and then read the error log, which may have been emptied
		l.announced.loggedAt = time.Time{}
		l.announce()
	}
	return failed
}

func (l *linear) dueWork(now time.Time) (at time.Time, work func() error) {
	var due []*queue
	for q := range l.images.all() {
		when := l.imageDueAt(q, now)
		if at = earliest(at, when); !when.IsZero() && !when.After(now) {
			due = append(due, q)
		}
	}
	return at, func() error { return l.imageAutomatically(due) }
}

func (l *linear) imageDueAt(q *queue, now time.Time) (at time.Time) {
	switch {
	case q.atCut == nil || q.Usable() != nil:
		return at
	case q.image == nil && l.Budget.Disk.LogFree() < q.Stored.Bytes+2*l.Config.ExtentSize():
		l.Budget.Disk.WantLook(now)
		return now.Add(10 * space.RetryDelay)
	case q.image == nil:
		return now
	case !l.policy.auto || q.image.From().Extent() == l.end().Extent():
		return at
	}
	// Each queue has its own share of the targets, so images drift apart.
	percent := 100 - int64(q.Def.ID*37%25)
	if q.Stored.Bytes < nearlyEmpty {
		percent /= 2
	}
	written := l.Config.LogBetween(q.image.Taken, l.end()) - (l.images.bytes - q.imageBytes)
	switch {
	case l.policy.length > 0 && written*100 >= l.policy.length*percent:
		return now
	case l.policy.interval > 0 && written > 2*vfs.PageSize:
		return time.UnixMilli(q.image.Time).Add(l.policy.interval / 100 * time.Duration(percent))
	}
	return at
}

func (l *linear) imageAutomatically(queues []*queue) error {
	if time.Since(l.checkpoints.Last) > space.ReclaimDelay {
		if err := l.checkpoints.now(l.Monitor.Serving()); err != nil {
			return err
		}
	}
	defer l.checkpoints.schedule(space.RetryDelay / 10) // which is what frees the log
	for _, q := range queues {
		now := time.Now()
		if at := l.imageDueAt(q, now); at.IsZero() || at.After(now) {
			continue
		}
		point := q.atCut
		// An earlier point keeps more log, which is worth it if it halves the image.
		if q.holdsEarlier() && q.earlier.Index > q.image.Index && 2*q.bytesBelow(q.earlier) <= q.bytesBelow(point) {
			point = q.earlier
		}
		w := l.newWriter(l.Monitor.Serving(), min(pacedPiece, l.Budget.Log.Piece()))
		w.yields, w.rested = l.media.hasUrgentWork, now
		if err := l.takeImage(w, q, point); err != nil && q.Damage() == nil {
			return err
		}
	}
	return nil
}

// announced is what operators have been told of the extents.
type announced struct {
	event               [4]string
	logged              [2]string
	counts              [3]uint64
	loggedAt, countedAt time.Time
}

// repeatExtents is IBM MQ's time between checkpoints, at each of which it names the oldest extents again.
const repeatExtents = 30 * time.Minute

// announce tells of changes in the extents of a linear log.
func (l *linear) announce() {
	log, cfg := l.Log.Status(), l.Config
	s, a := l.holds.extents(log), &l.announced
	l.sampleLogUse()
	if names := [2]string{s.RestartExtent, s.keepFrom}; names != a.logged || time.Since(a.loggedAt) >= repeatExtents {
		a.logged, a.loggedAt = names, time.Now()
		restart, media := errlog.OldestExtents(cfg.Name, s.RestartExtent, s.keepFrom)
		if cfg.LogRetention == wal.Manual {
			media.Action = "Extents before " + s.keepFrom + " are needed for nothing, and may be archived or deleted."
		}
		l.Errors.Report(restart)
		l.Errors.Report(media)
	}
	counts := [3]uint64{log.ExtentsCreated, log.ExtentsReused, log.ExtentsDeleted}
	if counts != a.counts && (l.Monitor.Stopped() != nil || time.Since(a.countedAt) >= errlog.RepeatInterval) {
		a.counts, a.countedAt = counts, time.Now()
		l.Errors.Report(errlog.Entry{ID: "AMQ7490I", Text: fmt.Sprintf("Since the start, %d log extents have been created, %d reused and %d deleted.", counts[0], counts[1], counts[2])})
	}
	names := [4]string{s.CurrentExtent, s.RestartExtent, s.MediaExtent, s.ArchiveExtent}
	if !l.policy.events || l.Commits.Following() {
		a.event = [4]string{}
	} else if names != a.event {
		data := map[string]any{"currentLogExtentName": names[0], "restartLogExtentName": names[1], "mediaLogExtentName": names[2], "logPath": cfg.LogDir}
		if s.ArchiveExtent != "" {
			data["archiveLogExtentName"] = s.ArchiveExtent
		}
		if l.PutLoggerEvent(data) {
			a.event = names
		}
	}
}
