package cli

import (
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/frontend/mqsc"
)

var runmqscCommand = ibmCommand{
	use: "runmqsc [-e] [-v] [-f file] [--url URL [-c] [-u user]] [QM]", native: "mqsc", example: "runmqsc QM1 < queues.mqsc",
	takesName: true, remote: true, usageCode: mqsc.ExitNotRun, failCode: mqsc.ExitNotRun,
	flags: []ibmFlag{
		{"-e", "", "do not repeat the commands in the output"},
		{"-v", "", "check the commands and run none"},
		{"-f", "file", "read the script from this file"},
		{"-c", "", "connect as a client, to the address that --url gives"},
		{"-u", "user", "with --url, log in as this user; the password is $" + passwordVariable + ", or else the first line of a redirected input"},
		{"--skip-unsupported", "", "leave out the commands and keywords that keelq lacks, and run the rest"},
	},
	run: func(a *app, args *ibmArgs) error {
		if (args.has("-c") || args.has("-u")) && !a.remote.asked {
			return usageError{notSupported("-c or -u without --url", "give the HTTP address with --url, or leave them out on the queue manager's machine")}
		}
		if args.has("-u") {
			if a.remote.user = args.values["-u"]; !isTerminal(a.stdin) {
				a.remote.askPassword = passwordFromInput(a)
			}
		}
		code, err := runScript(a, args.values["-f"], mqsc.Options{
			NoEcho: args.has("-e"), VerifyOnly: args.has("-v"), SkipUnsupported: args.has("--skip-unsupported"),
		})
		if err != nil {
			return err
		}
		return exitError{code: code}
	},
}

var dmpmqcfgCommand = ibmCommand{
	use: "dmpmqcfg [-m QM] [-a] [-t type] [-n name] [-x object|chlauth|authrec|all] [-o mqsc|1line]", native: "config dump", example: "dmpmqcfg -m QM1 -a > qm1.mqsc",
	usageCode: ibmBadArguments, remote: true,
	flags: []ibmFlag{
		ibmQMgrFlag,
		{"-a", "", "give every attribute"},
		{"-t", "type", "only qmgr, queue, qlocal, qalias, qmodel, topic, sub or listener"},
		{"-n", "name", "only this name, which may end in *"},
		{"-x", "what", "object, chlauth, authrec or all"},
		{"-o", "layout", "mqsc or 1line"},
	},
	run: func(a *app, args *ibmArgs) error {
		v := args.values
		switch x := strings.ToLower(v["-x"]); {
		case x == "authrec" || x == "chlauth" || x == "object" && (v["-t"] == "" || strings.EqualFold(v["-t"], "all")):
			v["-t"] = x
		case x != "" && x != "all" && x != "object":
			return usageError{notSupported("-x "+strconv.Quote(x), "use object, chlauth, authrec or all")}
		}
		return dumpConfig(a, mqsc.DumpOptions{All: args.has("-a"), Type: v["-t"], Name: v["-n"], Format: v["-o"]})
	},
}
