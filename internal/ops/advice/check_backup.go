package advice

import (
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/storage/wal"
)

const (
	// firstBackupWithin leaves time to set a new queue manager up.
	firstBackupWithin = 24 * time.Hour
	// maxBackupAge allows for one a week.
	maxBackupAge = 8 * 24 * time.Hour
)

// oldBackup asks for backups only where an archive shows that they are relied on.
func (e *exam) oldBackup() []Finding {
	last, fix := e.LastBackup, Fix{"Take a backup, on another disk", e.shell.Keelq("backup", "FOLDER")}
	switch age := time.Since(last); {
	case e.Config.LogRetention != wal.Archive:
	case e.Archive.Damage != nil:
		return found(Warning, "No backup can be rolled forward to now, since an archived extent is damaged.", sentence(e.Archive.Damage), fix)
	case e.Archive.Gap != nil:
		return found(Warning, "No backup can be rolled forward to now, since the archive has a gap.", sentence(e.Archive.Gap), fix)
	case e.Status.LastBackup.OfEarlierLog && !e.Archive.OfGroup:
		return found(Warning, sprintf("The last backup, %s old, cannot be rolled forward to now.", human.Duration(age)), "The log has been replaced since.", fix)
	case last.IsZero() && time.Since(time.UnixMilli(e.Def.Created)) > firstBackupWithin:
		return found(Warning, "No backup of this queue manager is known.", "The archive restores nothing without one.", fix)
	case !last.IsZero() && age > maxBackupAge:
		return found(Warning, sprintf("The last backup is %s old.", human.Duration(age)), sprintf("It was written to %s. A restore needs every extent since then.", e.Status.LastBackup.Folder), fix)
	}
	return nil
}
