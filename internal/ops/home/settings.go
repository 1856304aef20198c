package home

import (
	"fmt"
	"strings"

	"github.com/keelq/keelq/internal/storage/wal"
)

// The values of Settings.LogType.
const (
	Circular  = "CIRCULAR"
	Linear    = "LINEAR"
	Syncpoint = "SYNCPOINT"
)

// The values of Settings.LogManagement.
const (
	Manual    = "Manual"
	Automatic = "Automatic"
	Archive   = "Archive"
)

const (
	maxLogFiles = 511
	// defaultSyncpointSize is MaxLogFileSize where a syncpoint log has none.
	defaultSyncpointSize = 64 << 20
	// minBufferPages is the least LogBufferPages in effect.
	minBufferPages = 128
)

// Settings is what qm.ini says. A zero field means the default, and words match
// in any letter case. In a loaded QMgr the words are spelt as the constants are,
// paths are absolute, and the log's type, management and file counts are filled in.
type Settings struct {
	LogType           string
	LogManagement     string // of a linear log
	LogPrimaryFiles   int
	LogSecondaryFiles int
	LogFilePages      int
	LogBufferPages    int
	LogPath           string // the extents are in active, below it
	LogMirrorPath     string // and in active below this too
	LogArchivePath    string // where a linear log's extents are archived
	LogArchiveSeconds int    // LogArchiveDelay
	MaxLogFileSize    int64  // of each file of a syncpoint log
	NoAutoRecover     bool   // AutoRecover=No

	CheckpointRecords    int // CheckPointLogRecdMax
	CheckpointMinutes    int // CheckPointWaitTime
	CheckpointMinRecords int // CheckPointLogRecdMin
	TailMemory           int64
	CacheMemory          int64

	AutoCreateQueues bool
	AllowServices    bool

	ErrorLogSize int64
	ErrorLogJSON bool

	AMQP, HTTP     string // host:port
	AllowPlaintext bool

	TLSCertFile, TLSKeyFile, TLSClientCAFile string
	TLSRequireClientCert                     bool
	// LDAPCAFile, if set, has the only authorities that may vouch for a directory.
	LDAPCAFile string

	Group Group

	// StartupMQSC is a script, or a folder of *.mqsc, to run at each start.
	StartupMQSC string
}

// Validate says whether a queue manager can be created with s.
func (s Settings) Validate() error {
	_, err := s.normalized()
	return err
}

// normalized reads s as if from a file, so that one set of rules judges both.
func (s Settings) normalized() (Settings, error) {
	out := defaults()
	for _, k := range keys {
		if text := k.format(&s); text != "" {
			if err := k.apply(&out, text); err != nil {
				return s, err
			}
		}
	}
	out.complete(s.LogManagement != "")
	if key, needs := out.idleKey(); key != "" {
		return s, fmt.Errorf("%s needs %s; leave it out, or change the log's type", key, needs)
	}
	return out, out.checkFileCount()
}

func defaults() Settings {
	return Settings{LogType: Circular, LogManagement: Manual, LogPrimaryFiles: 3, LogSecondaryFiles: 2, LogFilePages: 4096}
}

// complete fills in the defaults that follow from other keys.
func (s *Settings) complete(managementGiven bool) {
	if s.LogType == Linear && s.LogArchivePath != "" && !managementGiven {
		s.LogManagement = Archive
	}
	if s.LogType == Syncpoint && s.MaxLogFileSize == 0 {
		s.MaxLogFileSize = defaultSyncpointSize
	}
}

// idleKey names a key that has no effect on this log, and what it would take.
func (s *Settings) idleKey() (key, needs string) {
	switch {
	case s.LogType != Linear && s.LogManagement != Manual:
		return "LogManagement", "a linear log"
	case s.LogArchivePath != "" && s.retention() != wal.Archive:
		return "LogArchivePath", "a linear log with LogManagement=Archive"
	case s.LogType != Syncpoint && s.MaxLogFileSize != 0:
		return "MaxLogFileSize", "a syncpoint log"
	}
	return "", ""
}

func (s *Settings) checkFileCount() error {
	if n := s.LogPrimaryFiles + s.LogSecondaryFiles; n > maxLogFiles {
		return fmt.Errorf("LogPrimaryFiles and LogSecondaryFiles add up to %d; together they may be from 3 to %d", n, maxLogFiles)
	}
	return nil
}

func (s *Settings) retention() wal.Retention {
	switch {
	case !strings.EqualFold(s.LogType, Linear):
		return wal.Circular
	case strings.EqualFold(s.LogManagement, Automatic):
		return wal.Automatic
	case strings.EqualFold(s.LogManagement, Archive):
		return wal.Archive
	}
	return wal.Manual
}
