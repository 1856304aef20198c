package recovery

import (
	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// images knows, for each queue, from where the log could rebuild it.
type images struct {
	*Parts
	strategy strategy
	queues   map[object.ID]*queue
	// bare is the last cut without its open transactions, which is all that a queue
	// defined after it needs.
	bare  *media.Point
	bytes int64 // of log that images and syncpoints have taken since the start
}

// queue is a queue with its images.
type queue struct {
	*catalog.Queue
	image *media.Image // nil if the log cannot rebuild the queue
	// Recovery points for its next image: the last cut, and the one at which its
	// present image was taken.
	atCut, earlier *media.Image
	imageBytes     int64 // images.bytes, when image was taken
	rebuilding     bool
}

// defined returns the queue if it was known already.
func (im *images) defined(of *catalog.Queue) (known *queue) {
	if known = im.queues[of.Def.ID]; known == nil {
		q := &queue{Queue: of}
		if im.queues[of.Def.ID] = q; im.strategy.keeps(of.Def) {
			im.adopt(q, &media.Image{Point: im.bare, Taken: im.bare.Resume, Time: of.Def.Created})
		}
	}
	return known
}

// restore takes the images of the manifest. Queues defined since keep those that they were given.
func (im *images) restore(manifest *checkpoint.Manifest) {
	for i := range manifest.Cut.Objects {
		id := manifest.Cut.Objects[i].Def.ID
		if q := im.queues[id]; q != nil && q.image != nil {
			q.image = manifest.Media.Images[id]
		}
	}
}

// of returns the queue's image, or nil.
func (im *images) of(id object.ID) *media.Image {
	if q := im.queues[id]; q != nil {
		return q.image
	}
	return nil
}

func (im *images) any(test func(*queue) bool) bool {
	for _, q := range im.queues {
		if test(q) {
			return true
		}
	}
	return false
}

func (im *images) anyLacking() bool {
	return im.any(func(q *queue) bool { return q.image == nil && im.strategy.keeps(q.Def) })
}

// adopt makes image the queue's, unless it has been given a later one meanwhile.
func (im *images) adopt(q *queue, image *media.Image) {
	if q.image == nil || image.Index >= q.image.Index {
		q.image, q.earlier, q.imageBytes = image, q.atCut, im.bytes
	}
}

// installed follows the installing of an object's part of a cut.
func (im *images) installed(oc *state.ObjectCut, point *media.Point, now int64) {
	switch q := im.queues[oc.Def.ID]; {
	case q == nil:
	case im.strategy.keeps(q.Def):
		q.atCut = media.At(point, oc, now)
		im.strategy.installed(q)
	default:
		q.image, q.atCut, q.earlier = nil, nil, nil
	}
}

// catalog is what the manifest of a cut says of media recovery.
func (im *images) catalog(cut *state.Cut) media.Catalog {
	c := media.Catalog{Archived: im.Log.ArchiveMarks(), Images: map[object.ID]*media.Image{}}
	for i := range cut.Objects {
		if id := cut.Objects[i].Def.ID; im.of(id) != nil {
			c.Images[id] = im.of(id)
		}
	}
	return c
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

// imagesAt is for a manifest whose messages, if it has any, are all in the log after it.
func imagesAt(manifest *checkpoint.Manifest, now int64) map[object.ID]*media.Image {
	images, point := map[object.ID]*media.Image{}, manifest.Point()
	for i := range manifest.Cut.Objects {
		if oc := &manifest.Cut.Objects[i]; oc.Def.Kind == object.QLocal || oc.Def.Kind == object.Sub {
			images[oc.Def.ID] = media.At(point, oc, now)
		}
	}
	return images
}
