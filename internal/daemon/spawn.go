package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// maxCrashLog is the size at which a start empties the file of crash reports.
const maxCrashLog = 1 << 20

// Spawn runs this program with args in the background, and returns when qm is
// ready or has failed. The program must print each Event as JSON, and go on when
// nobody reads them any more.
func Spawn(qm *home.QMgr, args []string, notify func(Event)) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this program's file: %w", err)
	}
	cmd := exec.Command(self, args...)
	cmd.Args[0] = "keelq" // not the name of a symbolic link such as strmqm
	cmd.Dir, cmd.SysProcAttr = qm.DataDir, detached()
	crashLog := filepath.Join(runDir(qm), "stderr")
	// Only the Go runtime writes there. On a full disk it is better to start without it.
	if file, err := openCrashLog(crashLog); err == nil {
		defer file.Close()
		cmd.Stderr = file
	}
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot start %s: %w", self, err)
	}
	for decoder := json.NewDecoder(events); ; {
		var e Event
		if decoder.Decode(&e) != nil {
			break
		}
		if e.Kind == Failure {
			_ = cmd.Wait() // its status adds nothing to the event
			return errors.New(e.Text)
		}
		if notify(e); e.Kind == StateChanged && e.State.Started() {
			return errors.Join(events.Close(), cmd.Process.Release())
		}
	}
	if err := cmd.Wait(); err != nil {
		return reason.QMgrNotAvailable.Errorf("the process of queue manager %s ended before it was ready (%w); see %s", qm.Name, err, crashLog)
	}
	return reason.QMgrNotAvailable.Errorf("queue manager %s was stopped before it was ready; start it again", qm.Name)
}

// openCrashLog goes past vfs because a child process needs a real descriptor.
func openCrashLog(path string) (*os.File, error) {
	_ = vfs.OS.Mkdir(filepath.Dir(path)) // if it is missing, the open says so
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := vfs.OS.Stat(path); err == nil && info.Size > maxCrashLog {
		flags |= os.O_TRUNC
	}
	return os.OpenFile(path, flags, 0o600)
}
