package cli

import (
	"path/filepath"
	"strconv"
	"time"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/daemon"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
)

var crtmqmCommand = ibmCommand{
	use: "crtmqm [flags] QM", native: "create", example: "crtmqm -lc -lp 10 -lf 16384 -u DLQ -p 5673 QM1",
	takesName: true, usageCode: ibmBadParameter, run: runCrtmqm,
	flags: []ibmFlag{
		{"-lc", "", "a circular log (the default)"},
		{"-ll", "", "a linear log whose old extents you remove"},
		{"-lla", "", "a linear log whose old extents are reused"},
		{"-lln", "", "a linear log whose old extents are reused once archived"},
		{"-lp", "n", "primary extents"},
		{"-ls", "n", "secondary extents"},
		{"-lf", "n", "4 KiB pages in an extent"},
		{"-ld", "folder", "keep the log in folder/QM"},
		{"-p", "port", "the AMQP port"},
		{"-u", "queue", "the dead-letter queue (DEADQ)"},
		{"-c", "text", "a description (DESCR)"},
		{"-d", "queue", "the default transmission queue (DEFXMITQ)"},
		{"-h", "n", "the most handles of a connection (MAXHANDS)"},
		{"-x", "n", "the most messages in a transaction (MAXUMSGS)"},
		{"-ic", "path", "MQSC to run at each start"},
		{"-q", "", "make it the default queue manager"},
		quietFlag,
	},
}

func runCrtmqm(a *app, args *ibmArgs) error {
	v := args.values
	o := createOptions{
		Settings: home.Settings{
			LogPrimaryFiles: args.number("-lp", 1), LogSecondaryFiles: args.number("-ls", 1), LogFilePages: args.number("-lf", 1),
			StartupMQSC: v["-ic"],
		},
		attrs:     map[string]string{},
		isDefault: args.has("-q"),
	}
	for flag, keyword := range map[string]string{"-u": "DEADQ", "-c": "DESCR", "-d": "DEFXMITQ", "-h": "MAXHANDS", "-x": "MAXUMSGS"} {
		if args.has(flag) {
			o.attrs[keyword] = v[flag]
		}
	}
	managements := map[string]string{"-ll": home.Manual, "-lla": home.Automatic, "-lln": home.Archive}
	if o.LogManagement = managements[args.oneOf("-lc", "-ll", "-lla", "-lln")]; o.LogManagement != "" {
		o.LogType = home.Linear
	}
	if args.has("-ld") {
		o.LogPath = filepath.Join(v["-ld"], args.qmgr)
	}
	if args.has("-p") {
		if err := address(&o.AMQP).Set(strconv.Itoa(args.number("-p", 0))); err != nil {
			args.fail(err)
		}
	}
	args.needName()
	if _, _, err := admin.Check(object.QMgr, o.attrs); err != nil {
		args.fail(err)
	}
	if err := o.Validate(); err != nil {
		args.fail(err)
	}
	if args.err != nil {
		return args.err
	}
	qm, err := createQMgr(a, args.qmgr, &o)
	if err == nil {
		a.say(args, "keelq queue manager '%s' created.\nDirectory '%s' created.\nSetup completed.", qm.Name, qm.DataDir)
	}
	return err
}

var strmqmCommand = ibmCommand{
	use: "strmqm [-z] [QM]", native: "start", example: "strmqm QM1",
	takesName: true, usageCode: ibmBadParameter, flags: []ibmFlag{quietFlag},
	run: func(a *app, args *ibmArgs) error {
		announced := false
		return startQMgr(a, home.Group{}, nil, func(e daemon.Event) {
			if !announced {
				a.say(args, "keelq queue manager '%s' starting.", e.Name)
				announced = true
			}
			switch {
			case e.Kind == daemon.Warning:
				a.warn("%s", e.Text)
			case e.Restart != nil:
				a.say(args, "Restart: %s.", restartText(e.Restart))
			case e.State == control.Standby:
				a.say(args, "keelq queue manager '%s' started using %s: %s.", e.Name, e.Version, human.Printable(daemon.SiteSummary(e.Site)))
			case e.State == control.Replica:
				a.say(args, "keelq queue manager '%s' started using %s: %s.", e.Name, e.Version, daemon.MemberSummary(e.Group))
			case e.State == control.Running:
				amqp, http := e.URLs()
				a.say(args, "Listening on %s and %s.\nkeelq queue manager '%s' started using %s.", amqp, http, e.Name, e.Version)
			}
		})
	},
}

var endmqmCommand = ibmCommand{
	use: "endmqm [-c | -w | -i | -p] [-t n | -tp n] [-z] QM", native: "stop", example: "endmqm -w QM1",
	takesName: true, usageCode: ibmBadParameter, run: runEndmqm,
	flags: []ibmFlag{
		{"-c", "", "give applications " + defaultGrace.String() + " to disconnect, and return at once (the default)"},
		{"-w", "", "the same, but return when it has ended"},
		{"-i", "", "close connections at once"},
		{"-p", "", "close connections at once, and leave queue files uncompacted"},
		{"-t", "seconds", "close the connections that are left after this long"},
		{"-tp", "seconds", "aim to end in this time, if need be by leaving queue files uncompacted"},
		quietFlag,
	},
}

func runEndmqm(a *app, args *ibmArgs) error {
	mode, timed := args.oneOf("-c", "-w", "-i", "-p"), args.oneOf("-t", "-tp")
	p := control.StopParams{Grace: defaultGrace, HandOverNow: timed != "-t", NoWait: mode == "-c" || mode == "" && timed == ""}
	switch target := time.Duration(args.number(timed, 1)) * time.Second; timed {
	case "-t":
		p.Grace = target
	case "-tp":
		p.Grace, p.Within = target, target
	}
	switch mode {
	case "-i":
		p.Grace = 0
	case "-p":
		p.Grace, p.Within = 0, time.Nanosecond
	}
	if args.err != nil {
		return args.err
	}
	process, err := stopQMgr(a, p, func(int) {})
	switch {
	case err != nil:
		return err
	case p.NoWait:
		a.say(args, "Quiesce request accepted. keelq queue manager '%s' ending.", process.Name)
	default:
		a.say(args, "keelq queue manager '%s' ended.", process.Name)
	}
	return nil
}

var dltmqmCommand = ibmCommand{
	use: "dltmqm [-z] QM", native: "delete", example: "dltmqm TEST",
	takesName: true, usageCode: ibmBadParameter, flags: []ibmFlag{quietFlag},
	run: func(a *app, args *ibmArgs) error {
		if args.needName(); args.err != nil {
			return args.err
		}
		err := deleteQMgr(a)
		if err == nil {
			a.say(args, "keelq queue manager '%s' deleted.", args.qmgr)
		}
		return err
	},
}
