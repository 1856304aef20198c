package home

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path/filepath"
	"sync"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/ini"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/ops/errorfile"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// QMgr is a queue manager as its qm.ini describes it.
type QMgr struct {
	Name    string
	DataDir string
	LogDir  string // the folder of the extents
	// LogMirrorDir has them too, unless it is empty.
	LogMirrorDir string
	IniPath      string

	Settings Settings
	Issuers  []Issuer
	Warnings []errlog.Entry // about qm.ini
	File     *ini.File

	home  Home
	given []string // the keys that With has set
}

// HomeDir is the folder of all queue managers.
func (q *QMgr) HomeDir() string { return q.home.Dir }

// logDirs gives each folder of extents, with the key that names it.
func (q *QMgr) logDirs() iter.Seq2[string, string] {
	return func(yield func(key, dir string) bool) {
		_ = yield("LogPath", q.LogDir) && q.LogMirrorDir != "" && yield("LogMirrorPath", q.LogMirrorDir)
	}
}

// Home is the home that the queue manager lies in.
func (q *QMgr) Home() Home { return q.home }

// Config returns the settings as package engine takes them.
func (q *QMgr) Config() engine.Config {
	s := &q.Settings
	cfg := engine.Config{
		Name: q.Name, FS: q.home.FS, DataDir: q.DataDir, LogDir: q.LogDir, LogMirrorDir: q.LogMirrorDir,

		LogRetention:      s.retention(),
		LogPrimaryFiles:   s.LogPrimaryFiles,
		LogSecondaryFiles: s.LogSecondaryFiles,
		LogFilePages:      s.LogFilePages,

		CheckpointRecords:    s.CheckpointRecords,
		CheckpointInterval:   time.Duration(s.CheckpointMinutes) * time.Minute,
		CheckpointMinRecords: s.CheckpointMinRecords,
		TailMemory:           s.TailMemory,
		CacheMemory:          s.CacheMemory,

		AutoCreateQueues: s.AutoCreateQueues,
		NoAutoRecover:    s.NoAutoRecover,
	}
	if len(q.Issuers) > 0 {
		cfg.Logins.Tokens = auth.NoVerifier{}
	}
	if s.LogType == Syncpoint {
		cfg.MaxLogFileSize = s.MaxLogFileSize
	}
	if cfg.LogRetention == wal.Archive {
		cfg.LogArchivePath, cfg.LogArchiveDelay = s.LogArchivePath, time.Duration(s.LogArchiveSeconds)*time.Second
	}
	if s.LogBufferPages > 0 {
		cfg.LogBufferPages = max(s.LogBufferPages, minBufferPages)
	}
	return cfg
}

// Running is an open queue manager with its error log.
type Running struct {
	*engine.Manager
	ErrorLog *errorfile.Log
}

// Open starts the queue manager. tune, if not nil, may change its configuration
// first; a Report that it sets gets each entry after the error log.
func (q *QMgr) Open(ctx context.Context, tune func(*engine.Config)) (*Running, error) {
	if node := q.Settings.Group.Node; node != "" {
		return nil, reason.QMgrNotAvailable.Errorf("queue manager %s in %s is member %s of a group, and cannot be opened alone; start the members with keelq start, and use the active one, from a program with keelq.Dial", q.Name, q.home.Dir, node)
	}
	cfg, errorLog, err := q.Prepare(tune)
	if err != nil {
		return nil, err
	}
	m, err := engine.Open(ctx, cfg)
	if err != nil {
		return nil, errors.Join(err, errorLog.Close())
	}
	if err := m.Sites().Refusal(); err != nil {
		return nil, errors.Join(fmt.Errorf("%w. Run it with keelq start, and with --follow or --standby-bind unless qm.ini has them", err), m.Close(ctx), errorLog.Close())
	}
	return &Running{Manager: m, ErrorLog: errorLog}, nil
}

// Prepare is all that comes before the queue manager's own start. The caller closes the error log.
func (q *QMgr) Prepare(tune func(*engine.Config)) (engine.Config, *errorfile.Log, error) {
	cfg := q.Config()
	if tune != nil {
		tune(&cfg)
	}
	errorLog, err := q.OpenErrorLog()
	if err != nil {
		return cfg, nil, reason.QMgrNotAvailable.Errorf("queue manager %s cannot start: %w", q.Name, err)
	}
	cfg.FS = guardedFS{FS: cfg.FS, q: q}
	cfg.Report = reporter(errorLog, cfg.Report, q.Warnings)
	return cfg, errorLog, nil
}

// OpenErrorLog opens the queue manager's error log.
func (q *QMgr) OpenErrorLog() (*errorfile.Log, error) {
	return errorfile.Open(q.home.FS, filepath.Join(q.DataDir, "errors"),
		errorfile.Options{QMgr: q.Name, Size: q.Settings.ErrorLogSize, JSON: q.Settings.ErrorLogJSON})
}

// reporter holds the warnings back until the queue manager's first entry, so
// that a second start does not write to the error log of the one that runs.
func reporter(errorLog *errorfile.Log, also func(errlog.Entry), warnings []errlog.Entry) func(errlog.Entry) {
	report := func(e errlog.Entry) {
		errorLog.Report(e)
		if also != nil {
			also(e)
		}
	}
	var first sync.Once
	return func(e errlog.Entry) {
		first.Do(func() {
			for _, warning := range warnings {
				report(warning)
			}
		})
		report(e)
	}
}

// Close stops the queue manager, then closes its error log.
func (r *Running) Close(ctx context.Context) error {
	err := r.Manager.Close(ctx)
	_ = r.ErrorLog.Close() // the messages are safe, whatever became of it
	return err
}

// guardedFS checks, as the queue manager takes each of its locks, what may have
// changed since Load. Any earlier would leave a gap for Delete.
type guardedFS struct {
	vfs.FS
	q *QMgr
}

func (g guardedFS) Lock(name string) (io.Closer, error) {
	if err := cmp.Or(g.q.refuseIBMLog(), g.q.checkMirror()); err != nil {
		return nil, err
	}
	lock, err := g.FS.Lock(name)
	if err != nil {
		return nil, err
	}
	if _, err := g.q.home.FS.Stat(g.q.IniPath); errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(fmt.Errorf("it %w any more: %s is gone", ErrNotFound, g.q.IniPath), lock.Close())
	}
	return lock, nil
}

// refuseIBMLog looks for IBM MQ's log control file. The log refuses foreign
// extents by itself, but would take blank ones for its own unfinished work.
func (q *QMgr) refuseIBMLog() error {
	for key, dir := range q.logDirs() {
		if path := filepath.Dir(dir); vfs.Exists(q.home.FS, filepath.Join(path, "amqhlctl.lfh")) {
			return fmt.Errorf("%s %s holds a log of IBM MQ, which keelq cannot read and leaves untouched; leave %[1]s out of %[3]s, or choose another folder", key, path, q.IniPath)
		}
	}
	return nil
}
