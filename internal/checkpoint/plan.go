package checkpoint

import (
	"time"

	"github.com/keelq/keelq/internal/object"
	"github.com/keelq/keelq/internal/segment"
	"github.com/keelq/keelq/internal/state"
)

const (
	// A run, and then its file, ends once it has this many bytes or messages.
	maxRunBytes    = 16 << 20
	maxRunMessages = 1 << 16

	// A file is rewritten when under sparsePercent of it is live and that frees
	// minWaste. It first has settleTime to be drained, which needs no rewriting.
	sparsePercent = 40
	minWaste      = 16 << 10
	settleTime    = time.Second
	// maxCompaction bounds the live bytes that one checkpoint moves, since the
	// log is not freed until it ends.
	maxCompaction = 32 << 20

	// A lane's last runs are merged with its new survivors if they are tiny, or
	// no more than twice their size, up to maxMerge. So a trickle makes few
	// files, and each byte is rewritten a few times at most.
	tinyRun  = 64 << 10
	maxMerge = 4 << 20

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

// chooseSparse picks the files to rewrite, and reports whether others are left for later.
func (s *Store) chooseSparse(cut *state.Cut, o *Options) (chosen map[segment.FileID]bool, more bool) {
	live := filesOf(cut)
	for i := range cut.Objects {
		if oc := &cut.Objects[i]; o.Damaged[oc.Def.ID] {
			for _, lc := range oc.Lanes {
				for _, run := range lc.Runs {
					delete(live, run.Ref.File)
				}
			}
		}
	}
	chosen = map[segment.FileID]bool{}
	budget := int64(maxCompaction)
	for id, bytes := range live {
		size := s.files[id].size
		if id != s.reserve.id && (bytes*100 >= size*sparsePercent || size-bytes < minWaste) {
			continue
		}
		if _, seen := s.sparseSince[id]; !seen {
			s.sparseSince[id] = o.Now
		}
		if budget <= 0 || !o.Eager && o.Now.Sub(s.sparseSince[id]) < settleTime {
			more = true
			continue
		}
		chosen[id] = true
		budget -= bytes
	}
	return chosen, more
}

// plan lists what to write. With sparse nil it rewrites nothing.
func plan(cut *state.Cut, sparse map[segment.FileID]bool, damaged map[object.ID]bool) []job {
	var jobs []job
	for i := range cut.Objects {
		oc := &cut.Objects[i]
		var persistent, volatile job
		for j := range oc.Lanes {
			lc := &oc.Lanes[j]
			rewrite, bytes := planLane(lc, sparse, sparse != nil && !damaged[oc.Def.ID])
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

func planLane(lc *state.LaneCut, sparse map[segment.FileID]bool, mayRewrite bool) (rewrite []bool, bytes int64) {
	for i := range lc.Tail {
		bytes += int64(lc.Tail[i].Size) + MessageOverhead
	}
	rewrite = make([]bool, len(lc.Runs))
	merging := bytes > 0
	for i := len(lc.Runs) - 1; i >= 0 && mayRewrite; i-- {
		live := LiveLength(&lc.Runs[i])
		merging = merging && bytes+live <= maxMerge && (live < tinyRun || live <= 2*bytes)
		if merging || sparse[lc.Runs[i].Ref.File] {
			rewrite[i] = true
			bytes += live
		}
	}
	return rewrite, bytes
}
