package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/address"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/selector"
	"github.com/keelq/keelq/internal/ops/messaging"
	past "github.com/keelq/keelq/internal/storage/history"
)

// The application properties of a replayed message. The last two let a replay go on from exactly
// where it stopped, whatever stopped it: the log has them with the last message that it put.
const (
	propertyReplayed = "keelq_replayed"      // true
	propertyReplay   = past.ReplayProperty   // the same for all of one replay
	propertyNumber   = "keelq_replay_number" // from 1
)

// A transaction of a replay ends at that many messages or bytes.
const (
	replayBatch      = 1000
	replayBatchBytes = 1 << 20
)

// ReplayRequest asks for the messages that were committed to a queue to be put again.
type ReplayRequest struct {
	Queue string `json:"queue"`
	// Both times are included. Until may be zero.
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until,omitzero"`
	Selector string    `json:"selector,omitempty"`
	To       string    `json:"to"`
	// Resume is the id of a replay that had the same request, and is to go on.
	Resume string `json:"resume,omitempty"`
	// DryRun only counts.
	DryRun bool `json:"dryRun,omitempty"`
}

// Replayed says what a replay did.
type Replayed struct {
	ID     string `json:"id,omitempty"`
	DryRun bool   `json:"dryRun"`
	// Of the Chosen messages, Earlier had been put before it was resumed, and Replayed have been now.
	Chosen   int64 `json:"chosen"`
	Earlier  int64 `json:"earlier"`
	Replayed int64 `json:"replayed"`
	// Created says that the destination did not exist, and was made.
	Created bool `json:"created,omitempty"`
}

func (r *Replayed) done() int64 { return r.Earlier + r.Replayed }

func (r *ReplayRequest) String() string {
	text := fmt.Sprintf("to %q since %s", r.To, r.Since.Format(TimeLayout))
	if !r.Until.IsZero() {
		text += " until " + r.Until.Format(TimeLayout)
	}
	if r.Selector != "" {
		text += fmt.Sprintf(" where %q", r.Selector)
	}
	return text
}

// idAt names a replay of what had been committed by that entry.
// It depends on the local queue that gets the copies, since only that shows how far it has come.
func (r *ReplayRequest) idAt(index uint64, target string) string {
	asked := fmt.Appendf(nil, "%q %d %d %q %q", r.Queue, r.Since.UnixMilli(), r.Until.UnixMilli(), r.Selector, target)
	return fmt.Sprintf("%d-%08x", index, crc32.ChecksumIEEE(asked))
}

func (r *ReplayRequest) checkTimes(now time.Time) error {
	for _, t := range []time.Time{r.Since, r.Until} {
		if t.After(now) {
			return reason.OptionsError.Errorf("%s is in the future, since it is now %s; check the time and its zone", t.Local().Format(TimeLayout), now.Format(TimeLayout))
		}
	}
	switch {
	case r.Since.IsZero():
		return reason.OptionsError.Errorf("a replay needs a time to begin at; give one")
	case !r.Until.IsZero() && r.Until.Before(r.Since):
		return reason.OptionsError.Errorf("the span would end at %s, before it begins; swap the times", r.Until.Local().Format(TimeLayout))
	}
	return nil
}

// Replay reads the whole span before it changes anything. The result holds after an error too.
func Replay(ctx context.Context, c messaging.Client, r ReplayRequest, progress func(Step)) (Replayed, error) {
	rp := replayer{Client: c, request: r, progress: progress, Replayed: Replayed{DryRun: r.DryRun}}
	if err := rp.prepare(); err != nil {
		return rp.Replayed, err
	}
	release, running := c.Manager.Undo().HoldLog("replay " + rp.ID)
	defer release()
	if running {
		return rp.Replayed, reason.ObjectInUse.Errorf("replay %s is still running; wait for it to end", rp.ID)
	}
	err := readInSteps(ctx, c.Manager, progress, func(log *past.Log) error {
		if err := rp.check(ctx, log); err != nil || rp.done() == rp.Chosen {
			return err
		} else if r.DryRun {
			return rp.wouldFit()
		}
		return rp.put(ctx, log)
	})
	return rp.Replayed, err
}

type replayer struct {
	messaging.Client
	Replayed
	request  ReplayRequest
	progress func(Step)
	selector *selector.Selector
	want     past.Want
	target   string // the local queue that request.To stands for
}

