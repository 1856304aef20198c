package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/frontend/control"
	"github.com/keelq/keelq/internal/model/object"
	"github.com/keelq/keelq/internal/ops/admin"
)

// objectTypes are the values of --type.
var objectTypes = map[string][]object.Kind{
	"all": nil, "queue": {object.QLocal, object.QAlias, object.QModel, object.QRemote}, "qremote": {object.QRemote}, "qlocal": {object.QLocal}, "qalias": {object.QAlias},
	"qmodel": {object.QModel}, "topic": {object.Topic}, "sub": {object.Sub}, "qmgr": {object.QMgr},
}

type mediaOp = control.Op[admin.MediaRequest, admin.MediaResult]

func imageCommand(a *app) *cobra.Command {
	return mediaCommand(a, control.RecordImages, admin.MediaRequest{Names: []string{"*"}}, printImages, &cobra.Command{
		Use:   "image [NAME...]",
		Short: "Record media images now, so that older log extents can go",
		Long: `Write objects to a linear log, so that recovering them needs no older extent.

A name may end in *. With none, all recoverable objects are recorded. The command
returns when the images are on disk. With IMGSCHED(AUTO) you rarely need it.
In a group each member has its own images, so run it on each.`,
		Example: `  keelq image
  keelq image 'APP.*' --type qlocal`,
	})
}

func recoverCommand(a *app) *cobra.Command {
	return mediaCommand(a, control.Recover, admin.MediaRequest{Damaged: true}, printRecoveries, &cobra.Command{
		Use:   "recover [NAME...]",
		Short: "Rebuild damaged queues from the log, while all else serves",
		Long: `Rebuild objects from their media images and the log. It needs a linear or a
syncpoint log, and a running queue manager.

A name may end in *. With none, all damaged queues are recovered; if none is known
to be, all queue files are read to find out. Unless qm.ini has AutoRecover=No, the
queue manager recovers a damaged queue by itself.`,
		Example: `  keelq recover
  keelq recover ORDERS`,
	})
}

func mediaCommand(a *app, op mediaOp, unnamed admin.MediaRequest, show func(io.Writer, admin.MediaResult), cmd *cobra.Command) *cobra.Command {
	var objectType string
	types := slices.Sorted(maps.Keys(objectTypes))
	cmd.ValidArgsFunction = a.completeQueues
	cmd.RunE = func(_ *cobra.Command, names []string) error {
		request := admin.MediaRequest{Names: names}
		if len(names) == 0 {
			request = unnamed
		}
		var known bool
		if request.Kinds, known = objectTypes[strings.ToLower(objectType)]; !known {
			return usagef("--type is one of %s, not %q", strings.Join(types, ", "), objectType)
		}
		result, err := call(interruptible(), a, op, request)
		if err != nil {
			return err
		}
		return errors.Join(a.show(result, func(w io.Writer) { show(w, result) }), mediaFailures(result))
	}
	cmd.Flags().StringVarP(&objectType, "type", "t", "all", "only objects of this `type`: "+strings.Join(types, ", "))
	completeFlag(cmd, "type", types...)
	return a.qmgrCommand(cmd)
}

func mediaFailures(r admin.MediaResult) (err error) {
	for _, o := range r.Objects {
		if o.Error != "" {
			err = errors.Join(err, errors.New(o.Error))
		}
	}
	return err
}

func printImages(w io.Writer, r admin.MediaResult) {
	recorded := slices.DeleteFunc(slices.Clone(r.Objects), func(o admin.MediaOutcome) bool { return o.Error != "" })
	if len(recorded) > 0 {
		fmt.Fprintf(w, "Recorded %s. Restart needs the log from %s, and media recovery from %s.\n", plural(len(recorded), "image"), r.RestartExtent, r.MediaExtent)
	}
}

func printRecoveries(w io.Writer, r admin.MediaResult) {
	if len(r.Objects) == 0 {
		fmt.Fprintln(w, "No queue is damaged.")
	}
	for _, o := range r.Objects {
		if o.Error == "" {
			fmt.Fprintf(w, "Recovered %v %s%s.\n", o.Kind, o.Name, recoveredText(o))
		}
	}
}

func recoveredText(o admin.MediaOutcome) (text string) {
	if o.Kind == object.QLocal || o.Kind == object.Sub {
		text = ", with " + plural(o.Messages, "message")
	}
	if o.LostNonPersistent > 0 {
		text += "; lost: " + plural(o.LostNonPersistent, "non-persistent message")
	}
	return text
}
