package checkpoint

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/replay"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Options steer Write.
type Options struct {
	Now time.Time
	// Log gives the contents that are not in memory.
	Log *wal.Log
	// Damaged queues, and those being rebuilt, get new files, but their old ones are left alone.
	Damaged map[object.ID]bool
	// Eager rewrites sparse files without waiting to see if they drain.
	Eager bool
	// Gentle, if not nil, is asked at each step whether to take longer, so as to delay commits less.
	Gentle func() bool
	// Busy takes longer over freeing files, for the same reason.
	Busy bool
	// Quick rewrites nothing.
	Quick bool
	// Spill says that the cut's non-persistent tails can stay in memory if the disk is
	// full. The reserve is not for them.
	Spill bool
	// Loan is how much of the reserve compaction may use, if the disk has no room.
	Loan int64
	// Last has the queues that go to the reserve after all others.
	Last map[object.ID]bool
}

// Result says what Write did and found.
type Result struct {
	Bytes int64
	// Damage has the errors met in reading old files, whether or not they will last.
	Damage map[object.ID]error
	// MoreToReclaim means that another checkpoint would give space back.
	MoreToReclaim bool
	// DiskFull means that some of the work did not fit on the disk.
	DiskFull bool
}

// Write moves the cut's tails into durable queue files and rewrites sparse and
// small files, changing the cut to match. After an error it must be abandoned.
func (s *Store) Write(cut *state.Cut, o Options) (Result, error) {
	result := Result{Damage: map[object.ID]error{}}
	if err := s.undoFailures(cut); err != nil {
		return result, err
	}
	attempt := func(jobs []job, toReserve bool) error {
		w := s.newWriter(o.Log, &result, toReserve)
		w.gentle = o.Gentle
		err := w.run(jobs)
		s.litter = append(s.litter, w.litter...)
		return err
	}
	if s.gentleLeft = 0; o.Busy {
		s.gentleLeft = maxGentleFree
	}
	var due []sparseFile
	if !o.Quick {
		due, result.MoreToReclaim = s.findSparse(cut, &o)
		chosen := choose(due, math.MaxInt64)
		if err := attempt(plan(cut, chosen, o.Damaged), false); !errors.Is(err, vfs.ErrNoSpace) {
			result.MoreToReclaim = result.MoreToReclaim || len(chosen) < len(due)
			return result, err
		}
	}
	err := attempt(plan(cut, nil, nil), false)
	if errors.Is(err, vfs.ErrNoSpace) {
		result.DiskFull, result.MoreToReclaim = true, true
		if o.Spill {
			cut.LeaveVolatileInMemory()
		}
		var first, last []job
		for _, j := range plan(cut, nil, nil) {
			if o.Last[j.def.ID] {
				last = append(last, j)
			} else {
				first = append(first, j)
			}
		}
		err = attempt(append(first, last...), true)
	}
	if err != nil || len(due) == 0 {
		return result, err
	}

	// Compact what little fits, in the free space or else in the reserve: that frees
	// room for more. The tails are written, so a failure now only leaves files sparse.
	compact := func(room int64, toReserve bool) bool {
		chosen := choose(due, room)
		return len(chosen) > 0 && attempt(plan(cut, chosen, o.Damaged), toReserve) == nil
	}
	result.MoreToReclaim = true
	if space, err := s.fs.Space(s.dir); err != nil || !compact(space.Free, false) {
		result.DiskFull = true
		due = slices.DeleteFunc(due, func(f sparseFile) bool { return f.id == s.reserve.id })
		compact(o.Loan, true)
	}
	return result, nil
}

// writer is one attempt at a checkpoint's files.
type writer struct {
	store     *Store
	log       *replay.Reader
	result    *Result
	toReserve bool
	gentle    func() bool
	encoder   segment.Writer // for each file in turn

	runs    map[*state.LaneCut][]state.Run // each lane's runs, if the attempt succeeds
	written []File
	folders map[string]bool // to sync
	litter  []string        // discarded files that could not be removed

	folder string // for the next file
	out    *output
}

func (s *Store) newWriter(log *wal.Log, result *Result, toReserve bool) *writer {
	return &writer{store: s, log: replay.NewReader(log), result: result, toReserve: toReserve, runs: map[*state.LaneCut][]state.Run{}, folders: map[string]bool{}}
}

func (w *writer) run(jobs []job) error {
	err := w.writeJobs(jobs)
	if err == nil {
		err = w.finishFiles()
	}
	if err != nil {
		w.discardFiles()
		return err
	}
	w.adoptFiles()
	for lc, runs := range w.runs {
		lc.Runs, lc.Tail = runs, nil
	}
	return nil
}