// prepare checks all that needs no log.
func (rp *replayer) prepare() (err error) {
	r, m := &rp.request, rp.Manager
	if err := cmp.Or(needLinear(m, "replay messages"), r.checkTimes(time.Now())); err != nil {
		return err
	}
	if rp.selector, err = selector.Parse(r.Selector); err != nil {
		return err
	}
	if err := rp.resolveTarget(); err != nil {
		return err
	}
	rp.want = past.Want{Since: r.Since.UnixMilli(), Through: m.Undo().Index()}
	if !r.Until.IsZero() {
		rp.want.Until = max(r.Until.UnixMilli(), 1)
	}
	if r.Resume != "" {
		var index uint64
		if _, err := fmt.Sscanf(r.Resume, "%d-", &index); err != nil || index > rp.want.Through || r.idAt(index, rp.target) != r.Resume {
			return reason.OptionsError.Errorf("%.40q is not the id of a replay with these queues, times and selector; give them as they were at first, and an alias the target that it had", r.Resume)
		}
		rp.want.Through = index
	}
	rp.ID = r.idAt(rp.want.Through, rp.target)
	return nil
}

// resolveTarget accepts only a queue whose puts the log has, since they say how far the replay has come.
func (rp *replayer) resolveTarget() error {
	to, err := rp.Manager.Address(rp.request.To)
	if err != nil {
		return err
	}
	def := rp.Manager.Object(object.QLocal, to.Name)
	if rp.target = to.Name; def != nil && def.Kind == object.QAlias && def.Text("TARGTYPE") != "TOPIC" {
		rp.target = def.Text("TARGET")
		def = rp.Manager.Object(object.QLocal, rp.target)
	}
	if to.Topic || to.QMgr != "" && to.QMgr != rp.Manager.Name() || to.Overrides != (address.Overrides{}) || def != nil && (def.Kind != object.QLocal || engine.IsTemporary(def)) {
		return reason.ObjectTypeError.Errorf("messages cannot be replayed to %.300q; name a permanent local queue, or an alias of one", rp.request.To)
	}
	return nil
}

// check is the dry run.
func (rp *replayer) check(ctx context.Context, log *past.Log) (err error) {
	if err := rp.checkReach(log); err != nil {
		return err
	}
	if rp.want.Queues, err = rp.queuesNamed(ctx, log, rp.request.Queue); err != nil {
		return err
	} else if len(rp.want.Queues) == 0 {
		return reason.UnknownObject.Errorf("there is no local queue %.300q, and the log knows of none that had that name; names are case-sensitive", rp.request.Queue)
	}
	// Transactions seldom begin long before the span, and an archive can be long.
	rp.want.Near = log.Unexplained.Time < rp.want.Since
	if err = rp.count(ctx, log); rp.want.Near && errors.As(err, new(*past.IncompleteError)) {
		rp.want.Near = false
		err = rp.count(ctx, log)
	}
	if incomplete, ok := errors.AsType[*past.IncompleteError](err); ok {
		return reason.ResourceProblem.Errorf("the log no longer covers the whole span: %w; begin after %v", err, PointOf(incomplete.Commit))
	} else if err != nil || rp.request.Resume == "" || rp.Replayed.Replayed > 0 {
		return err
	}
	return rp.findEarlier(ctx, log)
}

// wouldFit is for a dry run. A real one may get past a low MAXDEPTH, if consumers keep up.
func (rp *replayer) wouldFit() error {
	def, left := rp.Manager.Object(object.QLocal, rp.target), rp.Chosen-rp.Earlier
	if def == nil {
		if rp.Manager.Status().Config.AutoCreateQueues {
			return nil
		}
		return reason.UnknownObject.Errorf("there is no queue %.300q for the %d messages; define it", rp.target, left)
	}
	switch status, _ := rp.Manager.QueueStatus(def.ID); {
	case def.Text("PUT") == "DISABLED":
		return reason.PutInhibited.Errorf("%s would refuse the %d messages; allow them with ALTER QLOCAL('%[1]s') PUT(ENABLED)", def.Name, left)
	case status.Depth+left > def.Int("MAXDEPTH"):
		return reason.QueueFull.Errorf("the %d messages would overfill %s unless they are got meanwhile; raise its MAXDEPTH to %d", left, def.Name, status.Depth+left)
	}
	return nil
}

