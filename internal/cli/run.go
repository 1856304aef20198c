package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/home"
)

// defaultQMgr is the name of the queue manager that run makes in an empty home.
const defaultQMgr = "QM1"

// serveOptions are run's and start's.
type serveOptions struct {
	amqp, http string
	security   daemon.Security
	group      home.Group
	// background is how start runs it: a default port that is taken gives way to a free one.
	background bool
}

func serveFlags(cmd *cobra.Command, o *serveOptions) {
	cmd.Flags().Var(address(&o.amqp), "amqp", "where to listen for AMQP; port 0 is any free one (default qm.ini's, else "+daemon.DefaultAMQP+")")
	cmd.Flags().Var(address(&o.http), "http", "where to listen for HTTP (default qm.ini's, else "+daemon.DefaultHTTP+")")
	securityFlags(cmd, &o.security)
	groupFlags(cmd, &o.group)
}

func runCommand(a *app) *cobra.Command {
	var o serveOptions
	cmd := a.qmgrCommand(&cobra.Command{
		Use:   "run [QM]",
		Short: "Serve a queue manager in the foreground",
		Long: `Serve a queue manager in the foreground, until SIGTERM or Ctrl-C.

One that is missing is created, as ` + defaultQMgr + ` if it has no name, and makes each queue on
its first use.

With --node and --peers it is one member of a replicated queue manager. These, the
--peer-* flags and the first --amqp and --http are kept in qm.ini for later starts.

With --follow it is a standby of the queue manager that has that address as its
--standby-bind, until keelq promote. Both flags are kept in qm.ini too.`,
		Example: `  keelq run
  keelq run TEST --amqp 127.0.0.1:0 --http 127.0.0.1:0
  keelq run QM1 --home a --node a --peers a=127.0.0.1:9414,b=127.0.0.1:9415,c=127.0.0.1:9416
  keelq run QM1 --home near --standby-bind 127.0.0.1:9420
  keelq run QM1 --home far --follow 127.0.0.1:9420`,
		RunE: func(*cobra.Command, []string) error {
			notify := eventPrinter(a)
			err := runQMgr(a, &o, notify)
			if err != nil && a.asJSON {
				notify(daemon.Event{Kind: daemon.Failure, Process: control.Process{Name: a.qmgr, State: control.EndedUnexpectedly}, Text: err.Error()})
			}
			return err
		},
	})
	serveFlags(cmd, &o)
	cmd.Flags().BoolVar(&o.background, "background", false, "")
	_ = cmd.Flags().MarkHidden("background")
	return cmd
}

func runQMgr(a *app, o *serveOptions, notify func(daemon.Event)) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	qm, err := loadOrCreate(a, o)
	if err != nil {
		return err
	}
	a.qmgr = qm.Name
	group, err := chooseGroup(o.group, qm)
	if err != nil {
		return err
	}
	shared := o.background || group.Node != "" || group.Follow != "" // the members or sites may all be on this machine
	choose := func(flag, stored, standard string) daemon.Address {
		return daemon.Address{Text: cmp.Or(flag, stored, standard), OrFree: shared && flag == "" && stored == ""}
	}
	d := daemon.New(qm, daemon.Options{
		Version: version(), Notify: notify, ServiceGuard: serviceGuard(), Security: chooseSecurity(o.security, &qm.Settings),
		Group: group, Joined: func(g home.Group) error {
			g.StandbyBind = cmp.Or(fixedPort(g.StandbyBind), qm.Settings.Group.StandbyBind)
			return qm.Join(g, fixedPort(o.amqp), fixedPort(o.http))
		},
		AMQP: choose(o.amqp, qm.Settings.AMQP, daemon.DefaultAMQP),
		HTTP: choose(o.http, qm.Settings.HTTP, daemon.DefaultHTTP),
	})
	go func() {
		for range signals {
			d.Terminate()
		}
	}()
	return d.Run()
}

func loadOrCreate(a *app, o *serveOptions) (*home.QMgr, error) {
	qm, err := a.load()
	if !errors.Is(err, home.ErrNotFound) || o.background {
		return qm, err
	}
	h, err := a.home()
	if err != nil {
		return nil, err
	}
	if err := checkNewGroup(o.group, home.Circular); err != nil {
		return nil, usageError{err}
	}
	name := cmp.Or(a.qmgr, defaultQMgr)
	qm, err = h.Create(name, home.Settings{AutoCreateQueues: true})
	if errors.Is(err, home.ErrExists) { // another process was quicker
		if qm, loadErr := h.Load(name); loadErr == nil {
			return qm, nil
		}
	}
	if err == nil && !a.asJSON {
		fmt.Fprintf(a.stdout, "Created queue manager %s in %s\n", name, qm.DataDir)
	}
	return qm, err
}

