package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/media"
	"github.com/keelq/keelq/internal/storage/record"
	"github.com/keelq/keelq/internal/storage/segment"
	"github.com/keelq/keelq/internal/storage/state"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// LockFile, in the data folder and beside the log's folder, is locked while the
// queue manager is open.
const LockFile = "keelq.lock"

// LogNotePath is the file that says how far the log has been written.
func (c *Config) LogNotePath() string { return filepath.Join(c.DataDir, "log.position") }

// Open starts the queue manager in cfg's folders, recovering it from its log, or
// creating it if they hold none. If another process has it open, the error
// matches vfs.ErrLocked. Open may be interrupted anywhere, by ctx or a power cut.
func Open(ctx context.Context, cfg Config) (*Manager, error) {
	cfg = cfg.withDefaults()
	m, err := open(ctx, cfg)
	if wrong, ok := errors.AsType[*shapeError](err); ok && wrong.resize() {
		return resizeAndOpen(ctx, cfg, wrong.have.ExtentPages)
	}
	return m, err
}

func open(ctx context.Context, cfg Config) (*Manager, error) {
	m := &Manager{
		cfg: cfg, started: time.Now(),
		segments: segment.NewStore(cfg.FS, cfg.CacheMemory, maxOpenQueueFiles),
		changing: make(chan struct{}, 1), damaged: map[*queue]struct{}{},
		reports: make(chan errlog.Entry, maxUnreported), reported: make(chan struct{}),
		queues: map[object.ID]*queue{}, sessions: map[uint64]*Session{}, loggedTxs: map[uint64]*Tx{},
		owners: map[object.ID]*Session{}, lastSaid: map[string]time.Time{}, lastTemporary: record.Temporary,
		topics:  topics{subscriptions: map[object.ID]*queue{}, objects: map[object.ID]*object.Def{}},
		keeper:  keeper{kick: make(chan struct{}, 1), last: time.Now()},
		sweeper: sweeper{kick: make(chan struct{}, 1)},
		media:   mediaWork{kick: make(chan struct{}, 1), turn: make(chan struct{}, 1), scrub: scrub{at: time.Now().Add(firstScrub)}},
	}
	m.serving, m.endServing = context.WithCancelCause(context.Background())
	m.quit = m.serving.Done()
	m.directory = auth.NewDirectory(m.report)
	m.login = auth.NewLogin(m.directory)
	m.store = checkpoint.NewStore(cfg.FS, cfg.DataDir, m.segments)
	m.files, m.archiver = newFileWatch(m), newArchiver(m)
	go m.deliverReports()
	if err := m.restart(ctx); err != nil {
		if m.log != nil {
			_ = m.log.Close()
		}
		err = reason.QMgrNotAvailable.Errorf("queue manager %s cannot start: %w", cfg.Name, err)
		if wrong, ok := errors.AsType[*shapeError](err); !errors.Is(err, vfs.ErrLocked) && ctx.Err() == nil && (!ok || !wrong.resize()) {
			m.report(errlog.Entry{ID: "AMQ7017S", Text: err.Error(), Explanation: "No message was changed or removed.", Action: "Put the fault right, then start the queue manager again."})
		}
		m.endServing(err)
		_ = m.release()
		return nil, err
	}
	m.workers.Go(m.keep)
	m.workers.Go(m.tendMedia)
	m.workers.Go(m.files.run)
	if cfg.replicated() {
		return m, nil
	}
	m.workers.Go(m.sweep)
	if cfg.LogRetention == wal.Archive {
		m.workers.Go(m.archiver.run)
	}
	m.awaitRecoveries(ctx)
	if err := m.awaitFirstSyncpoint(ctx); err != nil {
		return nil, errors.Join(err, m.Close(ctx))
	}
	m.report(errlog.Entry{ID: "AMQ8003I", Text: "Queue manager " + cfg.Name + " has started."})
	return m, nil
}

