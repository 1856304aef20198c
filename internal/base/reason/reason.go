// Package reason holds IBM MQ's reason codes, and the error that carries one.
package reason

import (
	"errors"
	"fmt"
	"strings"
)

// Code is a reason code. It is an error itself, so that
// errors.Is(err, reason.QueueFull) works on any Error with that code.
type Code int

// The codes that keelq answers with.
const (
	AliasBaseTypeError   Code = 2001
	BackedOut            Code = 2003
	ConnectionBroken     Code = 2009
	DataLengthError      Code = 2010
	ExpiryError          Code = 2013
	GetInhibited         Code = 2016
	HandleNotAvailable   Code = 2017
	HandleError          Code = 2019
	SyncpointLimit       Code = 2024
	MessageError         Code = 2026
	MessageTooBigForQ    Code = 2030
	MessageTooBigForQMgr Code = 2031
	NoMessage            Code = 2033
	NotAuthorized        Code = 2035
	ObjectInUse          Code = 2042
	ObjectTypeError      Code = 2043
	NotValidForType      Code = 2045
	OptionsError         Code = 2046
	PriorityError        Code = 2050
	PutInhibited         Code = 2051
	QueueDeleted         Code = 2052
	QueueFull            Code = 2053
	QueueNotEmpty        Code = 2055
	QueueSpace           Code = 2056
	QMgrNameError        Code = 2058
	QMgrNotAvailable     Code = 2059
	SyncpointUnavailable Code = 2072
	UnknownAliasBase     Code = 2082
	UnknownObject        Code = 2085
	UnknownRemoteQMgr    Code = 2087
	XmitQTypeError       Code = 2091
	XmitQUsageError      Code = 2092
	ObjectExists         Code = 2100
	ObjectDamaged        Code = 2101
	ResourceProblem      Code = 2102
	OutcomeUnknown       Code = 2124
	ObjectNameError      Code = 2152
	Quiescing            Code = 2161
	Stopping             Code = 2162
	RemoteQueueNameError Code = 2184
	UnknownXmitQ         Code = 2196
	UnknownDefXmitQ      Code = 2197
	DefXmitQTypeError    Code = 2198
	DefXmitQUsageError   Code = 2199
	ConnectionQuiescing  Code = 2202
	MessageIDError       Code = 2206
	NotSupported         Code = 2298
	TopicStringError     Code = 2425
	NoSubscription       Code = 2428
	SubscriptionInUse    Code = 2429
	SelectorSyntax       Code = 2459
	PropertyTypeError    Code = 2473
	ChannelNotAvailable  Code = 2537
	UnknownChannel       Code = 2540
)

