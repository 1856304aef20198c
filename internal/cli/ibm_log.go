package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/keelq/keelq/internal/base/errlog"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
	"github.com/keelq/keelq/internal/ops/offline"
)

// mediaExitCodes are IBM's for rcdmqimg and rcrmqobj.
var mediaExitCodes = map[reason.Code]int{reason.NotSupported: 68, reason.UnknownObject: 128, reason.ResourceProblem: 131, reason.ObjectDamaged: 132, reason.ObjectInUse: 136}

// ibmTypeNames are IBM's other names for objectTypes.
var ibmTypeNames = map[string]string{"*": "all", "q": "queue", "ql": "qlocal", "qa": "qalias", "qm": "qmodel", "top": "topic"}

var (
	ibmQMgrFlag = ibmFlag{"-m", "QM", "the queue manager"}
	ibmTypeFlag = ibmFlag{"-t", "type", "all, q, ql, qa, qm, qmgr, topic or sub"}
)

var rcdmqimgCommand = ibmCommand{
	use: "rcdmqimg [-m QM] [-z] [-l] -t TYPE NAME", native: "image", example: `rcdmqimg -m QM1 -l -t all "*"`,
	takesName: true, remote: true, usageCode: ibmBadArguments,
	flags: []ibmFlag{ibmQMgrFlag, ibmTypeFlag, {"-l", "", "name the oldest extents that restart and media recovery need"}, quietFlag},
	run: func(a *app, args *ibmArgs) error {
		r, err := ibmMedia(a, control.RecordImages, args, "Media image for object %s, type %v recorded.")
		if args.has("-l") && r.RestartExtent != "" {
			// IBM MQ writes these to standard error, and scripts read them there.
			restart, media := errlog.OldestExtents(a.qmgr, r.RestartExtent, r.MediaExtent)
			fmt.Fprintf(a.stderr, "%v\n%v\n", restart, media)
		}
		return err
	},
}

var rcrmqobjCommand = ibmCommand{
	use: "rcrmqobj [-m QM] [-z] -t TYPE NAME", native: "recover", example: "rcrmqobj -m QM1 -t ql ORDERS",
	takesName: true, remote: true, usageCode: ibmBadArguments, flags: []ibmFlag{ibmQMgrFlag, ibmTypeFlag, quietFlag},
	run: func(a *app, args *ibmArgs) error {
		_, err := ibmMedia(a, control.Recover, args, "Object %s, type %v recreated.")
		return err
	},
}

// ibmMedia fills in a.qmgr. The name that follows the flags is an object's here.
func ibmMedia(a *app, op mediaOp, args *ibmArgs, success string) (r admin.MediaResult, err error) {
	word := strings.ToLower(args.values["-t"])
	kinds, known := objectTypes[cmp.Or(ibmTypeNames[word], word)]
	name := args.qmgr
	if word == "qmgr" {
		name = "*"
	}
	switch {
	case !known:
		return r, usagef("give -t with one of the types that keelq has: %s", ibmTypeFlag.help)
	case name == "":
		return r, usagef(`name the object, or give "*" for all`)
	}
	a.qmgr = args.values["-m"]
	r, err = call(interruptible(), a, op, admin.MediaRequest{Kinds: kinds, Names: []string{name}})
	code := reason.Of(err)
	for _, o := range r.Objects {
		if code = cmp.Or(code, o.Reason); o.Error == "" {
			a.say(args, success, o.Name, strings.ToLower(o.Kind.String()))
		}
	}
	if err = errors.Join(err, mediaFailures(r)); mediaExitCodes[code] != 0 {
		err = exitError{mediaExitCodes[code], err}
	}
	return r, err
}

var dmpmqlogCommand = ibmCommand{
	use: "dmpmqlog [-m QM] [-b | -s LSN | -n EXTENT] [-e LSN] [-f folder]", native: "log dump", example: "dmpmqlog -m QM1 -s 0:0:0:1200",
	usageCode: ibmBadArguments,
	flags: []ibmFlag{
		ibmQMgrFlag,
		{"-b", "", "from the oldest record (the default)"},
		{"-s", "LSN", "from this entry"},
		{"-n", "number", "from this extent"},
		{"-e", "LSN", "up to this entry"},
		{"-t", "time", "from this time"},
		{"-u", "time", "up to this time"},
		{"-f", "folder", "read the extents there and in its folder active; no queue manager is needed"},
	},
	run: func(a *app, args *ibmArgs) error {
		o := offline.DumpOptions{BodyBytes: -1}
		args.oneOf("-b", "-s", "-n")
		args.read("-s", bound(&o.Indexes.From, parseIndex))
		args.read("-e", bound(&o.Indexes.To, parseIndex))
		args.read("-n", bound(&o.Extents.From, parseExtent))
		args.read("-t", instant(&o.Since))
		args.read("-u", instant(&o.Until))
		if args.err != nil {
			return args.err
		}
		return dumpLog(a, args.values["-f"], o)
	},
}

var migmqlogCommand = ibmCommand{
	use: "migmqlog -m QM [-ld folder] [-ll | -lc]", native: "log migrate", example: "migmqlog -m QM1 -ll -ld /fast",
	usageCode: ibmBadArguments,
	flags: []ibmFlag{
		ibmQMgrFlag,
		{"-ld", "folder", "move the log to folder/QM"},
		{"-ll", "", "make it linear, with old extents that you remove"},
		{"-lc", "", "make it circular"},
		quietFlag,
	},
	run: func(a *app, args *ibmArgs) error {
		want := home.Settings{LogType: map[string]string{"-ll": home.Linear, "-lc": home.Circular}[args.oneOf("-ll", "-lc")]}
		if args.qmgr = args.values["-m"]; args.has("-ld") {
			want.LogPath = filepath.Join(args.values["-ld"], args.qmgr)
		}
		if args.needName(); args.err != nil {
			return args.err
		}
		qm, err := a.load()
		if err = errors.Join(err, absolute(&want.LogPath)); err != nil {
			return err
		}
		if qm, err = migrateLog(a, qm, want); err == nil {
			a.say(args, "%s", migratedText(qm))
		}
		return err
	},
}
