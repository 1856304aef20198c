package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// Queue is a local queue or a subscription.
type Queue struct {
	*state.Queue
	Def *object.Def
	Settings
	Subscriber *Subscriber // nil for a local queue
	// Clearing is set while a clear is being logged.
	Clearing bool

	deleted bool // from the moment that its deletion is submitted
	damage  error
	streams *streams // nil until a copy is made
}

// Settings are a queue's attributes, parsed.
type Settings struct {
	PutPolicy
	MaxDepth, MaxBody, MaxBytes int64
	FullWait                    time.Duration
	GetInhibited                bool
	FIFO, Shareable, Exclusive  bool
	BackoutThreshold            uint32
	BackoutQueue                string
	StreamQueue                 string
	MustCopy                    bool  // STRMQOS(MUSTDUP)
	Transmits                   bool  // USAGE(XMITQ)
	WindowIDs                   int64 // the most that its duplicate window holds; 0 without one

	// In milliseconds. Both are 0 unless failed messages are held back.
	BackoutDelay, MaxBackoutDelay int64

	HighEvent, LowEvent, FullEvent bool
	HighDepth, LowDepth            int64 // per cent of MaxDepth

	statistics, monitoring Switch
}

// PutPolicy is what both a queue and an alias have to say about a put.
type PutPolicy struct {
	PutInhibited bool
	Persistent   bool
	Priority     uint8
	MaxLife      int64 // milliseconds; 0 for no limit
}

// defaultMaxFileSize is what MAXFSIZE(DEFAULT) stands for, in MiB.
const defaultMaxFileSize = 2_088_960

func ReadPutPolicy(d *object.Def) PutPolicy {
	return PutPolicy{
		PutInhibited: d.Text("PUT") == "DISABLED",
		Persistent:   d.Text("DEFPSIST") == "YES",
		Priority:     uint8(d.Int("DEFPRTY")),
		MaxLife:      max(d.Int("CAPEXPRY"), 0) * 100,
	}
}

// defaultMaxBackoutDelay is what BODELAYMX(0) stands for.
const defaultMaxBackoutDelay = 5 * 60 * 1000

func readSettings(d *object.Def) Settings {
	s := Settings{
		PutPolicy: PutPolicy{Persistent: true}, Shareable: true, MaxBytes: math.MaxInt64,
		MaxDepth: d.Int("MAXDEPTH"), MaxBody: d.Int("MAXMSGL"),
		BackoutThreshold: uint32(d.Int("BOTHRESH")), BackoutQueue: d.Text("BOQNAME"),
	}
	if state.HoldsBack(d) {
		s.BackoutDelay = d.Int("BODELAY")
		s.MaxBackoutDelay = cmp.Or(d.Int("BODELAYMX"), max(s.BackoutDelay, defaultMaxBackoutDelay))
	}
	if d.Kind == object.Sub {
		return s
	}
	s.PutPolicy = ReadPutPolicy(d)
	if s.MaxBytes = d.Int("MAXFSIZE") << 20; s.MaxBytes < 0 {
		s.MaxBytes = defaultMaxFileSize << 20
	}
	s.FullWait = time.Duration(d.Int("FULLWAIT")) * time.Millisecond
	if d.Int("DUPWINDOW") > 0 {
		s.WindowIDs = d.Int("DUPIDS")
	}
	s.statistics, s.monitoring = readSwitch(d, "STATQ"), readSwitch(d, "MONQ")
	s.StreamQueue, s.MustCopy, s.Transmits = d.Text("STREAMQ"), d.Text("STRMQOS") == "MUSTDUP", d.Text("USAGE") == "XMITQ"
	s.GetInhibited = d.Text("GET") == "DISABLED"
	s.FIFO = d.Text("MSGDLVSQ") == "FIFO"
	s.Shareable, s.Exclusive = d.Text("SHARE") == "YES", d.Text("DEFSOPT") == "EXCL"
	s.HighEvent, s.LowEvent, s.FullEvent = d.Text("QDPHIEV") == "ENABLED", d.Text("QDPLOEV") == "ENABLED", d.Text("QDPMAXEV") == "ENABLED"
	s.HighDepth, s.LowDepth = d.Int("QDEPTHHI"), d.Int("QDEPTHLO")
	return s
}

