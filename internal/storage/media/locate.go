package media

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// ErrIncomplete means that the log lacks a message that its image promised.
var ErrIncomplete = errors.New("the log does not hold all of the queue's messages")

// Target is a queue to rebuild.
type Target struct {
	Queue object.ID
	Image *Image
	// Next is each lane's next sequence after entry Index. Numbering the puts must arrive there.
	Index uint64
	Next  [len(Image{}.Next)]uint64
	// Runs are those to rebuild, in order of lane and sequence.
	Runs []*Run

	next [len(Image{}.Next)]uint64
}

// Run is a run to rebuild, and where Locate found its messages.
type Run struct {
	state.Run
	Members state.Frozen // of its lane

	images []wal.Pos
	puts   []put
}

type put struct {
	pos wal.Pos
	op  int
	seq uint64
}

// wanting returns the run that wants the message, or nil.
func (t *Target) wanting(key record.Key) *Run {
	i, _ := slices.BinarySearchFunc(t.Runs, key, func(r *Run, key record.Key) int {
		return cmp.Or(cmp.Compare(r.Lane(), key.Lane), cmp.Compare(r.Ref.Last, key.Seq))
	})
	if i < len(t.Runs) && t.Runs[i].wants(key) {
		return t.Runs[i]
	}
	return nil
}

// Lane is the run's lane.
func (r *Run) Lane() record.Lane { return record.Lane(r.Ref.Lane) }

func (r *Run) wants(key record.Key) bool {
	return r.Lane() == key.Lane && r.Ref.First <= key.Seq && key.Seq <= r.Ref.Last && r.Members.Has(key.Seq)
}

// Locate reads the log once for each recovery point among the targets, and notes
// where their messages are. It keeps positions, not contents. All have the same Index.
func Locate(ctx context.Context, log *wal.Log, targets []*Target) error {
	scans := map[*Point]*scan{}
	for _, t := range targets {
		s := scans[t.Image.Point]
		if s == nil {
			s = &scan{point: t.Image.Point, through: t.Index, targets: map[object.ID]*Target{}, open: map[uint64][]piece{}}
			scans[s.point] = s
		}
		for lane, next := range t.Image.Next {
			t.next[lane] = max(next, 1)
		}
		s.targets[t.Queue] = t
	}
	for _, s := range scans {
		if err := s.run(ctx, log); err != nil {
			return err
		}
	}
	for _, t := range targets {
		for lane, next := range t.Next {
			if t.next[lane] != max(next, 1) {
				return fmt.Errorf("%w: its puts to lane %d end at sequence %d, not %d", ErrIncomplete, lane, t.next[lane], next)
			}
		}
	}
	return nil
}

type scan struct {
	point   *Point
	through uint64
	targets map[object.ID]*Target
	open    map[uint64][]piece
	entry   record.Entry
}

// piece is a put to a target that has no sequence until it commits.
type piece struct {
	put
	target *Target
	lane   record.Lane
}

func (s *scan) run(ctx context.Context, log *wal.Log) error {
	for _, tx := range s.point.Open {
		for _, pos := range tx.Pieces {
			rec, err := log.ReadAt(pos)
			if err == nil {
				err = s.addEntry(&rec)
			}
			if err != nil {
				return err
			}
		}
	}
	return log.Scan(s.point.Resume, func(rec wal.Record) error {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case record.Type(rec.Type) == record.ImageData:
			return record.ReadImageData(rec.Version, rec.Payload, func(item *record.ImageItem) { s.addImaged(item, rec.Pos) })
		case rec.Index > s.point.Index && rec.Index <= s.through:
			return s.addEntry(&rec)
		}
		return nil
	})
}

func (s *scan) addImaged(item *record.ImageItem, pos wal.Pos) {
	if t := s.targets[item.Queue]; t != nil {
		if r := t.wanting(item.Key); r != nil && (len(r.images) == 0 || r.images[len(r.images)-1] != pos) {
			r.images = append(r.images, pos)
		}
	}
}

// addEntry numbers puts as state.Apply does: when they commit, pieces first.
func (s *scan) addEntry(rec *wal.Record) error {
	e := &s.entry
	if err := e.Decode(record.Type(rec.Type), rec.Version, rec.Payload); err != nil {
		return fmt.Errorf("%v: %w", rec.Pos, err)
	}
	pieces := s.open[e.Tx]
	for i := range e.Ops {
		if op := &e.Ops[i]; op.Kind == record.Put && s.targets[op.Queue] != nil {
			pieces = append(pieces, piece{put{pos: rec.Pos, op: i}, s.targets[op.Queue], op.Lane})
		}
	}
	switch e.Type {
	case record.Piece:
		s.open[e.Tx] = pieces
		return nil
	case record.Commit:
		for _, p := range pieces {
			p.seq = p.target.next[p.lane]
			p.target.next[p.lane]++
			if r := p.target.wanting(record.Key{Lane: p.lane, Seq: p.seq}); r != nil {
				r.puts = append(r.puts, p.put)
			}
		}
	case record.Rollback, record.Takeover:
		if e.Tx == 0 {
			clear(s.open)
		}
	}
	delete(s.open, e.Tx)
	return nil
}

// Load returns the live messages of a run that Locate has seen, in order. It
// fails unless they add up to exactly what the manifest says of the run.
func (r *Run) Load(log *wal.Log) ([]record.ImageItem, error) {
	var items []record.ImageItem
	have := map[uint64]bool{}
	var size int64
	add := func(item record.ImageItem) {
		if !have[item.Seq] {
			have[item.Seq] = true
			item.Message.Content = bytes.Clone(item.Message.Content)
			items, size = append(items, item), size+int64(len(item.Message.Content))
		}
	}
	var entry record.Entry
	for i, p := range r.puts {
		if i == 0 || p.pos != r.puts[i-1].pos {
			rec, err := log.ReadAt(p.pos)
			if err == nil {
				err = entry.Decode(record.Type(rec.Type), rec.Version, rec.Payload)
			}
			if err != nil {
				return nil, err
			}
		}
		op := &entry.Ops[p.op]
		add(record.ImageItem{Queue: op.Queue, Key: record.Key{Lane: op.Lane, Seq: p.seq}, Message: op.Message})
	}
	for _, pos := range r.images {
		rec, err := log.ReadAt(pos)
		if err == nil {
			err = record.ReadImageData(rec.Version, rec.Payload, func(item *record.ImageItem) {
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
