package advice

func (p *patient) lostFiles() []Finding {
	look := Fix{"Check the folders' rights and their disks", "ls -ld " + quote(p.Config.DataDir) + " " + quote(p.Config.LogDir) + " && df -h " + quote(p.Config.DataDir) + " " + quote(p.Config.LogDir)}
	switch {
	case p.FilesLost != nil:
		return found(Critical, "A file that a restart needs is lost, so do not stop the queue manager.",
			sentence(p.FilesLost)+" It is written again once there is room. An extent is no longer needed once the transactions that began in it have ended.",
			look, Fix{"Take a backup, on another disk", p.shell.Keelq("backup", "FOLDER")})
	case p.Log.NoteError != nil:
		return found(Warning, "Damage to the end of the log could go unnoticed after a crash.", sentence(p.Log.NoteError)+" It is tried again.", look)
	}
	return nil
}
