package cli

import (
	"strconv"
	"strings"

	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/auth"
)

var runmqscCommand = ibmCommand{
	use: "runmqsc [-e] [-v] [-f file] [--url URL [-c] [-u user]] [QM]", native: "mqsc", example: "runmqsc QM1 < queues.mqsc",
	takesName: true, remote: true, usageCode: mqsc.ExitNotRun, failCode: mqsc.ExitNotRun,
	flags: []ibmFlag{
		{"-e", "", "do not repeat the commands in the output"},
		{"-v", "", "check the commands and run none"},
		{"-f", "file", "read the script from this file"},
		{"-c", "", "connect as a client, to the address that --url gives"},
		{"-u", "user", "with --url, log in as this user; the first line of a redirected script is the password"},
		{"--skip-unsupported", "", "leave out the commands and keywords that keelq lacks, and run the rest"},
	},
	run: func(a *app, args *ibmArgs) error {
		if (args.has("-c") || args.has("-u")) && !a.remote.asked {
			return usageError{notSupported("-c or -u without --url", "give the HTTP address with --url, or leave them out on the queue manager's machine")}
		}
		if args.has("-u") {
			a.remote.user = args.values["-u"]
			if err := takePasswordLine(a, args.values["-f"]); err != nil {
				return err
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

// takePasswordLine reads the first line of a redirected input, as IBM MQ does. Where the script follows, it does
// so even if the password is known or not needed, or that line would be run and echoed.
func takePasswordLine(a *app, file string) error {
	if isTerminal(a.stdin) || file != "" && file != "-" && a.remote.hasPassword() {
		return nil
	}
	var line []byte
	// A byte at a time, since the rest is the script's.
	for b := []byte{0}; ; line = append(line, b[0]) {
		if n, _ := a.stdin.Read(b); n == 0 || b[0] == '\n' {
			break
		} else if len(line) > auth.MaxPasswordBytes {
			return usagef("the first line of standard input is too long for a password; with -u, put the password there")
		}
	}
	if a.remote.password = strings.TrimSuffix(string(line), "\r"); a.remote.password == "" {
		return usagef("the first line of standard input is empty; put the password there, or use --user in place of -u and set %s", passwordVariable)
	}
	return nil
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
