// Package config says where a queue manager lives, how it is tuned, and what surrounds it.
package config

import (
	"cmp"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine/commit"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/model/site"
	"github.com/keelq/keelq/internal/storage/checkpoint"
	"github.com/keelq/keelq/internal/storage/vfs"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Config says where a queue manager lives and how it is tuned. A zero field
// takes the default given beside it.
type Config struct {
	Name    string
	FS      vfs.FS // the real disk
	DataDir string
	LogDir  string // the folder of the extents
	// LogMirrorDir, if set, is another that has them too. A running queue manager's FS shows both as LogDir.
	LogMirrorDir string

	LogRetention      wal.Retention // circular
	LogPrimaryFiles   int           // 3
	LogSecondaryFiles int           // 2
	LogFilePages      int           // 4096
	LogBufferPages    int           // 512

	// MaxLogFileSize, if set, makes it a syncpoint log: two files of that size. Of
	// the settings above only LogBufferPages then counts.
	MaxLogFileSize int64
	// LogArchivePath is where complete extents are copied, under Archive retention.
	LogArchivePath string
	// LogArchiveDelay is how long confirmed work may stay unarchived (a minute).
	LogArchiveDelay time.Duration
	// NoArchiving keeps the log for a later start to archive.
	NoArchiving bool
	// NoNewDefaults leaves out the SYSTEM objects that are missing, for a start that must find an unused queue manager unused.
	NoNewDefaults bool
	// NoAutoRecover leaves a damaged queue on a linear log for the operator.
	NoAutoRecover bool

	// A checkpoint is taken after CheckpointRecords puts and gets (50,000), or
	// after CheckpointInterval (30 minutes) if there were CheckpointMinRecords (100).
	CheckpointRecords    int
	CheckpointInterval   time.Duration
	CheckpointMinRecords int

	// TailMemory bounds the recent persistent messages kept in memory (8 MiB).
	// Non-persistent ones spill to queue files at the same size.
	TailMemory int64
	// CacheMemory bounds what is cached of the queue files (8 MiB).
	CacheMemory int64

	// AutoCreateQueues makes a queue that does not exist on its first use.
	AutoCreateQueues bool

	// IndexHistory makes the indexes of a linear log's extents in the background, and not when they are first needed.
	IndexHistory bool

	// Network, if not nil, runs listeners.
	Network Network
	// Logins are the ways to log in besides its own users.
	Logins auth.Sources

	// Replicator, if not nil, makes this a member of a group. Package replica sets it.
	Replicator commit.Replicator

	// Site, if not nil, describes it as a source or a standby. Package standby sets it. It
	// does no I/O, and is called without the lock.
	Site func() *site.Status

	// Report receives the error log's entries, one at a time.
	Report func(errlog.Entry)
	// Progress is told how a restart is going.
	Progress func(Progress)
}

// Phase is a step of a restart.
type Phase string

// The phases, in order. A first start has only PhaseCreate.
const (
	PhaseCreate  Phase = "formatting the log"
	PhaseLoad    Phase = "loading the checkpoint"
	PhaseReplay  Phase = "replaying the log"
	PhaseResolve Phase = "resolving open transactions"
	PhaseRebuild Phase = "rebuilding damaged queues" // only if there are any
)

// Progress is reported as each phase begins, and every second of the replay.
type Progress struct {
	Phase   Phase
	Records int    // replayed so far
	Bytes   int64  // likewise
	Extent  string // being replayed
}

// WithDefaults returns c as a queue manager would run with it.
func (c Config) WithDefaults() Config {
	if c.FS == nil {
		c.FS = vfs.OS
	}

	c.LogPrimaryFiles = cmp.Or(c.LogPrimaryFiles, 3)
	c.LogSecondaryFiles = cmp.Or(c.LogSecondaryFiles, 2)
	if c.MaxLogFileSize != 0 {
		c.LogRetention, c.LogFilePages = wal.Circular, int(c.MaxLogFileSize/vfs.PageSize)
		c.LogPrimaryFiles, c.LogSecondaryFiles = 2, 0
	}
	c.LogFilePages = cmp.Or(c.LogFilePages, 4096)
	c.LogBufferPages = cmp.Or(c.LogBufferPages, 512)
	c.LogArchiveDelay = cmp.Or(c.LogArchiveDelay, time.Minute)
	c.CheckpointRecords = cmp.Or(c.CheckpointRecords, 50_000)
	c.CheckpointInterval = cmp.Or(c.CheckpointInterval, 30*time.Minute)
	c.CheckpointMinRecords = cmp.Or(c.CheckpointMinRecords, 100)
	c.TailMemory = cmp.Or(c.TailMemory, 8<<20)
	c.CacheMemory = cmp.Or(c.CacheMemory, 8<<20)
	if c.Report == nil {
		c.Report = func(errlog.Entry) {}
	}
	if c.Progress == nil {
		c.Progress = func(Progress) {}
	}
	return c
}

// The types of log, as qm.ini names them.
const (
	Circular  = "CIRCULAR"
	Linear    = "LINEAR"
	Syncpoint = "SYNCPOINT"
)

// LogType is one of those.
func (c *Config) LogType() string { return LogTypeOf(c.Shape()) }

// LogTypeOf is the same for the log that a manifest describes.
func LogTypeOf(shape checkpoint.LogShape) string {
	switch {
	case shape.Syncpoint:
		return Syncpoint
	case shape.Linear:
		return Linear
	}
	return Circular
}

// Shape and the methods below it expect the defaults to have been filled in.
func (c *Config) Shape() checkpoint.LogShape {
	return checkpoint.LogShape{Linear: c.LogRetention != wal.Circular, Syncpoint: c.MaxLogFileSize != 0, ExtentPages: c.LogFilePages}
}

func (c *Config) ExtentSize() int64 { return int64(c.LogFilePages) * vfs.PageSize }

// ExtentFile is the name of the file that holds extent n.
func (c *Config) ExtentFile(n uint64) string {
	return new(c.Log([16]byte{})).FileName(n)
}

// LogBetween is the log's size from one position to another.
func (c *Config) LogBetween(from, to wal.Pos) int64 {
	return int64(to.Extent()-from.Extent())*c.ExtentSize() + to.Offset() - from.Offset()
}

func (c *Config) Log(storeID [16]byte) wal.Config {
	return wal.Config{
		FS: c.FS, Dir: c.LogDir, StoreID: storeID, Retention: c.LogRetention, TwoFiles: c.MaxLogFileSize != 0,
		Elastic:     c.Replicator != nil || c.Site != nil && c.MaxLogFileSize == 0,
		ExtentPages: c.LogFilePages, BufferPages: c.LogBufferPages,
		Primaries: c.LogPrimaryFiles, Secondaries: c.LogSecondaryFiles,
	}
}

// ListenerStatus describes a running listener.
type ListenerStatus struct {
	Def     *object.Def // as it was at its start
	IP      string
	Port    int
	TLS     bool
	Started time.Time
	// Confined says why it took only the loopback address, if it would have taken all.
	Confined string
}

// Network is the process around a queue manager, which runs its LISTENER objects.
// The queue manager only passes it on to its administrators.
type Network interface {
	// StartListener answers reason.ObjectInUse if one of that name is running.
	StartListener(*object.Def) (ListenerStatus, error)
	// StopListener leaves the listener's connections open.
	StopListener(name string) (wasRunning bool)
	// Listeners lists those that are running, by name.
	Listeners() []ListenerStatus
	// ReloadCertificates says why the TLS files cannot be used, if they cannot.
	ReloadCertificates() error
	// Certificates reports whether the ports have one, and an authority for those of callers.
	Certificates() (own, authority bool)
}
