// Package engine is the running queue manager. Front ends Connect to it, and put
// and get through the Producers, Consumers and transactions of their Session.
//
// Every durable change goes the same way: it is checked and its room claimed,
// it is appended to the log, and once the log has synced it, it is applied to the
// state and confirmed. So nothing is visible before it is durable. In a group, a
// Replicator waits for a majority's logs.
//
// One mutex guards everything, and is never held across I/O or a callback.
// Unexported methods expect it to be held unless they say otherwise.
//
// Callbacks (done and Notify) run on the log's goroutine, or on the caller's
// before the call returns. They must not block or call the queue manager.
package engine

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Manager is a running queue manager. Its methods are safe for concurrent use.
type Manager struct {
	cfg       Config
	started   time.Time
	storeID   [16]byte
	locks     []io.Closer
	log       *wal.Log
	logReader *checkpoint.LogReader
	segments  *segment.Store
	store     *checkpoint.Store // the keeper's alone, while that runs

	directory *auth.Directory
	login     *auth.Login

	// changing is held, as a semaphore, by whoever is changing a logged definition.
	changing chan struct{}
	reports  chan errlog.Entry
	// serving ends, and quit is closed, when the queue manager stops serving.
	serving    context.Context
	endServing context.CancelCauseFunc
	quit       <-chan struct{}
	workers    sync.WaitGroup
	reported   chan struct{}
	closing    sync.Once
	closeErr   error
	// migrateTo is the log that Close is to put in the place of this one, and
	// replacedLog where the start put the one before.
	migrateTo   *Config
	replacedLog string

	mu      sync.Mutex
	calls   *[]call       // to make once mu is released
	changed chan struct{} // closed by broadcast; nil while nobody waits

	state    *state.State
	limits   limits
	queues   map[object.ID]*queue
	damaged  map[*queue]struct{}
	topics   topics
	sessions map[uint64]*Session
	owners   map[object.ID]*Session // of temporary queues and topics
	// generation counts the changes of definitions that can alter a route or a right.
	generation    uint64
	lastSession   uint64
	lastTemporary object.ID
	lastTx        uint64
	loggedTxs     map[uint64]*Tx // open, with pieces in the log

	pipeline   pipeline
	lease      lease
	group      membership
	claimed    claimed
	duplicates duplicates
	logSpace   logSpace
	diskSpace  diskSpace
	keeper     keeper
	sweeper    sweeper
	media      mediaWork
	files      *fileWatch
	logUse     logUse
	announced  announced
	archiver   *archiver
	lastBackup LastBackup
	counters   Counters
	stats      statistics
	now        int64 // of the entry being applied

	quiescing bool
	stopped   error // why no more work is taken
	failure   error // the fault that stopped it, if one did
	lastSaid  map[string]time.Time
}

// ErrWouldWait is what a call that was given NoWait returns in place of waiting.
var ErrWouldWait = errors.New("the call would have to wait")

// NoWait is a context with which a call waits neither for room nor for a
// definition to be logged.
var NoWait = func() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(ErrWouldWait)
	return ctx
}()

// call is a callback put off until the mutex is free.
type call struct {
	done   func(error)
	err    error
	notify func()
}

var callLists = sync.Pool{New: func() any { return new([]call) }}

func (m *Manager) later(c call) {
	if c.done == nil && c.notify == nil {
		return
	}
	if m.calls == nil {
		m.calls = callLists.Get().(*[]call)
	}
	*m.calls = append(*m.calls, c)
}

// unlock releases the mutex, then makes the calls that were put off.
func (m *Manager) unlock() {
	calls := m.calls
	m.calls = nil
	m.mu.Unlock()
	if calls == nil {
		return
	}
	for _, c := range *calls {
		if c.done != nil {
			c.done(c.err)
		} else {
			c.notify()
		}
	}
	clear(*calls)
	*calls = (*calls)[:0]
	callLists.Put(calls)
}

// unlocked runs fn without the mutex.
func (m *Manager) unlocked(fn func()) {
	m.unlock()
	defer m.mu.Lock()
	fn()
}

// wait releases the mutex until the next broadcast, timeout or the end of ctx.
func (m *Manager) wait(ctx context.Context, timeout <-chan time.Time) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	changed := m.changed
	m.unlocked(func() {
		select {
		case <-changed:
		case <-timeout:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	})
	return err
}

// broadcast makes all who wait look again.
func (m *Manager) broadcast() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Name is the queue manager's name.
func (m *Manager) Name() string { return m.cfg.Name }

// Done is closed once the queue manager has stopped serving, through Close or
// because its log failed. Close must be called in either case.
func (m *Manager) Done() <-chan struct{} { return m.quit }

// Err returns the fault that stopped the queue manager, or nil.
func (m *Manager) Err() error {
	m.mu.Lock()
	defer m.unlock()
	return m.failure
}

