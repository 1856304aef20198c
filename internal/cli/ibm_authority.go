package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/human"
	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/frontend/mqsc"
	"github.com/keelq/keelq/internal/model/auth"
	"github.com/keelq/keelq/internal/ops/admin"
	"github.com/keelq/keelq/internal/ops/home"
)

// IBM's exit codes for the authority commands.
const (
	ibmUnknownObject    = 133
	ibmUnexpectedObject = 145
	ibmNoObjectName     = 146
	ibmNoObjectType     = 147
	ibmBadObjectType    = 148
	ibmNoEntity         = 149
	ibmNoAuthority      = 150
	ibmBadAuthority     = 151
)

// authorityTypes are IBM's short names for an OBJTYPE.
var authorityTypes = map[string]string{
	"CHL": "CHANNEL", "CLCN": "CLNTCONN", "COMM": "COMMINFO", "LSTR": "LISTENER", "NL": "NAMELIST",
	"PRCS": "PROCESS", "Q": "QUEUE", "RQMN": "RQMNAME", "SRVC": "SERVICE", "TOP": "TOPIC",
}

// authorityOrder is that in which IBM's commands list them.
var authorityOrder = strings.Fields("get browse put inq set connect altusr crt dlt chg dsp passid passall setid setall clr ctrl ctrlx pub sub resume system")

func authorityFlags(more ...ibmFlag) []ibmFlag {
	return append([]ibmFlag{
		ibmQMgrFlag,
		{"-n", "profile", "an object's name, or a generic one with ?, * and **"},
		{"-t", "type", "qmgr, queue (q), topic (top), channel (chl), or another OBJTYPE of SET AUTHREC"},
		{"-p", "user", "a user"},
		{"-g", "group", "a group"},
		{"-s", "component", "accepted"},
	}, more...)
}

var setmqautCommand = ibmCommand{
	use: "setmqaut [-m QM] [-n profile] -t type (-p user | -g group)... (+authority | -authority | -remove)...", short: "As SET AUTHREC, with IBM's flags and exit codes",
	example: "setmqaut -m QM1 -n 'APP.**' -t queue -g shop -all +put +inq", usageCode: ibmBadArguments, remote: true,
	flags: authorityFlags(), repeats: []string{"-p", "-g"}, takesRights: true, run: runSetmqaut,
}

var dspmqautCommand = ibmCommand{
	use: "dspmqaut [-m QM] [-n profile] -t type (-p user | -g group)", short: "As DISPLAY ENTAUTH, with IBM's flags and exit codes",
	example: "dspmqaut -m QM1 -n APP.ORDERS -t queue -p alice", usageCode: ibmBadArguments, remote: true, flags: authorityFlags(), run: runDspmqaut,
}

var dmpmqautCommand = ibmCommand{
	use: "dmpmqaut [-m QM] [-n profile] [-t type] [-p user | -g group] [-l] [-e | -x]", short: "As DISPLAY AUTHREC, with IBM's flags and layout",
	example: "dmpmqaut -m QM1 -t queue -g shop", usageCode: ibmBadArguments, remote: true, run: runDmpmqaut,
	flags: authorityFlags(
		ibmFlag{"-l", "", "list only the profiles and their types"},
		ibmFlag{"-e", "", "with -p, add the records of the user's groups"},
		ibmFlag{"-x", "", "leave out the generic profiles that cover -n"},
	),
}

func ibmExit(code int, id, format string, values ...any) error {
	return exitError{code, fmt.Errorf(id+": "+format, values...)}
}

// authorityType is blank if -t was not given.
func authorityType(args *ibmArgs) (string, error) {
	word := strings.ToUpper(args.values["-t"])
	if full, short := authorityTypes[word]; short {
		return full, nil
	} else if args.has("-t") && !slices.Contains(auth.Types, word) {
		return "", ibmExit(ibmBadObjectType, "AMQ7094E", "%q is not a type of object; give -t with one of %s", args.values["-t"], strings.ToLower(strings.Join(auth.Types, ", ")))
	}
	return word, nil
}

