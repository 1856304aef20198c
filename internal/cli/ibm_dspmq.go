package cli

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/roster"
	"github.com/keelq/keelq/internal/ops/admin"
)

var ibmStates = map[control.State]string{
	control.Starting: "Starting", control.Running: "Running", control.Replica: "Replica", control.Standby: "Running as standby", control.Embedded: "Running", control.Quiescing: "Quiescing",
	control.Stopping: "Ending immediately", control.EndedNormally: "Ended normally", control.EndedImmediately: "Ended immediately",
	control.EndedUnexpectedly: "Ended unexpectedly", stateUnknown: "Status not available",
}

var dspmqCommand = ibmCommand{
	use: "dspmq [-m QM] [-o all|status|default|standby|installation|nativeha] [-s] [-x] [-g] [-a] [-n]", native: "list", example: "dspmq -m QM1 -o nativeha -x",
	usageCode: ibmBadArguments, run: runDspmq, repeats: []string{"-o"},
	flags: []ibmFlag{
		{"-m", "QM", "only this queue manager"},
		{"-o", "what", "show its status (the default), default, standby, installation, nativeha, or all of these; it may be repeated"},
		{"-s", "", "show its status"},
		{"-x", "", "add a line for each instance: with -o nativeha or all, the members of its group"},
		{"-g", "", "with -o nativeha or all, add a line for its group"},
		{"-a", "", "only those that are running"},
		{"-n", "", "give the values in capitals"},
	},
}

// dspmqLine gathers the fields of a line.
type dspmqLine struct {
	capitals bool
	fields   []string
}

func (l *dspmqLine) text(key, value string) {
	l.fields = append(l.fields, key+"("+human.Printable(value)+")")
}

// word adds one of IBM's own values, which -n affects, unlike a name.
func (l *dspmqLine) word(key, value string) {
	if l.capitals {
		value = strings.ToUpper(value)
	}
	l.text(key, value)
}

func (l *dspmqLine) flag(key string, set bool) {
	l.word(key, map[bool]string{true: "yes", false: "no"}[set])
}

// take ends the line.
func (l *dspmqLine) take() string {
	defer func() { l.fields = nil }()
	return strings.Join(l.fields, " ")
}

func runDspmq(a *app, args *ibmArgs) error {
	shown := strings.Fields(strings.ToLower(cmp.Or(strings.Join(args.lists["-o"], " "), "status")))
	for _, what := range shown {
		if !slices.Contains([]string{"all", "status", "default", "standby", "installation", "nativeha"}, what) {
			return usageError{notSupported("-o "+strconv.Quote(what), "use all, status, default, standby, installation or nativeha")}
		}
	}
	shows := func(what string) bool { return slices.Contains(shown, "all") || slices.Contains(shown, what) }
	if args.has("-g") && !shows("nativeha") {
		return usagef("-g shows a Native HA group; add -o nativeha")
	}
	all, err := listQMgrs(a)
	if err != nil {
		return err
	}
	if args.has("-m") {
		qm, err := a.locate()
		if err != nil {
			return exitError{ibmBadName, fmt.Errorf("AMQ7048E: %w", err)}
		}
		all = slices.DeleteFunc(all, func(l listed) bool { return l.Name != qm.Name })
	}
	l := dspmqLine{capitals: args.has("-n")}
	for _, qm := range all {
		if args.has("-a") && qm.State.Ended() {
			continue
		}
		if shows("status") || args.has("-s") {
			l.word("STATUS", ibmStates[qm.State])
		}
		if shows("default") {
			l.flag("DEFAULT", qm.Default)
		}
		if shows("standby") {
			l.word("STANDBY", map[bool]string{true: "Not applicable", false: "Not permitted"}[qm.State.Ended()])
		}
		if shows("installation") {
			l.text("INSTNAME", admin.Product)
			l.text("INSTPATH", admin.InstallPath())
			l.text("INSTVER", admin.IBMRelease)
		}
		var g *roster.Status
		if shows("nativeha") {
			g = groupOf(a, &qm.Process)
			l.nativeHA(g)
		}
		fmt.Fprintf(a.stdout, "%-57s %s\n", "QMNAME("+qm.Name+")", l.take())
		if args.has("-x") {
			printInstances(a, &l, &qm.Process, g)
		}
		if args.has("-g") && g != nil {
			l.group(g, qm.Version)
			fmt.Fprintf(a.stdout, " %s\n", l.take())
		}
	}
	return nil
}

// groupOf gives a member that is not running the members in its qm.ini, of which nothing is known.
func groupOf(a *app, p *control.Process) *roster.Status {
	if p.Group != nil || p.State == control.Running {
		return p.Group
	}
	qm, err := a.loadNamed(p.Name)
	if err != nil || qm.Settings.Group.Node == "" {
		return nil
	}
	self, peers := qm.Settings.Group.Members()
	g := &roster.Status{Node: self.Name, Role: roster.Joining}
	for _, peer := range peers {
		g.Members = append(g.Members, roster.MemberStatus{Name: peer.Name, Address: peer.Address, Role: roster.Joining})
	}
	return g
}

func (l *dspmqLine) nativeHA(g *roster.Status) {
	if g == nil {
		l.word("ROLE", "Not configured")
		for _, key := range []string{"INSTANCE", "INSYNC", "QUORUM", "GRPLSN", "GRPNAME"} {
			l.text(key, "")
		}
		l.word("GRPROLE", "Not configured")
		return
	}
	self := admin.InstanceOf(g, g.Self())
	l.word("ROLE", self.HARole)
	l.text("INSTANCE", g.Node)
	l.flag("INSYNC", self.Ready)
	l.text("QUORUM", admin.Quorum(g))
	l.text("GRPLSN", admin.GroupLSN(g))
	l.text("GRPNAME", g.Group)
	l.word("GRPROLE", "Live")
}

// printInstances lists g's members, or else this host if it serves.
func printInstances(a *app, l *dspmqLine, p *control.Process, g *roster.Status) {
	if g == nil {
		if host, err := os.Hostname(); err == nil && (p.State == control.Running || p.State == control.Quiescing || p.State == control.Embedded) {
			l.text("INSTANCE", host)
			l.word("MODE", "Active")
			fmt.Fprintf(a.stdout, "    %s\n", l.take())
		}
		return
	}
	for _, m := range g.Members {
		i := admin.InstanceOf(g, m)
		host, _, _ := net.SplitHostPort(m.Address)
		backlog := fmt.Sprint(m.Lag)
		if m.Role == roster.Joining {
			backlog = "Unknown"
		}
		l.text("INSTANCE", m.Name)
		l.word("ROLE", i.HARole)
		l.text("REPLADDR", host)
		l.flag("CONNACTV", i.WithActive)
		l.flag("INSYNC", i.Ready)
		l.word("BACKLOG", backlog)
		l.flag("CONNINST", m.Reachable)
		l.text("ACKLSN", i.AckLSN)
		l.word("HASTATUS", i.HAStatus)
		l.text("SYNCTIME", i.SyncTime)
		l.text("ALTDATE", i.AltDate)
		l.text("ALTTIME", i.AltTime)
		fmt.Fprintf(a.stdout, " %s\n", l.take())
	}
}

func (l *dspmqLine) group(g *roster.Status, version string) {
	self := admin.InstanceOf(g, g.Self())
	l.text("GRPNAME", g.Group)
	l.word("GRPROLE", "Live")
	l.word("GRPADDR", "Unknown")
	l.text("GRPVER", version)
	l.word("GRSTATUS", admin.GroupStatus(g))
	l.text("ALTDATE", self.AltDate)
	l.text("ALTTIME", self.AltTime)
}
