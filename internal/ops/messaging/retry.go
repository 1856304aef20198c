package messaging

import (
	"slices"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/message"
)

// Refusal counts the dead letters that one queue or subscription would not take back.
type Refusal struct {
	Queue    string      `json:"queue"`
	Messages int64       `json:"messages"`
	Reason   reason.Code `json:"reason"`
	Error    string      `json:"error"`
}

// maxRefusals bounds the list. MoveResult.Refused counts all.
const maxRefusals = 100

// retry sends a dead letter back, or leaves it and counts it.
func (mv *mover) retry(d *engine.Delivery, letter *message.Message) error {
	facts, _ := letter.DeadLetter()
	origin := engine.OriginOf(&facts)
	if origin.Name == "" {
		mv.NoSource++
		mv.leave(d)
		return nil
	}
	m := letter.Revived()
	if err := mv.makeRoom(&m); err != nil {
		return err
	}
	err := mv.closed[origin]
	if err == nil {
		err = mv.openOrigin(origin)
	}
	if err == nil {
		err = mv.add(d, &m)
	}
	if err == nil || mv.Atomic || !IsTheDestinations(err) {
		return err
	}
	// Later letters must not overtake this one, unless it alone can never go.
	if code := reason.Of(err); code != reason.MessageTooBigForQ && code != reason.MessageTooBigForQMgr {
		mv.closed[origin] = err
	}
	mv.refuse(origin.Name, err)
	mv.leave(d)
	return nil
}

func (mv *mover) leave(d *engine.Delivery) {
	mv.from.Session.Return([]*engine.Delivery{d}, engine.Released|engine.NotHere)
}

func (mv *mover) openOrigin(origin engine.Origin) error {
	if mv.producerFor == origin {
		return nil
	}
	mv.closeDestination()
	p, err := mv.from.Session.OpenOrigin(origin)
	if err == nil {
		err = mv.use(p)
	}
	if err == nil {
		mv.producerFor = origin
	}
	return err
}

// IsTheDestinations reports whether another destination might not have given err.
func IsTheDestinations(err error) bool {
	switch reason.Of(err) {
	case reason.UnknownObject, reason.NoSubscription, reason.QueueDeleted, reason.UnknownAliasBase, reason.AliasBaseTypeError,
		reason.ObjectTypeError, reason.ObjectNameError, reason.OptionsError, reason.NotAuthorized, reason.ObjectDamaged, reason.UnknownRemoteQMgr,
		reason.UnknownXmitQ, reason.XmitQTypeError, reason.XmitQUsageError, reason.RemoteQueueNameError,
		reason.UnknownDefXmitQ, reason.DefXmitQTypeError, reason.DefXmitQUsageError,
		reason.PutInhibited, reason.QueueFull, reason.QueueSpace, reason.MessageTooBigForQ, reason.MessageTooBigForQMgr:
		return true
	}
	return false
}

func (r *MoveResult) refuse(queue string, err error) {
	r.Refused++
	i := slices.IndexFunc(r.Refusals, func(f Refusal) bool { return f.Queue == queue && f.Reason == reason.Of(err) })
	switch {
	case i >= 0:
		r.Refusals[i].Messages++
	case len(r.Refusals) < maxRefusals:
		r.Refusals = append(r.Refusals, Refusal{queue, 1, reason.Of(err), err.Error()})
	}
}
