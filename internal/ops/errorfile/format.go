package errorfile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
)

const (
	formatVersion = 1

	timeLayout = "2006-01-02T15:04:05.000Z"
	separator  = "-------------------------------------------------------------------------------"
)

// origin is who writes the entries.
type origin struct {
	pid                                int
	user, program, host, version, qmgr string
}

func thisProcess(qmgr string) origin {
	o := origin{pid: os.Getpid(), user: strconv.Itoa(os.Getuid()), program: "keelq", version: "devel", qmgr: errlog.Printable(qmgr)}
	if u, err := user.Current(); err == nil {
		o.user = errlog.Printable(u.Username)
	}
	if path, err := os.Executable(); err == nil {
		o.program = errlog.Printable(filepath.Base(path))
	}
	if host, err := os.Hostname(); err == nil {
		o.host = errlog.Printable(host)
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&build.Main}, build.Deps...) {
			if version, ok := strings.CutPrefix(module.Version, "v"); ok && module.Path == "github.com/keelq/keelq" {
				o.version = version
			}
		}
	}
	return o
}

// layoutLine matches the start of the lines that scripts look for.
var layoutLine = regexp.MustCompile(`^\s*([A-Z]{3}\d{4}|\d\d/|--|EXPLANATION:|ACTION:|Host\(|VRMF\(|Time\()`)

// paragraph is a field that starts a line. It is never wrapped, since that
// would let users' text choose how a line begins.
func paragraph(s string) string {
	if s = forgeries.Replace(errlog.Printable(s)); layoutLine.MatchString(s) {
		return "> " + s
	}
	return cmp.Or(s, "None.")
}

// lineWidth is where IBM MQ wraps a message.
const lineWidth = 79

// forgeries spells out a digit of the ids after which scripts delete extents, since they match them anywhere in a line.
var forgeries = strings.NewReplacer(errlog.RestartExtentID[:7], `AMQ\x37467`, errlog.MediaExtentID[:7], `AMQ\x37468`)

// headline is one line, except in the entries whose second line scripts read.
func headline(e errlog.Entry) string {
	text := e.String()
	if e.ID != errlog.RestartExtentID && e.ID != errlog.MediaExtentID {
		return forgeries.Replace(text)
	}
	if end := strings.LastIndexByte(text[:min(len(text), lineWidth+1)], ' '); len(text) > lineWidth {
		return text[:end] + "\n" + text[end+1:]
	}
	return text
}

func formatText(o origin, now time.Time, e errlog.Entry) []byte {
	const indent = "                    "
	return fmt.Appendf(nil, "%s - Process(%d.1) User(%s) Program(%s)\n"+
		indent+"Host(%s) Installation(keelq)\n"+
		indent+"VRMF(%s) QMgr(%s)\n"+
		indent+"Time(%s)\n"+
		indent+"Format(%d)\n"+
		"\n%s\n\nEXPLANATION:\n%s\nACTION:\n%s\n"+separator+"\n",
		now.Format("01/02/2006 15:04:05"), o.pid, o.user, o.program, o.host, o.version, o.qmgr,
		now.UTC().Format(timeLayout), formatVersion, headline(e), paragraph(e.Explanation), paragraph(e.Action))
}

// formatJSON escapes the text too, since jq -r would pass it to a terminal.
func formatJSON(o origin, now time.Time, e errlog.Entry) []byte {
	line, _ := json.Marshal(struct { // strings and numbers cannot fail
		ID          string `json:"ibm_messageId"`
		Time        string `json:"ibm_datetime"`
		QMgr        string `json:"ibm_serverName"`
		Type        string `json:"type"`
		Host        string `json:"host"`
		Level       string `json:"loglevel"`
		PID         string `json:"ibm_processId"`
		Program     string `json:"ibm_processName"`
		User        string `json:"ibm_userName"`
		Version     string `json:"ibm_version"`
		Message     string `json:"message"`
		Explanation string `json:"explanation,omitempty"`
		Action      string `json:"action,omitempty"`
		Format      int    `json:"keelq_format"`
	}{
		errlog.Printable(e.ID), now.UTC().Format(timeLayout), o.qmgr, "mq_log", o.host, e.Level(), strconv.Itoa(o.pid),
		o.program, o.user, o.version, e.String(), errlog.Printable(e.Explanation), errlog.Printable(e.Action), formatVersion,
	})
	return append(line, '\n')
}
