package admin

import (
	"math"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/ops/status"
)

type qmgrRow = *status.QMgr

var generalColumns = columns[qmgrRow]{
	textColumn("STATUS", "RUNNING, QUIESCING, † STANDBY on a standby, or † REPLICA on a member that is not the active one", func(s qmgrRow) string {
		if s.Quiescing {
			return "QUIESCING"
		} else if s.Site.Follows() {
			return "STANDBY"
		} else if s.Follows() {
			return "REPLICA"
		}
		return "RUNNING"
	}),
	numberColumn("CONNS", "Connections", func(s qmgrRow) int { return s.Connections }),
	textColumn("STARTDA", "Date at which it started", func(s qmgrRow) string { return date(s.Started) }),
	textColumn("STARTTI", "Time at which it started", func(s qmgrRow) string { return clock(s.Started) }),
	textColumn("DATPATH", "The data folder", func(s qmgrRow) string { return s.DataDisk.Path }),
	numberColumn("DATFSSZ", "Size of its file system, in MB", func(s qmgrRow) int64 { return status.Megabytes(s.DataDisk.TotalBytes) }),
	numberColumn("DATFSUSE", "Per cent of that in use", func(s qmgrRow) int64 { return percentUsed(s.DataDisk) }),
	numberColumn("CHKPTCNT", "Checkpoints since it started", func(s qmgrRow) uint64 { return s.Checkpoints.Count }),
	numberColumn("CHKPTOPS", "Operations since the last checkpoint", func(s qmgrRow) int { return s.Checkpoints.RecordsSince }),
	numberColumn("CHKPTSZ", "MB that the last checkpoint wrote to queue files", func(s qmgrRow) int64 { return status.Megabytes(s.Checkpoints.LastBytes) }),
	textColumn("CHKPTERR", "† Why the last checkpoint failed, if it did", func(s qmgrRow) string { return errorText(s.CheckpointError) }),
	textColumn("DISKFULL", "† Why puts are refused, if a disk is full", func(s qmgrRow) string { return errorText(s.PutsRefused) }),
	textColumn("DAMAGED", "† The damaged queues", func(s qmgrRow) string {
		var names []string
		for _, q := range s.Damaged {
			names = append(names, q.Name)
		}
		return strings.Join(names, ",")
	}),
}

var logColumns = columns[qmgrRow]{
	textColumn("LOGTYPE", "Log: CIRCULAR, LINEAR or † SYNCPOINT", func(s qmgrRow) string { return s.Log.Type }),
	textColumn("LOGPATH", "Log: its folder", func(s qmgrRow) string { return s.LogDisk.Path }),
	numberColumn("LOGPRIM", "Log: primary extents", func(s qmgrRow) int { return s.Log.Primaries }),
	numberColumn("LOGSEC", "Log: most secondary extents", func(s qmgrRow) int { return s.Log.Secondaries }),
	numberColumn("LOGEXTSZ", "Log: size of an extent, in KB", func(s qmgrRow) int64 { return s.Log.ExtentBytes >> 10 }),
	numberColumn("LOGINUSE", "Log: per cent of the primaries that a restart needs; over 100, secondaries are in use", func(s qmgrRow) int { return s.Log.InUsePercent }),
	numberColumn("LOGFSSZ", "Log: size of its file system, in MB", func(s qmgrRow) int64 { return status.Megabytes(s.LogDisk.TotalBytes) }),
	numberColumn("LOGFSUSE", "Log: per cent of that in use", func(s qmgrRow) int64 { return percentUsed(s.LogDisk) }),
	textColumn("DISKLSN", "Log: sequence number of the last durable entry, in four parts of 16 bits", func(s qmgrRow) string { return LSN(s.LogIndex) }),
	textColumn("LOGSTRL", "Log: that of the last entry in the last checkpoint, after which a restart would replay", func(s qmgrRow) string { return LSN(s.StartIndex) }),
	textColumn("LOGSTRDA", "Log: date of that checkpoint; blank from a restart until the next", func(s qmgrRow) string { return date(s.StartTime) }),
	textColumn("LOGSTRTI", "Log: time of that checkpoint", func(s qmgrRow) string { return clock(s.StartTime) }),
	textColumn("CURRLOG", "Log: the extent being written", func(s qmgrRow) string { return s.Log.CurrentExtent }),
	textColumn("RECLOG", "Log: the oldest extent that a restart needs", func(s qmgrRow) string { return s.RestartExtent }),
	textColumn("MEDIALOG", "Log: the oldest extent that is needed for media recovery, an undo, a standby or another member", func(s qmgrRow) string { return s.MediaExtent }),
	textColumn("ARCHLOG", "Log: the oldest extent that has not been archived", func(s qmgrRow) string { return s.ArchiveExtent }),
	numberColumn("RECSZ", "Log: MB of the extents that a restart needs", func(s qmgrRow) int64 { return status.Megabytes(s.Log.Files.Active.Bytes) }),
	numberColumn("MEDIASZ", "Log: MB of the extents that media recovery needs", func(s qmgrRow) int64 { return status.Megabytes(s.MediaBytes) }),
	numberColumn("ARCHSZ", "Log: MB of the extents that are kept only to be archived", func(s qmgrRow) int64 { return status.Megabytes(s.Log.Files.Unarchived.Bytes) }),
	numberColumn("REUSESZ", "Log: MB of the extents that await reuse", func(s qmgrRow) int64 { return status.Megabytes(s.Log.Files.Reusable.Bytes) }),
	numberColumn("LOGUTIL", "Log: a rolling average of LOGINUSE", func(s qmgrRow) int { return s.LogUtilization }),
}

var qmgrColumns = slices.Concat(generalColumns, installationColumns, membershipColumns, logColumns)

// The fields of QMgrStatus, and those among them that describe the log.
var (
	QMgrStatusFields = qmgrColumns.fields()
	LogStatusFields  = logColumns.fields()
)

// QMgrStatus describes the queue manager in one row, or none if q filters it
// out. It does no I/O.
func (a Reports) QMgrStatus(q Query) ([]Object, error) {
	return a.list(q, QMgrStatusFields, operationNeeds[OpStatus], func(l *listing) error {
		if MatchName(l.Name, a.Name()) {
			l.add(Object{Type: "QMGR", Name: a.Name()}, qmgrColumns.of(a.view().QMgr()))
		}
		return nil
	})
}

// percentUsed rounds up, as df does.
func percentUsed(d status.Disk) int64 {
	return int64(math.Ceil(100 * float64(d.UsedBytes()) / float64(max(d.TotalBytes, 1))))
}
