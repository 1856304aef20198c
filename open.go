package keelq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/engine"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
)

// Options are for [Open]. A zero field takes its default.
type Options struct {
	// Name is the queue manager's; QM1 by default.
	Name string

	// These shape the log of a new queue manager, and are written to its qm.ini
	// under the same names. One that exists follows its qm.ini.
	LogPrimaryFiles   int    // 3
	LogSecondaryFiles int    // 2
	LogFilePages      int    // 4096, of 4 KiB each
	LogPath           string // a folder, best on a disk of its own; inside the home by default
	LogMirrorPath     string // a folder on another disk that holds the log too; none by default

	// MQSC is a script to run at every Open, so its DEFINE commands need REPLACE.
	// Open fails at the first command that does, and those before it stay in effect.
	//
	//	DEFINE QLOCAL('orders') MAXDEPTH(100000) BOTHRESH(3) BOQNAME('failed') REPLACE
	MQSC string
}

// Open starts a queue manager inside this program, after recovering it from its log
// if need be. The folder dir is a home, as `keelq run --home` takes one. What is
// missing is created, and a queue manager made this way makes each queue on its
// first use. Only one process at a time can have it open. The options may be nil.
//
// The context bounds only Open itself.
func Open(ctx context.Context, dir string, o *Options) (*QueueManager, error) {
	if o == nil {
		o = &Options{}
	}
	stored, err := o.loadOrCreate(dir)
	if err != nil {
		return nil, err
	}
	running, err := stored.Open(ctx, nil)
	if err != nil {
		return nil, err
	}
	conn := &embedded{running: running}
	if err = runScript(ctx, running.Manager, o.MQSC); err == nil {
		conn.session, err = running.Connect(engine.Client{Application: programName(), Protocol: "embedded", PID: os.Getpid(), Trusted: true})
	}
	if err != nil {
		return nil, errors.Join(err, running.Close(ctx))
	}
	return newQueueManager(conn), nil
}

func (o *Options) loadOrCreate(dir string) (*home.QMgr, error) {
	if dir == "" {
		return nil, reason.OptionsError.Errorf("Open was given no folder; name the one that is to hold the queue manager")
	}
	h, err := home.New(dir)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(o.Name, "QM1")
	stored, err := h.Load(name)
	if !errors.Is(err, home.ErrNotFound) {
		return stored, err
	}
	return h.Create(name, home.Settings{
		LogPrimaryFiles: o.LogPrimaryFiles, LogSecondaryFiles: o.LogSecondaryFiles, LogFilePages: o.LogFilePages,
		LogPath: o.LogPath, LogMirrorPath: o.LogMirrorPath, AutoCreateQueues: true,
	})
}

func runScript(ctx context.Context, m *engine.Manager, script string) error {
	if script == "" {
		return nil
	}
	execute := mqsc.NewExecutor(admin.New(m))
	var failure error
	untilFailure := func(ctx context.Context, c mqsc.Command) (result mqsc.Result, _ error) {
		if failure == nil {
			result, failure = execute(ctx, c)
		}
		return result, failure
	}
	// This also sees the commands that the script's reader refuses.
	check := func(c mqsc.Command, result mqsc.Result) {
		if failure == nil && result.Outcome != mqsc.OK {
			failure = cmp.Or(result.Reason, reason.OptionsError).Errorf("line %d of Options.MQSC failed: %s", c.Line, strings.TrimSpace(result.Text))
		}
	}
	exit := mqsc.Run(ctx, strings.NewReader(script), io.Discard, untilFailure, mqsc.Options{NoEcho: true, Observe: check})
	if failure == nil && exit != mqsc.ExitOK {
		return fmt.Errorf("Options.MQSC was not run to its end: %w", cmp.Or(context.Cause(ctx), error(reason.OptionsError)))
	}
	return failure
}

func programName() string {
	if len(os.Args) == 0 {
		return "go"
	}
	return filepath.Base(os.Args[0])
}