// restart needs no mutex until the log is started.
func (m *Manager) restart(ctx context.Context) (err error) {
	if m.locks, err = LockFolders(m.cfg); err != nil {
		return err
	}
	m.files.locks.begin()
	manifest, created, err := m.loadOrCreate()
	if err != nil {
		return err
	}
	if err := cmp.Or(m.checkMembership(manifest), m.checkShape(manifest.Log)); err != nil {
		return err
	}
	if err := m.finishMigration(manifest); err != nil {
		return err
	}
	manifest.Log = m.cfg.shape()
	m.storeID, m.state = manifest.StoreID, state.Restore(manifest.Cut)
	logConfig := m.cfg.log(m.storeID)
	logConfig.NotePath = m.cfg.LogNotePath()
	if m.log, err = wal.Open(logConfig); err != nil {
		return err
	}
	m.logReader = &checkpoint.LogReader{Log: m.log}
	if created {
		m.cfg.Progress = func(Progress) {}
	}
	began := time.Now()
	replayed, err := m.replay(ctx, manifest)
	if err != nil {
		return err
	}
	m.countReplay(manifest.Resume.Pos, began)
	damaged, err := m.store.CheckFiles(manifest.Cut)
	if err != nil {
		return err
	}
	m.sizeLog()
	if err := m.store.Reserve(m.reserveSize()); err != nil && !errors.Is(err, vfs.ErrNoSpace) {
		return err
	}
	hooks := wal.Hooks{Durable: m.onDurable, Failed: m.onLogFailed, RoomChanged: m.onRoomChanged, NewExtent: m.onNewExtent, Restored: m.onExtentRestored, SlowWrite: m.onSlowWrite}
	if m.cfg.replicated() {
		// A replica leaves all contents in the log, since nobody gets them.
		m.pipeline.resume, hooks.Durable = manifest.Resume, m.onReplicatedWrite
	} else {
		m.pipeline.resume, m.pipeline.lastIndex = m.log.End(), m.state.Index
		m.state.ResidentBudget, m.lastTx = m.cfg.TailMemory, m.state.LastTx
		m.log.SetCommitted(wal.AllCommitted)
	}
	if err := m.takeOver(manifest); err != nil {
		return err
	}
	m.holdLog(manifest.Resume, manifest.Cut.Open)
	m.claimManifest()
	if err := m.log.Start(hooks); err != nil {
		return err
	}
	// Last, since it gives up the non-persistent messages that a clean stop saved.
	kept, err := m.store.Begin(manifest, len(damaged) > 0)
	if err != nil {
		return err
	} else if kept > 0 {
		m.report(errlog.Entry{
			ID: "KLQ0022W", Text: fmt.Sprintf("%d queue files that the manifest does not name were renamed to end in %s.", kept, checkpoint.KeptSuffix),
			Explanation: "Such files are normally removed. But others are missing, so the manifest may be an old copy, and these the only copy of some messages.",
			Action:      "Once no queue is damaged, delete them from " + m.cfg.DataDir + ".",
		})
	}

	m.lastBackup, m.files.noted = m.cfg.lastBackup(m.storeID), m.cfg.notedDamage()

	m.mu.Lock()
	defer m.unlock()
	m.manifestWritten(0)
	m.keeper.cutIndex = manifest.Cut.Index
	if created {
		m.keeper.cutAt = m.started
	}
	m.quarantineAll(damaged)
	_ = m.verifyFiles(context.Background(), m.files.noted) // which never ends
	m.cfg.Progress(Progress{Phase: PhaseResolve, Records: replayed})
	rolledBack := m.rollBackOpenTransactions()
	if !manifest.Clean && !created && !m.cfg.replicated() {
		m.report(errlog.Entry{
			ID:          "AMQ7230I",
			Text:        fmt.Sprintf("Restart replayed %d log records and rolled back %d transactions, in %v.", replayed, rolledBack, time.Since(m.started).Round(time.Millisecond)),
			Explanation: "The queue manager did not stop in an orderly way. All confirmed persistent work has been recovered.",
		})
	}
	if !m.cfg.replicated() {
		m.inheritSeen()
	}
	m.checkDisks()
	m.announceLog()
	m.keeper.records = replayed
	if slices.ContainsFunc(m.queueList(), func(q *queue) bool { return q.image == nil && m.recoverable(q.def) }) {
		m.scheduleCheckpoint(0) // first images follow it
	} else if !created {
		m.scheduleCheckpoint(reclaimDelay) // the last run may have left space to give back
	}
	return nil
}

// takeOver builds what is not logged from the state that replay has left.
func (m *Manager) takeOver(manifest *checkpoint.Manifest) error {
	m.log.SetArchiveMarks(manifest.Media.Archived)
	m.media.bare = &media.Point{Index: manifest.Cut.Index, Resume: manifest.Resume.Pos}
	m.defined(m.state.Lookup(object.QMgr, "").Def)
	for o := range m.state.Objects() {
		m.defined(o.Def)
	}
	// Queues defined since the checkpoint keep the image that defined gave them.
	for i := range manifest.Cut.Objects {
		id := manifest.Cut.Objects[i].Def.ID
		if q := m.queues[id]; q != nil && q.image != nil {
			q.image = manifest.Media.Images[id]
		}
	}
	for _, q := range m.queues {
		q.peakBytes = q.imageSize()
	}
	m.media.published = manifest.Media.Images
	if m.cfg.syncpoint() {
		return m.findSyncpoint()
	}
	return nil
}

func (c *Config) lockedFolders() []string {
	return slices.Compact([]string{filepath.Clean(c.DataDir), filepath.Dir(filepath.Clean(c.LogDir))})
}

// LockFolders keeps other processes out. The caller closes the locks, also after an error.
func LockFolders(cfg Config) (locks []io.Closer, err error) {
	for _, dir := range cfg.lockedFolders() {
		if err := vfs.MkdirAll(cfg.FS, dir); err != nil {
			return locks, err
		}
		lock, err := cfg.FS.Lock(filepath.Join(dir, LockFile))
		if errors.Is(err, vfs.ErrLocked) {
			return locks, fmt.Errorf("it is running already, or another queue manager uses %s (%w); stop that one first", dir, vfs.ErrLocked)
		} else if err != nil {
			return locks, err
		}
		locks = append(locks, lock)
	}
	return locks, nil
}

