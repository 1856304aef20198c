// Package cli is keelq's command line. Each command is a file here; to add one,
// add its constructor to a section in rootCommand.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/home"
)

// The exit codes of native commands.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// app is what the commands share: the standard files, the flags that most of them
// have, and the way to their queue manager. A process runs one command.
type app struct {
	stdin, stdout, stderr *os.File
	homeFlag              string
	qmgr                  string // as the command line names it; empty for the obvious one
	asJSON                bool
	remote                remote
	// command is the name under which DISPLAY CONN shows this process.
	command string
}

// Main runs the command that args give, and returns its exit code. args[0] may be
// one of IBM's names.
func Main(args []string) int {
	// A closed pipe must be an error that a command can answer, not its death. Were the signal
	// ignored, it would be so in services and triggered programs too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	root := rootCommand(a)
	root.SetArgs(argsForProgramName(root, args))
	cmd, err := root.ExecuteC()

	var exit exitError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		if exit.err != nil {
			fmt.Fprintln(a.stderr, hideURLPasswords(exit.err.Error()))
			remindOfHome(a, exit.err)
		}
		return exit.code
	}
	fmt.Fprintf(a.stderr, "keelq: %s\n", hideURLPasswords(strings.TrimSpace(err.Error())))
	remindOfHome(a, err)
	switch {
	case a.command == "" || errors.As(err, new(usageError)):
		fmt.Fprintf(a.stderr, "See: %s --help\n", cmd.CommandPath())
		return exitUsage
	case errors.Is(err, control.ErrInterrupted):
		return exitInterrupted
	}
	return exitFailed
}

// remindOfHome is for errors from packages that do not know how the home was chosen.
// Without the flag, the command that they suggest would act on another queue manager.
func remindOfHome(a *app, err error) {
	switch {
	case !errors.As(err, new(home.StartOrStop)):
	case a.remote.asked:
		fmt.Fprintln(a.stderr, "keelq: give that command on the queue manager's machine")
	case a.homeFlag != "":
		fmt.Fprintf(a.stderr, "keelq: give that command --home %s too\n", shellQuote(a.homeFlag))
	}
}

func startHint(name, homeFlag string) string {
	if homeFlag != "" {
		name += " --home " + shellQuote(homeFlag)
	}
	return "Start it with: keelq start " + name
}

// exitError ends the process with a code of the command's choosing. err, if not
// nil, is printed as it is.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit code %d: %v", e.code, e.err) }

// usageError is a fault in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Commands gives the tree of commands, for making man pages and completions of it.
func Commands() *cobra.Command { return rootCommand(new(app)) }

func rootCommand(a *app) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "keelq",
		Short: "A durable, transactional message queue manager",
		Example: `  keelq run                        # in one terminal
  echo hello | keelq put ORDERS    # in another
  keelq get ORDERS
  keelq --url https://ada@mq1:9443 status`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		// Cobra gets here only with a command line that it has understood.
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmd.ValidateFlagGroups(); err != nil {
				return err
			}
			a.command = cmd.CommandPath()
			return checkRemoteFlags(a, cmd)
		},
	}
	root.SetVersionTemplate("keelq {{.Version}}\n")
	root.PersistentFlags().StringVar(&a.homeFlag, "home", "", "the `folder` of all queue managers (default $KEELQ_HOME, else keelq in your data folder)")
	_ = root.MarkPersistentFlagDirname("home")
	section := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = id
			root.AddCommand(cmd)
		}
	}
	section("qmgr", "Queue managers:", runCommand(a), createCommand(a), startCommand(a), stopCommand(a), statusCommand(a), doctorCommand(a), benchCommand(a), listCommand(a), deleteCommand(a))
	section("messages", "Messages:", putCommand(a), getCommand(a), browseCommand(a), traceCommand(a), queueCommand(a))
	section("definitions", "Definitions:", mqscCommand(a), configCommand(a), userCommand(a))
	section("recovery", "Log and recovery:", undoCommand(a), replayCommand(a), imageCommand(a), recoverCommand(a), backupCommand(a), restoreCommand(a), verifyCommand(a), logCommand(a))
	section("replication", "Replication:", groupCommand(a), promoteCommand(a), standbyCommand(a))
	section(ibmGroup, "IBM MQ's names:", ibmCommands(a)...)
	root.AddCommand(symlinksCommand(a), versionCommand(a), serviceGuardCommand(a))
	addRemoteFlags(a, root)
	root.InitDefaultCompletionCmd()
	describeCompletion(root)
	return root
}

