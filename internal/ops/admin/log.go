package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
)

// MarkArchived says that an extent, or with through all up to it, may be reused.
func (a Log) MarkArchived(ctx context.Context, extent string, through bool) error {
	return a.audited(operationNeeds[OpLog], "marked as archived: "+extent, func() error { return a.m.Recovery().MarkArchived(ctx, extent, through) })
}

// AdvanceLog moves writing to the next extent, so that the last one can be archived.
func (a Log) AdvanceLog(ctx context.Context) error {
	return a.audited(operationNeeds[OpLog], "RESET QMGR TYPE(ADVANCELOG)", func() error { return a.m.Recovery().AdvanceLog(ctx) })
}

// ReduceLog removes the extents that await reuse, or a circular log's idle secondaries: all, or only one.
func (a Log) ReduceLog(ctx context.Context, onlyOne bool) (removed int, err error) {
	command, most := "RESET QMGR TYPE(REDUCELOG)", engine.AllSpareExtents
	if onlyOne {
		command, most = command+" REDUCE(ONE)", 1
	}
	err = a.audited(operationNeeds[OpLog], command, func() (err error) {
		removed, err = a.m.Recovery().ReduceLog(ctx, most)
		return err
	})
	return removed, err
}

// MediaRequest chooses the objects to record an image of, or to recover.
type MediaRequest struct {
	// Kinds, if empty, is all.
	Kinds []object.Kind `json:"kinds,omitempty"`
	// Names may end in *. Such a name passes over objects that are not recoverable.
	Names []string `json:"names,omitempty"`
	// Damaged chooses the damaged queues, in place of Names.
	Damaged bool `json:"damaged,omitempty"`
}

// MediaResult is what became of each object, and what the log has to keep now.
type MediaResult struct {
	Objects       []MediaOutcome `json:"objects"`
	RestartExtent string         `json:"restartExtent"`
	MediaExtent   string         `json:"mediaExtent"`
}

// MediaOutcome is a success unless it has an Error.
type MediaOutcome struct {
	Kind object.Kind `json:"type"`
	Name string      `json:"name"`
	// Messages have been recovered. LostNonPersistent were never in the log.
	Messages          int64       `json:"messages,omitempty"`
	LostNonPersistent int64       `json:"lostNonPersistent,omitempty"`
	Error             string      `json:"error,omitempty"`
	Reason            reason.Code `json:"reason,omitempty"`
}

// RecordImages writes the objects to the log, and returns when that is durable.
// One that fails does not keep the others from being recorded.
func (a Log) RecordImages(ctx context.Context, r MediaRequest) (MediaResult, error) {
	defs, err := a.chooseMedia(OpImage, r)
	if err != nil {
		return MediaResult{}, err
	}
	ids := make([]object.ID, 0, len(defs))
	together := map[object.ID]bool{}
	for _, def := range defs {
		if q, _ := a.view().Queue(def.ID); q.Damage == "" && a.m.Recovery().Recoverable(def) {
			ids, together[def.ID] = append(ids, def.ID), true
		}
	}
	// Together they share one checkpoint. If that fails, each alone shows which is at fault.
	if len(ids) > 0 && a.m.Recovery().RecordImages(ctx, ids) != nil {
		clear(together)
	}
	return a.forEach(ctx, "image", defs, func(def *object.Def, _ *MediaOutcome) error {
		if together[def.ID] {
			return nil
		}
		return a.m.Recovery().RecordImages(ctx, []object.ID{def.ID})
	})
}

// Recover rebuilds the objects from their images and the log, while all else serves.
func (a Log) Recover(ctx context.Context, r MediaRequest) (MediaResult, error) {
	defs, err := a.chooseMedia(OpRecover, r)
	if err != nil {
		return MediaResult{}, err
	}
	if r.Damaged && len(defs) == 0 {
		if defs, err = a.findDamaged(ctx, r.kinds()); err != nil {
			return MediaResult{}, err
		}
	}
	return a.forEach(ctx, "recover", defs, func(def *object.Def, out *MediaOutcome) error {
		if q, _ := a.view().Queue(def.ID); r.Damaged && q.Damage == "" {
			out.Messages = q.Depth // the queue manager has been quicker
			return nil
		}
		recovery, err := a.m.Recovery().Recover(ctx, def.ID)
		out.Messages, out.LostNonPersistent = recovery.Messages, recovery.LostNonPersistent
		return err
	})
}

// findDamaged reads every queue file, since whoever asks for a recovery has a reason.
func (a Log) findDamaged(ctx context.Context, kinds []object.Kind) (found []*object.Def, err error) {
	for _, def := range a.m.Objects(kinds...) {
		if damaged, err := a.m.Recovery().VerifyQueue(ctx, def.ID); err != nil {
			return nil, err
		} else if damaged {
			found = append(found, def)
		}
	}
	return found, nil
}

func (r *MediaRequest) kinds() []object.Kind {
	if len(r.Kinds) == 0 {
		return []object.Kind{object.QMgr, object.QLocal, object.QAlias, object.QModel, object.QRemote, object.Topic, object.Sub}
	}
	return r.Kinds
}

func (a Log) forEach(ctx context.Context, verb string, defs []*object.Def, do func(*object.Def, *MediaOutcome) error) (MediaResult, error) {
	result := MediaResult{Objects: []MediaOutcome{}}
	for _, def := range defs {
		out := MediaOutcome{Kind: def.Kind, Name: a.nameOf(def)}
		if err := do(def, &out); err != nil {
			if ctx.Err() != nil || a.Ping() != nil {
				return result, err
			}
			out.Error, out.Reason = err.Error(), reason.Of(err)
		}
		result.Objects = append(result.Objects, out)
	}
	a.Record(fmt.Sprintf("%s (objects: %d)", verb, len(defs)))
	q := a.view().QMgr()
	result.RestartExtent, result.MediaExtent = q.RestartExtent, q.MediaExtent
	return result, nil
}

func (a Log) chooseMedia(op Operation, r MediaRequest) (chosen []*object.Def, err error) {
	if err := a.Allow(op); err != nil {
		return nil, err
	}
	all := a.m.Objects(r.kinds()...)
	if r.Damaged {
		return slices.DeleteFunc(all, func(def *object.Def) bool {
			q, _ := a.view().Queue(def.ID)
			return q.Damage == ""
		}), nil
	}
	taken, q := map[object.ID]bool{}, a.view().QMgr()
	for _, pattern := range r.Names {
		found, generic := false, strings.HasSuffix(pattern, "*")
		if generic && q.Log.Type == home.Circular {
			return nil, reason.NotSupported.Errorf("queue manager %s has a circular log, which keeps no media images; change that with: keelq log migrate --log-type linear", a.Name())
		}
		for _, def := range all {
			if name := a.nameOf(def); name != pattern && (!MatchName(pattern, name) || engine.IsTemporary(def) || !a.m.Recovery().Recoverable(def)) {
				continue
			}
			if found = true; !taken[def.ID] {
				chosen, taken[def.ID] = append(chosen, def), true
			}
		}
		if !found {
			return nil, reason.UnknownObject.Errorf("queue manager %s has no recoverable object of that type that matches %q; names are case-sensitive, and IMGRCOVQ and IMGRCOVO say what is recoverable", a.Name(), pattern)
		}
	}
	return chosen, nil
}