func (m *Manager) loadOrCreate() (_ *checkpoint.Manifest, created bool, err error) {
	manifest, fault, err := m.store.Load()
	if errors.Is(err, checkpoint.ErrNoManifest) && !m.cfg.replicated() {
		if restored, err := m.manifestFromSyncpoint(); restored != nil || err != nil {
			return restored, false, err
		}
		manifest, err = m.create(err)
		return manifest, true, err
	} else if err != nil {
		return nil, false, err
	}
	m.cfg.Progress(Progress{Phase: PhaseLoad})
	if fault != nil {
		m.report(errlog.Entry{
			ID: "KLQ0001W", Text: "One copy of the checkpoint manifest was unusable: " + fault.Error(),
			Explanation: "The other copy was used, and this one is written again. Nothing is lost.",
			Action:      "None after a power cut. Otherwise check the disk.",
		})
	}
	return manifest, false, nil
}

// create takes a missing manifest for a first start only if nothing shows that
// there has been a message. Otherwise starting empty would hide a loss.
func (m *Manager) create(missing error) (*checkpoint.Manifest, error) {
	refusal := fmt.Errorf("%w; yet the log or the queue files hold data, so check LogPath, put back the latest manifest.1 or manifest.2 in %s, or run `keelq log salvage`", missing, m.cfg.DataDir)
	if has, err := m.store.HasQueueFiles(); err != nil {
		return nil, err
	} else if has {
		return nil, refusal
	}
	m.cfg.Progress(Progress{Phase: PhaseCreate})
	manifest := &checkpoint.Manifest{}
	_, _ = rand.Read(manifest.StoreID[:]) // never fails
	var err error
	if manifest.Resume, err = wal.Create(m.cfg.log(manifest.StoreID)); errors.Is(err, wal.ErrNotEmpty) {
		return nil, refusal
	} else if err != nil {
		return nil, err
	}
	initial, now := state.New(), time.Now().UnixMilli()
	for _, d := range append([]*object.Def{{Kind: object.QMgr}}, object.Defaults()...) {
		def := *d
		def.ID, def.Created, def.Altered = initial.LastID+1, now, now
		initial.Apply(&record.Entry{Type: record.Define, Def: &def}, 0)
	}
	manifest.Cut = initial.Freeze(nil)
	if m.cfg.linear() {
		manifest.Media.Images = imagesAt(manifest, now)
	}
	return manifest, nil
}

// replay applies the log from the checkpoint on. It keeps no message contents,
// so its memory does not follow the size of the log.
func (m *Manager) replay(ctx context.Context, manifest *checkpoint.Manifest) (records int, err error) {
	progress, reported := Progress{Phase: PhaseReplay, Extent: wal.ExtentName(manifest.Resume.Pos.Extent())}, time.Now()
	m.cfg.Progress(progress)
	for _, tx := range manifest.Cut.Open {
		for _, pos := range tx.Pieces {
			piece, err := m.logReader.Entry(pos)
			if err != nil {
				return 0, err
			}
			m.state.Apply(piece, pos)
		}
	}
	if m.cfg.replicated() {
		return 0, m.cfg.Replicator.Replay(m.log, manifest)
	}
	var entry record.Entry
	err = m.log.Replay(manifest.Resume, func(rec wal.Record) error {
		if rec.Index <= manifest.Cut.Index {
			return nil // a local record, or one from before the cut
		}
		err := entry.Decode(record.Type(rec.Type), rec.Version, rec.Payload)
		if rec.Index != m.state.Index+1 {
			err = fmt.Errorf("entry %d follows entry %d: %w; restore the log and the data folder from the same backup", rec.Index, m.state.Index, wal.ErrDamaged)
		}
		if err != nil {
			return fmt.Errorf("%s, offset %d: %w", filepath.Join(m.cfg.LogDir, wal.ExtentName(rec.Pos.Extent())), rec.Pos.Offset(), err)
		}
		m.state.Apply(&entry, rec.Pos)
		m.state.Index, m.state.Term = rec.Index, rec.Term
		progress.Records++
		progress.Bytes += int64(len(rec.Payload))
		if (progress.Records%256 == 0 || len(rec.Payload) > maxPiece) && time.Since(reported) >= time.Second {
			progress.Extent, reported = wal.ExtentName(rec.Pos.Extent()), time.Now()
			m.cfg.Progress(progress)
		}
		return ctx.Err()
	})
	return progress.Records, err
}

// rollBackOpenTransactions ends those whose owners died with the last run.
func (m *Manager) rollBackOpenTransactions() (n int) {
	for range m.state.OpenTransactions() {
		n++
	}
	if n == 0 || m.cfg.replicated() {
		return 0 // in a group they may be alive, until the next Takeover
	}
	// Applied at once and logged only if there is room: ids are never reused, so
	// nothing can commit these pieces, and a replay that misses the entry drops
	// them here again.
	p := &pending{entry: record.Entry{Type: record.Rollback}}
	m.state.Apply(&p.entry, 0)
	if m.log.Room() >= m.log.Cost(record.HeadSize) {
		m.append(p)
	}
	return n
}
