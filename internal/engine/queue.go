package engine

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/state"
)

// queue is a local queue or a subscription, with all that is not logged about it.
type queue struct {
	*state.Queue
	def *object.Def
	settings
	imaging
	queueStatistics
	subscription *subscription // nil for a local queue

	consumers []*Consumer
	producers map[*Producer]struct{}
	// The consumers that found nothing: those that take any message, in the order
	// of their turn, and those that choose.
	waiting, choosing []*Consumer
	groups            map[uint32]*group
	// hardening counts each message's backouts that are not yet durable.
	hardening map[record.Key]int
	seen      seenMarks
	suspects  map[record.Key]suspect
	window    *windowWork // made on first need

	claimedDepth, claimedBytes int64
	uncommitted                int
	delivered                  int

	deleted  bool // from the moment that its deletion is submitted
	clearing bool // while a clear is being logged
	damage   error
	pressure pressure
	overdue  overdue
	stranded stranded

	lastPut, lastGet int64
	puts, gets       uint64
	duplicates       uint64
}

// settings are a definition's attributes, parsed.
type settings struct {
	putPolicy
	maxDepth, maxBody, maxBytes int64
	fullWait                    time.Duration
	getInhibited                bool
	fifo, shareable, exclusive  bool
	backoutThreshold            uint32
	backoutQueue                string
	events                      depthEvents
}

// putPolicy is what both a queue and an alias have to say about a put.
type putPolicy struct {
	putInhibited bool
	persistent   bool
	priority     uint8
	maxLife      int64 // milliseconds; 0 for no limit
}

// DefaultMaxFileSize is what MAXFSIZE(DEFAULT) stands for, in MiB.
const DefaultMaxFileSize = 2_088_960

func readPutPolicy(d *object.Def) putPolicy {
	return putPolicy{
		putInhibited: d.Text("PUT") == "DISABLED",
		persistent:   d.Text("DEFPSIST") == "YES",
		priority:     uint8(d.Int("DEFPRTY")),
		maxLife:      max(d.Int("CAPEXPRY"), 0) * 100,
	}
}

func readSettings(d *object.Def) settings {
	s := settings{
		putPolicy: putPolicy{persistent: true}, shareable: true, maxBytes: math.MaxInt64,
		maxDepth: d.Int("MAXDEPTH"), maxBody: d.Int("MAXMSGL"),
		backoutThreshold: uint32(d.Int("BOTHRESH")), backoutQueue: d.Text("BOQNAME"),
	}
	if d.Kind == object.Sub {
		return s
	}
	s.putPolicy, s.events = readPutPolicy(d), readDepthEvents(d)
	if s.maxBytes = d.Int("MAXFSIZE") << 20; s.maxBytes < 0 {
		s.maxBytes = DefaultMaxFileSize << 20
	}
	s.fullWait = time.Duration(d.Int("FULLWAIT")) * time.Millisecond
	s.getInhibited = d.Text("GET") == "DISABLED"
	s.fifo = d.Text("MSGDLVSQ") == "FIFO"
	s.shareable, s.exclusive = d.Text("SHARE") == "YES", d.Text("DEFSOPT") == "EXCL"
	return s
}

// limits are the queue manager's own attributes, parsed.
type limits struct {
	maxBody          int64
	maxUncommitted   int
	maxHandles       int
	deadLetterQueue  string
	depthEvents      bool
	transactionLimit time.Duration
}

func readLimits(d *object.Def) limits {
	return limits{
		maxBody: d.Int("MAXMSGL"), maxUncommitted: int(d.Int("MAXUMSGS")), maxHandles: int(d.Int("MAXHANDS")),
		deadLetterQueue: d.Text("DEADQ"), depthEvents: d.Text("PERFMEV") == "ENABLED",
		transactionLimit: time.Duration(max(d.Int("UOWTIMEOUT"), 0)) * time.Second,
	}
}

func (q *queue) String() string {
	if q.subscription != nil {
		return "subscription " + q.def.Name
	}
	return "queue " + q.def.Name
}

func (q *queue) temporary() bool { return q.def.ID&record.Temporary != 0 }

// alter is the MQSC that changes one of the queue's attributes.
func (q *queue) alter(attribute string) string {
	return fmt.Sprintf("ALTER %v('%s') %s(n)", q.def.Kind, q.def.Name, attribute)
}

func (q *queue) usable() error {
	if q.deleted {
		return reason.QueueDeleted.Errorf("%v has been deleted; define it and open it again", q)
	}
	return q.damage
}

// tooLarge and full are kept apart because only a full queue is worth waiting for.
func (q *queue) tooLarge(bodySize uint32) error {
	if int64(bodySize) <= q.maxBody {
		return nil
	}
	return reason.MessageTooBigForQ.Errorf("a message of %d bytes is too large for %v, which takes %d; send less, or raise the limit with %s", bodySize, q, q.maxBody, q.alter("MAXMSGL"))
}

// full counts uncommitted puts, so a commit can never overfill the queue.
func (q *queue) full(messages, size int) error {
	depth := q.Depth + q.claimedDepth + int64(messages)
	if depth > q.maxDepth {
		return reason.QueueFull.Errorf("%v is full at %d messages; get some, or raise the limit with %s", q, q.maxDepth, q.alter("MAXDEPTH"))
	}
	if q.Bytes+q.claimedBytes+int64(messages*size)+depth*checkpoint.MessageOverhead/2 > q.maxBytes {
		return reason.QueueSpace.Errorf("%v is full at %d MiB; get some messages, or raise the limit with %s", q, q.maxBytes>>20, q.alter("MAXFSIZE"))
	}
	return nil
}

func (m *Manager) queueList() []*queue { return slices.Collect(maps.Values(m.queues)) }