func (rp *replayer) count(ctx context.Context, log *past.Log) error {
	rp.Chosen = 0
	return rp.each(ctx, log, func(*past.Stored) error {
		if rp.Chosen++; rp.Chosen%checkStride == 0 {
			rp.progress(Step{Name: StepCheck, Done: rp.Chosen})
		}
		return nil
	})
}

func (rp *replayer) checkReach(log *past.Log) error {
	r, reach := &rp.request, ReachOf(log, rp.request.Since)
	if isNew := rp.want.Through == 0; !reach.Whole && !isNew && (log.First.Time == 0 || log.First.Time >= rp.want.Since) {
		return reason.ResourceProblem.Errorf("the log no longer covers the whole span: %s, or else begin after that time", whyShort(log))
	}
	for _, gap := range reach.Gaps {
		// A later one could hide how far a replay has come.
		if r.Until.IsZero() || !gap.After.Time.After(r.Until) || r.Resume != "" && (gap.Before.Index == 0 || gap.Before.Index > rp.want.Through) {
			return reason.ResourceProblem.Errorf("the log does not cover the whole span: %v", gap)
		}
	}
	return nil
}

// queuesNamed returns the ids of all the local queues that have had the name.
func (rp *replayer) queuesNamed(ctx context.Context, log *past.Log, name string) (ids []object.ID, _ error) {
	if def := rp.Manager.Object(object.QLocal, name); def != nil && def.Kind == object.QLocal {
		ids = append(ids, def.ID)
	}
	names, err := log.Names(ctx)
	for id, n := range names {
		if n.Kind == object.QLocal && n.Text == name && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

func (rp *replayer) each(ctx context.Context, log *past.Log, fn func(*past.Stored) error) error {
	return log.Messages(ctx, rp.want, func(m *past.Stored) error {
		if m.Again || !rp.selector.Matches(&m.Message, 0) {
			return nil
		}
		return fn(m)
	})
}

// findEarlier looks for the last message that this replay has put.
func (rp *replayer) findEarlier(ctx context.Context, log *past.Log) error {
	targets, err := rp.queuesNamed(ctx, log, rp.target)
	if err != nil {
		return err
	}
	err = log.Messages(ctx, past.Want{Queues: targets, From: rp.want.Through + 1, Near: true}, func(m *past.Stored) error {
		if id, number := m.Message.Property(propertyReplay), m.Message.Property(propertyNumber); id.Any() == rp.ID {
			rp.Earlier = max(rp.Earlier, number.Long())
		}
		return nil
	})
	if errors.As(err, new(*past.IncompleteError)) { // another's, which began before the replay
		return nil
	}
	return err
}

func (rp *replayer) put(ctx context.Context, log *past.Log) error {
	p, err := rp.Session.OpenProducer(ctx, rp.request.To)
	if err != nil {
		return err
	}
	defer p.Close()
	p.BypassWindow()
	rp.Created = rp.Created || p.MadeQueue()

	most := min(replayBatch, rp.Manager.Object(object.QMgr, "").Int("MAXUMSGS"))
	var number, batched, bytes int64
	tx := rp.Session.Begin()
	defer func() { tx.Rollback() }()
	commit := func() error {
		if err := messaging.Commit(tx); err != nil {
			return err
		}
		rp.Replayed.Replayed += batched
		tx, batched, bytes = rp.Session.Begin(), 0, 0
		rp.progress(Step{StepPut, rp.done(), rp.Chosen, rp.ID})
		return nil
	}
	rp.progress(Step{StepPut, rp.done(), rp.Chosen, rp.ID})
	err = rp.each(ctx, log, func(m *past.Stored) error {
		if number++; number <= rp.done() {
			return nil
		}
		marked, err := m.Message.Renewed(map[string]any{propertyReplayed: true, propertyReplay: rp.ID, propertyNumber: number})
		if size := int64(len(marked.Content)); err == nil && batched > 0 && (batched == most || bytes+size > replayBatchBytes) {
			err = commit()
		}
		if err != nil {
			return err
		}
		err = tx.Put(ctx, p, &marked)
		if err != nil && batched > 0 && tx.Err() == nil && ctx.Err() == nil {
			// What the transaction holds may be all that is in the way.
			if err = commit(); err == nil {
				err = tx.Put(ctx, p, &marked)
			}
		}
		batched, bytes = batched+1, bytes+int64(len(marked.Content))
		return err
	})
	if err != nil {
		return err
	}
	return commit()
}
