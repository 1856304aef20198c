package mqsc

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

// DumpOptions are dmpmqcfg's.
type DumpOptions struct {
	// All (-a) gives every attribute, not only those that differ from a default.
	All bool `json:"all,omitempty"`
	// Type (-t) is all (the default), qmgr, queue, qlocal, qalias, qmodel, qremote, topic, sub, listener, channel, clntconn, process, service, namelist, authinfo, chlauth or authrec.
	// It may also be object, which is all but the last two.
	Type string `json:"type,omitempty"`
	// Name (-n) is exact or generic; empty matches all.
	Name string `json:"name,omitempty"`
	// Format (-o) is mqsc (the default), with a line for each attribute, or 1line.
	Format string `json:"format,omitempty"`
}

// Dump writes the queue manager's lasting definitions as a script that rebuilds
// them on a new queue manager.
func Dump(a *admin.Admin, w io.Writer, o DumpOptions) error {
	kinds, err := o.kinds()
	if err != nil {
		return err
	}
	format := strings.ToLower(cmp.Or(o.Format, "mqsc"))
	if format != "mqsc" && format != "1line" {
		return reason.OptionsError.Errorf("%.40q is not a format for definitions; give mqsc or 1line", o.Format)
	}
	d := dumper{out: bufio.NewWriter(w), all: o.All, oneLine: format == "1line"}
	fmt.Fprintf(d.out, "%s\n* Definitions of queue manager %s\n%s%d. Load it with: keelq mqsc < FILE\n%[1]s\n", dumpRule, visible(a.Name()), formatComment, dumpFormat)
	if slices.Contains(kinds, object.AuthRec) {
		d.nameUsers(a)
	}
	var counts strings.Builder
	for _, kind := range kinds {
		n, err := d.dumpKind(a, kind, o.Name)
		if err != nil {
			return err
		}
		fmt.Fprintf(&counts, "* %-8v %d\n", kind, n)
	}
	fmt.Fprintf(d.out, "%s\n* Objects in this script\n%s%[1]s\n", dumpRule, counts.String())
	return d.out.Flush()
}

// A dump names its format in a comment, which leaves it plain MQSC.
const (
	formatComment = "* keelq MQSC script, format "
	dumpFormat    = 1
)

func checkDumpFormat(comment string) error {
	var format int
	if _, err := fmt.Sscanf(comment, formatComment+"%d", &format); err == nil && format > dumpFormat {
		return fmt.Errorf("this script has format %d, and this keelq reads up to %d; load it with a newer keelq", format, dumpFormat)
	}
	return nil
}

var dumpRule = strings.Repeat("*", 72)

func (o DumpOptions) kinds() ([]object.Kind, error) {
	// AUTHINFO comes first, since a CONNAUTH that names a missing object shuts clients out.
	all := append([]object.Kind{object.AuthInfo}, slices.DeleteFunc(slices.Clone(object.Kinds), func(k object.Kind) bool { return k == object.AuthInfo })...)
	switch name := objectSynonyms.resolve(strings.ToUpper(o.Type)); name {
	case "", "ALL":
		return append(all, object.ChlAuth, object.AuthRec), nil
	case "OBJECT":
		return all, nil
	case "CHLAUTH":
		return []object.Kind{object.ChlAuth}, nil
	case "AUTHREC":
		return []object.Kind{object.AuthRec}, nil
	case "QUEUE":
		return queueKinds, nil
	default:
		if kind, ok := object.ParseKind(name); ok {
			return []object.Kind{kind}, nil
		}
	}
	return nil, reason.ObjectTypeError.Errorf("%.40q is not a type of object; give all, qmgr, queue, qlocal, qalias, qmodel, qremote, topic, sub, listener, channel, clntconn, process, service, namelist, authinfo, chlauth or authrec", o.Type)
}

type dumper struct {
	out          *bufio.Writer
	all, oneLine bool
}

func (d dumper) dumpKind(a *admin.Admin, kind object.Kind, name string) (count int, err error) {
	switch kind {
	case object.ChlAuth:
		return d.dumpRules(a, name)
	case object.AuthRec:
		return d.dumpRecords(a, name)
	}
	objects, err := a.List([]object.Kind{kind}, admin.Query{})
	if err != nil {
		return 0, err
	}
	implied := map[string]impliedFunc{}
	for _, o := range objects {
		if o.Temporary || !admin.MatchName(cmp.Or(name, "*"), o.Name) {
			continue
		}
		template := kind.Template()
		if chltype, ok := o.Attrs["CHLTYPE"].(string); ok && kind == object.Channel {
			template = object.ChannelTypeNamed(chltype).Template
		} else if kind == object.AuthInfo {
			template = fmt.Sprint(object.AuthInfoPrefix, o.Attrs["AUTHTYPE"])
		}
		if implied[template] == nil {
			implied[template] = impliedBy(kind, template, objects)
		}
		if s := object.StandIn(kind, o.Name); s != nil && s.Kind == kind && agree(o, s, "CHLTYPE") && agree(o, s, "TOPICSTR") {
			fmt.Fprintf(d.out, "ALTER %v(%s)\n", kind, quote(o.Name)) // has it stored, however little the definition changes
		}
		d.dumpObject(kind, o, implied[template])
		count++
	}
	return count, nil
}

