package checkpoint

import (
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
)

// Rebuild writes recovered messages to new queue files. Unlike the rest of a
// Store it may run beside checkpoints, up to Adopt.
type Rebuild struct {
	w      *writer
	queues int
}

// Rebuild begins one for that many queues. It must end in Discard, or in Finish and Adopt.
func (s *Store) Rebuild(queues int) *Rebuild {
	return &Rebuild{s.newWriter(nil, &Result{}, false), queues}
}

// Add writes one run: messages of one lane, in order.
func (r *Rebuild) Add(def *object.Def, items []record.ImageItem) (segment.Ref, error) {
	size := 0
	for i := range items {
		size += len(items[i].Message.Content) + MessageOverhead
	}
	w, folder := r.w, folderOf(def)
	if r.queues > maxOwnFiles && size < shallowBytes {
		folder = sharedFolder
	}
	if folder != w.folder || w.out != nil && w.out.Offset() >= maxRunBytes {
		if err := w.closeFile(); err != nil {
			return segment.Ref{}, err
		}
	}
	w.folder = folder
	if err := w.openFile(); err != nil {
		return segment.Ref{}, err
	}
	w.out.Begin(uint64(def.ID), uint8(items[0].Lane))
	for i := range items {
		item := &items[i]
		if err := w.out.Add(item.Seq, 0, state.Deadline(item.Lane, &item.Message.Meta), &item.Message); err != nil {
			return segment.Ref{}, err
		}
	}
	return w.out.End()
}

// Finish makes the files durable.
func (r *Rebuild) Finish() error { return r.w.finishFiles() }

// Discard removes them.
func (r *Rebuild) Discard() { r.w.discardFiles() }

// Adopt makes the files readable. The next Publish removes those that its cut
// does not use.
func (r *Rebuild) Adopt() { r.w.adoptFiles() }
