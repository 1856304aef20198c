package advice

func (e *exam) lostFiles() []Finding {
	look := Fix{"Check the folders' rights and their disks", "ls -ld " + quote(e.DataDisk.Path) + " " + quote(e.LogDisk.Path) + " && df -h " + quote(e.DataDisk.Path) + " " + quote(e.LogDisk.Path)}
	switch {
	case e.FilesLost != nil:
		return found(Critical, "A file that a restart needs is lost, so do not stop the queue manager.",
			sentence(e.FilesLost)+" It is written again once there is room. An extent is no longer needed once the transactions that began in it have ended.",
			look, Fix{"Take a backup, on another disk", e.shell.Keelq("backup", "FOLDER")})
	case e.Log.Files.NoteError != nil:
		return found(Warning, "Damage to the end of the log could go unnoticed after a crash.", sentence(e.Log.Files.NoteError)+" It is tried again.", look)
	}
	return nil
}