// agree is for an attribute that cannot be altered.
func agree(o admin.Object, def *object.Def, attr string) bool {
	return o.Attrs[attr] == nil || o.Attrs[attr] == def.Text(attr)
}

// impliedFunc reports whether a definition that leaves out the attribute gets that value.
type impliedFunc func(attr *object.Attr, value string) bool

// An attribute that is left out comes from the template as it is when the
// script runs: as shipped, or as this script has just defined it.
func impliedBy(kind object.Kind, name string, objects []admin.Object) impliedFunc {
	isTemplate := func(o admin.Object) bool { return o.Name == name }
	shipped := &object.Def{Kind: kind}
	for _, def := range object.Defaults() {
		if def.Name == name {
			shipped = def
		}
	}
	var template map[string]any
	if i := slices.IndexFunc(objects, isTemplate); i >= 0 {
		template = objects[i].Attrs
	}
	return func(attr *object.Attr, value string) bool {
		inherited, ok := template[attr.Name]
		return value == attr.Default && value == shipped.Text(attr.Name) && (!ok || value == fmt.Sprint(inherited)) &&
			attr.Name != "DEADQ" // which a new queue manager may have been given
	}
}

func (d dumper) dumpObject(kind object.Kind, o admin.Object, implied impliedFunc) {
	head, end := fmt.Sprintf("DEFINE %v(%s)", kind, quote(o.Name)), "REPLACE"
	if kind == object.QMgr {
		head, end = "ALTER QMGR", "FORCE"
	}
	if chltype, ok := o.Attrs["CHLTYPE"]; ok { // IBM MQ wants it first
		head = fmt.Sprintf("DEFINE CHANNEL(%s) CHLTYPE(%s)", quote(o.Name), chltype)
	} else if kind == object.AuthInfo {
		head += fmt.Sprintf(" AUTHTYPE(%s)", o.Attrs["AUTHTYPE"])
	}
	separator := " +\n" + indent
	if d.oneLine {
		separator = " "
	}
	fmt.Fprint(d.out, head)
	var comments string // they stand after the next continuation mark
	write := func(text string) {
		fmt.Fprint(d.out, strings.Replace(separator, "\n", "\n"+comments, 1), text)
		comments = ""
	}
	for _, attr := range object.Attrs(kind) {
		value := fmt.Sprint(o.Attrs[attr.Name])
		switch {
		case o.Attrs[attr.Name] == nil, attr.Name == "CHLTYPE", attr.Name == "AUTHTYPE", !d.all && implied(attr, value):
		case attr.Secret && value != "":
			comments += "*  " + attr.Name + " is left out of every dump; on a new queue manager, set it with ALTER +\n"
		case attr.Effect == object.ReadOnly:
			comments += "*  " + item(attr.Name, value, attr) + " +\n"
		default:
			write(setting(attr, value))
		}
	}
	write(end + "\n")
}

// nameUsers cannot define them, since their verifiers must not be shown. Only an administrator is told of any.
func (d dumper) nameUsers(a *admin.Admin) {
	users, _ := a.Security().Users()
	if len(users) == 0 {
		return
	}
	fmt.Fprintln(d.out, "* Users are not in this script. Without them, a new queue manager needs no login,\n* unless it has a directory or an issuer. Add them again before you load it:")
	word := func(s string) string { return "'" + strings.ReplaceAll(visible(s), "'", `'\''`) + "'" }
	for _, u := range users {
		command := "keelq user add " + word(u.Name)
		if u.Admin {
			command += " --admin"
		}
		if u.CertificateOnly {
			command += " --certificate-only"
		}
		for _, group := range u.Groups {
			command += " --group " + word(group)
		}
		fmt.Fprintln(d.out, "*  ", command)
	}
	fmt.Fprintln(d.out, dumpRule)
}

// dumpRecords writes each record so that it is the same whatever it was before.
func (d dumper) dumpRecords(a *admin.Admin, name string) (count int, err error) {
	records, err := a.Security().Records()
	if errors.Is(err, reason.NotAuthorized) {
		fmt.Fprintln(d.out, "* Only an administrator's dump has the authority records, and every object.")
		return 0, nil
	}
	for _, r := range records {
		if admin.MatchName(cmp.Or(name, "*"), r.Profile) {
			fmt.Fprintf(d.out, "SET AUTHREC %s AUTHRMV(ALL,CRT) AUTHADD(%v)\n", r.Selector(), r.Rights)
			count++
		}
	}
	return count, err
}

// setting is an attribute as DEFINE takes it.
func setting(attr *object.Attr, value string) string {
	switch attr.Type {
	case object.Flag:
		return bareFlag(attr.Name, value)
	case object.String, object.Name:
		if value = quote(value); attr.Name == "NAMES" {
			value = strings.ReplaceAll(value, ",", "','")
		}
	}
	return attr.Name + "(" + value + ")"
}