func (q *Queue) String() string {
	if q.Subscriber != nil {
		return "subscription " + q.Def.Name
	}
	return "queue " + q.Def.Name
}

func (q *Queue) Temporary() bool { return IsTemporary(q.Def) }

func (q *Queue) Deleted() bool { return q.deleted }

// Damage is nil unless the queue's files are known to be bad.
func (q *Queue) Damage() error { return q.damage }

// Usable refuses a queue that is deleted or damaged.
func (q *Queue) Usable() error {
	if q.deleted {
		return reason.QueueDeleted.Errorf("%v has been deleted; define it and open it again", q)
	}
	return q.damage
}

// ImageSize is the log that a copy of the queue's persistent messages takes.
func (q *Queue) ImageSize() int64 { return q.Stored.Bytes + q.Stored.Messages*record.ImageItemSize }

// alter is the MQSC that changes one of the queue's attributes.
func (q *Queue) alter(attribute string) string {
	return fmt.Sprintf("ALTER %v('%s') %s(n)", q.Def.Kind, q.Def.Name, attribute)
}

// Takes checks all but room, since only a full queue is worth waiting for.
func (q *Queue) Takes(msg *message.Message) error {
	if err := q.Usable(); err != nil {
		return err
	}
	if q.PutInhibited {
		return PutInhibited(q.Def)
	}
	return q.TooLarge(msg.BodySize)
}

// PutInhibited is the answer of a queue or an alias with PUT(DISABLED).
func PutInhibited(d *object.Def) error {
	return reason.PutInhibited.Errorf("puts to %s are disabled; allow them with ALTER %v('%s') PUT(ENABLED)", d.Name, d.Kind, d.Name)
}

func (q *Queue) TooLarge(bodySize uint32) error {
	if int64(bodySize) <= q.MaxBody {
		return nil
	}
	return reason.MessageTooBigForQ.Errorf("a message of %d bytes is too large for %v, which takes %d; send less, or raise the limit with %s", bodySize, q, q.MaxBody, q.alter("MAXMSGL"))
}

// ErrFull tells a queue that is at one of its own limits from a disk that is full.
var ErrFull = errors.New("is full")

// Fits checks the queue's limits, were that much added to it.
func (q *Queue) Fits(more state.Total) error {
	depth := q.Depth + more.Messages
	if depth > q.MaxDepth {
		return reason.QueueFull.Errorf("%v %w at %d messages; get some, or raise the limit with %s", q, ErrFull, q.MaxDepth, q.alter("MAXDEPTH"))
	}
	if q.Bytes+more.Bytes+depth*checkpoint.MessageOverhead/2 > q.MaxBytes {
		return reason.QueueSpace.Errorf("%v %w at %d MiB; get some messages, or raise the limit with %s", q, ErrFull, q.MaxBytes>>20, q.alter("MAXFSIZE"))
	}
	return nil
}

// PutOp settles all that depends on the clock or a definition, so that the op
// means the same whenever it is applied.
func (q *Queue) PutOp(msg *message.Message, policy PutPolicy, now int64) record.Op {
	op := record.Op{Kind: record.Put, Queue: q.Def.ID, Message: *msg}
	meta := &op.Message.Meta
	meta.Receipt = message.NoReceipt
	if meta.PutTime == 0 {
		meta.PutTime = now
	}
	meta.Priority = meta.PriorityOn(policy.Priority)
	if policy.MaxLife > 0 {
		meta.Expiry = state.Earlier(meta.Expiry, now+policy.MaxLife)
	}
	if meta.Persistence == message.AsQueue && policy.Persistent {
		meta.Persistence = message.Persistent
	}
	// A subscriber still sees how the message was published.
	if meta.Persistence == message.AsQueue || q.Temporary() && q.Subscriber == nil {
		meta.Persistence = message.NonPersistent
	}
	switch {
	case meta.DeliverAt > now && !InTransit(q, msg): // which waits at its destination, and until then keeps its key
		op.Lane = record.Waiting
	case q.FIFO:
		op.Lane = record.Lane(q.Priority)
	default:
		op.Lane = record.Lane(meta.Priority)
	}
	if meta.Persistence == message.NonPersistent || q.Temporary() {
		op.Lane |= record.Volatile
	}
	return op
}
