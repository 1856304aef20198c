package channel

import (
	"time"

	"github.com/keelq/keelq/internal/base/stats"
)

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
	// Trouble says why it is paused, or what it has had to pass over.
	Trouble     string
	TroubleTime time.Time
	// Substate is IBM MQ's word for what it is waiting for, such as MQGET or RECEIVE.
	Substate                   string
	Messages, Batches          int64
	BytesSent, BytesReceived   int64
	FramesSent, FramesReceived int64 // of which a bridge knows nothing
	LastMessage                time.Time
	// BatchSize and Heartbeat are as the ends have agreed.
	BatchSize int
	Heartbeat time.Duration
	// NetworkTime is how many microseconds the partner has lately taken to answer.
	NetworkTime, BatchSizes stats.Means
}

// CountBatch counts messages that have crossed together.
func (p *Progress) CountBatch(messages int, now time.Time) {
	p.Messages, p.Batches, p.LastMessage = p.Messages+int64(messages), p.Batches+1, now
	p.BatchSizes.Add(float64(messages))
}

// IsAtRest reports whether a channel in that state has no connection, and is not about to make one.
func (s State) IsAtRest() bool { return s == Inactive || s == Stopped }

// Status describes one instance of a channel, or a channel that has none.
type Status struct {
	// Progress is that of the present connection. Its State is the instance's.
	Progress
	// Address is the partner's, as host(port), or the whole CONNAME while none has answered.
	Address string
	// User is whose rights apply, or blank if the channel is trusted.
	User string
	// Peer is the subject of the partner's certificate, if it has shown one.
	Peer    string
	Started time.Time
	// Connection and Application are those of an instance of a client channel.
	Connection  uint64
	Application string
	// Dormant marks a started sender that is Inactive until there is a message.
	Dormant                   bool
	ShortRetries, LongRetries int64 // that are left
	// LastError is why the channel last failed, until it runs again.
	LastError     string
	LastErrorTime time.Time
	// NeedsReset means that the error is a disagreement of the two ends, which no retry mends.
	NeedsReset bool
}

// IsConnected reports whether the partner has accepted a channel in that state.
func (s State) IsConnected() bool { return s == Running || s == Paused || s == Stopping }
