package advice

import (
	"path/filepath"
	"time"

	"github.com/keelq/keelq/internal/base/human"
)

// mirrorFlags name each copy's folder to keelq log migrate.
var mirrorFlags = [...]string{"--log-path", "--log-mirror-path"}

func (e *exam) mirrorCopies() (findings []Finding) {
	m := e.Log.Mirror
	if m == nil {
		return nil
	}
	move := func(text string, i int) Fix {
		return Fix{text, e.shell.whileStopped(e.shell.Keelq("log migrate", mirrorFlags[i], "/ANOTHER/DISK"))}
	}
	for i, c := range m.Copies {
		alone := sprintf("Nothing is lost, but for %s confirmed work has been only in %s.", human.Duration(time.Since(c.Since)), m.Copies[1-i].Path)
		switch {
		case c.IsRebuilding():
			findings = append(findings, found(Warning, sprintf("The log's copy in %s is being rebuilt, and is %d%% done.", c.Path, c.RebuiltPercent), alone,
				Fix{"Wait for it", e.shell.Keelq("status")})...)
		case !c.IsCurrent():
			findings = append(findings, found(Critical, sprintf("The mirrored log has lost its copy in %s: %s.", c.Path, c.Fault), alone+" The copy is rebuilt by itself once its folder can be written.",
				Fix{"Repair or replace that disk, or make room on it, and mount it where it was", "df -h " + quote(filepath.Dir(c.Path))}, move("Or keep that copy elsewhere", i))...)
		case i == 1 && m.Healthy && !m.OneDisk && c.FreeBytes < min(lowDisk, c.TotalBytes/10):
			findings = append(findings, found(Warning, "The disk of the log's mirror is nearly full.",
				sprintf("%s of %s is free at %s. When it is full, the log goes on without its mirror.", human.Bytes(c.FreeBytes), human.Bytes(c.TotalBytes), c.Path),
				Fix{"Enlarge the filesystem, or remove others' files from it", "df -h " + quote(c.Path)})...)
		}
	}
	return findings
}