var names = map[Code]string{
	AliasBaseTypeError:   "ALIAS_BASE_Q_TYPE_ERROR",
	BackedOut:            "BACKED_OUT",
	ConnectionBroken:     "CONNECTION_BROKEN",
	DataLengthError:      "DATA_LENGTH_ERROR",
	ExpiryError:          "EXPIRY_ERROR",
	GetInhibited:         "GET_INHIBITED",
	HandleNotAvailable:   "HANDLE_NOT_AVAILABLE",
	HandleError:          "HOBJ_ERROR",
	SyncpointLimit:       "SYNCPOINT_LIMIT_REACHED",
	MessageError:         "MD_ERROR",
	MessageTooBigForQ:    "MSG_TOO_BIG_FOR_Q",
	MessageTooBigForQMgr: "MSG_TOO_BIG_FOR_Q_MGR",
	NoMessage:            "NO_MSG_AVAILABLE",
	NotAuthorized:        "NOT_AUTHORIZED",
	ObjectInUse:          "OBJECT_IN_USE",
	ObjectTypeError:      "OBJECT_TYPE_ERROR",
	NotValidForType:      "OPTION_NOT_VALID_FOR_TYPE",
	OptionsError:         "OPTIONS_ERROR",
	PriorityError:        "PRIORITY_ERROR",
	PutInhibited:         "PUT_INHIBITED",
	QueueDeleted:         "Q_DELETED",
	QueueFull:            "Q_FULL",
	QueueNotEmpty:        "Q_NOT_EMPTY",
	QueueSpace:           "Q_SPACE_NOT_AVAILABLE",
	QMgrNameError:        "Q_MGR_NAME_ERROR",
	QMgrNotAvailable:     "Q_MGR_NOT_AVAILABLE",
	SyncpointUnavailable: "SYNCPOINT_NOT_AVAILABLE",
	UnknownAliasBase:     "UNKNOWN_ALIAS_BASE_Q",
	UnknownObject:        "UNKNOWN_OBJECT_NAME",
	UnknownRemoteQMgr:    "UNKNOWN_REMOTE_Q_MGR",
	XmitQTypeError:       "XMIT_Q_TYPE_ERROR",
	XmitQUsageError:      "XMIT_Q_USAGE_ERROR",
	ObjectExists:         "OBJECT_ALREADY_EXISTS",
	ObjectDamaged:        "OBJECT_DAMAGED",
	ResourceProblem:      "RESOURCE_PROBLEM",
	OutcomeUnknown:       "OUTCOME_PENDING",
	ObjectNameError:      "OBJECT_NAME_ERROR",
	Quiescing:            "Q_MGR_QUIESCING",
	Stopping:             "Q_MGR_STOPPING",
	RemoteQueueNameError: "REMOTE_Q_NAME_ERROR",
	UnknownXmitQ:         "UNKNOWN_XMIT_Q",
	UnknownDefXmitQ:      "UNKNOWN_DEF_XMIT_Q",
	DefXmitQTypeError:    "DEF_XMIT_Q_TYPE_ERROR",
	DefXmitQUsageError:   "DEF_XMIT_Q_USAGE_ERROR",
	ConnectionQuiescing:  "CONNECTION_QUIESCING",
	MessageIDError:       "MSG_ID_ERROR",
	NotSupported:         "FUNCTION_NOT_SUPPORTED",
	TopicStringError:     "TOPIC_STRING_ERROR",
	NoSubscription:       "NO_SUBSCRIPTION",
	SubscriptionInUse:    "SUBSCRIPTION_IN_USE",
	SelectorSyntax:       "SELECTOR_SYNTAX_ERROR",
	PropertyTypeError:    "PROPERTY_TYPE_ERROR",
	ChannelNotAvailable:  "CHANNEL_NOT_AVAILABLE",
	UnknownChannel:       "UNKNOWN_CHANNEL_NAME",
}

// Name is IBM's, as in "MQRC_Q_FULL". It is empty for a code that keelq does not use.
func (c Code) Name() string {
	if name, ok := names[c]; ok {
		return "MQRC_" + name
	}
	return letterNames[c]
}

// Error gives the number and the name, as in "2053 MQRC_Q_FULL".
func (c Code) Error() string { return strings.TrimSpace(fmt.Sprintf("%d %s", int(c), c.Name())) }

// Errorf makes an Error. The text says what happened, where, and what to do;
// %w works as in fmt.Errorf.
func (c Code) Errorf(format string, args ...any) error {
	return &Error{Code: c, Cause: fmt.Errorf(format, args...)}
}

// Error is a failure with a reason code.
type Error struct {
	Code  Code
	Cause error
}

func (e *Error) Error() string {
	return fmt.Sprintf("%v (reason %v)", e.Cause, e.Code)
}

// Unwrap puts the code first, so that the outermost code is the one found.
func (e *Error) Unwrap() []error { return []error{e.Code, e.Cause} }

// Of returns err's reason code, or 0 if it has none.
func Of(err error) Code {
	code, _ := errors.AsType[Code](err)
	return code
}

// Cause is err without its reason code, for wrapping under another.
func Cause(err error) error {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Cause
	}
	return err
}

// Text is what that says.
func Text(err error) string { return Cause(err).Error() }
