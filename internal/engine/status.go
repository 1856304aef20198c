package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/stats"
	"github.com/keelq/keelq/internal/engine/meter"
	"github.com/keelq/keelq/internal/engine/recovery"
	"github.com/keelq/keelq/internal/engine/session"
	"github.com/keelq/keelq/internal/engine/space"
	"github.com/keelq/keelq/internal/engine/txn"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Status is what each owner says of its state, at one instant. Package ops/status shapes it
// for people and programs.
type Status struct {
	Config        Config // with its defaults filled in
	Quiescing     bool
	Connections   int
	Queues        int
	DamagedQueues []string

	Log      wal.Status
	LogIndex uint64 // of the last durable entry
	// Oldest is the transaction that has held the log for longest, if any does.
	Oldest *LogTransaction
	// LastRollback is the last that was rolled back to free the log, if any has been since the start.
	LastRollback *LogTransaction

	meter.Reading
	space.Usage
	recovery.Report
}

// LogTransaction is an open transaction that holds the log.
type LogTransaction struct {
	Connection uint64
	Client
	Since    time.Time
	Extent   string
	Messages int
	// HeldPercent is the share that it holds of the log that it may.
	HeldPercent int
	RolledBack  time.Time // zero while it is open
}

// Status does no I/O, so it answers while a disk stalls, and takes no longer with many queues.
func (m *Manager) Status() Status {
	s := Status{Config: *m.cfg, Log: m.files.Log.Status()}
	m.lock()
	defer m.unlock()
	now := time.Now()
	s.Report = m.recovery.Report(s.Log)
	s.Reading, s.Usage = m.meter.Read(now), m.budget.Usage(now)
	s.Quiescing, s.Connections, s.LogIndex, s.DamagedQueues = m.sessions.Quiescing(), m.sessions.Count(), m.files.State.Index, m.catalog.DamagedNames()
	s.Queues, _ = m.catalog.Count()
	s.LastRollback = m.lastRollback
	if tx, oldest := m.oldestTransaction(); tx != nil {
		s.Oldest = oldest
		m.measure(tx, &s.Peaks)
	}
	return s
}

// oldestTransaction gives nil unless one of this queue manager's clients holds the log.
func (m *Manager) oldestTransaction() (*txn.Tx, *LogTransaction) {
	id, from := m.txs.Oldest()
	tx := m.txs.Logged(id)
	if tx == nil {
		return nil, nil
	}
	t := &LogTransaction{Since: tx.Logged(), Extent: wal.ExtentName(from.Extent()), Messages: tx.Messages(), HeldPercent: m.recovery.HeldPercent(from)}
	t.Connection, t.Client = session.ConnectionOf(tx)
	return tx, t
}

func (m *Manager) noteRollback() {
	_, m.lastRollback = m.oldestTransaction()
	m.lastRollback.RolledBack, m.lastRollback.HeldPercent = time.Now(), 100
}

// measure raises peaks to what a transaction has held of the log so far.
func (m *Manager) measure(tx *txn.Tx, peaks *stats.Peaks) {
	if from, holds := tx.HoldsLogFrom(); holds {
		peaks.TransactionSeconds = max(peaks.TransactionSeconds, time.Since(tx.Logged()).Seconds())
		peaks.TransactionBytes = max(peaks.TransactionBytes, m.cfg.LogBetween(from, m.pipeline.Resume().Pos))
	}
}

// diskTimeout is how long LookAtDisks waits for a long checkpoint or a stalled disk.
const diskTimeout = 250 * time.Millisecond

// LookAtDisks brings the free space in Status up to date, if that is quickly done.
func (m *Manager) LookAtDisks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	m.lock()
	defer m.unlock()
	for m.budget.Disk.WantLook(time.Now()); m.budget.Disk.LookWanted() && m.monitor.Stopped() == nil; {
		if m.monitor.Wait(ctx, nil) != nil {
			return
		}
	}
}

// Connections describes the sessions, by id.
func (m *Manager) Connections() []Connection {
	m.lock()
	list := m.sessions.Connections()
	m.unlock()
	slices.SortFunc(list, func(a, b Connection) int { return cmp.Compare(a.ID, b.ID) })
	for _, c := range list {
		slices.SortFunc(c.Transactions, func(a, b Transaction) int { return a.Started.Compare(b.Started) })
		slices.SortStableFunc(c.Handles, func(a, b Handle) int { return cmp.Compare(a.Name, b.Name) })
	}
	return list
}
