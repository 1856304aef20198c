package engine

import (
	"cmp"
	"time"

	"github.com/keelq/keelq/internal/base/descriptors"
	"github.com/keelq/keelq/internal/base/errlog"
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

	// Network, if not nil, runs listeners.
	Network Network

	// Replicator, if not nil, makes this a member of a group. Package replica sets it.
	Replicator Replicator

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

var maxOpenQueueFiles = descriptors.QueueFiles()

const (
	// maxPiece bounds what a transaction keeps in memory before it starts logging.
	maxPiece = 1 << 20
	// maxBuffered bounds that for all transactions together.
	maxBuffered = 16 << 20
	// maxUncommittedVolatile bounds the non-persistent bytes in open transactions,
	// which have nowhere to spill.
	maxUncommittedVolatile = 128 << 20
	// maxUncommittedCopies bounds their persistent copies of publications, the first of each aside.
	maxUncommittedCopies = 1_000_000
	// maxPropertyBytes is what a message may hold besides its body.
	maxPropertyBytes = 1<<20 + 4<<10
	// maxUnreported bounds the entries waiting for a slow error log.
	maxUnreported = 1024
)

func (c Config) withDefaults() Config {
	if c.FS == nil {
		c.FS = vfs.OS
	}
	if c.syncpoint() {
		c.LogRetention, c.LogFilePages = wal.Circular, int(c.MaxLogFileSize/vfs.PageSize)
	}
	c.LogPrimaryFiles = cmp.Or(c.LogPrimaryFiles, 3)
	c.LogSecondaryFiles = cmp.Or(c.LogSecondaryFiles, 2)
	if c.syncpoint() {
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

func (c *Config) syncpoint() bool { return c.MaxLogFileSize != 0 }

func (c *Config) linear() bool { return c.LogRetention != wal.Circular }

// LogType is CIRCULAR, LINEAR or SYNCPOINT.
func (c *Config) LogType() string {
	if c.syncpoint() {
		return "SYNCPOINT"
	} else if c.linear() {
		return "LINEAR"
	}
	return "CIRCULAR"
}

func (c *Config) shape() checkpoint.LogShape {
	return checkpoint.LogShape{Linear: c.linear(), Syncpoint: c.syncpoint(), ExtentPages: c.LogFilePages}
}

func (c *Config) extentSize() int64 { return int64(c.LogFilePages) * vfs.PageSize }

func (c *Config) log(storeID [16]byte) wal.Config {
	return wal.Config{
		FS: c.FS, Dir: c.LogDir, StoreID: storeID, Retention: c.LogRetention, TwoFiles: c.syncpoint(), Elastic: c.replicated(),
		ExtentPages: c.LogFilePages, BufferPages: c.LogBufferPages,
		Primaries: c.LogPrimaryFiles, Secondaries: c.LogSecondaryFiles,
	}
}