func (w *writer) writeJobs(jobs []job) error {
	shallow := 0
	for i := range jobs {
		if jobs[i].bytes < shallowBytes {
			shallow++
		}
	}
	// Non-persistent messages are kept in files apart, which a restart can discard.
	var shared [2][]*job
	for i := range jobs {
		j := &jobs[i]
		switch {
		case w.toReserve:
			shared[0] = append(shared[0], j)
		case shallow <= maxOwnFiles || j.bytes >= shallowBytes:
			if err := w.writeTo(folderOf(j.def), j); err != nil {
				return err
			}
		case j.volatile():
			shared[1] = append(shared[1], j)
		default:
			shared[0] = append(shared[0], j)
		}
	}
	if err := w.writeTo(sharedFolder, shared[0]...); err != nil {
		return err
	}
	return w.writeTo(sharedFolder, shared[1]...)
}

func (w *writer) writeTo(folder string, jobs ...*job) error {
	w.folder = folder
	for _, j := range jobs {
		for _, lj := range j.lanes {
			if err := w.writeLane(j.def, lj); err != nil {
				return fmt.Errorf("writing the messages of %s: %w", j.def.Name, err)
			}
		}
	}
	return w.closeFile()
}

// writeLane settles for the lane's tail if a run that it would rewrite cannot be read.
func (w *writer) writeLane(def *object.Def, lj laneJob) error {
	b := &runBuilder{w: w, queue: def.ID, lane: lj.cut}
	err := b.build(lj.rewrite)
	if b.unreadable {
		w.result.Damage[def.ID] = err
		if err = b.endRun(); err != nil {
			return err
		}
		b.runs = nil
		err = b.build(make([]bool, len(lj.rewrite)))
	}
	w.runs[lj.cut] = slices.Clip(b.runs)
	return err
}

// runBuilder cuts a lane's messages into runs.
type runBuilder struct {
	w          *writer
	queue      object.ID
	lane       *state.LaneCut
	runs       []state.Run
	unreadable bool // the error came from reading an old run
	// Of the open run.
	messages int
	bytes    int64
}

func (b *runBuilder) build(rewrite []bool) error {
	for i := range b.lane.Runs {
		run := &b.lane.Runs[i]
		if rewrite[i] {
			if err := b.copyRun(run); err != nil {
				return err
			}
			continue
		}
		if err := b.endRun(); err != nil {
			return err
		}
		b.runs = append(b.runs, *run)
	}
	for seq, survivor := range b.lane.Survivors {
		m, err := survivor.Load(b.w.log.Put)
		if err != nil {
			return err
		}
		if err := b.add(seq, survivor.After, &m); err != nil {
			return err
		}
	}
	return b.endRun()
}

func (b *runBuilder) copyRun(run *state.Run) error {
	var copied uint32
	var writeErr error
	err := b.w.store.segments.Scan(&run.Ref, b.lane.Live.Has, func(e segment.Entry, m *message.Message) error {
		copied++
		writeErr = b.add(e.Seq, e.After, m)
		return writeErr
	})
	b.unreadable = err != nil && writeErr == nil
	if err == nil && copied != run.Live {
		panic(fmt.Sprintf("checkpoint: run %+v has %d live messages, not %d", run.Ref, copied, run.Live))
	}
	return err
}

func (b *runBuilder) add(seq, after uint64, m *message.Message) error {
	if b.messages == 0 {
		if err := b.w.openFile(); err != nil {
			return err
		}
		b.w.out.Begin(uint64(b.queue), uint8(b.lane.ID))
	}
	b.messages++
	b.bytes += int64(len(m.Content))
	if err := b.w.out.Add(seq, after, state.Deadline(b.lane.ID, &m.Meta), m); err != nil {
		return err
	}
	if b.messages == maxRunMessages || b.bytes >= maxRunBytes {
		return b.endRun()
	}
	return nil
}

func (b *runBuilder) endRun() error {
	if b.messages == 0 {
		return nil
	}
	b.messages, b.bytes = 0, 0
	ref, err := b.w.out.End()
	if err != nil {
		return err
	}
	b.runs = append(b.runs, state.NewRun(ref))
	b.w.result.Bytes += ref.Length
	if !b.w.toReserve && b.w.out.Offset() >= maxRunBytes {
		return b.w.closeFile()
	}
	return nil
}
