package daemon

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
)

const (
	phaseStartupMQSC engine.Phase = "running the startup MQSC"
	// startupOutput, beside the error log, has what the last start's scripts printed.
	startupOutput = "autocfgmqsc.LOG"
)

type script struct {
	path string
	text []byte
}

// startupScripts reads the file that qm.ini names, or a folder's *.mqsc by name.
func startupScripts(qm *home.QMgr) (scripts []script, err error) {
	if qm.Settings.StartupMQSC == "" {
		return nil, nil
	}
	paths, err := scriptPaths(qm.Settings.StartupMQSC)
	for i := 0; i < len(paths) && err == nil; i++ {
		s := script{path: paths[i]}
		s.text, err = vfs.ReadFile(vfs.OS, s.path)
		scripts = append(scripts, s)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the startup MQSC: %w; put it back, or change %s", err, qm.IniPath)
	}
	return scripts, nil
}

func scriptPaths(path string) (paths []string, err error) {
	if info, err := vfs.OS.Stat(path); err != nil || !info.IsDir {
		return []string{path}, err
	}
	entries, err := vfs.OS.List(path)
	for _, e := range entries {
		if !e.IsDir && strings.EqualFold(filepath.Ext(e.Name), ".mqsc") {
			paths = append(paths, filepath.Join(path, e.Name))
		}
	}
	return paths, err
}

// runStartupScripts goes on after a failure: the messages matter more than a script.
// So it also runs the supported part of a command, but reports what it has left out.
func (d *Daemon) runStartupScripts(m *engine.Manager, scripts []script, report func(errlog.Entry)) {
	if len(scripts) == 0 {
		return
	}
	d.progress(engine.Progress{Phase: phaseStartupMQSC})
	outputPath := filepath.Join(d.qm.DataDir, "errors", startupOutput)
	var output bytes.Buffer
	for _, s := range scripts {
		fmt.Fprintf(&output, "* %s\n", s.path)
		whole := true
		options := mqsc.Options{QMgr: m.Name(), SkipUnsupported: true, Observe: func(_ mqsc.Command, r mqsc.Result) {
			whole = whole && r.Outcome == mqsc.OK && r.Skipped == nil
		}}
		exit := mqsc.Run(d.stopping, bytes.NewReader(s.text), &output, mqsc.NewExecutor(admin.New(m)), options)
		if (exit != mqsc.ExitOK || !whole) && m.Err() == nil {
			report(errlog.Entry{
				ID: "AMQ5776E", Text: fmt.Sprintf("Not every command of the startup script %s succeeded; see %s.", s.path, outputPath),
				Explanation: "The other commands took effect, and the queue manager serves.",
				Action:      "Correct the script, then run it with keelq mqsc.",
			})
		}
	}
	if err := vfs.WriteFileAtomic(vfs.OS, outputPath, output.Bytes()); err != nil {
		d.notify(Warning, "the output of the startup MQSC was not kept: "+err.Error())
	}
}
