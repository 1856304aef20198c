package cli

import (
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/frontend/mqsc"
)

func (a *app) runmqsc() ibmCommand {
	return ibmCommand{
		use: "runmqsc [-e] [-v] [-f file] [QM]", native: "mqsc", example: "runmqsc QM1 < queues.mqsc",
		takesName: true, usageCode: mqsc.ExitNotRun, failCode: mqsc.ExitNotRun,
		flags: []ibmFlag{
			{"-e", "", "do not repeat the commands in the output"},
			{"-v", "", "check the commands and run none"},
			{"-f", "file", "read the script from this file"},
			{"--skip-unsupported", "", "leave out the commands and keywords that keelq lacks, and run the rest"},
		},
		run: func(args *ibmArgs) error {
			code, err := a.mqsc(args.values["-f"], mqsc.Options{
				QMgr: args.qmgr, NoEcho: args.has("-e"), VerifyOnly: args.has("-v"), SkipUnsupported: args.has("--skip-unsupported"),
			})
			if err != nil {
				return err
			}
			return exitError{code: code}
		},
	}
}

func (a *app) dmpmqcfg() ibmCommand {
	return ibmCommand{
		use: "dmpmqcfg [-m QM] [-a] [-t type] [-n name] [-x object|authrec|all] [-o mqsc|1line]", native: "config dump", example: "dmpmqcfg -m QM1 -a > qm1.mqsc",
		usageCode: ibmBadArguments,
		flags: []ibmFlag{
			{"-m", "QM", "the queue manager"},
			{"-a", "", "give every attribute"},
			{"-t", "type", "only qmgr, queue, qlocal, qalias, qmodel, topic, sub or listener"},
			{"-n", "name", "only this name, which may end in *"},
			{"-x", "what", "object, authrec or all"},
			{"-o", "layout", "mqsc or 1line"},
		},
		run: func(args *ibmArgs) error {
			v := args.values
			switch x := strings.ToLower(v["-x"]); {
			case x == "authrec" || x == "object" && (v["-t"] == "" || strings.EqualFold(v["-t"], "all")):
				v["-t"] = x
			case x != "" && x != "all" && x != "object":
				return usageError{notSupported("-x "+strconv.Quote(x), "use object, authrec or all")}
			}
			return a.dumpConfig(v["-m"], mqsc.DumpOptions{All: args.has("-a"), Type: v["-t"], Name: v["-n"], Format: v["-o"]}, false)
		},
	}
}
