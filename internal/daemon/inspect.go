package daemon

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/keelq/keelq/internal/home"
	"github.com/keelq/keelq/internal/local"
	"github.com/keelq/keelq/internal/qmgr"
	"github.com/keelq/keelq/internal/reason"
	"github.com/keelq/keelq/internal/vfs"
)

// Dial connects to the process that serves qm. If there is none, the error matches
// local.ErrNotRunning.
func Dial(qm *home.QMgr, application string) (*local.Client, error) {
	c, err := local.Dial(runDir(qm), application)
	if !errors.Is(err, local.ErrNotRunning) {
		return c, err
	}
	if p, _ := unserved(qm); p.State == local.Embedded {
		return nil, reason.QMgrNotAvailable.Errorf("a program has queue manager %s open as a library, so commands cannot reach it; end that program, then: keelq start %s", qm.Name, qm.Name)
	}
	return nil, reason.QMgrNotAvailable.Errorf("cannot reach queue manager %s: %w; start it with: keelq start %s", qm.Name, err, qm.Name)
}

func ask[R any](qm *home.QMgr, op local.Op[local.None, R]) (result R, err error) {
	c, err := local.Dial(runDir(qm), "keelq")
	if err != nil {
		return result, err
	}
	defer c.Close()
	if result, err = op.Call(context.Background(), c, local.None{}); local.InDoubt(err) {
		err = local.ErrNotRunning
	}
	return result, err
}

func describe(qm *home.QMgr) (local.Process, error) { return ask(qm, local.Describe) }

// Inspect says what state qm is in, whether or not it is running.
func Inspect(qm *home.QMgr) (local.Process, error) {
	p, err := describe(qm)
	if errors.Is(err, local.ErrNotRunning) {
		return unserved(qm)
	}
	return p, err
}

// unserved describes a queue manager whose socket does not answer.
func unserved(qm *home.QMgr) (local.Process, error) {
	if isLocked(filepath.Join(qm.DataDir, qmgr.LockFile)) {
		return local.Process{Name: qm.Name, State: local.Embedded}, nil
	}
	return lastRecord(qm)
}

// Report is Inspect with all that can be known in that state.
func Report(qm *home.QMgr) (local.Report, error) {
	r, err := ask(qm, local.GetStatus)
	if errors.Is(err, local.ErrNotRunning) {
		r.Process, err = unserved(qm)
	}
	if err == nil && r.Status == nil {
		r.DataDisk, r.LogDisk = disk(qm.DataDir), disk(qm.LogDir)
	}
	return r, err
}

// disk has no sizes if the folder is missing.
func disk(dir string) local.Disk {
	space, _ := vfs.OS.Space(dir)
	return local.NewDisk(dir, space)
}
