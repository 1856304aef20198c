package daemon

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/status"
)

// Dial connects to the process that serves qm. If there is none, the error matches
// control.ErrNotRunning.
func Dial(qm *home.QMgr, application string) (*control.Client, error) {
	c, err := control.Dial(runDir(qm), application)
	if !errors.Is(err, control.ErrNotRunning) {
		return c, err
	}
	if p, _ := unserved(qm); p.State == control.Embedded {
		return nil, home.StartOrStop{Err: reason.QMgrNotAvailable.Errorf("a program has queue manager %s open as a library, so commands cannot reach it; end that program, then: keelq start %s", qm.Name, qm.Name)}
	}
	return nil, home.StartOrStop{Err: reason.QMgrNotAvailable.Errorf("cannot reach queue manager %s: %w; start it with: keelq start %s", qm.Name, err, qm.Name)}
}

func ask[R any](qm *home.QMgr, op control.Op[control.None, R]) (result R, err error) {
	c, err := control.Dial(runDir(qm), "keelq")
	if err != nil {
		return result, err
	}
	defer c.Close()
	if result, err = op.Call(context.Background(), c, control.None{}); control.InDoubt(err) {
		err = control.ErrNotRunning
	}
	return result, err
}

func describe(qm *home.QMgr) (control.Process, error) { return ask(qm, control.Describe) }

// Inspect says what state qm is in, whether or not it is running.
func Inspect(qm *home.QMgr) (control.Process, error) {
	p, err := describe(qm)
	if errors.Is(err, control.ErrNotRunning) {
		return unserved(qm)
	}
	return p, err
}

// unserved describes a queue manager whose socket does not answer.
func unserved(qm *home.QMgr) (control.Process, error) {
	if isLocked(filepath.Join(qm.DataDir, engine.LockFile)) {
		return control.Process{Name: qm.Name, State: control.Embedded}, nil
	}
	return lastRecord(qm)
}

// Report is Inspect with all that can be known in that state.
func Report(qm *home.QMgr) (control.Report, error) {
	r, err := ask(qm, control.GetStatus)
	if errors.Is(err, control.ErrNotRunning) {
		r.Process, err = unserved(qm)
	}
	if err == nil && r.QMgr == nil {
		r.DataDisk, r.LogDisk = status.DiskAt(qm.DataDir), status.DiskAt(qm.LogDir)
	}
	return r, err
}
