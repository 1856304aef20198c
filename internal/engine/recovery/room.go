package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// roomMaker takes the steps that package space names. It runs on the checkpointer's goroutine.
type roomMaker struct {
	*Parts
	strategy    strategy
	holds       *holds
	checkpoints *checkpointer
	noGrowth    error // the log's last answer
}

// awaitsCommit is true while a member's images and seals lie behind entries that are on their way,
// and can be freed only after those.
func (r *roomMaker) awaitsCommit() bool {
	return !r.Commits.Following() && r.Pipeline.TrailsByAnExtent()
}

// make answers the demand for room in the log with one step.
func (r *roomMaker) make() {
	demand := r.Budget.Log.TakeDemand()
	// Asking the log releases the lock, so after a refusal the milder steps are looked at again.
	var noGrowth, noSwitch error
	if r.awaitsCommit() {
		noGrowth = r.noGrowth // asking again would wake those who wait, and they this, without end
	}
	for again := true; again; {
		again = false
		r.Log.DropStandbys() // they never make work wait
		s := r.shortage(demand, noGrowth != nil)
		s.CanSwitchFiles = s.CanSwitchFiles && noSwitch == nil
		s.CanGiveUpUndo = noGrowth != nil && r.holds.undo.canGiveWay() && errors.Is(errors.Join(noGrowth, r.Log.Status().ExtentError), vfs.ErrNoSpace)
		switch step := space.NextStep(s); step {
		case space.Wait:
			return
		case space.Checkpoint:
			_ = r.checkpoints.take(checkpointOptions{}) // a failure is reported, and leads to the next step
		case space.Grow, space.Overdraw:
			grow := r.Log.Grow
			if step == space.Overdraw {
				grow = r.Log.Overdraw
			}
			r.Monitor.Unlocked(func() { noGrowth = grow() })
			r.noGrowth, again = noGrowth, noGrowth != nil
		case space.GiveUpUndo:
			r.holds.undo.giveWay()
		case space.TakeFreeImages:
			r.strategy.takeFreeImages()
		case space.RollBack:
			r.rollBackOldest()
		case space.SwitchFiles:
			r.Budget.Log.PauseToSwitchFiles()
			noSwitch = r.whilePaused(r.Commits.Advance)
			again = noSwitch != nil
		case space.GiveUpImages:
			r.holds.giveUpImages()
		case space.Refuse:
			advice, cause := r.strategy.whyFull(r.whyFull(noGrowth))
			r.Budget.Log.Refuse(demand.Need, cause, advice, time.Now())
		}
	}
	r.Pipeline.RoomChanged()
}

func (r *roomMaker) shortage(demand space.Demand, growthRefused bool) space.Shortage {
	// An extent is counted as room before it stops being prepared, so ask in that order.
	s := space.Shortage{Demand: demand, Preparing: r.Log.Preparing(), Room: r.Log.Room(), Backlog: r.Pipeline.Backlog(), GrowthRefused: growthRefused}
	if s.Room >= s.Need {
		return s
	}
	h, serving := r.holds, r.Monitor.Stopped() == nil
	pin, _ := h.pin()
	s.CheckpointsFail = r.checkpoints.Failure != nil
	s.CheckpointHelps = r.checkpoints.mayTry() && (h.checkpointFreesLog() || h.pinIsUnnamed() || h.checkpointFreesMedia())
	s.CanRollBack = r.Txs.Logged(pin) != nil
	s.Releasing = pin != 0 && !s.CanRollBack && s.Backlog.Writing > 0 || serving && r.Log.LacksExtentHeldBy(wal.Replica)
	s.Releasing = s.Releasing || growthRefused && r.awaitsCommit()
	s.CanGiveUpImages = growthRefused && serving && h.canGiveUpImages()
	r.strategy.describe(&s)
	return s
}

