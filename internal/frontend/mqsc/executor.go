package mqsc

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/channel"
	"github.com/keelq/keelq/internal/ops/admin"
)

// NewExecutor returns the Executor that runs commands on a's queue manager. It
// is safe for concurrent use.
func NewExecutor(a *admin.Admin) Executor {
	return func(ctx context.Context, c Command) (Result, error) {
		s, refusal := parse(c)
		if s == nil {
			return refusal, nil
		}
		result, err := s.run(ctx, a, s)
		switch {
		case err == nil:
			return result.withWarnings(s.ignored), nil
		case unavailable(reason.Of(err)), ctx.Err() != nil:
			return Result{}, err
		case reason.Of(err) == reason.UnknownObject:
			err = reason.UnknownObject.Errorf("%s%s", reason.Text(err), caseHint(s))
		}
		return failure(err).keepingCase(reason.Text(err), a.Name(), s), nil
	}
}

// keepingCase takes back the capital of a message whose text begins with a name.
func (r Result) keepingCase(text, qmgr string, s *statement) Result {
	first, _, _ := strings.Cut(text, " ")
	names := slices.Concat([]string{qmgr, s.objectName}, slices.Collect(maps.Values(s.given)), slices.Collect(maps.Values(s.attrs)))
	if n := len(first); slices.Contains(names, first) && n <= len(r.Message) && strings.EqualFold(r.Message[:n], first) {
		r.Message = first + r.Message[n:]
		r.Text = r.ID + ": " + r.Message + "\n"
	}
	return r
}

// verify is the Executor that checks all that needs no queue manager.
func verify(_ context.Context, c Command) (Result, error) {
	s, refusal := parse(c)
	if s == nil {
		return refusal, nil
	}
	_, change, err := admin.Check(s.sets, s.attrs)
	if err == nil && s.check != nil {
		err = s.check(s)
	}
	if err != nil {
		return failure(err), nil
	}
	return Result{Outcome: OK}.withWarnings(append(change.Warnings, s.ignored...)), nil
}

// unavailable reports whether no later command could be run either.
func unavailable(code reason.Code) bool {
	switch code {
	case reason.QMgrNotAvailable, reason.Stopping, reason.ConnectionBroken, reason.OutcomeUnknown:
		return true
	}
	return false
}

var failureIDs = map[reason.Code]string{
	reason.NotAuthorized:     "AMQ8135E",
	reason.QueueNotEmpty:     "AMQ8143E",
	reason.UnknownObject:     "AMQ8147E",
	reason.NoSubscription:    "AMQ8147E",
	reason.ObjectInUse:       "AMQ8148E",
	reason.SubscriptionInUse: "AMQ8148E",
	reason.ObjectDamaged:     "AMQ8149S",
	reason.ObjectExists:      "AMQ8150E",
	reason.ObjectTypeError:   "AMQ8151E",
}

func failure(err error) Result {
	code := reason.Of(err)
	if code == reason.NotSupported {
		return unsupported("%s", reason.Text(err))
	}
	id, known := failureIDs[code]
	switch own, has := errors.AsType[channel.Reportable](err); {
	case has:
		id = own.Entry().ID
	case errors.Is(err, admin.ErrNeedsLinearLog):
		id = "AMQ8518E"
	case !known:
		id = idFailed
	}
	r := report(Failed, id, "%v", err)
	r.Reason = code
	return r
}