// parent makes a command that only holds others.
func parent(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	// Without these, cobra answers an unknown child with help and success.
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		var names []string
		for _, child := range children {
			names = append(names, child.Name())
		}
		return fmt.Errorf("unknown command %q for %q, which has %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return cmd
}

// oneQueue accepts exactly a queue's name.
func oneQueue(_ *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return errors.New("name a queue")
	case len(args) > 1:
		return fmt.Errorf("name one queue, without %q after it; a queue manager is named with -m", args[1])
	}
	return nil
}

// interruptible ends at the first Ctrl-C or SIGTERM, so that a command can finish
// its step and say how far it came. The second has its usual effect. Work in this
// process ends with the same error as a call to the queue manager would.
func interruptible() context.Context {
	ctx, _ := interruptibleFor()
	return ctx
}

// interruptibleFor is for one step of a command. After stop, signals have their usual effect again.
func interruptibleFor() (_ context.Context, stop func()) {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancelCause(context.Background())
	context.AfterFunc(signalled, func() {
		stop()
		cancel(control.ErrInterrupted)
	})
	return ctx, stop
}

// home is the only way to this machine's queue managers, so under --url there is none.
func (a *app) home() (h home.Home, _ error) {
	if a.remote.asked {
		return h, usageError{reason.NotSupported.Errorf("this needs the queue manager's files, which --url does not reach; run it on that machine")}
	}
	return home.New(a.homeFlag)
}

// choose finds the queue manager of that name, or with none, the obvious one.
func (a *app) choose(name string) (home.Home, string, error) {
	h, err := a.home()
	if err == nil {
		name, err = h.Choose(name)
	}
	return h, name, err
}

// load reads the queue manager that the command is about.
func (a *app) load() (*home.QMgr, error) { return a.loadNamed(a.qmgr) }

func (a *app) loadNamed(name string) (*home.QMgr, error) {
	h, name, err := a.choose(name)
	if err != nil {
		return nil, err
	}
	return h.Load(name)
}

// locate is load without qm.ini, in which a slip must not put a running queue
// manager out of reach. It fills in a.qmgr.
func (a *app) locate() (*home.QMgr, error) {
	h, name, err := a.choose(a.qmgr)
	if err != nil {
		return nil, err
	}
	a.qmgr = name
	return located(h, name), nil
}

func located(h home.Home, name string) *home.QMgr {
	return &home.QMgr{Name: name, DataDir: h.DataDir(name)}
}

// dial fills in a.qmgr.
func (a *app) dial() (*control.Client, error) {
	if a.remote.asked {
		return a.dialRemote()
	}
	qm, err := a.locate()
	if err != nil {
		return nil, err
	}
	return daemon.Dial(qm, a.command)
}

// call makes one call on the running queue manager.
func call[P, R any](ctx context.Context, a *app, op control.Op[P, R], params P) (R, error) {
	return follow(ctx, a, op, params, func(control.Progress) {})
}

// follow is call for one that reports its progress.
func follow[P, R any](ctx context.Context, a *app, op control.Op[P, R], params P, report func(control.Progress)) (result R, err error) {
	c, err := a.dial()
	if err != nil {
		return result, err
	}
	defer c.Close()
	if ctx.Err() != nil { // while it was connecting
		return result, context.Cause(ctx)
	}
	return op.Follow(ctx, c, params, report)
}

// newCommand adds --json, which all of keelq's own commands have.
func (a *app) newCommand(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.asJSON, "json", false, "report as JSON")
	return cmd
}

// qmgrCommand is newCommand for one that is about a queue manager. That is named by -m,
// or by the only argument if the command's usage ends in [QM].
func (a *app) qmgrCommand(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVarP(&a.qmgr, "qmgr", "m", "", "the queue manager's `name`, if the home has several and no default")
	_ = cmd.RegisterFlagCompletionFunc("qmgr", a.completeQMgrs)
	if strings.HasSuffix(cmd.Use, " [QM]") {
		cmd.Args, cmd.ValidArgsFunction = a.oneQMgr, upTo(1, a.completeQMgrs)
	}
	return a.newCommand(cmd)
}

func (a *app) oneQMgr(_ *cobra.Command, args []string) error {
	if len(args) > 1 || len(args) == 1 && a.qmgr != "" && a.qmgr != args[0] {
		return errors.New("name one queue manager")
	}
	if len(args) == 1 {
		a.qmgr = args[0]
	}
	return nil
}

// noted adds to an error what the command had done by then, on a line of its own.
func noted(err error, format string, args ...any) error {
	return fmt.Errorf("%w\nkeelq: %s", err, fmt.Sprintf(format, args...))
}

func notSupported(what, instead string) error {
	return reason.NotSupported.Errorf("%s is not supported; %s", what, instead)
}
