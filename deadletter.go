package keelq

import (
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
)

// DeadLetter says why a message was set aside on a backout or dead-letter queue. It is read
// from the message's keelq_dlq_ properties, which selectors can test.
type DeadLetter struct {
	// Reason is IBM's reason or feedback code, such as 2362 for a backout threshold.
	Reason int
	// Cause is the reason as a word: "backout-threshold", "rejected", "q-full" and so on.
	Cause string
	// Words are what the consumer said, or the error that a channel met.
	Words string

	// Source is the queue that it was taken from, or with Subscription the subscription.
	Source       string
	Subscription bool
	// QueueManager set it aside, and Channel, if any, could not deliver it.
	QueueManager, Channel string
	// DestQueue at DestQueueManager is where it was meant to go.
	DestQueue, DestQueueManager string

	// By is the application that gave up on it, and Time says when.
	By   string
	Time time.Time
	// Backouts is the number of its deliveries that had failed by then.
	Backouts int
	// Count is how often it has become a dead letter, from 1. Sending it back keeps the count.
	Count int
}

// DeadLetter reports whether m was a dead letter when it was received, and what it said.
func (m *Message) DeadLetter() (DeadLetter, bool) {
	if m.letter == nil {
		return DeadLetter{}, false
	}
	return *m.letter, true
}

func letterOf(stored *message.Message) *DeadLetter {
	l, is := stored.DeadLetter()
	if !is {
		return nil
	}
	return &DeadLetter{
		Reason: int(l.Reason), Cause: l.Cause, Words: l.Words, Source: l.Source, Subscription: l.Subscription,
		QueueManager: l.QMgr, Channel: l.Channel, DestQueue: l.DestQueue, DestQueueManager: l.DestQMgr,
		By: l.By, Time: fromMillis(l.Time), Backouts: int(l.Backouts), Count: int(l.Count),
	}
}

// Fail is [Tx.Rollback] because of m, which the transaction has got. Only m's BackoutCount
// is raised. If that takes it to its queue's BOTHRESH, it becomes a dead letter whose
// Words are why, cut to 1,024 bytes.
//
// An error means that the transaction had ended, or that m is not one of its gets. In the
// second case it goes on.
func (tx *Tx) Fail(m *Message, why string) error { return tx.blame(m, why, false) }

// Reject is like [Tx.Fail] for a message that can never succeed. It becomes a dead letter
// at once. If that cannot be done, it stays on its queue and is delivered again.
func (tx *Tx) Reject(m *Message, why string) error { return tx.blame(m, why, true) }

func (tx *Tx) blame(m *Message, why string, reject bool) error {
	if m == nil || m.gotIn != tx {
		return reason.OptionsError.Errorf("the message was not got in this transaction; pass one that its Get or GetFrom returned")
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.checkLife(); tx.ended != nil {
		return tx.ended
	}
	tx.work.RollbackBlaming(message.Blame{Get: m.gotAs, Reject: reject, Words: message.ClipWords(why)})
	tx.end(errTxDone)
	return nil
}
