package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/engine/catalog"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// maxDiagnostics bounds those that wait to be written, and maxDiagnosticFiles the files of one
// process; later ones overwrite the first.
const maxDiagnostics, maxDiagnosticFiles = 1024, 100

// diagnose quotes users' text, so that it cannot forge a line.
func (d *damage) diagnose(q *catalog.Queue, fault error) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Probe: AMQ7472\nTime: %s\nObject: %v %q, id %d\nFault: %q\nDepth: %d\nLog index: %d\nLog position: %v\n",
		time.Now().UTC().Format(time.RFC3339Nano), q.Def.Kind, q.Def.Name, q.Def.ID, fault, q.Depth, d.State.Index, d.end())
	if image := d.images.of(q.Def.ID); image != nil {
		fmt.Fprintf(&b, "Media recovery from: %v\n", image.From())
	}
	for l := range q.Lanes() {
		fmt.Fprintf(&b, "Lane %d: %d runs, next sequence %d\n", l.ID, len(l.Runs()), l.Next())
	}
	return b.String()
}

// writeDiagnostics puts what is waiting in a first-failure data capture (FFDC) file.
func (d *damage) writeDiagnostics() bool {
	if len(d.diagnostics) == 0 {
		return false
	}
	text := fmt.Sprintf("keelq first-failure data capture, format 1\nQueue manager: %q\nProcess: %d, %s %s/%s\nData: %q\nLog: %q\n\n%s",
		d.Config.Name, os.Getpid(), runtime.Version(), runtime.GOOS, runtime.GOARCH, d.Config.DataDir, d.Config.LogDir, strings.Join(d.diagnostics, "\n"))
	dir := filepath.Join(d.Config.DataDir, "errors")
	path := filepath.Join(dir, fmt.Sprintf("AMQ%d.%d.FDC", os.Getpid(), d.diagnosticFiles%maxDiagnosticFiles))
	d.diagnostics, d.diagnosticFiles = nil, d.diagnosticFiles+1
	d.Monitor.Unlocked(func() {
		if vfs.MkdirAll(d.Config.FS, dir) == nil {
			_ = vfs.WriteFileAtomic(d.Config.FS, path, []byte(text)) // the error log has the main facts
		}
	})
	return true
}
