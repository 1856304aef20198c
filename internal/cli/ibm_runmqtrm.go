package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/messaging"
)

const (
	// IBM's exit codes for a monitor that an error has ended, and for one that has not run.
	monitorInterrupted, monitorNotRun = 10, 20
	// maxBackground programs run at once. Further triggers wait on their queue.
	maxBackground = 256
	// jobGrace is how long a program has to end after the monitor's signal has been passed on.
	jobGrace = 5 * time.Second
)

var runmqtrmCommand = ibmCommand{
	use: "runmqtrm [-m QM] [-q queue]", short: "Start the programs that trigger messages ask for", example: "runmqtrm -m QM1 -q APP.INITQ",
	usageCode: monitorNotRun, failCode: monitorNotRun,
	flags:   append([]ibmFlag{ibmQMgrFlag, {"-q", "queue", "the initiation queue (default " + object.DefaultInitQueue + ")"}}, unsupported("-u")...),
	instead: map[string]string{"-u": "the monitor needs no login, since only the queue manager's owner can run it, so leave it out"},
	run: func(a *app, args *ibmArgs) error {
		ctx := interruptible()
		c, err := a.dial()
		if err != nil {
			return err
		}
		defer c.Close()
		h, _ := a.home() // dial has found it
		m := &triggerMonitor{app: a, qm: located(h, a.qmgr), home: h.Dir, queue: cmp.Or(args.values["-q"], object.DefaultInitQueue), slots: make(chan struct{}, maxBackground)}
		switch err := c.Monitor(ctx, m.queue, func(note control.MonitorNote) error { return m.act(ctx, note) }); {
		case err != nil && m.ready:
			return exitError{monitorInterrupted, fmt.Errorf("runmqtrm: %w", err)}
		case err != nil:
			return err
		case !m.ready && ctx.Err() == nil:
			return errors.New("the queue manager is stopping; start it again first")
		}
		m.say("The trigger monitor has ended.")
		return nil
	},
}

type triggerMonitor struct {
	app         *app
	qm          *home.QMgr
	home, queue string
	ready       bool
	slots       chan struct{} // of the programs in the background
	reporting   sync.Mutex    // so that their failures take one connection at a time
}

func (m *triggerMonitor) say(format string, args ...any) {
	fmt.Fprintln(m.app.stdout, time.Now().Format(time.DateTime), errlog.Printable(fmt.Sprintf(format, args...)))
}

func (m *triggerMonitor) act(ctx context.Context, note control.MonitorNote) error {
	switch {
	case note.Ready:
		m.ready = true
		m.say("Waiting for trigger messages on %s of %s.", m.queue, m.qm.Name)
	case note.Job == nil:
		m.say("%s", note.Text)
	case note.Job.Background:
		return m.runInBackground(ctx, *note.Job)
	default:
		cmd, err := m.start(ctx, *note.Job)
		if err != nil {
			return err
		}
		return m.await(cmd)
	}
	return nil
}

// start has the program signalled when ctx ends.
func (m *triggerMonitor) start(ctx context.Context, job messaging.Job) (*exec.Cmd, error) {
	t, cmd := &job.Trigger, exec.CommandContext(ctx, job.Args[0], job.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = m.app.stdout, m.app.stderr, jobGrace
	cmd.Cancel = func() error { return cmp.Or(cmd.Process.Signal(syscall.SIGTERM), os.ErrProcessDone) } // so that its own status counts
	cmd.Env = append(os.Environ(), "KEELQ_HOME="+m.home, "KEELQ_TRIGGER_QMGR="+t.QMgr, "KEELQ_TRIGGER_QUEUE="+t.Queue,
		"KEELQ_TRIGGER_PROCESS="+t.Process, "KEELQ_TRIGGER_DATA="+t.Data, "KEELQ_TRIGGER_USERDATA="+t.UserData)
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("process %s cannot be started for queue %s: %w", t.Process, t.Queue, err)
	}
	m.say("Started %s for queue %s, as process %d.", strings.TrimSpace(t.ApplID), t.Queue, cmd.Process.Pid)
	return cmd, nil
}

func (m *triggerMonitor) await(cmd *exec.Cmd) error {
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%s, process %d, has ended with %w", cmd.Path, cmd.Process.Pid, err)
	}
	m.say("Process %d has ended.", cmd.Process.Pid)
	return nil
}

// runInBackground leaves the program running when the monitor ends.
func (m *triggerMonitor) runInBackground(ctx context.Context, job messaging.Job) error {
	select {
	case m.slots <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	cmd, err := m.start(context.WithoutCancel(ctx), job)
	if err != nil {
		<-m.slots
		return err
	}
	go func() {
		defer func() { <-m.slots }()
		if failure := m.await(cmd); failure != nil && ctx.Err() == nil {
			m.say("%v.", failure)
			if err := m.reportFailure(ctx, control.FailedJob{Job: job, Failure: failure.Error()}); err != nil {
				m.say("Its trigger cannot become a dead letter: %v", err)
			}
		}
	}()
	return nil
}

func (m *triggerMonitor) reportFailure(ctx context.Context, failed control.FailedJob) error {
	m.reporting.Lock()
	defer m.reporting.Unlock()
	c, err := daemon.Dial(m.qm, m.app.command)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = control.JobFailed.Call(ctx, c, failed)
	return err
}
