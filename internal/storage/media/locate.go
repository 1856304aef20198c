package media

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/base/bulk"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// ErrIncomplete means that the log lacks a message that its image promised.
var ErrIncomplete = errors.New("the log does not hold all of the queue's messages")

// Target is a queue to rebuild.
type Target struct {
	Queue object.ID
	Image *Image
	// Next is each lane's next sequence after entry Index, of Term. Numbering the puts must arrive there.
	Index, Term uint64
	Next        state.Sequences
	// Runs are those to rebuild, in order of lane and sequence.
	Runs []*Run
}

// Run is a run to rebuild, and where Locate found its messages.
type Run struct {
	state.Run
	Members state.Frozen // of its lane

	images []wal.Part // each is ImageData in itself
	puts   []put
	reader *replay.Reader // shared by all runs, since one entry may have puts for each
}

type put struct {
	pos wal.Pos
	op  uint32
	seq uint64
}

// Lane is the run's lane.
func (r *Run) Lane() record.Lane { return record.Lane(r.Ref.Lane) }

func (r *Run) wants(key record.Key) bool {
	return r.Lane() == key.Lane && r.Ref.First <= key.Seq && key.Seq <= r.Ref.Last && r.Members.Has(key.Seq)
}

// Locate reads the log once for each recovery point among the targets, and notes
// where their messages are. It keeps positions, not contents. All have the same Index.
func Locate(ctx context.Context, log *wal.Log, targets []*Target) error {
	scans, reader := map[*Point]*scan{}, replay.NewReader(log)
	for _, t := range targets {
		for _, r := range t.Runs {
			r.reader = reader
		}
		s := scans[t.Image.Point]
		if s == nil {
			s = &scan{point: t.Image.Point, span: replay.Span{After: t.Image.Index, Through: t.Index, Term: t.Term}, targets: map[object.ID]*Target{}, follower: state.NewFollower()}
			scans[s.point] = s
		}
		s.targets[t.Queue] = t
		s.follower.Number(t.Queue, t.Image.Next)
	}
	for _, s := range scans {
		if err := s.read(ctx, log); err != nil {
			return err
		}
	}
	for _, t := range targets {
		reached, _ := scans[t.Image.Point].follower.Next(t.Queue)
		for lane, next := range t.Next {
			if at := max(reached[lane], 1); at != max(next, 1) {
				return fmt.Errorf("%w: its puts to lane %d end at sequence %d, not %d", ErrIncomplete, lane, at, next)
			}
		}
	}
	return nil
}

type scan struct {
	point    *Point
	span     replay.Span
	targets  map[object.ID]*Target
	follower *state.Follower
}

func (s *scan) read(ctx context.Context, log *wal.Log) error {
	if err := s.follower.Reopen(s.point.Open, replay.NewReader(log).Entry); err != nil {
		return err
	}
	var entry record.Entry
	return replay.Committed(log, s.point.Resume, s.span, func(rec wal.Record) error {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case record.Type(rec.Type) == record.ImageData:
			return s.addImaged(&rec)
		case rec.Index != 0:
			if err := replay.Decode(log, &rec, &entry); err != nil {
				return err
			}
			s.addPuts(s.follower.Follow(&entry, rec.Pos).Committed)
		}
		return nil
	})
}

// wanting returns the run that wants the message, or nil.
func (s *scan) wanting(queue object.ID, key record.Key) *Run {
	t := s.targets[queue]
	if t == nil {
		return nil
	}
	i, _ := slices.BinarySearchFunc(t.Runs, key, func(r *Run, key record.Key) int {
		return cmp.Or(cmp.Compare(r.Lane(), key.Lane), cmp.Compare(r.Ref.Last, key.Seq))
	})
	if i < len(t.Runs) && t.Runs[i].wants(key) {
		return t.Runs[i]
	}
	return nil
}

// addImaged gives each run only its own stretch, since a record may have those of many.
func (s *scan) addImaged(rec *wal.Record) error {
	var run *Run
	var start, end int
	endStretch := func() {
		if run != nil {
			run.images = append(run.images, rec.Part(start, end))
		}
	}
	err := record.LocateImageData(rec.Version, rec.Payload, func(item *record.ImageItem, from, to int) {
		if r := s.wanting(item.Queue, item.Key); r != nil {
			if r != run {
				endStretch()
				run, start = r, from
			}
			end = to
		}
	})
	endStretch()
	return err
}

func (s *scan) addPuts(committed []state.LoggedOp) {
	for i := range committed {
		if op := &committed[i]; op.Kind == record.Put {
			if r := s.wanting(op.Queue, op.Key); r != nil {
				r.puts = append(r.puts, put{op.At.Pos, op.At.Number, op.Seq})
			}
		}
	}
}

// Load returns the live messages of a run that Locate has seen, in order. It
// fails unless they add up to exactly what the manifest says of the run. Runs that
// were located together must be loaded one at a time.
func (r *Run) Load(log *wal.Log) ([]record.ImageItem, error) {
	var items []record.ImageItem
	have := map[uint64]bool{}
	var size int64
	add := func(item record.ImageItem) {
		if !have[item.Seq] {
			have[item.Seq] = true
			item.Message.Content = bulk.Append(nil, item.Message.Content)
			items, size = append(items, item), size+int64(len(item.Message.Content))
		}
	}
	for _, p := range r.puts {
		m, err := r.reader.Put(p.pos, p.op)
		if err != nil {
			return nil, err
		}
		add(record.ImageItem{Queue: object.ID(r.Ref.Queue), Key: record.Key{Lane: r.Lane(), Seq: p.seq}, Message: m})
	}
	for _, part := range r.images {
		payload, err := log.ReadPart(part)
		if err == nil {
			err = record.ReadImageData(record.Version, payload, func(item *record.ImageItem) {
				if uint64(item.Queue) == r.Ref.Queue && r.wants(item.Key) {
					add(*item)
				}
			})
		}
		if err != nil {
			return nil, err
		}
	}
	if len(items) != int(r.Live) || size != r.LiveBytes {
		return nil, fmt.Errorf("%w: it has %d of %d from sequence %d on, and %d of their %d bytes", ErrIncomplete, len(items), r.Live, r.Ref.First, size, r.LiveBytes)
	}
	slices.SortFunc(items, func(a, b record.ImageItem) int { return cmp.Compare(a.Seq, b.Seq) })
	return items, nil
}
