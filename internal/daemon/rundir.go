package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// The run folder holds the socket and these. None of it is needed for a restart.
const (
	// processLock outlasts the queue manager's own lock at both ends, so it can
	// guard the socket, the ports and the record.
	processLock = "lock"
	recordFile  = "process.json"

	recordFormat = 1
)

// lockTimeout covers a killed process that has not quite gone, and the moment for
// which Inspect holds a lock to see whether it is free.
const (
	lockTimeout = time.Second
	lockRetry   = 10 * time.Millisecond
)

// ErrRunning is matched by errors that refuse a queue manager because it is in use.
var ErrRunning = errors.New("running")

func runDir(qm *home.QMgr) string { return filepath.Join(qm.DataDir, "run") }

// acquire takes the process lock, having seen that the queue manager's own is free.
func acquire(qm *home.QMgr) (io.Closer, error) {
	if err := vfs.OS.Mkdir(runDir(qm)); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	for giveUp := time.Now().Add(lockTimeout); ; time.Sleep(lockRetry) {
		lock, err := vfs.OS.Lock(filepath.Join(runDir(qm), processLock))
		if err == nil {
			if !isLocked(filepath.Join(qm.DataDir, engine.LockFile)) {
				return lock, nil
			}
			_ = lock.Close()
		} else if !errors.Is(err, vfs.ErrLocked) {
			return nil, err
		}
		if p, err := describe(qm); err == nil {
			return nil, home.StartOrStop{Err: reason.ObjectInUse.Errorf("queue manager %s is already %w, as process %d; use that one, or stop it with: keelq stop %s", qm.Name, ErrRunning, p.PID, qm.Name)}
		}
		if time.Now().After(giveUp) {
			return nil, reason.ObjectInUse.Errorf("queue manager %s is already %w: another program has %s open; end that one first", qm.Name, ErrRunning, qm.DataDir)
		}
	}
}

func isLocked(path string) bool {
	if _, err := vfs.OS.Stat(path); err != nil {
		return false
	}
	lock, err := vfs.OS.Lock(path)
	if err == nil {
		_ = lock.Close()
	}
	return errors.Is(err, vfs.ErrLocked)
}

type processRecord struct {
	Format int `json:"format"`
	control.Process
}

// record notes how things stand, for when the process can no longer be asked. A
// full disk must not stop a restart, so a failure only removes the stale record.
func (d *Daemon) record() {
	path := filepath.Join(runDir(d.qm), recordFile)
	data, err := json.Marshal(processRecord{recordFormat, d.Process()})
	if err == nil {
		err = vfs.WriteFileAtomic(vfs.OS, path, data)
	}
	if err != nil {
		_ = vfs.OS.Remove(path)
	}
}

// readRecord gives the record as it stands, or the zero one.
func readRecord(qm *home.QMgr) (r processRecord) {
	if data, err := vfs.ReadFile(vfs.OS, filepath.Join(runDir(qm), recordFile)); err != nil || json.Unmarshal(data, &r) != nil {
		return processRecord{}
	}
	return r
}

func lastRecord(qm *home.QMgr) (control.Process, error) {
	path := filepath.Join(runDir(qm), recordFile)
	var r processRecord
	data, err := vfs.ReadFile(vfs.OS, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		r.State = control.EndedNormally
	case err != nil:
		return r.Process, err
	case json.Unmarshal(data, &r) != nil:
		r.Process = control.Process{State: control.EndedUnexpectedly}
	case r.Format > recordFormat:
		return r.Process, fmt.Errorf("%s has format %d, and this keelq reads up to %d; use the newer keelq", path, r.Format, recordFormat)
	case !r.State.Ended():
		r.State = control.EndedUnexpectedly
	}
	return control.Process{Name: qm.Name, State: r.State, Started: r.Started, Ended: r.Ended, Fault: r.Fault}, nil
}
