// Package bench measures disks and brokers. It is behind keelq bench, and behind
// the comparison with other brokers in the bench module.
package bench

import (
	"context"
	"crypto/rand"
	"slices"
	"time"
)

// Broker is what a workload runs against. Messages are persistent.
type Broker interface {
	// Create makes a queue, unless the broker does so on first use.
	Create(ctx context.Context, queue string) error
	// Delete removes a queue with its messages, or returns errors.ErrUnsupported.
	Delete(ctx context.Context, queue string) error
	// Sender and Receiver each make a connection of their own.
	Sender(ctx context.Context, queue string) (Sender, error)
	Receiver(ctx context.Context, queue string, prefetch int) (Receiver, error)
}

// Topics is a Broker that can run FanOut.
type Topics interface {
	Publisher(ctx context.Context, topic string) (Sender, error)
	// Subscriber makes a durable subscription, which Close deletes.
	Subscriber(ctx context.Context, topic string, prefetch int) (Receiver, error)
}

// Step completes a send or a receipt.
type Step func(context.Context) error

// Sender sends to one queue.
type Sender interface {
	// Send may use body until confirm has returned.
	Send(ctx context.Context, body []byte) (confirm Step, err error)
	Close(ctx context.Context)
}

// Receiver receives from one queue.
type Receiver interface {
	Receive(ctx context.Context) (body []byte, acknowledge Step, err error)
	Close(ctx context.Context)
}

// Workload says who sends and who receives.
type Workload string

const (
	// Put has senders that each wait for one confirmation at a time.
	Put Workload = "put"
	// RoundTrip is Put with as many consumers as senders.
	RoundTrip Workload = "round-trip"
	// RequestReply has requesters that each wait for one reply at a time, and as many responders.
	RequestReply Workload = "request-reply"
	// Stream is RoundTrip with StreamWindow unconfirmed messages for each sender.
	Stream Workload = "stream"
	// FanOut has one publisher that waits for each confirmation, and durable subscribers
	// as its clients. It counts deliveries.
	FanOut Workload = "fan-out"
)

const (
	// StreamWindow is also each consumer's prefetch, unless that would exceed maxPrefetchBytes.
	StreamWindow     = 256
	maxPrefetchBytes = 16 << 20
	// fanOutLead is how many publications may be ahead of the average subscriber. With no
	// bound, a second of publishing leaves many seconds of deliveries.
	fanOutLead = 64
	// MaxClients and MaxSize bound a run's connections and memory.
	MaxClients = 1024
	MaxSize    = 4 << 20
	// maxBacklog is in bytes. A run ends early once that much waits on the queue.
	maxBacklog = 1 << 30
	// StallTimeout is how long a broker may make no progress before a run fails.
	StallTimeout = 30 * time.Second
)

// Queues are the two that a run uses.
type Queues struct{ Requests, Replies string }

// NewQueues gives names that nobody else has.
func NewQueues() Queues {
	name := "KEELQ_BENCH_" + rand.Text()
	return Queues{Requests: name, Replies: name + "_REPLY"}
}

// For lists the queues that those workloads need.
func (q Queues) For(workloads ...string) []string {
	if slices.Contains(workloads, string(RequestReply)) {
		return []string{q.Requests, q.Replies}
	}
	return []string{q.Requests}
}

// Plan describes one run.
type Plan struct {
	Workload Workload
	Clients  int
	Size     int // of a body, from MinSize to MaxSize
	Duration time.Duration
	// Messages, unless 0, ends each sender's work after that many.
	Messages uint64
	// PerSecond, unless 0, makes the senders of Put keep to that rate between them,
	// without waiting for confirmations.
	PerSecond float64
	// Observe, if set, is called as the timed part starts, and its result as it ends.
	Observe func() (stop func())
}

func (p Plan) prefetch() int { return min(StreamWindow, maxPrefetchBytes/p.Size) }

// Result is what a run measured. Its JSON is public.
type Result struct {
	Workload Workload `json:"workload"`
	Clients  int      `json:"clients"`
	// Verified counts a request and its reply as two messages.
	Verified uint64 `json:"verified"`
	Rate
}