// authorityRequest reads whose rights are meant, and on what.
func authorityRequest(args *ibmArgs, principals, groups []string) (r admin.AuthRecRequest, err error) {
	r = admin.AuthRecRequest{Profile: args.values["-n"], Principals: principals, Groups: groups}
	switch r.ObjectType, err = authorityType(args); {
	case err != nil:
		return r, err
	case r.ObjectType == "":
		return r, ibmExit(ibmNoObjectType, "AMQ7093E", "the type of object is missing; add it, as in -t queue")
	case r.ObjectType != string(auth.QMgr) && r.Profile == "":
		return r, ibmExit(ibmNoObjectName, "AMQ7092E", "the object's name is missing; add -n with a name or a generic profile")
	case len(principals)+len(groups) == 0:
		return r, ibmExit(ibmNoEntity, "AMQ7095E", "the user or group is missing; add -p or -g")
	}
	if err := r.Check(); errors.Is(err, reason.ObjectNameError) {
		return r, ibmExit(ibmUnexpectedObject, "AMQ7226E", "%w", err)
	} else if err != nil {
		return r, usageError{err}
	}
	return r, nil
}

// mqscTerms writes KEYWORD('value') for each value that is not blank.
func mqscTerms(keyword string, values ...string) (terms string) {
	for _, value := range values {
		if value != "" {
			terms += " " + keyword + "('" + strings.ReplaceAll(value, "'", "''") + "')"
		}
	}
	return terms
}

func authorityTerms(r admin.AuthRecRequest, nameKeyword string) string {
	if r.ObjectType == string(auth.QMgr) {
		r.Profile = ""
	}
	return mqscTerms("OBJTYPE", r.ObjectType) + mqscTerms(nameKeyword, r.Profile) + mqscTerms("PRINCIPAL", r.Principals...) + mqscTerms("GROUP", r.Groups...)
}

// runAuthorityCommand runs MQSC, and gives a failure IBM's exit code.
func runAuthorityCommand(a *app, text string) (mqsc.Result, error) {
	r, err := call(interruptible(), a, control.MQSC, mqsc.Command{Text: text})
	switch {
	case errors.Is(err, home.ErrNotFound):
		return r, ibmExit(ibmBadName, "AMQ8118E", "%w", err)
	case err != nil || r.Outcome == mqsc.OK:
		return r, err
	case r.Reason == reason.UnknownObject:
		return r, ibmExit(ibmUnknownObject, "AMQ7085E", "%s", r.Message)
	case r.Reason == reason.QMgrNotAvailable:
		return r, ibmExit(ibmNotAvailable, "AMQ8146E", "%s", r.Message)
	}
	return r, ibmExit(ibmUnexpected, r.ID, "%s", r.Message)
}

// needObject refuses an exact name that no object has, as IBM MQ does. Its own SYSTEM objects, which
// scripts name, need not be here.
func needObject(a *app, r admin.AuthRecRequest) error {
	objectType := strings.Replace(r.ObjectType, "CLNTCONN", "CHANNEL", 1)
	if t := auth.Type(r.ObjectType); t == auth.QMgr || t == auth.RemoteQMgr || !t.Exists() ||
		strings.ContainsAny(r.Profile, "*?@") || strings.HasPrefix(r.Profile, "SYSTEM.") {
		return nil
	}
	if found, _ := runAuthorityCommand(a, "DISPLAY"+mqscTerms(objectType, r.Profile)); found.Reason == reason.UnknownObject {
		return ibmExit(ibmUnknownObject, "AMQ7085E", "Object %s, type %s not found. Names are case-sensitive. Define it first, or use a generic profile or SET AUTHREC",
			human.Printable(r.Profile), strings.ToLower(r.ObjectType))
	}
	return nil // any other failure is met again by the command itself
}

// readAuthorities takes the words from left to right, so that "+all -put" leaves out put.
func readAuthorities(r admin.AuthRecRequest, words []string) (add, remove auth.Rights, deletes bool, err error) {
	for _, word := range words {
		if strings.EqualFold(word, "-remove") || strings.EqualFold(word, "+remove") {
			add, remove, deletes = 0, 0, true
			continue
		}
		if !strings.HasPrefix(word, "+") && !strings.HasPrefix(word, "-") {
			return 0, 0, false, fmt.Errorf("%q is out of place; an authority begins with + or -, and a generic profile needs quotes", word)
		}
		rights, err := auth.ParseRights([]string{word[1:]})
		if r.Add = []string{word[1:]}; err == nil && word[0] == '+' {
			add, err = add|rights, r.Check()
		} else {
			add, remove = add&^rights, remove|rights
		}
		if err != nil {
			return 0, 0, false, err
		}
	}
	return auth.Type(r.ObjectType).Of(add), remove, deletes, nil
}