// Quiesce refuses new connections, and waits until those there are have closed.
func (m *Manager) Quiesce(ctx context.Context) error {
	m.mu.Lock()
	defer m.unlock()
	m.quiescing = true
	for len(m.sessions) > 0 {
		if err := m.wait(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

// Close ends all sessions, rolling back their transactions, finishes the commits
// under way, and takes a last checkpoint. Once ctx has ended it leaves queue
// files uncompacted. It returns the fault that stopped the queue manager, if any.
func (m *Manager) Close(ctx context.Context) error {
	m.closing.Do(func() { m.closeErr = m.close(ctx) })
	return m.closeErr
}

func (m *Manager) close(ctx context.Context) error {
	m.mu.Lock()
	m.drain(reason.Stopping.Errorf("queue manager %s is stopping; connect again once it has been started", m.cfg.Name))
	m.keeper.quitting = true
	signal(m.keeper.kick)
	m.unlocked(func() {
		m.workers.Wait()
		m.media.turn <- struct{}{}
		<-m.media.turn
		m.archiver.finish(ctx)
	})
	if as := m.group.closeAs; as != nil {
		m.state.Members, m.group.hardState = as.members, as.hardState
	}
	err := m.files.beforeStop(func() error { return m.lastCheckpoint(ctx) })
	m.unlock()

	closeErr := m.log.Close()
	if err == nil {
		err = closeErr
	}
	if err == nil && m.migrateTo != nil {
		err = m.replaceLog(m.migrateTo)
	}
	if err == nil {
		m.report(errlog.Entry{ID: "AMQ8004I", Text: "Queue manager " + m.cfg.Name + " has ended."})
	}
	return errors.Join(err, m.release())
}

// release frees what Open acquired besides the log. It needs no mutex.
func (m *Manager) release() error {
	m.reports <- errlog.Entry{}
	<-m.reported
	err := errors.Join(m.segments.Close(), m.files.locks.close())
	for _, lock := range m.locks {
		err = errors.Join(err, lock.Close())
	}
	return err
}

// drain stops serving, and waits for the commits under way.
func (m *Manager) drain(why error) {
	serving := m.stopped == nil && !m.group.following
	m.stop(why)
	m.awaitPipeline()
	if serving {
		for _, q := range m.queues {
			m.retractSeen(q)
		}
		m.awaitPipeline()
	}
}

func (m *Manager) awaitPipeline() {
	for m.pipeline.busy() {
		_ = m.wait(context.Background(), nil) // the log ends the wait, by writing or by failing
	}
}

func (m *Manager) stop(why error) {
	if m.stopped != nil {
		return
	}
	m.stopped = why
	for _, s := range m.sessions {
		s.end(why, managerStopped)
	}
	m.endServing(why)
	m.unstall()
	m.broadcast()
}

// fail stops the queue manager because its log cannot be trusted. A write is
// never retried: after a failed sync, nobody knows what the disk holds.
func (m *Manager) fail(cause error) {
	if m.failure != nil {
		return
	}
	m.failure = reason.QMgrNotAvailable.Errorf("queue manager %s stopped because its recovery log failed: %w; check the disk, then start it again", m.cfg.Name, cause)
	m.report(errlog.Entry{
		ID:          "AMQ7017S",
		Text:        "The recovery log failed: " + cause.Error(),
		Explanation: "The queue manager has stopped rather than confirm work that may not be on disk. Confirmed work is safe; commits that were waiting have an unknown outcome.",
		Action:      "Check the disk that holds " + m.cfg.LogDir + ", then start the queue manager again.",
	})
	m.abandonPipeline(reason.OutcomeUnknown.Errorf("the recovery log of %s failed during this commit, which may or may not have happened: %w; check after the restart", m.cfg.Name, cause), m.failure)
	m.stop(m.failure)
	signal(m.keeper.kick)
	m.broadcast()
}

// report never blocks, and needs no mutex.
func (m *Manager) report(e errlog.Entry) {
	select {
	case m.reports <- e:
	default:
	}
}

// repeatInterval is how often a condition that persists is reported again.
const repeatInterval = time.Minute

// reportRarely reports e unless one with the same subject was reported lately.
func (m *Manager) reportRarely(subject string, e errlog.Entry) {
	now := time.Now()
	if last, ok := m.lastSaid[subject]; ok && now.Sub(last) < repeatInterval {
		return
	}
	if len(m.lastSaid) >= maxUnreported {
		clear(m.lastSaid)
	}
	m.lastSaid[subject] = now
	m.report(e)
}

// deliverReports runs until it meets the empty entry.
func (m *Manager) deliverReports() {
	defer close(m.reported)
	for e := <-m.reports; e.ID != ""; e = <-m.reports {
		m.cfg.Report(e)
	}
}
