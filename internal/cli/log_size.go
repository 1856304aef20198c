package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/advice"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/storage/vfs"
)

// sizeOptions describe a workload. What they leave at zero is observed or assumed.
type sizeOptions struct {
	logType                                    string
	rate, messageBytes, queueBytes, filesystem int64
	transaction                                time.Duration
}

func sizeCommand(a *app) *cobra.Command {
	var o sizeOptions
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "size [QM]",
		Short: "Work out how large the log should be",
		Long: `Recommend the log's settings and the size of its filesystem, with the arithmetic, the
restart time to expect and the lines to paste. It changes nothing.

It goes by the work that a running queue manager has seen since its start. Flags take
the place of what they name, and need no queue manager.`,
		Example: `  keelq log size QM1
  keelq log size --rate 5000 --message-size 2KiB --transaction 30s
  keelq log size --log-type syncpoint --queue-size 200MiB`,
		RunE: func(*cobra.Command, []string) error {
			if o.logType = strings.ToUpper(o.logType); !slices.Contains([]string{"", home.Circular, home.Linear, home.Syncpoint}, o.logType) {
				return usagef("--log-type: write circular, linear or syncpoint")
			}
			if o.rate > 0 && o.messageBytes == 0 {
				return usagef("--rate needs --message-size")
			}
			qm, s, err := sizeLog(a, &o)
			if err != nil {
				return err
			}
			return a.show(s, func(w io.Writer) { printSizing(w, qm, &s) })
		},
	})
	f := cmd.Flags()
	f.Var(number(&o.rate, 1), "rate", "persistent messages a second, at the peak")
	f.Var(byteSize(&o.messageBytes), "message-size", "the size of a message")
	f.Var(duration(&o.transaction), "transaction", "how long the longest large transaction stays open")
	f.Var(byteSize(&o.queueBytes), "queue-size", "the most that all queues hold together")
	f.Var(byteSize(&o.filesystem), "filesystem", "the size of the log's filesystem")
	f.StringVar(&o.logType, "log-type", "", "the log's `type`: circular, linear or syncpoint (default the present one)")
	completeFlag(cmd, "log-type", "circular", "linear", "syncpoint")
	return cmd
}

// sizeLog returns no queue manager if the advice is for one that is yet to be made.
func sizeLog(a *app, o *sizeOptions) (*home.QMgr, advice.Sizing, error) {
	described := o.rate > 0 || o.queueBytes > 0
	const orDescribe = "or describe the workload with --rate and --message-size, or for a syncpoint log --queue-size"
	qm, err := a.load()
	if err != nil && !described {
		return nil, advice.Sizing{}, noted(err, orDescribe)
	} else if _, missing := a.locate(); err != nil && missing == nil {
		return nil, advice.Sizing{}, err
	}
	seen := advice.Observation{Workload: advice.Assume(), Log: advice.Configured(engine.Config{})}
	var present *advice.Log
	stopped := false
	if qm != nil {
		err := observe(a, qm, &seen)
		if stopped = errors.Is(err, control.ErrNotRunning); err != nil && (!described || !stopped) {
			return nil, advice.Sizing{}, noted(err, orDescribe)
		}
		present = &seen.Log
	}
	seen.Log.Member = qm != nil && qm.Settings.Group.Node != ""
	if seen.Log.Member && o.logType == home.Syncpoint {
		return nil, advice.Sizing{}, usagef("--log-type: a member of a group has a circular or a linear log; give one of those")
	}
	base := seen.Log
	if o.logType != "" && o.logType != base.Type {
		base.Type, base.ExtentBytes = o.logType, advice.Configured(engine.Config{}).ExtentBytes
	}
	base.FilesystemBytes = cmp.Or(o.filesystem, base.FilesystemBytes)
	shell := advice.Shell{QMgr: cmp.Or(a.qmgr, defaultQMgr), Home: a.homeFlag}
	s := advice.Size(o.over(seen.Workload), base, present, shell)
	if stopped {
		s.Before = slices.DeleteFunc(s.Before, func(command string) bool { return command == shell.Keelq("stop") })
	}
	return qm, s, nil
}

