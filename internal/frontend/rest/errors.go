package rest

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/keelq/keelq/internal/base/reason"
)

// refusal is an error whose status does not follow from a reason code.
type refusal struct {
	status int
	error
}

func (r *refusal) Unwrap() error { return r.error }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Errorf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}

// statusOf is for /api/v1. A 503 means that nothing was done and that the same
// request may succeed later.
func statusOf(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	switch reason.Of(err) {
	case reason.NotAuthorized:
		return http.StatusForbidden
	case reason.UnknownObject, reason.UnknownAliasBase, reason.QueueDeleted, reason.QMgrNameError, reason.NoSubscription,
		reason.UnknownRemoteQMgr, reason.UnknownXmitQ, reason.UnknownDefXmitQ, reason.NoMessage:
		return http.StatusNotFound
	case reason.ObjectExists, reason.ObjectInUse, reason.QueueNotEmpty, reason.SubscriptionInUse, reason.GetInhibited, reason.PutInhibited,
		reason.MessageIDError:
		return http.StatusConflict
	case reason.MessageTooBigForQ, reason.MessageTooBigForQMgr, reason.DataLengthError, reason.SyncpointLimit:
		return http.StatusRequestEntityTooLarge
	case reason.QueueFull, reason.QueueSpace, reason.ResourceProblem, reason.BackedOut, reason.HandleNotAvailable,
		reason.QMgrNotAvailable, reason.Quiescing, reason.Stopping, reason.ConnectionBroken, reason.ChannelNotAvailable, reason.ConnectionQuiescing:
		return http.StatusServiceUnavailable
	case 0, reason.ObjectDamaged, reason.OutcomeUnknown:
		return http.StatusInternalServerError
	}
	return http.StatusBadRequest
}

// problem is the error of /api/v1.
type problem struct {
	Message    string      `json:"message"`
	Reason     reason.Code `json:"reason,omitempty"`
	ReasonName string      `json:"reasonName,omitempty"`
}

func problemOf(err error) problem {
	code := reason.Of(err)
	return problem{err.Error(), code, code.Name()}
}

func (c *call) fail(err error) {
	status := statusOf(err)
	if status == http.StatusServiceUnavailable {
		c.w.Header().Set("Retry-After", "1")
	}
	if c.r.ContentLength != 0 && !c.bodyRead {
		// Otherwise net/http would wait for the body before it answered.
		c.w.Header().Set("Connection", "close")
	}
	if isIBM(c.r) {
		_ = c.json(ibmFailure(status, err))
	} else {
		_ = c.json(status, map[string]problem{"error": problemOf(err)})
	}
}

func (c *call) unknown(what, name string) error {
	return reason.UnknownObject.Errorf("queue manager %s has no %s %.300q; names are case-sensitive", c.manager.Name(), what, name)
}
