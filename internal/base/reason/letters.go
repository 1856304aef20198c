package reason

// The codes that only a dead letter carries. Those below 2000 are IBM's feedback codes.
const (
	CannotStartProgram      Code = 265
	BadTrigger              Code = 266
	WrongProgramType        Code = 267
	NoTransmissionHeader    Code = 271
	RejectedByConsumer      Code = 276
	TooManyHops             Code = 282
	MessageTooBigForChannel Code = 2218
	BackoutThresholdReached Code = 2362
)

var letterNames = map[Code]string{
	CannotStartProgram:      "MQFB_APPL_CANNOT_BE_STARTED",
	BadTrigger:              "MQFB_TM_ERROR",
	WrongProgramType:        "MQFB_APPL_TYPE_ERROR",
	NoTransmissionHeader:    "MQFB_XMIT_Q_MSG_ERROR",
	RejectedByConsumer:      "MQFB_NAN",
	TooManyHops:             "MQFB_MAX_ACTIVITIES",
	MessageTooBigForChannel: "MQRC_MSG_TOO_BIG_FOR_CHANNEL",
	BackoutThresholdReached: "MQRC_BACKOUT_THRESHOLD_REACHED",
}

// Named returns the code whose Name that is.
func Named(name string) (Code, bool) {
	for _, table := range [...]map[Code]string{names, letterNames} {
		for code := range table {
			if code.Name() == name {
				return code, true
			}
		}
	}
	return 0, false
}