func runSetmqaut(a *app, args *ibmArgs) error {
	r, err := authorityRequest(args, args.lists["-p"], args.lists["-g"])
	if err != nil {
		return err
	} else if len(args.rights) == 0 {
		return ibmExit(ibmNoAuthority, "AMQ7096E", "no authority is given; add one such as +put or -all, or -remove")
	}
	add, remove, deletes, err := readAuthorities(r, args.rights)
	if err != nil {
		return ibmExit(ibmBadAuthority, "AMQ7097E", "%s", reason.Text(err))
	}
	sets := !deletes || add != 0
	if sets {
		err = needObject(a, r)
	}
	if deletes && err == nil {
		_, err = runAuthorityCommand(a, "DELETE AUTHREC"+authorityTerms(r, "PROFILE"))
	}
	var result mqsc.Result
	if sets && err == nil {
		result, err = runAuthorityCommand(a, fmt.Sprintf("SET AUTHREC%s AUTHRMV(%v) AUTHADD(%v)", authorityTerms(r, "PROFILE"), remove, add))
	}
	if err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		a.warn("%s", warning)
	}
	fmt.Fprintln(a.stdout, "The setmqaut command completed successfully.")
	return nil
}

// authoritiesOf lists a row's AUTHLIST in IBM's words and order.
func authoritiesOf(row admin.Object) []string {
	has := strings.Split(strings.ToLower(fmt.Sprint(row.Attrs["AUTHLIST"])), ",")
	return slices.DeleteFunc(slices.Clone(authorityOrder), func(name string) bool {
		return !slices.Contains(has, name) || name == "altusr" && row.Attrs["OBJTYPE"] != string(auth.QMgr) // IBM has it nowhere else
	})
}

func runDspmqaut(a *app, args *ibmArgs) error {
	entity := args.oneOf("-p", "-g")
	if args.err != nil {
		return args.err
	}
	named := map[string][]string{entity: {args.values[entity]}}
	r, err := authorityRequest(args, named["-p"], named["-g"])
	if err != nil {
		return err
	} else if err := needObject(a, r); err != nil {
		return err
	}
	result, err := runAuthorityCommand(a, "DISPLAY ENTAUTH"+authorityTerms(r, "OBJNAME"))
	for _, warning := range result.Warnings {
		a.warn("%s", warning)
	}
	if err == nil && r.ObjectType == string(auth.QMgr) {
		var qmgr mqsc.Result
		if qmgr, err = runAuthorityCommand(a, "DISPLAY QMGR QMNAME"); err == nil {
			r.Profile = qmgr.Objects[0].Name
		}
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(a.stdout, "Entity %s has the following authorizations for object %s:\n", human.Printable(args.values[entity]), human.Printable(r.Profile))
	for _, name := range authoritiesOf(result.Objects[0]) {
		fmt.Fprintf(a.stdout, "\t%s\n", name)
	}
	return nil
}

func runDmpmqaut(a *app, args *ibmArgs) error {
	args.oneOf("-p", "-g")
	match := map[string]string{"-e": "MEMBERSHIP", "-x": "EXACT"}[args.oneOf("-e", "-x")]
	objectType, err := authorityType(args)
	if err = errors.Join(args.err, err); err != nil {
		return err
	}
	r := admin.AuthRecRequest{ObjectType: objectType, Profile: args.values["-n"], Principals: []string{args.values["-p"]}, Groups: []string{args.values["-g"]}}
	result, err := runAuthorityCommand(a, "DISPLAY AUTHREC"+authorityTerms(r, "PROFILE")+mqscTerms("MATCH", match))
	if result.Reason == reason.UnknownObject {
		fmt.Fprintln(a.stdout, "No matching authority records.")
		return nil
	}
	var records []string
	for _, row := range result.Objects {
		lower := func(attr string) string { return strings.ToLower(fmt.Sprint(row.Attrs[attr])) }
		profile, rights := human.Printable(row.Name), authoritiesOf(row)
		if len(rights) == 0 {
			rights = []string{"none"}
		}
		if args.has("-l") {
			records = append(records, fmt.Sprintf("profile:     %s, object type: %s\n", profile, lower("OBJTYPE")))
			continue
		}
		records = append(records, fmt.Sprintf("profile:     %s\nobject type: %s\nentity:      %s\nentity type: %s\nauthority:   %s\n",
			profile, lower("OBJTYPE"), human.Printable(fmt.Sprint(row.Attrs["ENTITY"])), lower("ENTTYPE"), strings.Join(rights, " ")))
	}
	separator := "- - - - - - - -\n"
	if args.has("-l") {
		separator = ""
	}
	fmt.Fprint(a.stdout, strings.Join(slices.Compact(records), separator))
	return err
}