// eventPrinter ignores failures: a queue manager goes on when nobody reads its output.
func eventPrinter(a *app) func(daemon.Event) {
	if a.asJSON {
		encoder := json.NewEncoder(a.stdout)
		return func(e daemon.Event) { _ = encoder.Encode(e) }
	}
	welcomed := false
	return func(e daemon.Event) {
		switch {
		case e.Kind == daemon.Warning:
			a.warn("%s", e.Text)
		case e.State == control.Standby:
			if !welcomed {
				welcomed = true
				fmt.Fprint(a.stdout, welcomePorts(&e.Process, "Queue manager "+e.Name, "it"))
			}
			fmt.Fprintf(a.stdout, "%s: %s.\n", e.Name, human.Printable(daemon.SiteSummary(e.Site)))
		case e.State == control.Replica || e.State == control.Running && e.Group != nil:
			if !welcomed {
				welcomed = true
				fmt.Fprint(a.stdout, welcomePorts(&e.Process, "Member "+e.Group.Node+" of queue manager "+e.Name, "the group"))
			}
			fmt.Fprintf(a.stdout, "%s: %s.\n", e.Name, daemon.MemberSummary(e.Group))
		case e.State == control.Stopping && e.Group != nil && e.Group.Role == roster.Active:
			fmt.Fprintf(a.stdout, "Stopping %s: handing over, then taking the last checkpoint\n", e.Name)
		case e.State == control.Starting:
			fmt.Fprintf(a.stdout, "Starting %s: %s\n", e.Name, restartText(e.Restart))
		case e.State == control.Running:
			fmt.Fprint(a.stdout, welcome(a, &e.Process))
		case e.State == control.Quiescing:
			fmt.Fprintf(a.stdout, "Stopping %s: waiting for applications to disconnect\n", e.Name)
		case e.State == control.Stopping:
			fmt.Fprintf(a.stdout, "Stopping %s: taking the last checkpoint\n", e.Name)
		default:
			fmt.Fprintf(a.stdout, "Queue manager %s has stopped.\n", e.Name)
		}
	}
}

// welcome says where a queue manager listens, and gives commands that work as typed.
func welcome(a *app, p *control.Process) string {
	keelq, named := programName(), ""
	if a.homeFlag != "" {
		keelq += " --home " + shellQuote(a.homeFlag)
	}
	if _, obvious, err := a.choose(""); err != nil || obvious != p.Name {
		named = " -m " + p.Name
	}
	var b strings.Builder
	amqp, http := p.URLs()
	fmt.Fprintf(&b, "Queue manager %s is running (process %d).\n  AMQP  %s\n  HTTP  %s\n\n", p.Name, p.PID, amqp, http)
	if p.PID == os.Getpid() {
		b.WriteString("Ctrl-C stops it. In another terminal, try:\n")
	} else {
		b.WriteString("Try:\n")
	}
	if qm, err := a.load(); err == nil && !qm.Settings.AutoCreateQueues {
		fmt.Fprintf(&b, "  echo 'DEFINE QLOCAL(ORDERS)' | %s mqsc%s\n", keelq, named)
	}
	fmt.Fprintf(&b, "  echo hello | %[1]s put ORDERS%[2]s\n  %[1]s get ORDERS%[2]s\n  %[1]s status%[2]s\n", keelq, named)
	return b.String()
}

func welcomePorts(p *control.Process, subject, ownerOfUsers string) string {
	unbound := "not bound until " + ownerOfUsers + " has a user"
	amqp, http := p.URLs()
	return fmt.Sprintf("%s is running (process %d).\n  AMQP  %s\n  HTTP  %s\n\n", subject, p.PID, cmp.Or(amqp, unbound), cmp.Or(http, unbound))
}

// programName is how the user runs this program. Under `go run` its file is temporary.
func programName() string {
	if strings.Contains(os.Args[0], "go-build") {
		return "go run ./cmd/keelq"
	}
	return shellQuote(os.Args[0])
}

var plainWord = regexp.MustCompile(`^[\w./:%+,@=-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