func (r *roomMaker) rollBackOldest() {
	id, from := r.holds.pin()
	tx := r.Txs.Logged(id)
	r.Errors.Report(errlog.Entry{
		ID: "AMQ7469W", Text: fmt.Sprintf("The transaction of %v was rolled back to free the recovery log.", tx.Owner),
		Explanation: fmt.Sprintf("It had held the log from extent %s since %s, and the secondaries had run out.", wal.ExtentName(from.Extent()), tx.Logged().Format(time.RFC3339)),
		Action:      "Have that application commit sooner, or raise LogSecondaryFiles in qm.ini.",
	})
	r.Meter.Troubles(time.Now()).Rollbacks++
	r.RollingBack()
	tx.Owner.Abort(reason.BackedOut.Errorf("the transaction was rolled back because it held the recovery log of %s until that was full; do the work again in smaller transactions, or raise LogSecondaryFiles", r.Config.Name))
}

// whyFull explains a log that cannot grow, and says what to do.
func (r *roomMaker) whyFull(noGrowth error) (advice string, cause error) {
	log, manual := r.Log.Status(), r.Config.LogRetention == wal.Manual
	if cause = noGrowth; r.checkpoints.Failure != nil {
		cause = fmt.Errorf("checkpoints are failing: %w", r.checkpoints.Failure)
	} else if errors.Is(cause, wal.ErrNoSecondaries) {
		cause = cmp.Or(log.ExtentError, cause)
	}
	oldest := func(n int) string {
		return wal.ExtentName(log.Oldest) + " to " + wal.ExtentName(log.Oldest+uint64(n)-1)
	}
	switch damaged := r.Catalog.DamagedNames(); {
	case log.AwaitingArchive.Extents > 0 && r.Config.LogArchivePath != "":
		advice = fmt.Sprintf("%d extents from %s on are waiting to be archived, so check %s", log.AwaitingArchive.Extents, wal.ExtentName(log.OldestUnarchived), r.Config.LogArchivePath)
	case log.AwaitingArchive.Extents > 0:
		advice = fmt.Sprintf("%d extents from %s on are waiting to be archived, so copy them and report that with SET LOG ARCHIVED", log.AwaitingArchive.Extents, wal.ExtentName(log.OldestUnarchived))
	case manual && log.Unneeded.Extents > 0:
		advice = fmt.Sprintf("extents %s are needed for nothing, so archive or delete them", oldest(log.Unneeded.Extents))
	case manual && log.Held.Extents > 0:
		advice = fmt.Sprintf("extents %s are needed only for media recovery of %s, so move them to another disk", oldest(log.Held.Extents), r.holds.mediaHolder.Name)
	case log.Held.Extents > 0 && len(damaged) > 0:
		advice = fmt.Sprintf("it holds all that there is of the damaged %s, so free disk space and run `keelq recover`, or else clear that", strings.Join(damaged, " and "))
	case log.Held.Extents > 0 && r.holds.mediaFrom != 0:
		advice = fmt.Sprintf("%s holds %d extents for media recovery, so free disk space or drain it, then run `keelq image`", r.holds.mediaHolder.Name, log.Held.Extents)
	default:
		advice = "free disk space or raise LogPrimaryFiles"
	}
	return advice, cause
}

// advance gives up the rest of the current extent, if the log can spare it.
func (r *roomMaker) advance() error {
	if err := r.Budget.Log.PauseToAdvance(time.Now()); err != nil {
		return err
	}
	return r.whilePaused(r.Commits.Advance)
}

// reduce removes the extents kept for reuse and the secondaries not in use, up to most of them.
func (r *roomMaker) reduce(most int) (removed int, err error) {
	keep := r.Budget.Log.KeptWhenReducing()
	reduce := func() (err error) {
		removed, err = r.Log.Reduce(most, keep)
		return err
	}
	if r.Log.Status().SecondariesInUse == 0 {
		r.Monitor.Unlocked(func() { err = reduce() })
	} else if !r.Txs.AnyLogged() && r.Budget.Log.PauseToReduce() { // open transactions may need the secondaries
		err = r.whilePaused(reduce)
	}
	return removed, err
}

// whilePaused runs fn, which takes room from a log that has been paused, and ends the pause.
func (r *roomMaker) whilePaused(fn func() error) (err error) {
	r.Monitor.Unlocked(func() { err = fn() })
	r.Budget.Log.Resume()
	r.Pipeline.RoomChanged()
	return err
}
