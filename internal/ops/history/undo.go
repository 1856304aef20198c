package history

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/object"
	past "github.com/keelq/keelq/internal/storage/history"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// UndoRequest asks for what a clear or a deletion removed to be brought back.
type UndoRequest struct {
	Queue string `json:"queue"`
	// Entry, if not 0, chooses another than the last that removed anything.
	Entry uint64 `json:"entry,omitempty"`
	// DryRun makes every check, and changes nothing.
	DryRun bool `json:"dryRun,omitempty"`
}

// Purge is a clear or a deletion that removed messages.
type Purge struct {
	Entry   uint64    `json:"entry"`
	Time    time.Time `json:"time"`
	Command string    `json:"command"` // CLEAR or DELETE
	// Persistent and NonPersistent count what it removed. Left are those of the first that no undo had dealt with.
	Persistent    int64 `json:"persistent"`
	NonPersistent int64 `json:"nonPersistent"`
	Left          int64 `json:"left"`
}

// Undone says what an undo did or, in a dry run, would do.
type Undone struct {
	Queue string `json:"queue"`
	Purge
	DryRun bool `json:"dryRun"`
	// Defined says that the queue was defined again.
	Defined  bool  `json:"defined"`
	Restored int64 `json:"restored"`
	// Expired were left out, since their time has run out meanwhile.
	Expired int64 `json:"expired"`
	// Others are the queue's other purges that have messages left, newest first.
	Others []Purge `json:"others,omitempty"`
}

func purgeOf(p *state.Purge) Purge {
	command := "CLEAR"
	if p.ByDelete {
		command = "DELETE"
	}
	return Purge{p.Index, time.UnixMilli(p.Time), command, p.Removed.Messages, p.NonPersistent, p.Left()}
}

func (p Purge) String() string {
	return fmt.Sprintf("%s at %s (entry %d)", p.Command, p.Time.Format(TimeLayout), p.Entry)
}

// Undo finds all the messages before it changes anything. mayDefine is asked before a queue is
// defined again. The result holds after an error too.
func Undo(ctx context.Context, m *engine.Manager, r UndoRequest, mayDefine func(*object.Def) error, progress func(Step)) (Undone, error) {
	u := undoer{m: m, progress: progress, Undone: Undone{Queue: r.Queue, DryRun: r.DryRun}}
	p, err := u.choose(r)
	if err != nil || p.Undone() {
		return u.Undone, err
	}
	release, _ := m.Undo().HoldLog("an undo that is running")
	defer release()
	u.job = m.Undo().Begin(p)
	checked := false
	err = readInSteps(ctx, m, progress, func(log *past.Log) (err error) {
		if !checked {
			err = u.check(ctx, log, mayDefine)
		}
		if checked = err == nil; checked && !r.DryRun {
			err = u.putBack(ctx, log)
		}
		if errors.Is(err, past.ErrMissing) {
			return reason.ResourceProblem.Errorf("the %v cannot be undone: %w: %s", u.Purge, err, u.whyMissing(log))
		}
		return err
	})
	if !r.DryRun {
		u.Defined, u.Restored, u.Expired = u.job.Defined, u.job.Restored, u.job.Expired
	}
	return u.Undone, err
}

type undoer struct {
	Undone
	m        *engine.Manager
	job      *engine.UndoJob
	progress func(Step)
}

func (u *undoer) choose(r UndoRequest) (chosen *state.Purge, _ error) {
	purges, err := u.m.Undo().Of(r.Queue)
	if err = cmp.Or(err, needLinear(u.m, "undo a clear")); err != nil {
		return nil, err
	}
	for _, p := range slices.Backward(purges) {
		if chosen == nil && (r.Entry == 0 || r.Entry == p.Index) {
			chosen, u.Purge = p, purgeOf(p)
		} else if !p.Undone() {
			u.Others = append(u.Others, purgeOf(p))
		}
	}
	switch def := u.m.Object(object.QLocal, r.Queue); {
	case len(purges) == 0 && def == nil:
		return nil, reason.UnknownObject.Errorf("there is no queue %.300q, and none of that name is known to have been deleted with messages; names are case-sensitive", r.Queue)
	case len(purges) == 0 && def.Kind != object.QLocal:
		return nil, reason.ObjectTypeError.Errorf("%s is no local queue; name the one that was cleared, such as an alias's TARGET", r.Queue)
	case len(purges) == 0:
		return nil, reason.NoMessage.Errorf("there is nothing to undo: no CLEAR or DELETE is known to have removed messages from %s. One from before the log was linear, or by an earlier release, can be undone only from a backup", r.Queue)
	case chosen == nil:
		return nil, reason.OptionsError.Errorf("entry %d is not among the remembered clears and deletions of %s; leave it out to see them", r.Entry, r.Queue)
	case u.Persistent == 0:
		return nil, u.onlyNonPersistent()
	}
	return chosen, nil
}

func (u *undoer) onlyNonPersistent() error {
	advice := "have their senders put them again"
	if len(u.Others) > 0 {
		advice += fmt.Sprintf(", or undo the %v with --entry", u.Others[0])
	}
	return reason.NoMessage.Errorf("the %v removed from %s only %s, which no log keeps; %s", u.Purge, u.Queue, human.Plural(u.NonPersistent, "non-persistent message"), advice)
}

// check is the dry run.
func (u *undoer) check(ctx context.Context, log *past.Log, mayDefine func(*object.Def) error) error {
	var alive state.Total
	now := time.Now().UnixMilli()
	u.Expired = 0
	err := log.Purged(ctx, u.job.Purge, u.job.Image, func(m *past.Stored) error {
		if m.Message.HasExpired(now) {
			u.Expired++
		} else {
			alive.Messages, alive.Bytes = alive.Messages+1, alive.Bytes+int64(len(m.Message.Content))
		}
		if found := alive.Messages + u.Expired; found%checkStride == 0 {
			u.progress(Step{Name: StepCheck, Done: found, Total: u.Left})
		}
		return nil
	})
	if err != nil {
		return err
	}
	u.Restored = alive.Messages
	if u.Defined, err = u.job.Check(alive); err == nil && u.Defined {
		err = mayDefine(u.job.Deleted)
	}
	return err
}

func (u *undoer) whyMissing(log *past.Log) string {
	why := whyShort(log) + ", or else restore a backup to just before that entry"
	for _, gap := range ReachOf(log, time.Time{}).Gaps {
		if gap.After.Index < u.Entry {
			why = gap.String()
		}
	}
	switch image := u.job.Image; {
	case image != nil && image.Taken != 0:
	case u.m.Group() != nil:
		return "this member had no media image of the queue then, so try on another, after `keelq group hand-over`; here " + why
	case image != nil:
		return "the queue had no media image then (see IMGRCOVQ), and " + why
	default:
		return "it is older than this log, which began with a restore, a migration or a standby's copy of the queues; undo it at a site whose log has it, or restore a backup to just before that entry"
	}
	return why
}

func (u *undoer) putBack(ctx context.Context, log *past.Log) error {
	job, reported := u.job, int64(-1)
	report := func() {
		if job.Restored != reported {
			reported = job.Restored
			u.progress(Step{Name: StepPut, Done: reported, Total: u.Restored})
		}
	}
	if err := job.Open(ctx); err != nil {
		return err
	}
	defer report()
	err := log.Purged(ctx, job.Purge, job.Image, func(m *past.Stored) error {
		report()
		item := record.ImageItem{Key: m.Key, Message: m.Message}
		item.Message.Content = bytes.Clone(m.Message.Content)
		return job.Add(ctx, item)
	})
	if err != nil {
		return err
	}
	return job.Commit(ctx)
}
