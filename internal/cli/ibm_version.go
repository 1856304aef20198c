package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

// IBM's exit codes for dspmqver and dspmqinf.
const (
	ibmUnexpectedResult = 10
	ibmFailed           = 20
	ibmNoStanza         = 44
)

var dspmqverCommand = ibmCommand{
	use: "dspmqver [-f fields] [-b] [-p components | -a | -i] [-v]", short: "Print the version, and the release of IBM MQ whose commands keelq follows", example: "dspmqver -b -f 2",
	usageCode: ibmFailed, failCode: ibmFailed, run: runDspmqver,
	flags: []ibmFlag{
		{"-f", "fields", "the sum of the fields to show: 1 name, 2 IBM's release, 4 keelq's version, 128 program's folder, 4096 home, and IBM's others"},
		{"-b", "", "leave out the labels"},
		{"-p", "components", "the sum of the components to show; keelq is the server, 1, and speaks AMQP, 256"},
		{"-a", "", "show every component"},
		{"-i", "", "show every installation, which is this one"},
		{"-v", "", "accepted"},
	},
}

// ownComponents are IBM's numbers for the server and for its AMQP service.
const ownComponents = 1 | 256

func runDspmqver(a *app, args *ibmArgs) error {
	wanted, components := cmp.Or(args.number("-f", 1), -1), cmp.Or(args.number("-p", 1), 1)
	if args.err != nil {
		return args.err
	}
	var dataPath string
	if h, err := a.home(); err == nil { // the version needs no home
		dataPath = h.Dir
	}
	system := strings.ToUpper(runtime.GOOS[:1]) + runtime.GOOS[1:]
	for _, f := range []struct {
		number       int
		label, value string
	}{
		{1, "Name", admin.Product},
		{2, "Version", admin.IBMRelease},
		{4, "Level", admin.Product + "-" + version()},
		{8, "BuildType", runtime.Version()},
		{16, "Platform", fmt.Sprintf("%s for %s (%s platform)", admin.Product, system, strings.Replace(runtime.GOARCH, "amd64", "x86-64", 1))},
		{32, "Mode", strconv.Itoa(strconv.IntSize) + "-bit"},
		{64, "O/S", system},
		{512, "InstName", admin.Product},
		{256, "InstDesc", "keelq " + version() + ", which follows the commands of IBM MQ " + admin.IBMRelease},
		{2048, "Primary", "Yes"},
		{128, "InstPath", admin.InstallPath()},
		{4096, "DataPath", dataPath},
		{1024, "MaxCmdLevel", object.Lookup(object.QMgr, "CMDLEVEL").Default},
		{8192, "LicenseType", ""},
		{16384, "ReleaseType", ""},
	} {
		switch {
		case wanted&f.number == 0 || components&ownComponents == 0:
		case args.has("-b"):
			fmt.Fprintln(a.stdout, f.value)
		default:
			fmt.Fprintf(a.stdout, "%-12s %s\n", f.label+":", f.value)
		}
	}
	if others := components &^ ownComponents; others != 0 {
		return exitError{ibmUnexpectedResult, fmt.Errorf("dspmqver: keelq has none of IBM's components %d; leave out -p", others)}
	}
	return nil
}

var dspmqinfCommand = ibmCommand{
	use: "dspmqinf [-s QueueManager] [-o stanza|command] QM", short: "Print where a queue manager's data is, as IBM's mqs.ini has it", example: "dspmqinf -o command QM1",
	takesName: true, usageCode: ibmBadParameter, run: runDspmqinf,
	flags: []ibmFlag{{"-s", "type", "QueueManager, the only type of stanza"}, {"-o", "layout", "stanza (the default) or command"}},
}

func runDspmqinf(a *app, args *ibmArgs) error {
	layout := strings.ToLower(cmp.Or(args.values["-o"], "stanza"))
	if args.needName(); args.err != nil {
		return args.err
	} else if layout != "stanza" && layout != "command" || !strings.EqualFold(cmp.Or(args.values["-s"], "QueueManager"), "QueueManager") {
		return usagef("-s takes QueueManager, and -o takes stanza or command")
	}
	qm, err := a.locate()
	if err != nil {
		return ibmExit(ibmNoStanza, "AMQ8118E", "%w", err)
	}
	keys := []string{"Name=" + qm.Name, "Directory=" + filepath.Base(qm.DataDir), "Prefix=" + qm.HomeDir(), "DataPath=" + qm.DataDir}
	if layout == "command" {
		fmt.Fprintf(a.stdout, "addmqinf -s QueueManager -v %s\n", strings.Join(keys, " -v "))
	} else {
		fmt.Fprintf(a.stdout, "QueueManager:\n   %s\n   InstallationName=%s\n", strings.Join(keys, "\n   "), admin.Product)
	}
	return nil
}
