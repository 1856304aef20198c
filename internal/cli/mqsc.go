package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/ops/home"
)

// historyFile, in a queue manager's folder, has the commands typed at its prompt.
const historyFile = "mqsc.history"

func mqscCommand(a *app) *cobra.Command {
	var o mqsc.Options
	var file string
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "mqsc [QM]",
		Short: "Run MQSC commands, from a script or at a prompt",
		Long: `Run MQSC commands from standard input or a file. On a terminal there is a prompt,
with history, completion and HELP.

The exit code is 0 if all went well, 10 if a command failed, and 20 if the script
could not be run to its end.`,
		Example: `  echo 'DEFINE QLOCAL(ORDERS) MAXDEPTH(100000)' | keelq mqsc
  keelq mqsc QM1 --file queues.mqsc --skip-unsupported`,
		RunE: func(*cobra.Command, []string) error {
			code, err := runScript(a, file, o)
			if err != nil {
				err = fmt.Errorf("keelq: %w", err)
			}
			return exitError{code, err}
		},
	})
	f := cmd.Flags()
	f.StringVarP(&file, "file", "f", "", "read the script from this `file`")
	f.BoolVarP(&o.NoEcho, "no-echo", "e", false, "do not repeat the commands in the output")
	f.BoolVarP(&o.VerifyOnly, "verify", "v", false, "check the commands and run none; needs no queue manager")
	f.BoolVar(&o.SkipUnsupported, "skip-unsupported", false, "leave out and list the commands and keywords that keelq lacks, and run the rest")
	f.Lookup("json").Usage = "report each command as a line of JSON"
	return cmd
}

// runScript gives an error only if it could not begin.
func runScript(a *app, file string, o mqsc.Options) (exitCode int, err error) {
	script, err := a.openInput(cmp.Or(file, "-"))
	if err != nil {
		return mqsc.ExitNotRun, err
	}
	defer script.Close()
	o.QMgr, o.JSON = a.qmgr, a.asJSON
	var exec mqsc.Executor
	if !o.VerifyOnly {
		c, err := a.dial()
		if errors.Is(err, home.ErrNotFound) {
			err = cmp.Or(scriptForName(a.qmgr), err)
		}
		if err != nil {
			return mqsc.ExitNotRun, err
		}
		defer c.Close()
		o.QMgr = a.qmgr
		exec = func(ctx context.Context, command mqsc.Command) (mqsc.Result, error) {
			return control.MQSC.Call(ctx, c, command)
		}
		// Scripts take an empty run for a sign that the queue manager is up, and the socket answers before that.
		if _, err := exec(context.Background(), mqsc.Command{Text: "PING QMGR"}); err != nil {
			return mqsc.ExitNotRun, err
		}
	}
	if script == a.stdin && isTerminal(a.stdin) && isTerminal(a.stdout) && !o.JSON && !o.VerifyOnly {
		return promptForMQSC(context.Background(), a.stdout, exec, historyPath(a), o), nil
	}
	return mqsc.Run(context.Background(), script, a.stdout, exec, o), nil
}

// historyPath is in the user's cache for all remote queue managers, and empty if there is no place for it.
func historyPath(a *app) string {
	if qm, err := a.locate(); err == nil {
		return filepath.Join(qm.DataDir, historyFile)
	} else if cache, err := os.UserCacheDir(); err == nil {
		return filepath.Join(cache, "keelq", historyFile)
	}
	return ""
}

// scriptForName is the error, if a script or a command stands where the queue manager's name should.
func scriptForName(name string) error {
	const mistaken = "%q is not a queue manager; to run it, use %s"
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
		return reason.QMgrNameError.Errorf(mistaken, name, "keelq mqsc --file "+shellQuote(name))
	} else if strings.ContainsAny(name, " (") {
		return reason.QMgrNameError.Errorf(mistaken, name, "echo "+shellQuote(name)+" | keelq mqsc")
	}
	return nil
}

func configCommand(a *app) *cobra.Command {
	var o mqsc.DumpOptions
	dump := a.qmgrCommand(&cobra.Command{
		Use:   "dump [QM]",
		Short: "Print the definitions as an MQSC script that rebuilds them",
		Example: `  keelq config dump > qm1.mqsc
  keelq config dump --type qlocal --name 'APP.*' --format 1line`,
		RunE: func(*cobra.Command, []string) error { return dumpConfig(a, o) },
	})
	f := dump.Flags()
	f.BoolVarP(&o.All, "all", "a", false, "give every attribute, not only those that differ from their default")
	f.StringVarP(&o.Type, "type", "t", "all", "only this `type`: qmgr, queue, qlocal, qalias, qmodel, topic, sub, listener, chlauth or authrec")
	f.StringVarP(&o.Name, "name", "n", "", "only this `name`, which may end in *")
	f.StringVar(&o.Format, "format", "mqsc", "the `layout`: mqsc has a line for each attribute, 1line for each object")
	f.Lookup("json").Usage = "give the script as the field mqsc of a JSON object"
	completeFlag(dump, "type", "all", "qmgr", "queue", "qlocal", "qalias", "qmodel", "topic", "sub", "listener", "process", "service", "namelist", "chlauth", "authrec")
	completeFlag(dump, "format", "mqsc", "1line")
	return parent(&cobra.Command{Use: "config", Short: "Save a queue manager's definitions", Example: "  keelq config dump > qm1.mqsc"}, dump)
}

func dumpConfig(a *app, o mqsc.DumpOptions) error {
	script, err := call(context.Background(), a, control.DumpConfig, o)
	if err != nil {
		return err
	}
	if a.asJSON {
		return a.printJSON(map[string]string{"name": a.qmgr, "mqsc": script})
	}
	_, err = io.WriteString(a.stdout, script)
	return err
}
