package recovery

import (
	"context"
	"errors"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// strategy is all that differs between the types of log.
type strategy interface {
	// keeps reports whether the log keeps what it takes to rebuild the object, and whyNot
	// explains a false answer.
	keeps(*object.Def) bool
	whyNot(*object.Def) error
	// noImage explains a damaged queue's lack of an image: as a sentence, and as a cause.
	noImage() (sentence string, cause error)
	// rebuildsUnasked is false if a damaged queue is left for the operator.
	rebuildsUnasked() bool

	// resume follows the replay, without the lock, and awaitReady ends the start.
	resume() error
	awaitReady(context.Context) error

	// defined follows a definition. q is nil unless it changes a queue that was there.
	defined(def *object.Def, q *queue)
	// installed follows a queue's getting the runs of a cut.
	installed(q *queue)
	// announce follows a change in the extents, or in those that are needed.
	announce()

	// dueWork returns when images are next to be written, or the zero time, and how.
	dueWork(now time.Time) (at time.Time, work func() error)
	// record gives those queues images of the checkpoint that has just been taken.
	record(ctx context.Context, ids []object.ID) error
	// mediaHolder names what holds the log for images, given the queue that needs the oldest.
	mediaHolder(oldest *queue) wal.Holder

	// describe adds to a shortage what this type of log can do about it, and whyFull may
	// replace the explanation of one that nothing helps.
	describe(*space.Shortage)
	whyFull(advice string, cause error) (string, error)
	// takeFreeImages takes those that need no data, when the log or a disk is full.
	takeFreeImages()
	// leaveExtent gives up the rest of an extent that has been lost, if the log can.
	leaveExtent() error
}

var logTypes = map[string]struct {
	layout   space.Layout
	strategy func(*Recovery) strategy
}{
	config.Circular:  {space.Circular{}, func(r *Recovery) strategy { return newCircular(r) }},
	config.Linear:    {space.Linear{}, newLinear},
	config.Syncpoint: {space.Syncpoint{}, newSyncpoints},
}

// Limits describes the log to a Budget.
func (f *Files) Limits() space.Limits {
	c := f.Config
	primary, total := f.Log.Capacity()
	return space.Limits{
		Name: c.Name, DataDir: c.DataDir, LogDir: c.LogDir, Layout: logTypes[c.LogType()].layout,
		ExtentSize: c.ExtentSize(), Extents: c.LogPrimaryFiles + c.LogSecondaryFiles, Primary: primary, Total: total,
		BufferSize: int64(c.LogBufferPages) * vfs.PageSize, TailMemory: c.TailMemory, CheckpointRecords: c.CheckpointRecords,
	}
}

// circular keeps only what a restart needs, and so has no images. The other types begin from it.
type circular struct {
	*Parts
	room      *roomMaker
	rebuilder *rebuilder
}

func newCircular(r *Recovery) circular { return circular{r.Parts, r.room, r.rebuilder} }

func (circular) keeps(*object.Def) bool { return false }

func (c circular) whyNot(*object.Def) error {
	return reason.NotSupported.Errorf("queue manager %s has a circular log, which keeps no media images; change that with `keelq log migrate --log-type linear`", c.Config.Name)
}

func (circular) noImage() (string, error) {
	return "A circular log cannot rebuild it.", errors.New("a circular log keeps no media images")
}

func (c circular) rebuildsUnasked() bool { return !c.Config.NoAutoRecover }

// awaitReady waits only briefly for damaged queues, since the others could be serving.
func (c circular) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	c.rebuilder.awaitAtStart(ctx)
	return nil
}

func (circular) resume() error                                      { return nil }
func (circular) defined(*object.Def, *queue)                        {}
func (circular) installed(*queue)                                   {}
func (c circular) announce()                                        { c.sampleLogUse() }
func (circular) dueWork(time.Time) (time.Time, func() error)        { return time.Time{}, nil }
func (circular) record(context.Context, []object.ID) error          { return nil }
func (circular) describe(*space.Shortage)                           {}
func (circular) whyFull(advice string, cause error) (string, error) { return advice, cause }
func (circular) takeFreeImages()                                    {}
func (c circular) leaveExtent() error                               { return c.room.advance() }

func (circular) mediaHolder(oldest *queue) wal.Holder {
	if oldest == nil {
		return wal.Holder{Kind: wal.Media, Name: "a deleted queue"}
	}
	return wal.Holder{Kind: wal.Media, Name: oldest.String(), Object: uint64(oldest.Def.ID)}
}

// imaged is what the types with images have in common.
type imaged struct {
	circular
	images      *images
	holds       *holds
	damage      *damage
	checkpoints *checkpointer
}

func newImaged(r *Recovery) imaged {
	return imaged{newCircular(r), r.images, r.holds, r.damage, r.checkpoints}
}

func (imaged) whyNot(d *object.Def) error {
	return reason.NotSupported.Errorf("%v %s is not recoverable, so it has no media image; see IMGRCOVQ on the queue, and IMGRCOVQ and IMGRCOVO on the queue manager", d.Kind, d.Name)
}

func (imaged) noImage() (string, error) {
	return "It has no media image, so the log cannot rebuild it.", errNoImage
}
