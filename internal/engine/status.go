package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Counters count from the start of the queue manager.
type Counters struct {
	Puts, Gets         uint64 // committed
	Commits, Rollbacks uint64 // of transactions that had work
	Expired            uint64
	Duplicates         uint64 // puts that a duplicate window confirmed without storing
	LostEvents         uint64
}

// Status describes the queue manager. Getting it does no I/O, so it answers while
// a disk stalls.
type Status struct {
	Config      Config // with its defaults filled in
	Started     time.Time
	Quiescing   bool
	Connections int
	Counters

	Log      wal.Status
	LogIndex uint64 // of the last durable entry
	// ImageBytes is the log taken by media images and syncpoints since the start.
	ImageBytes int64
	// LogInUse is the per cent of the primaries that a restart would need; above
	// 100, secondaries are in use.
	LogInUse int

	Checkpoints        uint64
	LastCheckpoint     time.Time
	CheckpointDuration time.Duration // of the last
	CheckpointBytes    int64         // that the last wrote to queue files
	UncheckpointedOps  int
	CheckpointError    error

	DataDisk, LogDisk vfs.Space // as last seen
	PutsRefused       error     // why, if the disk is full
	DamagedQueues     []string
	FilesLost         error // why a file that a restart needs cannot be written again
	Archive           ArchiveStatus
	LastBackup        LastBackup
}

// Status describes the queue manager now.
func (m *Manager) Status() Status {
	log := m.log.Status()
	m.mu.Lock()
	defer m.unlock()
	k := &m.keeper
	s := Status{
		Config: m.cfg, Started: m.started, Quiescing: m.quiescing, Connections: len(m.sessions), Counters: m.counters,
		Log: log, LogIndex: m.state.Index, ImageBytes: m.media.imageBytes, LogInUse: int(m.log.InUse() * 100 / m.logSpace.primary),
		Checkpoints: k.count, LastCheckpoint: k.last, CheckpointDuration: k.duration, CheckpointBytes: k.bytes,
		UncheckpointedOps: k.records, CheckpointError: k.failure,
		DataDisk: m.diskSpace.data, LogDisk: m.diskSpace.log, PutsRefused: cmp.Or(m.diskSpace.full, m.group.othersFull),
	}
	s.DamagedQueues, s.FilesLost = m.damagedNames(), m.files.lost()
	s.Archive, s.LastBackup = m.archiver.status(), m.lastBackup
	return s
}

func (m *Manager) damagedNames() (names []string) {
	for q := range m.damaged {
		names = append(names, q.def.Name)
	}
	slices.Sort(names)
	return names
}

// QueueStatus describes a local queue or a subscription.
type QueueStatus struct {
	// Depth counts committed messages, locked and delayed ones too; Available
	// leaves those out.
	Depth, Available int64
	Uncommitted      int // puts and gets in open transactions
	// Getters leaves out browsers.
	Getters, Putters int
	// DataBytes is the messages with their properties. FileBytes is what the queue
	// takes in queue files, of which Reclaimable holds messages that have left.
	DataBytes, FileBytes, Reclaimable int64
	MaxFileBytes                      int64
	Puts, Gets                        uint64    // since the start
	LastPut, LastGet                  time.Time // zero if none since the start
	Damage                            error
	// Duplicates counts the puts since the start that were not stored because their id
	// was in the duplicate window, and WindowIDs the ids there now.
	Duplicates uint64
	WindowIDs  int
	// MediaExtent is the oldest that rebuilding it would need; empty if it has no image.
	MediaExtent string
}

// QueueStatus describes the object with that id, if it holds messages. It does no I/O.
func (m *Manager) QueueStatus(id object.ID) (QueueStatus, bool) {
	m.mu.Lock()
	defer m.unlock()
	q := m.queues[id]
	if q == nil {
		return QueueStatus{}, false
	}
	return m.queueStatus(q), true
}

func (m *Manager) queueStatus(q *queue) QueueStatus {
	s := QueueStatus{
		Depth: q.Depth, Available: q.Available(), Uncommitted: q.uncommitted, Putters: len(q.producers),
		DataBytes: q.Bytes, MaxFileBytes: q.maxBytes, Puts: q.puts, Gets: q.gets,
		LastPut: timeOf(q.lastPut), LastGet: timeOf(q.lastGet), Damage: q.damage, Duplicates: q.duplicates,
	}
	if w := q.Window(); w != nil {
		s.WindowIDs = w.Len(m.windowClock())
	}
	if q.image != nil {
		s.MediaExtent = m.extentName(q.image.From().Extent())
	}
	for _, c := range q.consumers {
		if !c.options.Browse {
			s.Getters++
		}
	}
	for l := range q.Lanes() {
		for _, run := range l.Runs() {
			s.FileBytes += run.Ref.Length
			s.Reclaimable += run.Ref.Length - checkpoint.LiveLength(run)
		}
	}
	return s
}

func timeOf(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

// Connection describes a session.
type Connection struct {
	ID uint64
	Client
	Started time.Time
	Handles []Handle
	// Unsettled counts deliveries outside transactions.
	Unsettled int
	// Transactions has those with work, oldest first.
	Transactions []Transaction
}

// Handle is an open producer or consumer.
type Handle struct {
	Object                           object.ID // 0 for a topic
	Name                             string    // of the queue or subscription, or the topic string
	Output, Input, Browse, Exclusive bool
}

// Transaction describes an open unit of work.
type Transaction struct {
	Started  time.Time
	Messages int
	// For one that holds the log: its id there, since when, and the extent.
	ID        uint64
	Logged    time.Time
	LogExtent string
}

// Connections describes the sessions, by id.
func (m *Manager) Connections() []Connection {
	m.mu.Lock()
	extents := map[uint64]string{}
	for id, pos := range m.state.OpenTransactions() {
		extents[id] = wal.ExtentName(pos.Extent())
	}
	list := make([]Connection, 0, len(m.sessions))
	for _, s := range m.sessions {
		list = append(list, s.describe(extents))
	}
	m.unlock()
	slices.SortFunc(list, func(a, b Connection) int { return cmp.Compare(a.ID, b.ID) })
	for _, c := range list {
		slices.SortFunc(c.Transactions, func(a, b Transaction) int { return a.Started.Compare(b.Started) })
		slices.SortStableFunc(c.Handles, func(a, b Handle) int { return cmp.Compare(a.Name, b.Name) })
	}
	return list
}

func (s *Session) describe(extents map[uint64]string) Connection {
	conn := Connection{ID: s.id, Client: s.client, Started: s.started, Unsettled: len(s.held)}
	for p := range s.producers {
		h := Handle{Name: p.topic, Output: true}
		if p.queue != nil {
			h.Object, h.Name = p.queue.def.ID, p.queue.def.Name
		}
		conn.Handles = append(conn.Handles, h)
	}
	for c := range s.consumers {
		o := &c.options
		conn.Handles = append(conn.Handles, Handle{Object: c.queue.def.ID, Name: c.queue.def.Name, Input: !o.Browse, Browse: o.Browse, Exclusive: o.Exclusive})
	}
	for tx := range s.txs {
		if tx.messages > 0 {
			conn.Transactions = append(conn.Transactions, Transaction{Started: tx.started, Messages: tx.messages, ID: tx.id, Logged: tx.loggedAt, LogExtent: extents[tx.id]})
		}
	}
	return conn
}
