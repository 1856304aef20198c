package channel

import "time"

// State is a channel's STATUS.
type State string

// The states of a channel, under IBM MQ's names.
const (
	Inactive   State = "INACTIVE"
	Binding    State = "BINDING"
	Requesting State = "REQUESTING"
	Running    State = "RUNNING"
	Paused     State = "PAUSED"
	Retrying   State = "RETRYING"
	Stopping   State = "STOPPING"
	Stopped    State = "STOPPED"
)

// Progress is what one connection of a channel has done.
type Progress struct {
	// Partner is the name of the other end, once that is known.
	Partner string
	// State is Binding, Running or Paused.
	State State
	// Substate is IBM MQ's word for what it is waiting for, such as MQGET or RECEIVE.
	Substate                 string
	Messages, Batches        int64
	BytesSent, BytesReceived int64
	LastMessage              time.Time
	// BatchSize and Heartbeat are as the ends have agreed.
	BatchSize int
	Heartbeat time.Duration
	// NetworkTime is how long the partner has lately taken to answer.
	NetworkTime time.Duration
}
