package recovery

import (
	"time"

	"github.com/keelq/keelq/internal/engine/config"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/storage/mirror"
	"github.com/keelq/keelq/internal/storage/wal"
)

// Report describes checkpoints, images and archiving.
type Report struct {
	Extents
	// ImageBytes is the log taken by media images and syncpoints since the start.
	ImageBytes int64

	Checkpoints        uint64
	LastCheckpoint     time.Time
	CheckpointDuration time.Duration // of the last
	CheckpointBytes    int64         // that the last wrote to queue files
	UncheckpointedOps  int
	CheckpointError    error
	// A restart would replay the entries after StartIndex, which was the last at StartTime.
	// That is zero from a restart until its first checkpoint.
	StartIndex uint64
	StartTime  time.Time

	FilesLost  error // why a file that a restart needs cannot be written again
	Mirror     mirror.Status
	Archive    ArchiveStatus
	LastBackup config.LastBackup
}

// Report does no I/O, and brings the Meter's LogUse up to date.
func (r *Recovery) Report(log wal.Status) Report {
	r.sampleLogUse()
	k := r.checkpoints
	return Report{
		Extents: r.holds.extents(log), ImageBytes: r.images.bytes,
		Checkpoints: k.count, LastCheckpoint: k.Last, CheckpointDuration: k.duration, CheckpointBytes: k.bytes,
		UncheckpointedOps: k.changes(), CheckpointError: k.Failure, StartIndex: k.cutIndex, StartTime: k.cutAt,
		FilesLost: r.files.lost(), Mirror: r.Mirror.Status(), Archive: r.archiver.status(), LastBackup: r.archiver.lastBackup,
	}
}

// MediaExtent is the oldest that rebuilding the queue would need; empty if it has no image.
func (r *Recovery) MediaExtent(id object.ID) string {
	if image := r.images.of(id); image != nil {
		return r.Config.ExtentFile(image.From().Extent())
	}
	return ""
}
