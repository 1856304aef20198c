package admin

import (
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/status"
)

// What IBM's commands say of the product. Scripts compare the release with IBM's own numbers to
// learn which commands they may use, so it is the one whose commands keelq follows.
const (
	Product    = "keelq"
	IBMRelease = "9.4.0.0"
	ibmVersion = "09040000" // the same, as MQSC writes it
)

// InstallPath is the folder of the running program, less a last "bin": scripts add that to it.
func InstallPath() string {
	program, err := os.Executable()
	if err != nil {
		return ""
	}
	dir := filepath.Dir(program)
	if filepath.Base(dir) == "bin" {
		return filepath.Dir(dir)
	}
	return dir
}

// identity has the attributes by which a queue manager says what it is.
var identity = map[string]func(name string, def *object.Def) string{
	"QMNAME":  func(name string, _ *object.Def) string { return name },
	"PRODUCT": func(string, *object.Def) string { return Product },
	"VERSION": func(string, *object.Def) string { return ibmVersion },
	"PLATFORM": func(string, *object.Def) string {
		if runtime.GOOS == "windows" {
			return "WINDOWS"
		}
		return "UNIX"
	},
	// In UTC, since the members of a group may be in different time zones.
	"QMID": func(name string, def *object.Def) string {
		return name + time.UnixMilli(def.Created).UTC().Format("_2006-01-02_15.04.05")
	},
}

// whileServing is the state of what IBM MQ runs as processes of their own.
func whileServing(s qmgrRow) string {
	if s.Follows() {
		return "STOPPED"
	}
	return "RUNNING"
}

var installationColumns = columns[qmgrRow]{
	textColumn("CHINIT", "RUNNING where channels can start: STOPPED on a replica or a standby", whileServing),
	textColumn("CMDSERV", "Likewise for remote commands, which come over HTTP. There is no PCF", whileServing),
	textColumn("HOSTNAME", "The host that it runs on", func(qmgrRow) string {
		host, _ := os.Hostname() // blank if it is not known
		return host
	}),
	textColumn("INSTNAME", "Always keelq", func(qmgrRow) string { return Product }),
	textColumn("INSTPATH", "The program's folder, less a last `bin`", func(qmgrRow) string { return InstallPath() }),
	textColumn("STANDBY", "Always NOPERMIT: no second process can wait on the same files", func(qmgrRow) string { return "NOPERMIT" }),
	textColumn("LDAPCONN", "How the directory last answered: CONNECTED or ERROR. INACTIVE if none has been asked", func(s qmgrRow) string { return s.LDAP }),
	textColumn("AUTOCLUS", "Always NONE", func(qmgrRow) string { return "NONE" }),
	numberColumn("QMFSSZ", "As DATFSSZ", func(s qmgrRow) int64 { return status.Megabytes(s.DataDisk.TotalBytes) }),
	numberColumn("QMFSUSE", "As DATFSUSE", func(s qmgrRow) int64 { return percentUsed(s.DataDisk) }),
}