// observe fills in the log from qm.ini, even if there is no workload to be had.
func observe(a *app, qm *home.QMgr, seen *advice.Observation) error {
	seen.Log = advice.Configured(qm.Config())
	if space, err := vfs.OS.Space(qm.LogDir); err == nil {
		seen.Log.FilesystemBytes = space.Total
	}
	observed, err := call(context.Background(), a, control.GetWorkload, control.None{})
	if err == nil {
		*seen = observed
	}
	return err
}

func (o *sizeOptions) over(w advice.Workload) advice.Workload {
	given := func(n float64) advice.Figure { return advice.Figure{Value: n, Source: advice.Given} }
	if o.rate > 0 {
		w.SetRate(o.rate, o.messageBytes)
	}
	if o.messageBytes > 0 {
		w.MessageBytes = given(float64(o.messageBytes))
	}
	if o.transaction > 0 {
		w.TransactionSeconds, w.TransactionBytes = given(o.transaction.Seconds()), advice.Figure{}
	}
	if o.queueBytes > 0 {
		w.QueueBytes, w.QueueMaxBytes, w.Idle = given(float64(o.queueBytes)), given(float64(o.queueBytes)), false
	}
	return w
}

func printSizing(w io.Writer, qm *home.QMgr, s *advice.Sizing) {
	steps := func(title string, steps []advice.Step) {
		fmt.Fprintln(w, title)
		t := newTable(w)
		for _, step := range steps {
			t.row("  "+step.Name, step.Result, step.Working)
		}
		t.Flush()
		fmt.Fprintln(w)
	}
	title := "Workload"
	if seconds := s.Workload.ObservedSeconds; seconds > 0 {
		title += fmt.Sprintf(" of %s, in the %s since its start", qm.Name, formatSeconds(seconds))
	}
	steps(title, s.Inputs)
	steps("Recommended "+strings.ToLower(s.Recommended.Type)+" log", s.Steps)
	for _, note := range s.Notes {
		fmt.Fprintf(w, "Note: %s\n\n", note)
	}
	stanza := "Log:\n   " + strings.Join(s.QMIni, "\n   ")
	before, after := "  "+strings.Join(s.Before, "\n  "), "  "+strings.Join(s.After, "\n  ")
	if s.Present == nil {
		fmt.Fprintf(w, "In qm.ini that is:\n\n%s\n\nTo make it:\n\n%s\n%s\n", stanza, before, after)
		return
	}
	first := "run:\n\n" + before + "\n\nthen set"
	if len(s.Before) == 0 {
		first = "set"
	}
	verdict := "It falls short. " + strings.ToUpper(first[:1]) + first[1:]
	if s.Enough {
		verdict = "That is enough, and nothing need change. For just the sizes above, " + first
	}
	fmt.Fprintf(w, "The present log is %s.\n%s these in %s:\n\n%s\n\nand run:\n\n%s\n",
		presentText(s.Present), verdict, filepath.Join(qm.DataDir, "qm.ini"), stanza, after)
}

func presentText(l *advice.Log) string {
	text := fmt.Sprintf("%s, with %d + %d extents of %s and %d buffer pages", strings.ToLower(l.Type), l.Primaries, l.Secondaries, formatBytes(l.ExtentBytes), l.BufferPages)
	switch {
	case l.Type == home.Syncpoint:
		return fmt.Sprintf("syncpoint, with files of %s and %d buffer pages", formatBytes(l.ExtentBytes), l.BufferPages)
	case l.Type == home.Linear && l.ImageLogMB > 0:
		return fmt.Sprintf("%s, and IMGLOGLN(%d)", text, l.ImageLogMB)
	}
	return text
}
