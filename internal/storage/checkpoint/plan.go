package checkpoint

import (
	"cmp"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	// A run, and then its file, ends once it has this many bytes or messages.
	maxRunBytes    = 16 << 20
	maxRunMessages = 1 << 16

	// A file is rewritten when under sparsePercent of it is live. It first has
	// settleTime to be drained, which needs no rewriting.
	sparsePercent = 40
	settleTime    = time.Second
	// maxCompaction bounds the live bytes that one checkpoint moves, since the
	// log is not freed until it ends.
	maxCompaction = 32 << 20

	// A lane's last runs are merged with its new survivors if they are tiny, or
	// no more than twice their size, up to maxMerge. So a trickle makes few
	// files, and each byte is rewritten a few times at most.
	tinyRun  = 64 << 10
	maxMerge = 4 << 20
	// maxTinyRuns bounds what one checkpoint rewrites only because it is tiny. Otherwise a
	// trickle to thousands of subscriptions would have all their backlogs rewritten each time.
	maxTinyRuns = maxOwnFiles * tinyRun

	// When over maxOwnFiles queues each have under shallowBytes to write, they
	// share a file, and so one sync.
	shallowBytes = 256 << 10
	maxOwnFiles  = 16
)

// job is what a checkpoint writes for one queue's persistent or volatile lanes.
type job struct {
	def   *object.Def
	lanes []laneJob
	bytes int64
}

func (j *job) volatile() bool { return j.lanes[0].cut.ID.IsVolatile() }

// laneJob writes the lane's tail, and the runs that are marked.
type laneJob struct {
	cut     *state.LaneCut
	rewrite []bool
}

// sparseFile is one that is due to be rewritten.
type sparseFile struct {
	id         segment.FileID
	live, size int64
}

// findSparse lists those that give most for least first, and reports whether others
// are left to settle.
func (s *Store) findSparse(cut *state.Cut, o *Options) (due []sparseFile, settling bool) {
	live := filesOf(cut)
	for run, queue := range cut.Runs {
		if o.Damaged[queue.ID] {
			delete(live, run.Ref.File)
		}
	}
	for id, bytes := range live {
		size := s.files[id].Size
		if id != s.reserve.id && bytes*100 >= size*sparsePercent {
			continue
		}
		if _, seen := s.sparseSince[id]; !seen {
			s.sparseSince[id] = o.Now
		}
		if o.Eager || o.Now.Sub(s.sparseSince[id]) >= settleTime {
			due = append(due, sparseFile{id, bytes, size})
		} else {
			settling = true
		}
	}
	share := func(f sparseFile) float64 { return float64(f.live) / float64(f.size) }
	slices.SortFunc(due, func(a, b sparseFile) int { return cmp.Or(cmp.Compare(share(a), share(b)), cmp.Compare(a.id, b.id)) })
	return due, settling
}

// choose picks files whose live messages fit in room, until it has maxCompaction.
func choose(due []sparseFile, room int64) map[segment.FileID]bool {
	chosen := map[segment.FileID]bool{}
	var total int64
	for _, f := range due {
		// A new run has a directory of its own, and a new file whole pages.
		if need := f.live + f.live/4 + vfs.PageSize; total < maxCompaction && need <= room {
			chosen[f.id], total, room = true, total+f.live, room-need
		}
	}
	return chosen
}

// plan lists what to write. With sparse nil it rewrites nothing.
func plan(cut *state.Cut, sparse map[segment.FileID]bool, damaged map[object.ID]bool) []job {
	var jobs []job
	tiny := min(tinyRun, maxTinyRuns/max(lanesWithTails(cut), 1))
	for i := range cut.Objects {
		oc := &cut.Objects[i]
		var persistent, volatile job
		for j := range oc.Lanes {
			lc := &oc.Lanes[j]
			if len(lc.Tail) == 0 && len(sparse) == 0 {
				continue
			}
			rewrite, bytes := planLane(lc, sparse, tiny, sparse != nil && !damaged[oc.Def.ID])
			if bytes == 0 {
				continue
			}
			to := &persistent
			if lc.ID.IsVolatile() {
				to = &volatile
			}
			to.def, to.lanes, to.bytes = oc.Def, append(to.lanes, laneJob{lc, rewrite}), to.bytes+bytes
		}
		for _, j := range [...]job{persistent, volatile} {
			if j.bytes > 0 {
				jobs = append(jobs, j)
			}
		}
	}
	return jobs
}

func lanesWithTails(cut *state.Cut) (n int64) {
	for i := range cut.Objects {
		for j := range cut.Objects[i].Lanes {
			if len(cut.Objects[i].Lanes[j].Tail) > 0 {
				n++
			}
		}
	}
	return n
}

func planLane(lc *state.LaneCut, sparse map[segment.FileID]bool, tiny int64, mayRewrite bool) (rewrite []bool, bytes int64) {
	for _, survivor := range lc.Survivors {
		bytes += int64(survivor.Size) + MessageOverhead
	}
	rewrite = make([]bool, len(lc.Runs))
	merging := bytes > 0
	for i := len(lc.Runs) - 1; i >= 0 && mayRewrite; i-- {
		live := LiveLength(&lc.Runs[i])
		merging = merging && bytes+live <= maxMerge && (live < tiny || live <= 2*bytes)
		if merging || sparse[lc.Runs[i].Ref.File] {
			rewrite[i] = true
			bytes += live
		}
	}
	return rewrite, bytes
}
